//! How messages come in: from a publish, a transaction or another queue.
//!
//! All three go through [`Queue::try_enqueue`], which skips a duplicate, checks the length limits, and then delivers
//! the message, delays it or makes it ready.

use super::message::Deadline;
use super::quorum::RequeuedBy;
use super::{
    EnqueueOptions, Kind, Message, Offer, Outcome, Overflow, Queue, Reason, Receipt, Refusal, Room, Settlement, Stored,
};
use crate::{DeliveryId, MessageId, NodeId, QueueId, Version};

/// How many messages one new message pushes out at once. Any others are dropped at the end of the entry.
const DROPS_PER_ENQUEUE_MAX: usize = 64;

/// The id and the size of each message that an operation brings.
pub(super) trait BodySizes: Iterator<Item = (MessageId, u32)> {}

impl<T: Iterator<Item = (MessageId, u32)>> BodySizes for T {}

/// Who sends a new message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sender {
    Publisher,
    /// Another queue, with a dead letter or a due message. It cannot pass a refusal on, and offers the message again.
    Source,
    /// Another queue, with a message that an operator is moving. A move must never cause any message to be dropped.
    Mover,
}

impl Queue {
    /// Has an outcome only if some of the messages are refused.
    pub(super) fn publish(&mut self, options: &[EnqueueOptions], bodies: impl BodySizes) -> Option<Outcome> {
        let mut refused = Vec::new();
        for (index, (options, body)) in options.iter().zip(bodies).enumerate() {
            if !self.try_enqueue(Sender::Publisher, options, body) {
                refused.push(index);
            }
        }
        if refused.is_empty() { None } else { Some(Outcome::Overflowed(refused)) }
    }

    /// Applies a transaction, whole or not at all.
    ///
    /// Near a limit, whether its messages fit depends on what consumers take meanwhile. So the queue is cloned first,
    /// and the clone is put back if a message is refused.
    pub(super) fn commit(
        &mut self,
        node: NodeId,
        settlements: Vec<(DeliveryId, Settlement)>,
        options: &[EnqueueOptions],
        bodies: impl BodySizes,
    ) -> Result<(), Refusal> {
        if settlements.iter().any(|&(delivery, settlement)| self.is_stale(node, delivery, settlement)) {
            return Err(Refusal::Stale);
        }
        let bodies: Vec<_> = bodies.collect();
        let before = if self.may_refuse(node, &settlements, options, &bodies) { Some(self.clone()) } else { None };
        for (delivery, settlement) in settlements {
            self.settle(node, delivery, settlement, RequeuedBy::Client);
        }
        self.dispatch();
        let has_overflowed = self.publish(options, bodies.into_iter()).is_some();
        if has_overflowed && let Some(before) = before {
            *self = before;
            return Err(Refusal::Full);
        }
        Ok(())
    }

    /// Whether a commit could overflow the queue. It assumes the worst: that consumers take nothing.
    pub(super) fn may_refuse(
        &self,
        node: NodeId,
        settlements: &[(DeliveryId, Settlement)],
        options: &[EnqueueOptions],
        bodies: &[(MessageId, u32)],
    ) -> bool {
        if options.is_empty() {
            return false;
        }
        // The commit's own dead letters may fill a blocked outbox.
        if self.may_refuse_for_outbox() {
            return true;
        }
        if self.settings.overflow == Overflow::DropHead {
            return false;
        }
        let requeues = settlements.iter().filter(|(_, how)| matches!(how, Settlement::Requeue | Settlement::Fail));
        let returning = requeues.filter_map(|&(id, _)| self.unacked.held(node, id)).map(|held| held.message.stored);
        let new = options.iter().zip(bodies).map(|(options, &body)| self.stored(options, body));
        let room = self.room_to_wait(Sender::Publisher);
        returning.chain(new).try_fold(room, |room, stored| room.less(stored.body_bytes())).is_none()
    }

