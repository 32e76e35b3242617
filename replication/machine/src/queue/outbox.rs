//! The outbox: dead letters, due messages and moved messages, until every one of their targets has taken them.
//!
//! A dead letter or a due message is first unrouted. Once the leader has recorded its targets in the log, it gets a new
//! number and joins the list of each target. If all its targets are deleted before any has taken it, it may become
//! unrouted again. A moved message joins the list of its one target at once, and is given back if that target is
//! deleted.
//!
//! Invariants:
//! - Numbers start at 1 and are never reused, so they rise along every list.
//! - A target's list loses items only at its front, or to a purge. No target's list is empty.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::chunk_map::ChunkMap;
use super::size::{Load, SizeCounter};
use super::sorted_chunks::{Keyed, SortedChunks};
use super::{DeadLetters, Message, Reason, Stored};
use crate::{MessageId, QueueId, Timestamp};

/// What a queue has yet to hand off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    /// The latest dead-letter address in the settings. It stays when the settings drop it, for the items that are still
    /// unrouted.
    address: DeadLetters,
    unrouted: SortedChunks<Item>,
    by_target: BTreeMap<QueueId, SortedChunks<Item>>,
    /// The address by which items were routed, keyed by the first item number that it applies to.
    routed_by: BTreeMap<u64, DeadLetters>,
    /// Only for a message that has several targets left, or that one of its targets has taken.
    copies: ChunkMap<MessageId, Copies>,
    /// The expiry and the requeue count of moved messages that have either, in case they are given back.
    detailed: SortedChunks<Message>,
    last_number: u64,
    size: SizeCounter,
    unroutable: u64,
}

/// A message in the outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Its position among the unrouted items, or in the lists of its targets.
    pub number: u64,
    /// The message.
    pub stored: Stored,
    /// Why it leaves.
    pub reason: Reason,
    /// The time of day at which it entered the outbox.
    pub at: Timestamp,
}

/// How far the hand-off of one message has come. It is stored as one number, whose top bit is `taken`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
struct Copies {
    /// How many targets have yet to take the message.
    targets_left: u64,
    /// Whether any target has taken it.
    taken: bool,
}

impl Copies {
    const SOLE: Self = Self { targets_left: 1, taken: false };
    const TAKEN_BIT: u64 = 1 << 63;
}

impl From<u64> for Copies {
    fn from(bits: u64) -> Self {
        Self { targets_left: bits & !Self::TAKEN_BIT, taken: bits & Self::TAKEN_BIT != 0 }
    }
}

impl From<Copies> for u64 {
    fn from(Copies { targets_left, taken }: Copies) -> Self {
        if taken { targets_left | Copies::TAKEN_BIT } else { targets_left }
    }
}

impl Keyed for Item {
    type Key = u64;

    fn key(&self) -> u64 {
        self.number
    }
}

impl Outbox {
    /// Where dead letters go that are not yet routed.
    pub fn address(&self) -> &DeadLetters {
        &self.address
    }

    /// The address by which an item was routed.
    pub fn address_of(&self, item: Item) -> &DeadLetters {
        self.routed_by.range(..=item.number).next_back().map_or(&self.address, |(_, address)| address)
    }

    /// The next item is numbered above this.
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    /// Whether every message has been handed off.
    pub fn is_empty(&self) -> bool {
        self.size.load.messages == 0
    }

    /// The items that have no targets yet, with numbers above `after`.
    pub fn unrouted(&self, after: u64) -> impl Iterator<Item = Item> {
        self.unrouted.iter_from(&after.saturating_add(1))
    }

    /// The queues that have something to take.
    pub fn targets(&self) -> impl Iterator<Item = QueueId> {
        self.by_target.keys().copied()
    }

    /// The items for `target`, with numbers above `after`.
    pub fn items_for(&self, target: QueueId, after: u64) -> impl Iterator<Item = Item> {
        self.by_target.get(&target).into_iter().flat_map(move |list| list.iter_from(&after.saturating_add(1)))
    }

    pub(super) fn load(&self) -> Load {
        self.size.load
    }

    pub(super) fn bytes(&self) -> u64 {
        self.size.bytes
    }

    pub(super) fn unroutable(&self) -> u64 {
        self.unroutable
    }

    pub(super) fn set_address(&mut self, address: DeadLetters) {
        self.address = address;
    }

    /// Numbers the items from now on above `floor`.
    pub(super) fn skip_to(&mut self, floor: u64) {
        self.last_number = self.last_number.max(floor);
    }

    pub(super) fn push(&mut self, stored: Stored, reason: Reason, at: Timestamp) {
        self.last_number += 1;
        self.unrouted.insert(Item { number: self.last_number, stored, reason, at });
        self.size.count_in(stored);
    }

    pub(super) fn push_moved(&mut self, message: Message, target: QueueId, reason: Reason, at: Timestamp) {
        let stored = message.stored;
        self.last_number += 1;
        self.by_target.entry(target).or_default().insert(Item { number: self.last_number, stored, reason, at });
        self.size.count_in(stored);
        if !message.is_plain() {
            self.detailed.insert(message);
        }
    }

