//! The books of one plain queue, which clients publish to and take from, but never purge or delete.

use crate::generate::ODD_NAME_BYTES_MAX;

pub(super) const QUEUE: &str = "the queue of the ledger";
const _: () = assert!(QUEUE.len() > ODD_NAME_BYTES_MAX, "no other method may name it");

/// What the bodies of all other messages are filled with. It is also what ends a frame.
pub(super) const FILLER: u8 = 0xCE;

/// A message that was published to the queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tracked(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    /// It is in a transaction that has not been committed.
    Uncommitted,
    MayBeQueued,
    /// The node has answered for it.
    MustBeQueued,
}

#[derive(Debug)]
struct Message {
    body: Vec<u8>,
    status: Status,
    seen: bool,
    /// A client has said something that may have taken it off the queue.
    may_be_removed: bool,
    is_found_at_end: bool,
}

#[derive(Default)]
pub(super) struct QueueModel {
    messages: Vec<Message>,
    /// A client has sent something whose meaning is not known here.
    pub(super) is_disabled: bool,
}

impl QueueModel {
    /// A new message, and its body.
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
        messages.into_iter().for_each(|Tracked(number)| self.messages[number].status = status);
    }

    pub(super) fn allow_removal(&mut self, Tracked(number): Tracked) {
        self.messages[number].may_be_removed = true;
    }

    /// Checks a body that a client was sent, and tells which message of the queue it is, if any.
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

    /// Notes a message that was left in the queue at the end.
    pub(super) fn found_at_end(&mut self, Tracked(number): Tracked) {
        assert!(!self.messages[number].is_found_at_end, "message {number} is in the queue twice");
        self.messages[number].is_found_at_end = true;
    }

    pub(super) fn assert_nothing_is_lost(&self) {
        let is_lost =
            |it: &Message| (it.status == Status::MustBeQueued || it.seen) && !it.may_be_removed && !it.is_found_at_end;
        assert_eq!(self.messages.iter().position(is_lost).filter(|_| !self.is_disabled), None, "a message is lost");
    }
}
