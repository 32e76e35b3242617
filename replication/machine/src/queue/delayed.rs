//! The messages that wait for their time, soonest first, at 24 bytes each.

use serde::{Deserialize, Serialize};

use super::load::Load;
use super::message::{Deadline, Message, Stored};
use super::shelf::{Keyed, Shelf};
use crate::MessageId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Saved")]
pub(super) struct Delayed {
    waits: Shelf<Wait>,
    /// The rest of what there is to say, for those that are not plain.
    marked: Shelf<Message>,
    bytes: u64,
    #[serde(skip)]
    scheduled: Load,
}

/// What a checkpoint holds of [`Delayed`]. The rest follows from it.
#[derive(Deserialize)]
struct Saved {
    waits: Shelf<Wait>,
    marked: Shelf<Message>,
    bytes: u64,
}

impl From<Saved> for Delayed {
    fn from(Saved { waits, marked, bytes }: Saved) -> Self {
        let all: Load = waits.iter().map(|wait| Load::of(wait.stored)).sum();
        let retries: Load = marked.iter().filter(|it| it.returns > 0).map(|it| Load::of(it.stored)).sum();
        Self { waits, marked, bytes, scheduled: all - retries }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Wait {
    until: Deadline,
    stored: Stored,
}

impl Keyed for Wait {
    type Key = (Deadline, MessageId);

    fn key(&self) -> Self::Key {
        (self.until, self.stored.id)
    }
}

impl Delayed {
    pub(super) fn len(&self) -> u64 {
        self.waits.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Those that wait for their first delivery, and not for a retry.
    pub(super) fn scheduled(&self) -> Load {
        self.scheduled
    }

    /// A message that expires first comes out then.
    pub(super) fn insert(&mut self, message: Message, until: Deadline) {
        self.waits.insert(Wait { until: until.min(message.expires.unwrap_or(until)), stored: message.stored });
        self.bytes += u64::from(message.stored.size);
        if message.returns == 0 {
            self.scheduled = self.scheduled + Load::of(message.stored);
        }
        if !message.is_plain() {
            self.marked.insert(message);
        }
    }

    pub(super) fn next_due(&self) -> Option<Deadline> {
        self.waits.first().map(|wait| wait.until)
    }

    pub(super) fn pop(&mut self) -> Option<Message> {
        self.waits.pop_first_if(|_| true).map(|wait| self.count_out(wait.stored))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MessageId) -> bool) {
        for wait in self.waits.extract(|wait| !keep(wait.stored.id)) {
            self.count_out(wait.stored);
        }
    }

    fn count_out(&mut self, stored: Stored) -> Message {
        self.bytes -= u64::from(stored.size);
        let message = self.marked.remove(&stored.id).unwrap_or(Message::plain(stored));
        if message.returns == 0 {
            self.scheduled = self.scheduled - Load::of(stored);
        }
        message
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        self.waits.iter().map(|wait| wait.stored)
    }
}