    pub(super) fn route(&mut self, address: DeadLetters, routes: Vec<(u64, Vec<QueueId>)>) {
        if self.routed_by.values().next_back() != Some(&address) {
            self.forget_unused_addresses();
            self.routed_by.insert(self.last_number + 1, address);
        }
        for (number, targets) in routes {
            self.fix_targets(number, targets);
        }
    }

    fn forget_unused_addresses(&mut self) {
        let mut end = u64::MAX;
        for (from, address) in std::mem::take(&mut self.routed_by).into_iter().rev() {
            let mut firsts = self.by_target.values().filter_map(|list| list.iter_from(&from).next());
            if firsts.any(|item| item.number < end) {
                self.routed_by.insert(from, address);
            }
            end = from;
        }
    }

    /// Sets the targets of an item, unless it is routed already. An item with no target is dropped.
    fn fix_targets(&mut self, number: u64, mut targets: Vec<QueueId>) {
        let Some(item) = self.unrouted.remove(&number) else { return };
        targets.sort_unstable();
        targets.dedup();
        match targets.len() {
            0 => {
                self.unroutable += 1;
                self.release(item.stored, false);
            }
            1 => {}
            targets_left => {
                self.copies.insert(item.stored.id, Copies { targets_left: targets_left as u64, taken: false });
            }
        }
        self.last_number += 1;
        for target in targets {
            self.by_target.entry(target).or_default().insert(Item { number: self.last_number, ..item });
        }
    }

    /// Removes the items up to this number, which the target has taken.
    pub(super) fn handed_off(&mut self, target: QueueId, through: u64) {
        while let Some(item) = self.pop_through(target, through) {
            self.release(item.stored, true);
        }
    }

    /// Removes the items up to this number, whose target has been deleted. Returns the moved messages among them.
    pub(super) fn recall(&mut self, target: QueueId, through: u64) -> Vec<Message> {
        let mut given_back = Vec::new();
        while let Some(item) = self.pop_through(target, through) {
            let reaches_no_queue = self.copies.get(item.stored.id).is_none();
            let detailed = self.detailed.get(&item.stored.id);
            self.release(item.stored, false);
            if item.reason.is_move() {
                given_back.push(detailed.unwrap_or(Message::plain(item.stored)));
            } else if reaches_no_queue && self.address.keep_unroutable {
                self.push(item.stored, item.reason, item.at);
            } else if reaches_no_queue {
                self.unroutable += 1;
            }
        }
        given_back
    }

    fn pop_through(&mut self, target: QueueId, through: u64) -> Option<Item> {
        let list = self.by_target.get_mut(&target)?;
        let item = list.pop_first_if(|item| item.number <= through)?;
        if list.is_empty() {
            self.by_target.remove(&target);
        }
        Some(item)
    }

    /// Drops the oldest unrouted item, and counts it as unroutable. Returns false if there is none.
    pub(super) fn drop_oldest_unrouted(&mut self) -> bool {
        let Some(item) = self.unrouted.first() else { return false };
        self.remove(None, item);
        self.unroutable += 1;
        true
    }

    /// Drops an item from this target's list, or with `None` from the unrouted items.
    pub(super) fn remove(&mut self, target: Option<QueueId>, item: Item) {
        if let Some(target) = target {
            let list = self.by_target.get_mut(&target).expect("the target has this item");
            list.remove(&item.number);
            if list.is_empty() {
                self.by_target.remove(&target);
            }
        } else {
            self.unrouted.remove(&item.number);
        }
        self.release(item.stored, false);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MessageId) -> bool) {
        let lists = self.by_target.values_mut().chain([&mut self.unrouted]);
        for item in lists.flat_map(|list| list.extract(|item| !keep(item.stored.id))).collect::<Vec<_>>() {
            self.release(item.stored, false);
        }
        self.by_target.retain(|_, list| !list.is_empty());
    }

    /// Counts one target of a message as done, whether or not it has `taken` the message. The message is removed with
    /// its last target.
    fn release(&mut self, stored: Stored, taken: bool) {
        let before = self.copies.remove(stored.id).unwrap_or(Copies::SOLE);
        let left = Copies { targets_left: before.targets_left - 1, taken: before.taken || taken };
        match left {
            Copies { targets_left: 0, .. } => {
                self.detailed.remove(&stored.id);
                self.size.count_out(stored);
            }
            Copies::SOLE => {}
            _ => self.copies.insert(stored.id, left),
        }
    }

    /// All items, starting at this target and number. The unrouted items come first, as those of target 0.
    pub(super) fn iter_from(&self, first: QueueId, number: u64) -> impl Iterator<Item = (Option<QueueId>, Item)> {
        let unrouted = (first == QueueId(0)).then_some((None, &self.unrouted));
        let lists =
            unrouted.into_iter().chain(self.by_target.range(first..).map(|(&target, list)| (Some(target), list)));
        lists.flat_map(move |(target, list)| {
            let from = if target.unwrap_or_default() == first { number } else { 0 };
            list.iter_from(&from).map(move |item| (target, item))
        })
    }

    /// Every message, once for each of its targets.
    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        self.by_target.values().chain([&self.unrouted]).flat_map(SortedChunks::iter).map(|item| item.stored)
    }
}
