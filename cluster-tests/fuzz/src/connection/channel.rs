//! The client's state of one open channel: the confirms that it awaits, and the checks on what the node sends on it.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use bytes::Buf;
use warren_proto::amqp091::{ContentHeader, Frame, FrameKind, MethodId};

use super::model::{QueueModel, Status, Tracked};

pub(super) const OPEN_OK: MethodId = MethodId(20, 11);
pub(super) const CLOSE: MethodId = MethodId(20, 40);
pub(super) const CLOSE_OK: MethodId = MethodId(20, 41);
pub(super) const GET_OK: MethodId = MethodId(60, 71);
pub(super) const COMMIT_OK: MethodId = MethodId(90, 21);
const CANCEL: MethodId = MethodId(60, 30);
const RETURN: MethodId = MethodId(60, 50);
const DELIVER: MethodId = MethodId(60, 60);
const GET_EMPTY: MethodId = MethodId(60, 72);
const ACK: MethodId = MethodId(60, 80);
const NACK: MethodId = MethodId(60, 120);

/// The methods that repeat a publisher's routing key, which need not be UTF-8.
pub(super) const WITH_CONTENT: [MethodId; 3] = [RETURN, DELIVER, GET_OK];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Mode {
    #[default]
    Plain,
    Confirm,
    Tx,
}

#[derive(Default)]
pub(super) struct Channel {
    /// The client has broken the protocol, so its count of publishes may differ from the node's.
    pub(super) broke_protocol: bool,
    pub(super) mode: Mode,
    /// The frames of a message that are still to be sent.
    pub(super) unsent_frames: VecDeque<Vec<u8>>,
    published: u64,
    unconfirmed: BTreeMap<u64, Option<Tracked>>,
    /// Publishes that the next commit makes durable or, outside a transaction, that a clean close does.
    pending: Vec<Tracked>,
    /// The publishes of each commit that awaits its `commit-ok`.
    commits: VecDeque<Vec<Tracked>>,
    partial: Option<PartialMessage>,
    pub(super) last_tag: u64,
    pub(super) unanswered: Vec<u64>,
    pub(super) delivered: Vec<(u64, Tracked)>,
    /// An ack or a discard is in flight that may cover deliveries which have not arrived yet.
    pub(super) is_settling_ahead: bool,
}

struct PartialMessage {
    /// The delivery tag and the `redelivered` flag. `None` for a returned message.
    delivery: Option<(u64, bool)>,
    size: Option<u64>,
    body: Vec<u8>,
}

impl Channel {
    pub(super) fn has_all_confirms(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    pub(super) fn publish(&mut self, tracked: Option<Tracked>) {
        self.pending.extend(tracked);
        if self.mode == Mode::Confirm {
            self.published += 1;
            self.unconfirmed.insert(self.published, tracked);
        }
    }

    /// Enters a mode. Does nothing if the channel already has one, because the node refuses to change it.
    pub(super) fn select(&mut self, mode: Mode) {
        if self.mode == Mode::Plain {
            self.mode = mode;
            self.pending.clear();
        }
    }

    pub(super) fn commit(&mut self, model: &mut QueueModel) {
        if self.mode == Mode::Tx {
            model.set_status(self.pending.iter().copied(), Status::MayBeQueued);
            self.commits.push_back(take(&mut self.pending));
        }
    }

    pub(super) fn roll_back(&mut self) {
        if self.mode == Mode::Tx {
            self.pending.clear();
        }
    }

    /// Records that the node has answered the close of this channel or of its connection.
    pub(super) fn closed_cleanly(self, model: &mut QueueModel) {
        if self.mode != Mode::Tx {
            model.set_status(self.pending, Status::MustBeQueued);
        }
    }

    /// Checks a method from the node. Returns the awaited reply that it stands for, or `None` if it is not a reply.
    pub(super) fn receive(&mut self, id: MethodId, mut fields: &[u8], model: &mut QueueModel) -> Option<MethodId> {
        assert!(self.partial.is_none(), "{id:?} comes in the middle of a message");
        match id {
            ACK | NACK if !self.broke_protocol => {
                let number = fields.get_u64();
                let multiple = fields.get_u8() & 1 != 0;
                assert!(self.unconfirmed.contains_key(&number), "publish {number} awaits no confirm");
                let confirmed = self.unconfirmed.extract_if(if multiple { 0 } else { number }..=number, |_, _| true);
                let messages: Vec<_> = confirmed.filter_map(|(_, tracked)| tracked).collect();
                assert!(id == ACK || messages.is_empty(), "a queue without a limit refuses a message");
                model.set_status(messages, Status::MustBeQueued);
            }
            RETURN => self.partial = Some(PartialMessage { delivery: None, size: None, body: Vec::new() }),
            DELIVER | GET_OK => {
                fields.advance(if id == DELIVER { 1 + usize::from(fields[0]) } else { 0 });
                let tag = fields.get_u64();
                let redelivered = fields.get_u8() & 1 != 0;
                self.last_tag += 1;
                assert_eq!(tag, self.last_tag, "delivery tags count from 1");
                self.partial =
                    Some(PartialMessage { delivery: Some((tag, redelivered)), size: None, body: Vec::new() });
            }
            COMMIT_OK => model.set_status(self.commits.pop_front().into_iter().flatten(), Status::MustBeQueued),
            _ => {}
        }
        match id {
            ACK | NACK | RETURN | DELIVER | CANCEL => None,
            GET_EMPTY => Some(GET_OK),
            reply => Some(reply),
        }
    }

    pub(super) fn receive_content(&mut self, frame: Frame<'_>, model: &mut QueueModel) {
        let partial = self.partial.as_mut().expect("content follows its method");
        match (frame.kind, partial.size) {
            (FrameKind::Header, None) => {
                partial.size = Some(ContentHeader::parse(frame.payload).expect("a header is well formed").body_bytes);
            }
            (FrameKind::Body, Some(_)) => partial.body.extend(frame.payload),
            _ => panic!("{frame:?} is out of order"),
        }
        let whole = self.partial.take_if(|it| it.size <= Some(it.body.len() as u64));
        let Some(PartialMessage { delivery, size, body }) = whole else { return };
        assert_eq!(size, Some(body.len() as u64), "a body is as long as its header says");
        let tracked = model.recognize(&body, delivery.is_some_and(|(_, redelivered)| redelivered));
        let Some((tag, _)) = delivery else {
            assert!(tracked.is_none(), "a routable message is returned");
            return;
        };
        self.unanswered.push(tag);
        if let Some(tracked) = tracked {
            self.delivered.push((tag, tracked));
            if self.is_settling_ahead {
                model.allow_removal(tracked);
            }
        }
    }
}
