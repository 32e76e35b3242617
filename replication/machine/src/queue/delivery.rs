//! How messages go out to consumers and gets, and how deliveries are settled.
//!
//! [`Queue::dispatch`] moves ready messages to `unacked`, where the leader finds and sends them. [`Queue::settle`] ends
//! a delivery. When a consumer or a node goes, `bulk_requeue.rs` settles its deliveries for it.

use super::bulk_requeue::Requeue;
use super::consumers::Key;
use super::lifetime::ConsumerEnd;
use super::message::Deadline;
use super::quorum::RequeuedBy;
use super::{
    CREDIT_BYTES, Counts, Holder, Message, Outcome, Queue, Reason, RetryAfter, Settlement, Stored, Subscription, Taker,
    Timeout, UnackedDelivery,
};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId, Origin, Version};

impl Queue {
    /// The delivery state of a node, unless a later boot has replaced `origin`.
    pub fn holder(&self, origin: Origin) -> Option<&Holder> {
        self.sessions.progress(origin).and(self.unacked.get(origin.node))
    }

    /// The unacked deliveries to `origin` whose ids are above `after`, in order. The leader sends these.
    pub fn unacked_after(
        &self,
        origin: Origin,
        after: DeliveryId,
    ) -> impl Iterator<Item = (DeliveryId, UnackedDelivery)> {
        let after = after.max(self.evicted_through(origin.node));
        self.holder(origin).into_iter().flat_map(move |_| self.unacked.unacked_after(origin.node, after))
    }

    /// Whether the node has consumers or unacked deliveries.
    pub fn is_used_by(&self, node: NodeId) -> bool {
        self.consumers.on_node(node).next().is_some()
            || self.unacked.unacked_after(node, self.evicted_through(node)).next().is_some()
    }

    /// The nodes whose consumers rule out a new consumer, because it or one of them is exclusive.
    pub fn conflicting_consumers(&self, exclusive: bool) -> Vec<Origin> {
        if !self.consumers.conflict_with(exclusive) {
            return Vec::new();
        }
        let origins = self.sessions.iter().map(|(origin, _)| origin);
        origins.filter(|origin| self.consumers.on_node(origin.node).next().is_some()).collect()
    }

    pub(super) fn next_consumer(&self) -> Option<Key> {
        if self.node_with_head().is_some() {
            return None;
        }
        if self.settings.single_active_consumer { self.consumers.active() } else { self.consumers.next_in_turn() }
    }

    /// The ready message that a consumer can take now. An expired message at the head stops delivery until a timer has
    /// removed it.
    fn next_to_dispatch(&self) -> Option<Message> {
        self.next_consumer()?;
        self.ready.first().filter(|message| !message.has_expired(self.now))
    }

    /// Delivers ready messages while consumers can take them, up to the entry's limit.
    pub(super) fn dispatch(&mut self) {
        while self.requeues.is_empty()
            && self.entry.0.dispatches_left > 0
            && let Some(message) = self.next_to_dispatch()
        {
            self.entry.0.dispatches_left -= 1;
            self.ready.remove(&message);
            self.deliver(message);
        }
    }

    /// Whether requeues or deliveries are left over, because there were too many for one entry.
    pub(super) fn is_dispatch_behind(&self) -> bool {
        self.version >= Version::V2 && (!self.requeues.is_empty() || self.next_to_dispatch().is_some())
    }

    pub(super) fn deliver(&mut self, message: Message) {
        let key = self.next_consumer().expect("the caller has found a consumer");
        let subscription = self.consumers.serve(key, message.stored.size);
        self.totals.delivered += 1;
        self.hold(key, subscription, message);
    }

    pub(super) fn get(&mut self, node: NodeId, consumer: ConsumerId) -> Option<Counts> {
        self.mark_polled();
        let message = self.ready.first_unexpired(self.now)?;
        self.ready.remove(&message);
        self.totals.fetched += 1;
        self.hold((node, consumer), Subscription::default(), message);
        Some(self.counts())
    }

    /// Records that a node has handed out a message from its lookahead.
    pub(super) fn record_take(&mut self, node: NodeId, taker: Taker, delivery: DeliveryId, message: Message) {
        match taker {
            Taker::Consumer(consumer) if self.consumers.contains((node, consumer)) => {
                let subscription = self.consumers.serve((node, consumer), message.stored.size);
                self.totals.delivered += 1;
                self.hold_as(delivery, (node, consumer), subscription, message);
            }
            // The consumer has ended, which its node did not know yet.
            Taker::Consumer(_) => self.make_ready(Message { returns: message.returns.flagged(), ..message }),
            Taker::Get(getter) => {
                self.mark_used();
                self.totals.fetched += 1;
                self.hold_as(delivery, (node, getter), Subscription::default(), message);
            }
        }
    }

