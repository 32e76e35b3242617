//! A client's end of a connection, which checks every frame that it is sent.

use std::collections::{BTreeMap, VecDeque};

use amq_protocol::protocol::parse_class;
use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use warren_proto::amqp091::{Frame, FrameKind, MethodId, PROTOCOL_HEADER};

use super::channel::{self, Channel, WITH_CONTENT};
use super::ledger::Ledger;
use super::node::Node;
use crate::speech::{METHOD, frame, method};

const CLOSE: MethodId = MethodId(10, 50);
pub(super) const CLOSE_OK: MethodId = MethodId(10, 51);

/// The codes that blame a client for what it sent when, and the one with which the node blames itself.
const OUT_OF_TURN: [u16; 3] = [503, 504, 505];
const INTERNAL_ERROR: u16 = 541;

pub(super) const FRAME_MAX: u32 = 4096;

pub(super) struct Client {
    stream: DuplexStream,
    served_by: JoinHandle<()>,
    unsent: BytesMut,
    input: BytesMut,
    /// Those that the node has opened, and not closed since.
    pub(super) channels: BTreeMap<u16, Channel>,
    /// The replies that each channel is owed, in order.
    awaited: BTreeMap<u16, VecDeque<MethodId>>,
    /// It has broken the protocol, and cannot tell what it is owed.
    pub(super) unruly: bool,
    /// The node has closed the connection, or agreed to.
    pub(super) over: bool,
}

impl Client {
    pub(super) fn connect(node: &mut Node, buffer_bytes: usize) -> Self {
        let (stream, served_by) = node.accept(buffer_bytes);
        let (unsent, input, channels, awaited, unruly, over) = Default::default();
        Self { stream, served_by, unsent, input, channels, awaited, unruly, over }
    }

    pub(super) fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
    }

    pub(super) fn expect(&mut self, channel: u16, reply: Option<MethodId>) {
        self.awaited.entry(channel).or_default().extend(reply);
    }

    /// Sends the rest of the message that a channel is in the midst of.
    pub(super) fn finish_message(&mut self, channel: u16) {
        let pieces = self.channels.get_mut(&channel).into_iter().flat_map(|channel| channel.pieces.drain(..));
        pieces.for_each(|piece| self.unsent.extend_from_slice(&piece));
    }

    /// Sends a method, without waiting for its reply.
    pub(super) fn ask(&mut self, channel: u16, payload: &[u8], reply: Option<MethodId>) {
        self.finish_message(channel);
        self.send(&frame(METHOD, channel, payload));
        self.expect(channel, reply);
    }

    /// Waits for every reply and every confirm. An unruly client waits until the node has nothing to do.
    pub(super) fn catch_up(&mut self, node: &mut Node, ledger: &mut Ledger) {
        let mut quiet_turns = 0;
        node.machine.wait_for("replies and confirms", |_| {
            quiet_turns = if self.exchange(usize::MAX, ledger) { 0 } else { quiet_turns + 1 };
            let is_answered = |channel: &Channel| channel.has_all_confirms() || !channel.pieces.is_empty();
            let is_served = self.awaited.values().all(VecDeque::is_empty) && self.channels.values().all(is_answered);
            self.over || (self.unsent.is_empty() && if self.unruly { quiet_turns > 4 } else { is_served })
        });
    }

    /// Writes at most so much, and reads all that has come. Tells whether anything has moved.
    pub(super) fn exchange(&mut self, bytes_max: usize, ledger: &mut Ledger) -> bool {
        let written = self.stream.write(&self.unsent[..bytes_max.min(self.unsent.len())]).now_or_never();
        let written = written.and_then(Result::ok).unwrap_or_default();
        self.unsent.advance(written);
        self.input.reserve(64 << 10);
        let read = self.stream.read_buf(&mut self.input).now_or_never().map(Result::unwrap_or_default);
        let mut input = self.input.split();
        let mut rest = &input[..];
        while rest != PROTOCOL_HEADER
            && let Some(frame) = Frame::split_off(&mut rest, 128 << 10).expect("the node sends frames")
        {
            self.hear(frame, ledger);
        }
        input.advance(input.len() - rest.len());
        self.input = input;
        if read == Some(0) {
            assert!(self.over || self.unruly, "the node hangs up without a word");
            self.over = true;
        }
        written > 0 || read > Some(0)
    }

    /// Closes its end of the stream, and waits until the node is done with it.
    pub(super) fn hang_up(self, node: &mut Node) {
        drop(self.stream);
        node.machine.wait_for("the end of a connection", |_| self.served_by.is_finished());
    }

    fn hear(&mut self, frame: Frame<'_>, ledger: &mut Ledger) {
        // Properties cannot be split, so they alone may outgrow a frame.
        let fits = frame.payload.len() + 8 <= FRAME_MAX as usize || frame.kind == FrameKind::Header;
        assert!(fits || self.unruly, "a frame has {} bytes", frame.payload.len());
        match frame.kind {
            FrameKind::Heartbeat => assert!(frame.channel == 0 && frame.payload.is_empty()),
            FrameKind::Method => self.hear_method(frame.channel, frame.payload, ledger),
            FrameKind::Header | FrameKind::Body => {
                self.channels.get_mut(&frame.channel).expect("content needs a channel").hear_content(frame, ledger);
            }
        }
    }

    fn hear_method(&mut self, number: u16, payload: &[u8], ledger: &mut Ledger) {
        let mut fields = payload;
        let id = MethodId(fields.get_u16(), fields.get_u16());
        let method_read = parse_class(payload).ok().filter(|(rest, _)| rest.is_empty());
        assert!(method_read.is_some() || WITH_CONTENT.contains(&id), "the library cannot read {payload:?}");
        assert!(!self.over || id == CLOSE_OK, "{method_read:?} comes after the end");
        assert_eq!(number == 0, id.0 == 10, "{method_read:?} is on the wrong channel");
        let reply = match id {
            CLOSE | channel::CLOSE => {
                let code = fields.get_u16();
                assert!(code != INTERNAL_ERROR && (self.unruly || !OUT_OF_TURN.contains(&code)), "{method_read:?}");
                return self.agree_to_close(number);
            }
            CLOSE_OK => {
                self.over = true;
                for channel in std::mem::take(&mut self.channels).into_values() {
                    channel.closed_in_good_order(ledger);
                }
                Some(id)
            }
            _ if number == 0 => Some(id),
            channel::OPEN_OK => {
                assert!(self.channels.insert(number, Channel::default()).is_none(), "channel {number} opens twice");
                Some(id)
            }
            channel::CLOSE_OK => {
                self.channels.remove(&number).into_iter().for_each(|it| it.closed_in_good_order(ledger));
                Some(id)
            }
            _ => {
                let channel = self.channels.get_mut(&number).expect("a closed channel is silent");
                channel.unruly = self.unruly;
                channel.hear(id, fields, ledger)
            }
        };
        if reply.is_some() && !self.unruly {
            assert_eq!(reply, self.awaited.entry(number).or_default().pop_front(), "on channel {number}");
        }
    }

    fn agree_to_close(&mut self, number: u16) {
        if number == 0 {
            self.over = true;
            return self.send(&frame(METHOD, 0, &method(10, 51, &[])));
        }
        assert!(self.channels.remove(&number).is_some(), "channel {number} is closed twice");
        // If two closes cross, each side answers the other's.
        self.awaited.entry(number).or_default().retain(|&reply| reply == channel::CLOSE_OK);
        self.send(&frame(METHOD, number, &method(20, 41, &[])));
    }
}
