//! The length limits: what counts against them, how much room is left, and what is dropped when they are exceeded.
//!
//! Ready and delayed messages count. The outbox counts only while it is [blocked](Blockage) or backed up. Otherwise a
//! burst of publishes would be refused because of dead letters that are gone a moment later.
//!
//! Dropping the head makes a dead letter, so it frees no memory while the outbox is blocked. A blocked outbox is
//! therefore also held to the limits on its own. Once it reaches them, the queue refuses every new message, whatever
//! its overflow mode. The one exception is [`Queue::drops_dead_letters`].

use serde::{Deserialize, Serialize};

use super::enqueue::Sender;
use super::size::Load;
use super::{EntryContext, Message, Overflow, Queue, Reason, Room};
use crate::Version;

/// This many queues in a row, each blocked by the next, are taken for a cycle. They then accept each other's dead
/// letters, since they would otherwise wait for ever.
const CHAIN_MAX: u8 = 16;
/// An outbox that holds more than this is backed up. It counts against publishers even though it is not blocked.
const IN_TRANSIT_MAX: Load = Load { messages: 1_000_000, body_bytes: 1 << 30 };

/// Why some items cannot leave the outbox. Only the leader knows, so it reports this in each entry while it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blockage {
    /// The dead-letter exchange surely does not exist.
    NoExchange,
    /// An item waits for a binding, or for a target that is full or does not answer.
    Waiting {
        /// The least [`Room::chain`] among those targets, or 0 if any item waits for something else.
        chain: u8,
    },
}

impl Blockage {
    fn chain(self) -> u8 {
        match self {
            Self::NoExchange => 0,
            Self::Waiting { chain } => chain,
        }
    }
}

impl Queue {
    /// Whether a [`Blockage`] could make a difference to the next entry.
    pub fn depends_on_blockage(&self) -> bool {
        !self.sealed && (!self.outbox.is_empty() || self.has_limit_and_dead_letters())
    }

    /// Whether the queue has dead letters to route, or can make some.
    pub fn needs_dead_letter_exchange(&self) -> bool {
        self.settings.dead_letters.is_some() || self.outbox.unrouted(0).next().is_some()
    }

    fn has_limit_and_dead_letters(&self) -> bool {
        let has_limit = self.settings.length_max.is_some() || self.settings.bytes_max.is_some();
        has_limit && self.settings.dead_letters.is_some()
    }

    /// Whether dead letters that are made later in this entry could cause a publish to be refused.
    pub(super) fn may_refuse_for_outbox(&self) -> bool {
        self.has_limit_and_dead_letters() && self.counts_outbox(Sender::Publisher)
    }

    /// The overflow mode that applies to a new message from this sender.
    pub(super) fn overflow_for(&self, sender: Sender) -> Overflow {
        if sender == Sender::Mover || self.is_outbox_full(sender) { Overflow::Refuse } else { self.settings.overflow }
    }

    /// Whether the outbox counts against a new message from this sender.
    fn counts_outbox(&self, sender: Sender) -> bool {
        let EntryContext { blockage, is_outbox_backed_up, .. } = self.entry.0;
        if self.drops_dead_letters() {
            false
        } else if sender == Sender::Publisher {
            blockage.is_some() || is_outbox_backed_up
        } else {
            blockage.is_some_and(|blockage| blockage.chain() < CHAIN_MAX)
        }
    }

    /// Whether publishers cause dead letters much faster than those are handed off.
    pub(super) fn is_outbox_backed_up(&self) -> bool {
        let Load { messages, body_bytes } = self.outbox.load();
        self.version >= Version::V2 && (messages > IN_TRANSIT_MAX.messages || body_bytes > IN_TRANSIT_MAX.body_bytes)
    }

    /// How much of the outbox counts against a new message: all or nothing.
    fn blocked_load(&self, sender: Sender) -> Load {
        if self.counts_outbox(sender) { self.outbox.load() } else { Load::default() }
    }

    fn is_outbox_full(&self, sender: Sender) -> bool {
        if !self.has_limit_and_dead_letters() {
            return false;
        }
        let reached = |max: Option<u64>, used| max.is_some_and(|max| used >= max);
        let Load { messages, body_bytes } = self.blocked_load(sender);
        messages > 0 && (reached(self.settings.length_max, messages) || reached(self.settings.bytes_max, body_bytes))
    }

    /// Whether a full outbox drops its oldest dead letters, instead of making the queue refuse messages. It does if the
    /// exchange is missing, and the queue asks neither to keep unroutable messages nor to refuse new ones. RabbitMQ
    /// drops all dead letters in that case.
    fn drops_dead_letters(&self) -> bool {
        self.entry.0.blockage == Some(Blockage::NoExchange)
            && self.settings.overflow == Overflow::DropHead
            && !self.outbox.address().keep_unroutable
    }

