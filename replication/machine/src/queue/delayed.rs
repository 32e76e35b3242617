//! The messages that are not yet due, soonest first, at 24 bytes each.
//!
//! A back-off or an exchange's delay is a duration, so it is measured in entry timestamps. A delivery time is a time of
//! day, which is behind the timestamps after a clock has been set back. `time.rs` explains the two.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::message::{Deadline, Message, Stored};
use super::size::{Load, SizeCounter};
use super::sorted_chunks::{Keyed, SortedChunks};
use crate::MessageId;
use crate::version::Since;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Delayed {
    /// The messages that wait for an entry timestamp.
    waits: SortedChunks<Wait>,
    /// The expiry and the requeue count of the messages that have either.
    detailed: SortedChunks<Message>,
    all: SizeCounter,
    /// Counts the messages that wait for their first delivery.
    scheduled: SizeCounter,
    /// The messages that wait for a time of day. Until they are due, their expiry is a time of day too.
    #[serde(with = "Since::<2>")]
    by_time_of_day: SortedChunks<Wait>,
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
        self.waits.len() + self.by_time_of_day.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.all.bytes
    }

    pub(super) fn load(&self) -> Load {
        self.all.load
    }

    /// The messages that wait for their first delivery, and not for a retry.
    pub(super) fn scheduled(&self) -> Load {
        self.scheduled.load
    }

    /// Delays a message until `until`, or until it expires if that is sooner.
    pub(super) fn insert(&mut self, message: Message, until: Deadline) {
        self.waits.insert(Wait { until: until.min(message.expires.unwrap_or(until)), stored: message.stored });
        self.count_in(message);
    }

    pub(super) fn insert_by_time_of_day(&mut self, message: Message, until: Deadline) {
        self.by_time_of_day.insert(Wait { until, stored: message.stored });
        self.count_in(message);
    }

    fn count_in(&mut self, message: Message) {
        self.all.count_in(message.stored);
        if message.returns.count() == 0 {
            self.scheduled.count_in(message.stored);
        }
        if !message.is_plain() {
            self.detailed.insert(message);
        }
    }

    /// The timestamp at which the first message is due, given that timestamps are `ahead_ms` ahead of the time of day.
    pub(super) fn next_due(&self, ahead_ms: u64) -> Option<Deadline> {
        self.first(ahead_ms).map(|(until, _)| until)
    }

    /// The earliest time of day that a message waits for.
    pub(super) fn next_time_of_day(&self) -> Option<Deadline> {
        self.by_time_of_day.first().map(|wait| wait.until)
    }

    /// The message that is due first.
    pub(super) fn first_id(&self, ahead_ms: u64) -> Option<MessageId> {
        self.first(ahead_ms).map(|(_, id)| id)
    }

    fn first(&self, ahead_ms: u64) -> Option<(Deadline, MessageId)> {
        let by_time_of_day = self.by_time_of_day.first().map(|wait| (wait.until.later_by(ahead_ms), wait.stored.id));
        self.waits.first().map(|wait| wait.key()).into_iter().chain(by_time_of_day).min()
    }

    /// Removes the message that is due first. Its expiry is converted to an entry timestamp.
    pub(super) fn pop(&mut self, ahead_ms: u64) -> Option<Message> {
        let (_, id) = self.first(ahead_ms)?;
        if let Some(wait) = self.waits.pop_first_if(|wait| wait.stored.id == id) {
            return Some(self.count_out(wait.stored));
        }
        let wait = self.by_time_of_day.pop_first_if(|_| true)?;
        let message = self.count_out(wait.stored);
        Some(Message { expires: message.expires.map(|expires| expires.later_by(ahead_ms)), ..message })
    }

    pub(super) fn remove(&mut self, until: Deadline, id: MessageId) -> Option<Message> {
        let wait = self.waits.remove(&(until, id)).or_else(|| self.by_time_of_day.remove(&(until, id)))?;
        Some(self.count_out(wait.stored))
    }

    /// The messages, soonest first, starting at this due time and id.
    pub(super) fn iter_from(&self, until: Deadline, id: MessageId) -> impl Iterator<Item = (Deadline, Message)> {
        let message = |stored: Stored| self.detailed.get(&stored.id).unwrap_or(Message::plain(stored));
        let from = (until, id);
        let waits =
            self.waits.iter_from(&from).merge_by(self.by_time_of_day.iter_from(&from), |a, b| a.key() < b.key());
        waits.map(move |wait| (wait.until, message(wait.stored)))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MessageId) -> bool) {
        let goes = |wait: &Wait| !keep(wait.stored.id);
        for wait in self.waits.extract(goes).into_iter().chain(self.by_time_of_day.extract(goes)) {
            self.count_out(wait.stored);
        }
    }

    fn count_out(&mut self, stored: Stored) -> Message {
        self.all.count_out(stored);
        let message = self.detailed.remove(&stored.id).unwrap_or(Message::plain(stored));
        if message.returns.count() == 0 {
            self.scheduled.count_out(stored);
        }
        message
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        self.waits.iter().chain(self.by_time_of_day.iter()).map(|wait| wait.stored)
    }
}
