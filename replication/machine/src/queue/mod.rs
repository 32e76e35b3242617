//! A queue as a state machine. No clock, randomness or I/O, and no bodies: only their ids and sizes.
//!
//! Its effects are part of its state. What a node has yet to hear, outcomes and deliveries alike, stays here until that
//! node acknowledges it, so any leader can tell any node what it has missed, after any break.
//!
//! Invariants:
//! - A live message is either ready or held by one node, never both.
//! - No message is ready while a consumer can take one.
//! - Equal entries give equal states on every replica.

mod backlog;
mod consumers;
mod op;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use self::backlog::Backlog;
pub use self::backlog::Message;
use self::consumers::Consumers;
pub use self::op::{
    CREDIT_BYTES, Counts, Fingerprint, Op, Outcome, Reason, Refusal, Settlement, Subscription, Terms, Timeout, cost,
};
pub use self::settings::{DeadLetters, Deduplication, Overflow, Retry, RetryAfter, Settings};
use crate::session::{Entry, Sessions};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId, Origin, Timestamp};

/// A queue's replicated state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    auto_delete: bool,
    sealed: bool,
    /// The latest stamp. It never goes back, whatever a new leader's clock says.
    now: Timestamp,
    sessions: Sessions<Outcome>,
    ready: Backlog,
    consumers: Consumers,
    holders: BTreeMap<NodeId, Holder>,
    held_bytes: u64,
}

/// A node that takes deliveries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// The latest delivery made to it.
    pub last_delivery: DeliveryId,
    /// Consumers and gets that it began with an operation numbered below this have been evicted.
    pub evicted_below: u64,
    held: BTreeMap<DeliveryId, Held>,
}

/// A delivery that is not yet settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// Who it is for.
    pub consumer: ConsumerId,
    /// What it carries.
    pub message: Message,
}

impl Holder {
    /// The unsettled deliveries that were made after this one, in order.
    pub fn held_after(&self, delivery: DeliveryId) -> impl Iterator<Item = (DeliveryId, Held)> {
        self.held.range((Bound::Excluded(delivery), Bound::Unbounded)).map(|(&id, &held)| (id, held))
    }
}

impl Queue {
    /// An empty queue. With `auto_delete` it seals itself when its last consumer goes.
    pub fn new(auto_delete: bool) -> Self {
        Self { auto_delete, ..Self::default() }
    }

    /// Applies a committed entry. `bodies` are the id and size of each message that it publishes.
    pub fn apply(&mut self, entry: Entry<Op>, mut bodies: impl Iterator<Item = (MessageId, u32)>) {
        self.now = self.now.max(entry.stamp);
        for batch in entry.batches {
            let origin = batch.origin;
            if self.sessions.open(&batch) {
                self.evict(origin.node, 0);
                self.dispatch();
            }
            for (number, op) in (batch.first..).zip(batch.ops) {
                let mut bodies = bodies.by_ref().take(if let Op::Publish(terms) | Op::Commit(_, terms) = &op {
                    terms.len()
                } else {
                    0
                });
                if self.sessions.is_next(origin, number) {
                    let outcome = self.perform(origin.node, op, &mut bodies);
                    self.sessions.advance(origin.node, outcome.unwrap_or_else(|why| Some(Outcome::Refused(why))));
                    self.dispatch();
                }
                bodies.for_each(drop);
            }
        }
    }

    fn perform(
        &mut self,
        node: NodeId,
        op: Op,
        bodies: impl Iterator<Item = (MessageId, u32)>,
    ) -> Result<Option<Outcome>, Refusal> {
        self.expect_open()?;
        match op {
            Op::Publish(_) => bodies.for_each(|(id, size)| self.ready.push(id, size)),
            Op::Settle(deliveries, settlement) => {
                for id in deliveries {
                    self.settle(node, id, settlement);
                }
            }
            Op::Subscribe(consumer, subscription) => self.consumers.add((node, consumer), subscription)?,
            Op::Credit(id, bytes) => self.consumers.update((node, id), |it| it.spent = it.spent.saturating_sub(bytes)),
            Op::Prefetch(id, prefetch) => self.consumers.update((node, id), |it| it.subscription.prefetch = prefetch),
            Op::Cancel { consumer, passed_on, requeue } => self.cancel(node, consumer, passed_on, requeue)?,
            Op::Evict { origin, next } if self.sessions.is_next(origin, next) => self.evict(origin.node, next),
            Op::Evict { .. } | Op::Configure(_) => {}
            Op::Commit(settlements, _) => {
                for (id, how) in settlements {
                    self.settle(node, id, how);
                }
                bodies.for_each(|(id, size)| self.ready.push(id, size));
            }
            Op::Get(consumer) => return Ok(self.get(node, consumer).map(Outcome::Counts)),
            Op::Inspect => return Ok(Some(Outcome::Counts(self.counts()))),
            Op::Purge => return Ok(Some(Outcome::Counts(self.purge()))),
            Op::Seal { if_empty, if_unused } => return Ok(Some(Outcome::Counts(self.seal_if(if_empty, if_unused)?))),
        }
        Ok(None)
    }