    /// Takes the items that are new, up to the first that is refused. See `handoff.rs` for the protocol.
    pub(super) fn take_offer(&mut self, offer: &Offer, bodies: impl BodySizes) -> Receipt {
        let known = self.sources.get(offer.source);
        let sender = if offer.moved { Sender::Mover } else { Sender::Source };
        let mut through = known.unwrap_or(0);
        // An older offer from an unknown source may be a late repeat from one that has been forgotten, so it is
        // ignored. A source that still exists offers again, with a newer index.
        if known.is_some() || offer.catalog_index >= self.sources_forgotten_at {
            for (&(number, ref options), body) in offer.items.iter().zip(bodies) {
                let refuses = self.overflow_for(sender) == Overflow::Refuse;
                if number > through && !self.try_enqueue(sender, options, body) && refuses {
                    break;
                }
                through = through.max(number);
                self.sources.set(offer.source, through);
            }
        }
        let refuses = self.overflow_for(sender) == Overflow::Refuse;
        Receipt { through, room: if refuses { self.room(sender, true) } else { Room::ENDLESS } }
    }

    pub(super) fn forget_sources(&mut self, sources: &[QueueId], catalog_index: u64) {
        for &source in sources {
            self.sources.remove(source);
        }
        self.sources_forgotten_at = self.sources_forgotten_at.max(catalog_index);
    }

    fn stored(&self, options: &EnqueueOptions, (id, size): (MessageId, u32)) -> Stored {
        Stored { id, size, head_bytes: options.head_bytes, priority: self.priority_of(options.priority) }
    }

    /// Returns false if the message is refused. A duplicate is not stored, but counts as accepted.
    fn try_enqueue(&mut self, sender: Sender, options: &EnqueueOptions, body: (MessageId, u32)) -> bool {
        let stored = self.stored(options, body);
        self.newest = stored.id;
        let key = options.key.zip(self.settings.deduplication);
        if key.is_some_and(|(key, rule)| self.dedup_keys.has_seen(key, rule, self.now)) {
            return true;
        }
        let is_due = options.not_before.is_none_or(|due| due <= self.time_of_day());
        let overflow = self.overflow_for(sender);
        if overflow != Overflow::DropHead && self.room(sender, is_due).less(stored.body_bytes()).is_none() {
            if overflow == Overflow::RefuseAndDeadLetter {
                self.dead_letter_or_drop(stored, Reason::Overflow);
            }
            return false;
        }
        if let Some((key, rule)) = key {
            self.dedup_keys.remember(key, stored.id, rule, self.now);
        }
        self.record_enqueue_time(stored.id);
        if self.kind == Kind::Delay {
            let until = Deadline::after(self.now, options.delay_ms.map_or(0, u64::from));
            self.delayed.insert(Message::plain(stored), until);
        } else {
            self.store(stored, options);
        }
        true
    }

    fn record_enqueue_time(&mut self, id: MessageId) {
        if (self.ready.load() + self.delayed.load() + self.unacked.load() + self.outbox.load()).messages == 0 {
            self.enqueue_times.clear();
        }
        self.enqueue_times.record(id, self.now);
        self.totals.published += 1;
    }

    /// Delays, delivers or queues a message that has been accepted.
    fn store(&mut self, stored: Stored, options: &EnqueueOptions) {
        let ttl = options.ttl_ms.into_iter().chain(self.settings.message_ttl_ms).min();
        let due = options.not_before.filter(|&due| due > self.time_of_day());
        let expires = ttl.map(|ttl| Deadline::after(due.unwrap_or(self.now), ttl));
        let message = Message { expires, ..Message::plain(stored) };
        if let Some(due) = due {
            if self.version >= Version::V2 {
                self.delayed.insert_by_time_of_day(message, Deadline::at(due));
                self.drop_overflow(DROPS_PER_ENQUEUE_MAX);
            } else {
                self.delayed.insert(message, Deadline::at(due));
            }
        } else if self.can_deliver_at_once() {
            self.deliver(message);
        } else if ttl == Some(0) {
            self.dead_letter_or_drop(stored, Reason::Expired);
        } else {
            self.ready.push(message);
            self.drop_overflow(DROPS_PER_ENQUEUE_MAX);
        }
    }

    /// Whether a new message would go straight to a consumer.
    pub(super) fn can_deliver_at_once(&self) -> bool {
        self.ready.len() == 0 && self.next_consumer().is_some()
    }
}
