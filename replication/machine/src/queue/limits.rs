//! The length limits: what counts against them, how much room is left, and what dies when they are exceeded.
//!
//! Ready and delayed messages count. The outbox counts only while it is [blocked](Blockage), since otherwise a burst
//! would be refused for dead letters that are gone a moment later.
//!
//! Dropping the head makes a dead letter, and so makes no room in a blocked outbox. That is why the outbox has the limits
//! once more to itself. When it has reached them, the queue refuses all newcomers, whatever its overflow mode. The one
//! exception is [`Queue::drops_dead_letters`].

use serde::{Deserialize, Serialize};

use super::enqueue::Sender;
use super::size::Load;
use super::{EntryContext, Message, Overflow, Queue, Reason, Room};
use crate::Version;

/// So many queues in a row, each blocked by the next, are taken for a cycle, in which all would wait for ever.
const CHAIN_MAX: u8 = 16;
/// An outbox that holds more counts against publishers, though it moves.
const IN_TRANSIT_MAX: Load = Load { messages: 1_000_000, body_bytes: 1 << 30 };

/// Why some of the outbox cannot leave. Only the leader can know, so it says so in each entry for which it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blockage {
    /// The dead-letter exchange surely does not exist.
    NoExchange,
    /// A letter waits for a binding, or for a target that is full or does not answer.
    Waiting {
        /// The least [`Room::chain`] among those targets, and 0 if any letter waits for something else.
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
    pub fn heeds_blockage(&self) -> bool {
        !self.sealed && (!self.outbox.is_empty() || self.has_limit_and_dead_letters())
    }

    /// Whether it has dead letters to route, or may come to.
    pub fn needs_dead_letter_exchange(&self) -> bool {
        self.settings.dead_letters.is_some() || self.outbox.unrouted(0).next().is_some()
    }

    fn has_limit_and_dead_letters(&self) -> bool {
        let has_limit = self.settings.length_max.is_some() || self.settings.bytes_max.is_some();
        has_limit && self.settings.dead_letters.is_some()
    }

    /// Whether the dead letters that are made from now on in this entry could have a publish refused.
    pub(super) fn may_refuse_for_outbox(&self) -> bool {
        self.has_limit_and_dead_letters() && self.counts_outbox(Sender::Publisher)
    }

    pub(super) fn overflow_for(&self, sender: Sender) -> Overflow {
        if sender == Sender::Mover || self.is_outbox_full(sender) { Overflow::Refuse } else { self.settings.overflow }
    }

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

    /// Whether publishers make dead letters faster than those leave.
    pub(super) fn is_outbox_backed_up(&self) -> bool {
        let Load { messages, body_bytes } = self.outbox.load();
        self.version >= Version::V2 && (messages > IN_TRANSIT_MAX.messages || body_bytes > IN_TRANSIT_MAX.body_bytes)
    }

    /// What the outbox counts for against a newcomer.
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

    /// Whether the oldest dead letters make way. They have nowhere to go, and the queue has asked neither to keep such
    /// letters nor to refuse messages. RabbitMQ would have dropped them all.
    fn drops_dead_letters(&self) -> bool {
        self.entry.0.blockage == Some(Blockage::NoExchange)
            && self.settings.overflow == Overflow::DropHead
            && !self.outbox.address().keep_unroutable
    }

    /// What counts against a newcomer that can be refused.
    fn load(&self, sender: Sender) -> Load {
        if self.version >= Version::V2 {
            self.ready.load() + self.delayed.load() + self.blocked_load(sender)
        } else {
            self.ready.load() + self.delayed.scheduled()
        }
    }

    /// For messages that have to wait in the queue.
    pub(super) fn room_to_wait(&self, sender: Sender) -> Room {
        let load = self.load(sender);
        let messages = self.settings.length_max.map_or(u64::MAX, |max| max.saturating_sub(load.messages));
        let body_bytes = self.settings.bytes_max.map_or(Some(u64::MAX), |max| max.checked_sub(load.body_bytes));
        body_bytes.map_or(Room::NONE, |body_bytes| Room { messages, body_bytes, chain: 0 })
    }

    /// For the next message. One that goes straight to a consumer needs none. An empty queue takes one of any size
    /// from a source, whose lane that message would otherwise block for ever, unless it would then have to drop it.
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

    /// While a message is ready, a consumer can still make room, so the queue does not wait for its targets alone.
    fn chain(&self, sender: Sender) -> u8 {
        match self.entry.0.blockage {
            Some(blockage) if self.ready.len() == 0 && self.blocked_load(sender).messages > 0 => {
                blockage.chain().saturating_add(1)
            }
            _ => 0,
        }
    }

    fn exceeds_limits(&self, Load { messages, body_bytes }: Load) -> bool {
        let over = |max: Option<u64>, used| max.is_some_and(|max| used > max);
        over(self.settings.length_max, messages) || over(self.settings.bytes_max, body_bytes)
    }

    /// Whether messages have to die for the queue to be within its limits.
    pub(super) fn must_drop_head(&self) -> bool {
        let delayed = if self.version >= Version::V2 { self.delayed.load() } else { Load::default() };
        self.settings.overflow == Overflow::DropHead && self.exceeds_limits(self.ready.load() + delayed)
    }

    /// Lets up to `most` messages of a surplus die, and as many dead letters.
    pub(super) fn drop_overflow(&mut self, most: usize) {
        for _ in 0..most {
            // What consumers are about to take is no surplus.
            if !self.must_drop_head() || self.is_dispatch_behind() {
                break;
            }
            let Some(message) = self.take_head() else { break };
            self.dead_letter_or_drop(
                message.stored,
                if message.has_expired(self.now) { Reason::Expired } else { Reason::Overflow },
            );
        }
        for _ in 0..most {
            let is_over = self.drops_dead_letters() && self.exceeds_limits(self.outbox.load());
            if !is_over || !self.outbox.drop_oldest_unrouted() {
                break;
            }
        }
    }

    /// The older of the next ready message and the next delayed one. If the ready always went first, messages that are
    /// due next year would have every newcomer die until then.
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