    /// What counts against the limits when a new message can be refused.
    fn load(&self, sender: Sender) -> Load {
        if self.version >= Version::V2 {
            self.ready_load() + self.delayed.load() + self.blocked_load(sender)
        } else {
            self.ready.load() + self.delayed.scheduled()
        }
    }

    /// The room for messages that no consumer takes at once.
    pub(super) fn room_to_wait(&self, sender: Sender) -> Room {
        let load = self.load(sender);
        let messages = self.settings.length_max.map_or(u64::MAX, |max| max.saturating_sub(load.messages));
        let body_bytes = self.settings.bytes_max.map_or(Some(u64::MAX), |max| max.checked_sub(load.body_bytes));
        body_bytes.map_or(Room::NONE, |body_bytes| Room { messages, body_bytes, chain: 0 })
    }

    /// The room for the next message, which has two exceptions to [`Self::room_to_wait`]:
    /// - A message that goes straight to a consumer needs no room.
    /// - An empty queue takes one message of any size from another queue, whose outbox that message would otherwise
    ///   block for ever. It does not if it would then have to drop the message.
    pub(super) fn room(&self, sender: Sender, is_due: bool) -> Room {
        let room = self.room_to_wait(sender);
        let takes_any_size = match sender {
            Sender::Publisher => false,
            Sender::Source => self.settings.overflow == Overflow::Refuse,
            Sender::Mover => self.settings.overflow != Overflow::DropHead,
        };
        let room = if self.is_outbox_full(sender) {
            Room::NONE
        } else if is_due && self.can_deliver_at_once() {
            Room { messages: room.messages.max(1), ..Room::ENDLESS }
        } else if takes_any_size && self.load(sender).messages == 0 {
            Room { messages: room.messages, ..Room::ENDLESS }
        } else {
            room
        };
        Room { chain: self.chain(sender), ..room }
    }

    /// This queue's [`Room::chain`]. It is 0 while a message is ready, because a consumer can then make room.
    fn chain(&self, sender: Sender) -> u8 {
        match self.entry.0.blockage {
            Some(blockage) if self.ready.len() == 0 && self.blocked_load(sender).messages > 0 => {
                blockage.chain().saturating_add(1)
            }
            _ => 0,
        }
    }

    pub(super) fn exceeds_limits(&self, Load { messages, body_bytes }: Load) -> bool {
        let over = |max: Option<u64>, used| max.is_some_and(|max| used > max);
        over(self.settings.length_max, messages) || over(self.settings.bytes_max, body_bytes)
    }

    pub(super) fn is_over_drop_head_limit(&self) -> bool {
        let delayed = if self.version >= Version::V2 { self.delayed.load() } else { Load::default() };
        self.settings.overflow == Overflow::DropHead && self.exceeds_limits(self.ready_load() + delayed)
    }

    /// Whether a `drop-head` queue is over its limits, and its head is not in a lookahead.
    pub(super) fn must_drop_head(&self) -> bool {
        self.is_over_drop_head_limit() && self.node_with_head().is_none()
    }

    /// Dead-letters or drops up to `max` messages that are over the limits, and drops up to `max` such dead letters.
    /// Returns how many there were in all.
    pub(super) fn drop_overflow(&mut self, max: usize) -> usize {
        let mut dropped = 0;
        for _ in 0..max {
            // Messages that consumers are about to take are not over the limit.
            if !self.must_drop_head() || self.is_dispatch_behind() {
                break;
            }
            let Some(message) = self.take_head() else { break };
            self.dead_letter_or_drop(
                message.stored,
                if message.has_expired(self.now) { Reason::Expired } else { Reason::Overflow },
            );
            dropped += 1;
        }
        for _ in 0..max {
            let is_over = self.drops_dead_letters() && self.exceeds_limits(self.outbox.load());
            if !is_over || !self.outbox.drop_oldest_unrouted() {
                break;
            }
            dropped += 1;
        }
        dropped
    }

    /// Keeps an operation from seeing the messages that a requeue earlier in its entry has put over the limits.
    pub(super) fn drop_overflow_before_op(&mut self) {
        let dropped = self.drop_overflow(self.entry.0.drops_left);
        self.entry.0.drops_left = self.entry.0.drops_left.saturating_sub(dropped);
    }

    /// Removes the next ready message or the next delayed one, whichever is older. If ready messages always went first,
    /// a queue full of messages for next year would drop every new message until then.
    fn take_head(&mut self) -> Option<Message> {
        let delayed = self.delayed.first_id(self.ahead_ms).filter(|_| self.version >= Version::V2);
        match self.ready.first() {
            Some(ready) if delayed.is_none_or(|delayed| ready.stored.id < delayed) => {
                self.ready.remove(&ready);
                Some(ready)
            }
            _ => self.delayed.pop(self.ahead_ms),
        }
    }
}