    fn dispatch(&mut self) {
        while self.consumers.any_waiting()
            && let Some(message) = self.ready.pop()
        {
            let (node, consumer) = self.consumers.serve(message.size);
            self.hold(node, Held { consumer, message });
        }
    }

    fn hold(&mut self, node: NodeId, held: Held) {
        let holder = self.holders.entry(node).or_default();
        holder.last_delivery.0 += 1;
        holder.held.insert(holder.last_delivery, held);
        self.held_bytes += u64::from(held.message.size);
    }

    fn release(&mut self, node: NodeId, delivery: DeliveryId) -> Option<Message> {
        let Held { consumer, message } = self.holders.get_mut(&node)?.held.remove(&delivery)?;
        self.held_bytes -= u64::from(message.size);
        self.consumers.update((node, consumer), |consumer| consumer.held -= 1);
        Some(message)
    }

    fn settle(&mut self, node: NodeId, delivery: DeliveryId, settlement: Settlement) {
        if let (Some(message), Settlement::Requeue | Settlement::Fail) = (self.release(node, delivery), settlement) {
            self.ready.put_back(Message { returns: message.returns.saturating_add(1), ..message });
        }
    }

    fn get(&mut self, node: NodeId, consumer: ConsumerId) -> Option<Counts> {
        let message = self.ready.pop()?;
        self.hold(node, Held { consumer, message });
        Some(self.counts())
    }

    fn cancel(
        &mut self,
        node: NodeId,
        consumer: ConsumerId,
        passed_on: DeliveryId,
        requeue: bool,
    ) -> Result<(), Refusal> {
        let cancelled = self.consumers.remove((node, consumer));
        let at_most = cancelled.as_ref().map_or(1, |it| usize::try_from(it.held).unwrap_or(usize::MAX));
        let from = if requeue { DeliveryId(0) } else { passed_on };
        let held = self.holders.get(&node).into_iter().flat_map(|holder| holder.held_after(from));
        for (delivery, _) in held.filter(|(_, held)| held.consumer == consumer).take(at_most).collect::<Vec<_>>() {
            if delivery <= passed_on {
                self.settle(node, delivery, Settlement::Requeue);
            } else if let Some(message) = self.release(node, delivery) {
                self.ready.put_back(message);
            }
        }
        if cancelled.is_some() {
            self.seal_if_deserted();
        }
        self.expect_open()
    }

    /// Nobody can say which of the node's deliveries reached a client, so all count as seen.
    fn evict(&mut self, node: NodeId, next: u64) {
        let consumers: Vec<_> = self.consumers.on_node(node).collect();
        let holder = self.holders.entry(node).or_default();
        holder.evicted_below = next;
        for delivery in holder.held.keys().copied().collect::<Vec<_>>() {
            self.settle(node, delivery, Settlement::Requeue);
        }
        if consumers.into_iter().filter_map(|key| self.consumers.remove(key)).count() > 0 {
            self.seal_if_deserted();
        }
    }

    fn purge(&mut self) -> Counts {
        let found = self.counts();
        self.ready = Backlog::default();
        found
    }

    fn seal_if(&mut self, if_empty: bool, if_unused: bool) -> Result<Counts, Refusal> {
        let found = self.counts();
        if if_empty && found.ready > 0 {
            return Err(Refusal::NotEmpty);
        }
        if if_unused && found.consumers > 0 {
            return Err(Refusal::InUse);
        }
        self.seal();
        Ok(found)
    }

    fn seal_if_deserted(&mut self) {
        if self.auto_delete && self.consumers.len() == 0 {
            self.seal();
        }
    }

    fn seal(&mut self) {
        *self = Self { sealed: true, now: self.now, sessions: std::mem::take(&mut self.sessions), ..Self::default() };
    }

    fn expect_open(&self) -> Result<(), Refusal> {
        if self.sealed { Err(Refusal::Gone) } else { Ok(()) }
    }

    /// The queue at a glance.
    pub fn counts(&self) -> Counts {
        Counts { ready: self.ready.len(), consumers: self.consumers.len(), ..Counts::default() }
    }

    /// Whether it only waits to be deleted.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// How far each node's operations have come.
    pub fn sessions(&self) -> &Sessions<Outcome> {
        &self.sessions
    }

    /// What has been delivered to this boot of a node.
    pub fn holder(&self, origin: Origin) -> Option<&Holder> {
        self.sessions.progress(origin).and(self.holders.get(&origin.node))
    }

    /// Whether the node has consumers, or holds messages.
    pub fn is_used_by(&self, node: NodeId) -> bool {
        self.consumers.on_node(node).next().is_some() || self.holders.get(&node).is_some_and(|it| !it.held.is_empty())
    }

    /// The total size of its messages, ready or held.
    pub fn live_bytes(&self) -> u64 {
        self.ready.bytes() + self.held_bytes
    }

    /// Its messages, ready or held, in order of id.
    pub fn messages(&self) -> impl Iterator<Item = Message> {
        let held = self.holders.values().flat_map(|holder| holder.held.values().map(|held| held.message));
        let mut once_delivered: Vec<_> = held.chain(self.ready.returned()).collect();
        once_delivered.sort_unstable_by_key(|message| message.id);
        once_delivered.into_iter().chain(self.ready.fresh())
    }
}