    /// Records a new delivery as unacked.
    fn hold(&mut self, key @ (node, _): Key, subscription: Subscription, message: Message) {
        if let Some(lookahead) = &mut self.lookahead {
            lookahead.note_other_delivery();
        }
        let delivery = self.unacked.next_id(node, self.delivery_floor);
        self.hold_as(delivery, key, subscription, message);
    }

    fn hold_as(&mut self, delivery: DeliveryId, (node, consumer): Key, subscription: Subscription, message: Message) {
        let settle_by = self.time_limit_ms(subscription).map(|limit| Deadline::after(self.now, limit));
        self.totals.redelivered += u64::from(message.returns.is_flagged());
        self.unacked.hold(node, delivery, UnackedDelivery { consumer, message, settle_by });
        if self.version >= Version::V2 && !message.returns.is_flagged() {
            self.latest_consumer.record((node, consumer), delivery);
        }
    }

    fn time_limit_ms(&self, subscription: Subscription) -> Option<u64> {
        match subscription.timeout {
            Timeout::OfQueue => self.settings.consumer_timeout_ms,
            Timeout::AfterMs(limit) => Some(limit),
            Timeout::Never => None,
        }
    }

    /// Removes a delivery from the unacked, and frees its place in its consumer's prefetch.
    pub(super) fn release(&mut self, node: NodeId, delivery: DeliveryId) -> Option<UnackedDelivery> {
        let held = self.unacked.release(node, delivery)?;
        if let Some(lookahead) = &mut self.lookahead {
            lookahead.forget(node, delivery, held.message.stored);
        }
        if delivery > self.evicted_through(node) {
            // Saturates, because a get may have used the same consumer id, and gets are not counted.
            self.consumers.update((node, held.consumer), |consumer| consumer.held = consumer.held.saturating_sub(1));
        }
        Some(held)
    }

    /// Whether an ack or a reject comes too late, because its delivery has been requeued. A late requeue is not stale,
    /// since it asks for what has happened. Version 1 ignores every late settlement.
    pub(super) fn is_stale(&self, node: NodeId, delivery: DeliveryId, settlement: Settlement) -> bool {
        let is_final = matches!(settlement, Settlement::Accept | Settlement::Reject);
        self.version >= Version::V2 && is_final && self.unacked.held(node, delivery).is_none()
    }

    pub(super) fn settle_all(&mut self, node: NodeId, deliveries: Vec<DeliveryId>, how: Settlement) -> Option<Outcome> {
        let mut outcome = None;
        for delivery in deliveries {
            if self.is_stale(node, delivery, how) {
                outcome = Some(Outcome::Stale);
            }
            self.settle(node, delivery, how, RequeuedBy::Client);
        }
        outcome
    }

    pub(super) fn settle(&mut self, node: NodeId, delivery: DeliveryId, settlement: Settlement, by: RequeuedBy) {
        let Some(UnackedDelivery { message, .. }) = self.release(node, delivery) else { return };
        match settlement {
            Settlement::Accept => {
                self.totals.acked += 1;
                self.release_dedup_key(message.stored.id);
            }
            Settlement::Reject => self.dead_letter_or_drop(message.stored, Reason::Rejected),
            Settlement::Requeue => self.requeue_seen(message, RetryAfter::Requeue, by),
            Settlement::Fail => self.requeue_seen(message, RetryAfter::Failure, by),
        }
    }

    /// Requeues a message that a client may have seen. That counts towards its delivery limit and its back-off.
    fn requeue_seen(&mut self, mut message: Message, cause: RetryAfter, by: RequeuedBy) {
        message.returns = message.returns.incremented();
        let retry = self.settings.retry.filter(|retry| [RetryAfter::Any, cause].contains(&retry.after));
        let wait_ms = retry.map_or(0, |retry| retry.wait_ms(message.returns.count()));
        if self.settings.delivery_limit.is_some_and(|limit| message.returns.count() > limit) {
            self.dead_letter_or_drop(message.stored, Reason::DeliveryLimit);
        } else if wait_ms > 0 && !message.has_expired(self.now) {
            self.delayed.insert(message, Deadline::after(self.now, wait_ms));
        } else if self.goes_to_back(&message, by) && !message.has_expired(self.now) {
            self.ready.insert_at_back(self.with_raised_priority(message), self.newest);
        } else {
            self.make_ready(message);
        }
    }

    /// Requeues a delivery that never reached a client. That counts towards no limit.
    pub(super) fn requeue_unseen(&mut self, node: NodeId, delivery: DeliveryId) {
        let Some(UnackedDelivery { consumer, mut message, .. }) = self.release(node, delivery) else { return };
        let is_overtaken = self.latest_consumer.is_overtaken((node, consumer), delivery);
        if self.version >= Version::V2 && (is_overtaken || self.has_sent_ahead()) {
            message.returns = message.returns.flagged();
        }
        self.make_ready(message);
    }

