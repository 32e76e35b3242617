//! The messages that wait for their time, soonest first, at 24 bytes each.

use serde::{Deserialize, Serialize};

use super::load::{Load, Tally};
use super::message::{Deadline, Message, Stored};
use super::shelf::{Keyed, Shelf};
use crate::MessageId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Delayed {
    waits: Shelf<Wait>,
    /// The rest of what there is to say, for those that are not plain.
    marked: Shelf<Message>,
    all: Tally,
    scheduled: Tally,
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
        self.all.bytes
    }

    pub(super) fn load(&self) -> Load {
        self.all.load
    }

    /// Those that wait for their first delivery, and not for a retry.
    pub(super) fn scheduled(&self) -> Load {
        self.scheduled.load
    }

    /// A message that expires first comes out then.
    pub(super) fn insert(&mut self, message: Message, until: Deadline) {
        self.waits.insert(Wait { until: until.min(message.expires.unwrap_or(until)), stored: message.stored });
        self.all.count_in(message.stored);
        if message.returns == 0 {
            self.scheduled.count_in(message.stored);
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

    pub(super) fn remove(&mut self, until: Deadline, id: MessageId) -> Option<Message> {
        self.waits.remove(&(until, id)).map(|wait| self.count_out(wait.stored))
    }

    /// Soonest first, from the place that such a message would have.
    pub(super) fn iter_from(&self, until: Deadline, id: MessageId) -> impl Iterator<Item = (Deadline, Message)> {
        let message = |stored: Stored| self.marked.get(&stored.id).unwrap_or(Message::plain(stored));
        self.waits.iter_from(&(until, id)).map(move |wait| (wait.until, message(wait.stored)))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MessageId) -> bool) {
        for wait in self.waits.extract(|wait| !keep(wait.stored.id)) {
            self.count_out(wait.stored);
        }
    }

    fn count_out(&mut self, stored: Stored) -> Message {
        self.all.count_out(stored);
        let message = self.marked.remove(&stored.id).unwrap_or(Message::plain(stored));
        if message.returns == 0 {
            self.scheduled.count_out(stored);
        }
        message
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        self.waits.iter().map(|wait| wait.stored)
    }
}
