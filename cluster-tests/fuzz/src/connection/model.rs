//! A model of one plain queue, which clients publish to and take from, but never purge or delete.

use crate::generate::ODD_NAME_BYTES_MAX;

pub(super) const QUEUE: &str = "the queue of this model";
const _: () = assert!(QUEUE.len() > ODD_NAME_BYTES_MAX, "no other method may name it");

/// The byte that fills the bodies of all other messages. It is also the frame-end byte, to provoke framing errors.
pub(super) const FILLER: u8 = 0xCE;

/// The index of a message that was published to the modelled queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tracked(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    /// Published in a transaction that has not been committed.
    Uncommitted,
    MayBeQueued,
    /// The node has confirmed the message, committed it, or cleanly closed its channel.
    MustBeQueued,
}

#[derive(Debug)]
struct Message {
    body: Vec<u8>,
    status: Status,
    seen: bool,
    /// A client has sent an ack or a discard that may cover the message.
    may_be_removed: bool,
    is_found_at_end: bool,
}

#[derive(Default)]
pub(super) struct QueueModel {
    messages: Vec<Message>,
    /// A client has broken the protocol, so the model cannot know what the queue holds.
    pub(super) is_disabled: bool,
}

impl QueueModel {
    /// Adds a message, and returns it with its body.
    pub(super) fn add(&mut self, padding_bytes: usize, status: Status) -> (Tracked, Vec<u8>) {
        let number = self.messages.len();
        let body: Vec<_> = number.to_be_bytes().into_iter().chain((0..251).cycle().take(padding_bytes)).collect();
        self.messages.push(Message {
            body: body.clone(),
            status,
            seen: false,
            may_be_removed: false,
            is_found_at_end: false,
        });
        (Tracked(number), body)
    }

    pub(super) fn set_status(&mut self, messages: impl IntoIterator<Item = Tracked>, status: Status) {
        for Tracked(number) in messages {
            self.messages[number].status = status;
        }
    }

    pub(super) fn allow_removal(&mut self, Tracked(number): Tracked) {
        self.messages[number].may_be_removed = true;
    }

    /// Checks a body that a client has received. Returns which modelled message it is, if any.
    pub(super) fn recognize(&mut self, body: &[u8], redelivered: bool) -> Option<Tracked> {
        if self.is_disabled || body.iter().all(|&byte| byte == FILLER) {
            return None;
        }
        let number = self.messages.iter().position(|message| message.body == body).expect("the body was published");
        let message = &mut self.messages[number];
        assert_ne!(message.status, Status::Uncommitted, "message {number} is delivered, but was never committed");
        assert!(redelivered || !message.seen, "message {number} comes again, and is not flagged");
        message.seen = true;
        Some(Tracked(number))
    }

    /// Records a message that was still in the queue at the end.
    pub(super) fn found_at_end(&mut self, Tracked(number): Tracked) {
        assert!(!self.messages[number].is_found_at_end, "message {number} is in the queue twice");
        self.messages[number].is_found_at_end = true;
    }

    pub(super) fn assert_nothing_is_lost(&self) {
        if self.is_disabled {
            return;
        }
        let is_lost =
            |it: &Message| (it.status == Status::MustBeQueued || it.seen) && !it.may_be_removed && !it.is_found_at_end;
        assert_eq!(self.messages.iter().position(is_lost), None, "a message is lost");
    }
}