    /// Makes a message ready at its original position, unless it has expired meanwhile.
    pub(super) fn make_ready(&mut self, message: Message) {
        if message.has_expired(self.now) {
            self.dead_letter_or_drop(message.stored, Reason::Expired);
        } else {
            self.ready.insert(self.with_raised_priority(message));
        }
    }

    /// Puts a message in the outbox if the queue has a dead-letter exchange, and drops it otherwise. The caller has
    /// removed the message from its previous place.
    pub(super) fn dead_letter_or_drop(&mut self, stored: Stored, reason: Reason) {
        self.release_dedup_key(stored.id);
        self.totals.count_departure(reason);
        if self.settings.dead_letters.is_some() {
            self.outbox.push(stored, reason, self.time_of_day());
        }
    }

    /// Forgets the de-duplication key of a message that leaves, if keys last only as long as their messages.
    pub(super) fn release_dedup_key(&mut self, message: MessageId) {
        if self.settings.frees_keys_with_messages() {
            self.dedup_keys.forget(message);
        }
    }

    /// Ends a consumer or a get. See [`Op::Cancel`](super::Op::Cancel).
    pub(super) fn cancel(
        &mut self,
        key @ (node, consumer): Key,
        passed_on: DeliveryId,
        requeue: bool,
        end: ConsumerEnd,
    ) {
        self.unacked.entry(node).timed_out.remove(&consumer);
        let cancelled = self.consumers.remove(key);
        let after = if requeue { DeliveryId(0) } else { passed_on };
        let at_most = cancelled.map_or(1, |it| it.held);
        self.begin_requeue(
            node,
            Requeue { consumer: Some(consumer), after, at_most, passed_on, settlement: Settlement::Fail },
        );
        // An auto-delete queue ends with its last consumer, so the requeue cannot be put off.
        if self.version < Version::V2 || self.consumers.len() == 0 {
            self.continue_requeues();
        }
        if cancelled.is_some() {
            self.after_consumer_ended(end);
        }
    }

    /// See [`Op::Pause`](super::Op::Pause). Returns the latest delivery to the consumer's node.
    pub(super) fn pause(&mut self, key @ (node, consumer): Key, passed_on: DeliveryId) -> DeliveryId {
        let mut held = 0;
        self.consumers.update(key, |consumer| {
            consumer.credit_used = CREDIT_BYTES;
            held = consumer.held;
        });
        let consumer = Some(consumer);
        let settlement = Settlement::Requeue;
        self.begin_requeue(node, Requeue { consumer, after: passed_on, at_most: held, passed_on, settlement });
        self.continue_requeues();
        self.unacked.get(node).map(|holder| holder.last_delivery).unwrap_or_default()
    }

    /// Requeues a delivery that has timed out. Its consumer ends too, and its other deliveries are requeued.
    pub(super) fn time_out(&mut self, node: NodeId, delivery: DeliveryId) {
        let Some(UnackedDelivery { consumer, message, .. }) = self.release(node, delivery) else { return };
        self.requeue_seen(message, RetryAfter::Requeue, RequeuedBy::Queue);
        if delivery <= self.evicted_through(node) {
            return;
        }
        let Some(ended) = self.consumers.remove((node, consumer)) else { return };
        let limit_ms = self.time_limit_ms(ended.subscription).unwrap_or_default();
        self.unacked.entry(node).timed_out.insert(consumer, limit_ms);
        self.begin_requeue(node, Requeue { consumer: Some(consumer), at_most: ended.held, ..Requeue::ALL_AS_SEEN });
        self.continue_requeues();
        self.after_consumer_ended(ConsumerEnd::TimedOut);
    }

    /// Ends a node's consumers, and requeues its deliveries. It is unknown which of them reached a client, so all count
    /// as seen.
    pub(super) fn evict(&mut self, node: NodeId, next: u64) {
        self.abandon_lookahead(Some(node));
        // Earlier requeues go first, because they know which deliveries never reached a client.
        self.continue_requeues();
        let holder = self.unacked.entry(node);
        holder.evicted_below = next;
        holder.timed_out.clear();
        self.begin_requeue(node, Requeue::ALL_AS_SEEN);
        self.continue_requeues();
        let consumers: Vec<_> = self.consumers.on_node(node).collect();
        for &key in &consumers {
            self.consumers.remove(key);
        }
        if !consumers.is_empty() {
            self.after_consumer_ended(ConsumerEnd::Lost);
        }
    }

    /// Evicts a node that has left the cluster, and forgets its session.
    pub(super) fn remove_node(&mut self, node: NodeId) {
        self.evict(node, 0);
        self.sessions.remove(node);
        self.forget_node_if_removed(node);
    }
}
