//! The messages that are ready: the highest priority first, and the oldest first within one. Messages that have
//! been moved to the [`Back`] are the exception.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::back::{Back, Turn};
use super::fifo::Fifo;
use super::message::{Deadline, Message, Stored};
use super::size::{Load, SizeCounter};
use super::sorted_chunks::{Keyed, SortedChunks};
use super::unstored::Unstored;
use crate::version::Since;
use crate::{MessageId, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ready {
    /// The messages of each priority. No level is empty.
    levels: BTreeMap<u8, Level>,
    /// Each message that has a deadline, soonest first.
    expiries: SortedChunks<Expiry>,
    size: SizeCounter,
    /// The number of the latest [`Turn`].
    #[serde(with = "Since::<2>")]
    last_turn: u64,
}

/// The ready messages of one priority, in collections that are merged by id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Level {
    /// Messages with no expiry that have never been requeued or delayed. They take the least memory.
    plain: Fifo,
    /// The other messages that are in their original position. They may be inserted or expire anywhere.
    detailed: SortedChunks<Message>,
    /// The messages that have a [`Turn`].
    #[serde(with = "Since::<2>")]
    moved_back: SortedChunks<Message>,
    #[serde(with = "Since::<2>")]
    back: Back,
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
    /// The first message that has not been moved back.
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

    /// The messages that have been moved back, in the order of their turns.
    fn turns(&self) -> impl Iterator<Item = (Message, Turn)> {
        self.back.turns().map(|turn| self.with_message(turn))
    }

    fn first_unexpired_turn(&mut self, now: Timestamp) -> Option<(Message, Turn)> {
        let has_expired = |id| self.moved_back.get(&id).is_some_and(|message| message.has_expired(now));
        self.back.first_unexpired(has_expired).map(|turn| self.with_message(turn))
    }

    fn with_message(&self, turn: Turn) -> (Message, Turn) {
        (self.moved_back.get(&turn.message).expect("a message with a turn is ready"), turn)
    }

    fn get(&self, id: MessageId) -> Option<Message> {
        self.detailed.get(&id).or_else(|| self.moved_back.get(&id)).or_else(|| self.plain.get(id).map(Message::plain))
    }

    fn iter_from(&self, id: MessageId) -> impl Iterator<Item = Message> {
        let by_id = |a: &Message, b: &Message| a.key() < b.key();
        let others = self.detailed.iter_from(&id).merge_by(self.moved_back.iter_from(&id), by_id);
        self.plain.iter_from(id).map(Message::plain).merge_by(others, by_id)
    }
}

fn older(plain: Option<Stored>, detailed: Option<Message>) -> Option<Message> {
    plain.map(Message::plain).into_iter().chain(detailed).min_by_key(Message::key)
}

/// Chooses between the first message that is in its original position, and the first turn of each priority.
///
/// A turn waits only for the message that is next in line. If it also waited for those of a lower priority, new
/// messages could starve it along with them.
fn first_of(in_line: Option<Message>, turns: impl Iterator<Item = (Message, Turn)>) -> Option<Message> {
    let is_due = |(moved, turn): &(Message, Turn)| {
        in_line.is_none_or(|next| next.stored.id > turn.behind && next.stored.priority <= moved.stored.priority)
    };
    turns.filter(is_due).min_by_key(|(_, turn)| turn.number).map(|(moved, _)| moved).or(in_line)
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
        self.add_expiry(&message);
    }

    /// Puts a message behind all those with ids up to `behind`, and behind those that were moved back before it.
    pub(super) fn insert_at_back(&mut self, message: Message, behind: MessageId) {
        self.last_turn += 1;
        self.insert_with_turn(message, Turn { number: self.last_turn, message: message.stored.id, behind });
    }

    fn insert_with_turn(&mut self, message: Message, turn: Turn) {
        let level = self.count_in(message.stored);
        level.moved_back.insert(message);
        level.back.push(turn);
        self.add_expiry(&message);
    }

    fn add_expiry(&mut self, message: &Message) {
        if let Some(expiry) = Expiry::of(message) {
            self.expiries.insert(expiry);
        }
    }

    fn count_in(&mut self, stored: Stored) -> &mut Level {
        self.size.count_in(stored);
        self.levels.entry(stored.priority).or_default()
    }

    /// The next message to deliver.
    pub(super) fn first(&self) -> Option<Message> {
        let in_line = self.levels.values().rev().find_map(Level::first);
        first_of(in_line, self.levels.values().filter_map(|level| level.turns().next()))
    }

    /// The next message to deliver, skipping those that have expired and are yet to be removed.
    pub(super) fn first_unexpired(&mut self, now: Timestamp) -> Option<Message> {
        let in_line = self.levels.values_mut().rev().find_map(|level| level.first_unexpired(now));
        first_of(in_line, self.levels.values_mut().filter_map(|level| level.first_unexpired_turn(now)))
    }

    pub(super) fn oldest(&self) -> Option<MessageId> {
        let firsts = self.levels.values().flat_map(|level| [level.first(), level.moved_back.first()]);
        firsts.flatten().map(|message| message.stored.id).min()
    }

    pub(super) fn next_expiry(&self) -> Option<Deadline> {
        self.expiries.first().map(|Expiry(deadline, _)| deadline)
    }

    pub(super) fn first_to_expire(&self) -> Option<Message> {
        let Expiry(_, id) = self.expiries.first()?;
        self.get(id)
    }

    pub(super) fn get(&self, id: MessageId) -> Option<Message> {
        self.levels.values().find_map(|level| level.get(id))
    }

    /// The messages by priority and then by id, starting at this priority and id. Ids above `newest` are left out.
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
        if level.moved_back.remove(&stored.id).is_some() {
            level.back.remove(stored.id);
        } else if level.detailed.remove(&stored.id).is_none() {
            level.plain.remove(stored.id);
        }
        if level.first().is_none() && level.moved_back.is_empty() {
            self.levels.remove(&stored.priority);
        }
        if let Some(expiry) = Expiry::of(message) {
            self.expiries.remove(&expiry);
        }
        self.size.count_out(stored);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MessageId) -> bool) {
        let before = std::mem::take(self);
        self.last_turn = before.last_turn;
        for level in before.levels.into_values() {
            for (message, turn) in level.turns().filter(|(message, _)| keep(message.stored.id)) {
                self.insert_with_turn(message, turn);
            }
            for stored in level.plain.iter().filter(|stored| keep(stored.id)) {
                self.push(Message::plain(stored));
            }
            for message in level.detailed.iter().filter(|message| keep(message.stored.id)) {
                self.insert(message);
            }
        }
    }

    /// Gives all messages this priority, if all have priority 0 and none has been moved back. Returns whether it did.
    pub(super) fn raise_all(&mut self, priority: u8) -> bool {
        if self.levels.iter().any(|(&at, level)| at > 0 || !level.moved_back.is_empty()) {
            return false;
        }
        let Some(mut level) = self.levels.remove(&0) else { return true };
        level.plain.set_priority(priority);
        for mut message in std::mem::take(&mut level.detailed).iter() {
            message.stored.priority = priority;
            level.detailed.insert(message);
        }
        self.levels.insert(priority, level);
        true
    }

    /// All messages, in order of id.
    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        let levels = self.levels.values().map(|level| level.iter_from(MessageId(0)).map(|message| message.stored));
        levels.kmerge_by(|a, b| a.id < b.id)
    }
}
