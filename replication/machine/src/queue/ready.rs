//! The messages that are ready: the highest priority first, and the oldest first within one.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::fifo::Fifo;
use super::message::{Deadline, Message, Stored};
use super::size::{Load, SizeCounter};
use super::sorted_chunks::{Keyed, SortedChunks};
use super::unstored::Unstored;
use crate::{MessageId, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ready {
    /// The messages of each priority. No level is empty.
    levels: BTreeMap<u8, Level>,
    /// Each message that has a deadline, soonest first.
    expiries: SortedChunks<Expiry>,
    size: SizeCounter,
}

/// The ready messages of one priority, in two collections that are merged by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Level {
    /// Messages with no expiry that have never been requeued or delayed. They take the least memory.
    plain: Fifo,
    /// All other messages. They may be inserted or expire at any position.
    detailed: SortedChunks<Message>,
    /// Every message in `detailed` with a lower id has expired. This saves each get from scanning them again.
    #[serde(skip)]
    expired_below: Unstored<MessageId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Expiry(Deadline, MessageId);

impl Keyed for Expiry {
    type Key = Self;

    fn key(&self) -> Self {
        *self
    }
}

impl Expiry {
    fn of(message: &Message) -> Option<Self> {
        Some(Self(message.expires?, message.stored.id))
    }
}

impl Level {
    fn first(&self) -> Option<Message> {
        older(self.plain.first(), self.detailed.first())
    }

    fn first_unexpired(&mut self, now: Timestamp) -> Option<Message> {
        let mut detailed = None;
        for message in self.detailed.iter_from(&self.expired_below.0) {
            if !message.has_expired(now) {
                detailed = Some(message);
                break;
            }
            self.expired_below.0 = message.stored.id;
        }
        older(self.plain.first(), detailed)
    }

    fn iter_from(&self, id: MessageId) -> impl Iterator<Item = Message> {
        self.plain.iter_from(id).map(Message::plain).merge_by(self.detailed.iter_from(&id), |a, b| a.key() < b.key())
    }
}

fn older(plain: Option<Stored>, detailed: Option<Message>) -> Option<Message> {
    plain.map(Message::plain).into_iter().chain(detailed).min_by_key(Message::key)
}

impl Ready {
    pub(super) fn len(&self) -> u64 {
        self.size.load.messages
    }

    pub(super) fn bytes(&self) -> u64 {
        self.size.bytes
    }

    pub(super) fn load(&self) -> Load {
        self.size.load
    }

    /// Adds a message with a higher id than any before.
    pub(super) fn push(&mut self, message: Message) {
        if message.is_plain() {
            self.count_in(message.stored).plain.push(message.stored);
        } else {
            self.insert(message);
        }
    }

    /// Puts a message in the place that its id gives it.
    pub(super) fn insert(&mut self, message: Message) {
        let level = self.count_in(message.stored);
        level.detailed.insert(message);
        level.expired_below.0 = level.expired_below.0.min(message.stored.id);
        if let Some(expiry) = Expiry::of(&message) {
            self.expiries.insert(expiry);
        }
    }

    fn count_in(&mut self, stored: Stored) -> &mut Level {
        self.size.count_in(stored);
        self.levels.entry(stored.priority).or_default()
    }

    pub(super) fn first(&self) -> Option<Message> {
        self.levels.last_key_value()?.1.first()
    }

    pub(super) fn oldest(&self) -> Option<MessageId> {
        self.levels.values().filter_map(Level::first).map(|message| message.stored.id).min()
    }

    /// The next message to deliver, skipping those that have expired and are yet to be removed.
    pub(super) fn first_unexpired(&mut self, now: Timestamp) -> Option<Message> {
        self.levels.values_mut().rev().find_map(|level| level.first_unexpired(now))
    }

    pub(super) fn next_expiry(&self) -> Option<Deadline> {
        self.expiries.first().map(|Expiry(deadline, _)| deadline)
    }

    pub(super) fn first_to_expire(&self) -> Option<Message> {
        let Expiry(_, id) = self.expiries.first()?;
        self.levels.values().find_map(|level| level.detailed.get(&id))
    }

    pub(super) fn get(&self, id: MessageId) -> Option<Message> {
        self.levels
            .values()
            .find_map(|level| level.detailed.get(&id).or_else(|| level.plain.get(id).map(Message::plain)))
    }

    /// The messages in the order of delivery, starting at this priority and id. Ids above `newest` are left out.
    pub(super) fn iter_from(&self, priority: u8, id: MessageId, newest: MessageId) -> impl Iterator<Item = Message> {
        self.levels.range(..=priority).rev().flat_map(move |(&at, level)| {
            let from = if at == priority { id } else { MessageId(0) };
            level.iter_from(from).take_while(move |message| message.stored.id <= newest)
        })
    }

    /// Removes a message, which must be ready.
    pub(super) fn remove(&mut self, message: &Message) {
        let stored = message.stored;
        let level = self.levels.get_mut(&stored.priority).expect("the message is ready");
        if level.detailed.remove(&stored.id).is_none() {
            level.plain.remove(stored.id);
        }
        if level.first().is_none() {
            self.levels.remove(&stored.priority);
        }
        if let Some(expiry) = Expiry::of(message) {
            self.expiries.remove(&expiry);
        }
        self.size.count_out(stored);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MessageId) -> bool) {
        for level in std::mem::take(self).levels.into_values() {
            for stored in level.plain.iter().filter(|stored| keep(stored.id)) {
                self.push(Message::plain(stored));
            }
            for message in level.detailed.iter().filter(|message| keep(message.stored.id)) {
                self.insert(message);
            }
        }
    }

    /// All messages, in order of id.
    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        let by_id = |a: &Stored, b: &Stored| a.id < b.id;
        let levels = self.levels.values();
        levels.map(move |it| it.plain.iter().merge_by(it.detailed.iter().map(|it| it.stored), by_id)).kmerge_by(by_id)
    }
}
