//! Dead letters, due messages and moved ones, until every one of their targets has taken them.
//!
//! An item is first unrouted. Once the log has fixed its targets, it gets a new number and joins the lane of each.
//! If all of them are deleted before any has taken it, it has reached no queue, and may become unrouted again.
//! A message that is moved joins the lane of its one target at once, and is given back if that is deleted.
//!
//! Invariants:
//! - Numbers start at 1 and are never reused, so they rise along every lane.
//! - A lane loses items only at its front, or to a purge. No lane is empty.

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
    /// The latest that the settings have named. It outlasts them, for the sake of those who died under them.
    address: DeadLetters,
    unrouted: SortedChunks<Item>,
    lanes: BTreeMap<QueueId, SortedChunks<Item>>,
    /// The address by which the items in the lanes were routed, from each of these numbers on.
    routed_by: BTreeMap<u64, DeadLetters>,
    /// For a message that is in several lanes, or that a target has taken while another has yet to.
    copies: ChunkMap<MessageId, Copies>,
    /// The rest of what there is to say of a message that is being moved, in case it has to be given back.
    detailed: SortedChunks<Message>,
    last_number: u64,
    size: SizeCounter,
    unroutable: u64,
}

/// A message on its way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Its place among the unrouted, or in its lanes.
    pub number: u64,
    /// Which message it is.
    pub stored: Stored,
    /// Why it leaves.
    pub reason: Reason,
    /// When it died, fell due or was moved.
    pub at: Timestamp,
}

/// How far a message has come with its targets. It is stored as one number, of which `taken` is the top bit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
struct Copies {
    /// How many lanes it is still in.
    lanes: u64,
    /// Whether any target has taken it.
    taken: bool,
}

impl Copies {
    const SOLE: Self = Self { lanes: 1, taken: false };
    const TAKEN_BIT: u64 = 1 << 63;
}

impl From<u64> for Copies {
    fn from(bits: u64) -> Self {
        Self { lanes: bits & !Self::TAKEN_BIT, taken: bits & Self::TAKEN_BIT != 0 }
    }
}

impl From<Copies> for u64 {
    fn from(Copies { lanes, taken }: Copies) -> Self {
        if taken { lanes | Copies::TAKEN_BIT } else { lanes }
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

    /// The address by which an item in a lane was routed.
    pub fn address_of(&self, item: Item) -> &DeadLetters {
        self.routed_by.range(..=item.number).next_back().map_or(&self.address, |(_, address)| address)
    }

    /// The next item is numbered above this.
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    /// Whether all is handed off.
    pub fn is_empty(&self) -> bool {
        self.size.load.messages == 0
    }

    /// The items that have no targets yet, after this number.
    pub fn unrouted(&self, after: u64) -> impl Iterator<Item = Item> {
        self.unrouted.iter_from(&after.saturating_add(1))
    }

    /// The queues that have something to take.
    pub fn targets(&self) -> impl Iterator<Item = QueueId> {
        self.lanes.keys().copied()
    }

    /// What one of them has to take, after this number.
    pub fn lane(&self, target: QueueId, after: u64) -> impl Iterator<Item = Item> {
        self.lanes.get(&target).into_iter().flat_map(move |lane| lane.iter_from(&after.saturating_add(1)))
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
        self.lanes.entry(target).or_default().insert(Item { number: self.last_number, stored, reason, at });
        self.size.count_in(stored);
        if !message.is_plain() {
            self.detailed.insert(message);
        }
    }

    pub(super) fn route(&mut self, address: DeadLetters, fates: Vec<(u64, Vec<QueueId>)>) {
        if self.routed_by.values().next_back() != Some(&address) {
            self.forget_unused_addresses();
            self.routed_by.insert(self.last_number + 1, address);
        }
        for (number, targets) in fates {
            self.fix_targets(number, targets);
        }
    }

    fn forget_unused_addresses(&mut self) {
        let mut end = u64::MAX;
        for (from, address) in std::mem::take(&mut self.routed_by).into_iter().rev() {
            let mut firsts = self.lanes.values().filter_map(|lane| lane.iter_from(&from).next());
            if firsts.any(|item| item.number < end) {
                self.routed_by.insert(from, address);
            }
            end = from;
        }
    }

    /// Does nothing if they have been fixed. With none, the item is dropped.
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
            lanes => self.copies.insert(item.stored.id, Copies { lanes: lanes as u64, taken: false }),
        }
        self.last_number += 1;
        for target in targets {
            self.lanes.entry(target).or_default().insert(Item { number: self.last_number, ..item });
        }
    }

    /// The target has taken all up to this number.
    pub(super) fn handed(&mut self, target: QueueId, through: u64) {
        while let Some(item) = self.pop_through(target, through) {
            self.release(item.stored, true);
        }
    }

    /// The target is gone without having taken those up to this number. Returns those that were being moved.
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
        let lane = self.lanes.get_mut(&target)?;
        let item = lane.pop_first_if(|item| item.number <= through)?;
        if lane.is_empty() {
            self.lanes.remove(&target);
        }
        Some(item)
    }

    /// Drops an item and counts it as unroutable. Returns false if none is unrouted.
    pub(super) fn drop_oldest_unrouted(&mut self) -> bool {
        let Some(item) = self.unrouted.first() else { return false };
        self.remove(None, item);
        self.unroutable += 1;
        true
    }

    /// Drops an item that is in this target's lane, or with `None` among the unrouted.
    pub(super) fn remove(&mut self, target: Option<QueueId>, item: Item) {
        if let Some(target) = target {
            let lane = self.lanes.get_mut(&target).expect("the item is in it");
            lane.remove(&item.number);
            if lane.is_empty() {
                self.lanes.remove(&target);
            }
        } else {
            self.unrouted.remove(&item.number);
        }
        self.release(item.stored, false);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(MessageId) -> bool) {
        let lists = self.lanes.values_mut().chain([&mut self.unrouted]);
        for item in lists.flat_map(|list| list.extract(|item| !keep(item.stored.id))).collect::<Vec<_>>() {
            self.release(item.stored, false);
        }
        self.lanes.retain(|_, lane| !lane.is_empty());
    }

    /// Lets go of one copy, which its target has `taken` or not, and of the message with its last.
    fn release(&mut self, stored: Stored, taken: bool) {
        let before = self.copies.remove(stored.id).unwrap_or(Copies::SOLE);
        let left = Copies { lanes: before.lanes - 1, taken: before.taken || taken };
        match left {
            Copies { lanes: 0, .. } => {
                self.detailed.remove(&stored.id);
                self.size.count_out(stored);
            }
            Copies::SOLE => {}
            _ => self.copies.insert(stored.id, left),
        }
    }

    /// The unrouted items, which count as those of target 0, and then each lane's, from this number of this target on.
    pub(super) fn iter_from(&self, first: QueueId, number: u64) -> impl Iterator<Item = (Option<QueueId>, Item)> {
        let unrouted = (first == QueueId(0)).then_some((None, &self.unrouted));
        let lists = unrouted.into_iter().chain(self.lanes.range(first..).map(|(&target, lane)| (Some(target), lane)));
        lists.flat_map(move |(target, list)| {
            let from = if target.unwrap_or_default() == first { number } else { 0 };
            list.iter_from(&from).map(move |item| (target, item))
        })
    }

    /// A message comes once for each of its lanes.
    pub(super) fn iter(&self) -> impl Iterator<Item = Stored> {
        self.lanes.values().chain([&self.unrouted]).flat_map(SortedChunks::iter).map(|item| item.stored)
    }
}
