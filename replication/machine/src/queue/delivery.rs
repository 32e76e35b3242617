//! How messages go out to consumers, and how they come back or end.

use super::consumers::Key;
use super::lifetime::ConsumerEnd;
use super::message::Deadline;
use super::{
    CREDIT_BYTES, Counts, Held, Message, Outcome, Queue, Reason, RetryAfter, Settlement, Stored, Subscription, Timeout,
};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId, Version};

impl Queue {
    pub(super) fn next_taker(&self) -> Option<Key> {
        if self.settings.single_active_consumer { self.consumers.active() } else { self.consumers.first_in_line() }
    }

    /// Stops at a message that has expired: that one is left to the next entry's share of time's work.
    pub(super) fn dispatch(&mut self) {
        while self.next_taker().is_some()
            && let Some(message) = self.ready.first().filter(|message| !message.has_expired(self.now))
        {
            self.ready.remove(&message);
            self.deliver(message);
        }
    }

    pub(super) fn deliver(&mut self, message: Message) {
        let key = self.next_taker().expect("somebody is waiting");
        let subscription = self.consumers.serve(key, message.stored.size);
        self.totals.delivered += 1;
        self.hold(key, subscription, message);
    }

    pub(super) fn get(&mut self, node: NodeId, consumer: ConsumerId) -> Option<Counts> {
        self.mark_used();
        let message = self.ready.first_unexpired(self.now)?;
        self.ready.remove(&message);
        self.totals.fetched += 1;
        self.hold((node, consumer), Subscription::default(), message);
        Some(self.counts())
    }

    fn hold(&mut self, (node, consumer): Key, subscription: Subscription, message: Message) {
        let settle_by = self.time_limit_ms(subscription).map(|limit| Deadline::after(self.now, limit));
        self.totals.redelivered += u64::from(message.returns.is_flagged());
        let delivery = self.holders.hold(node, Held { consumer, message, settle_by }, self.delivery_floor);
        if self.version >= Version::V2 && !message.returns.is_flagged() {
            self.latest_taker.note((node, consumer), delivery);
        }
    }

    fn time_limit_ms(&self, subscription: Subscription) -> Option<u64> {
        match subscription.timeout {
            Timeout::OfQueue => self.settings.consumer_timeout_ms,
            Timeout::AfterMs(limit) => Some(limit),
            Timeout::Never => None,
        }
    }

    pub(super) fn release(&mut self, node: NodeId, delivery: DeliveryId) -> Option<Held> {
        let held = self.holders.release(node, delivery)?;
        // A node that uses an id twice has deliveries under it that the consumer was never charged for.
        self.consumers.update((node, held.consumer), |consumer| consumer.held = consumer.held.saturating_sub(1));
        Some(held)
    }

    /// Whether a settlement would have ended a message, had its delivery not been taken back. A late requeue asks for
    /// what has happened anyway. Version 1 passes over both in silence.
    pub(super) fn is_stale(&self, node: NodeId, delivery: DeliveryId, settlement: Settlement) -> bool {
        let is_final = matches!(settlement, Settlement::Accept | Settlement::Reject);
        self.version >= Version::V2 && is_final && self.holders.held(node, delivery).is_none()
    }

    pub(super) fn settle_all(&mut self, node: NodeId, deliveries: Vec<DeliveryId>, how: Settlement) -> Option<Outcome> {
        let mut outcome = None;
        for delivery in deliveries {
            if self.is_stale(node, delivery, how) {
                outcome = Some(Outcome::Stale);
            }
            self.settle(node, delivery, how);
        }
        outcome
    }

    pub(super) fn settle(&mut self, node: NodeId, delivery: DeliveryId, settlement: Settlement) {
        let Some(Held { message, .. }) = self.release(node, delivery) else { return };
        match settlement {
            Settlement::Accept => {
                self.totals.acked += 1;
                self.part_with(message.stored.id);
            }
            Settlement::Reject => self.kill(message.stored, Reason::Rejected),
            Settlement::Requeue => self.take_back(message, RetryAfter::Requeue),
            Settlement::Fail => self.take_back(message, RetryAfter::Failure),
        }
    }

    /// Takes back a message that may have been seen.
    fn take_back(&mut self, mut message: Message, cause: RetryAfter) {
        message.returns = message.returns.incremented();
        let retry = self.settings.retry.filter(|retry| [RetryAfter::Any, cause].contains(&retry.after));
        let wait_ms = retry.map_or(0, |retry| retry.wait_ms(message.returns.count()));
        if self.settings.delivery_limit.is_some_and(|limit| message.returns.count() > limit) {
            self.kill(message.stored, Reason::DeliveryLimit);
        } else if wait_ms > 0 && !message.has_expired(self.now) {
            self.delayed.insert(message, Deadline::after(self.now, wait_ms));
        } else {
            self.make_ready(message);
        }
    }

    /// Takes back a delivery that never reached a client.
    fn put_back(&mut self, taker @ (node, _): Key, delivery: DeliveryId) {
        let Some(Held { mut message, .. }) = self.release(node, delivery) else { return };
        if self.version >= Version::V2 && self.latest_taker.is_overtaken(taker, delivery) {
            message.returns = message.returns.flagged();
        }
        self.make_ready(message);
    }

    /// Puts a message in the place that its id gives it, unless it has expired while it was away.
    pub(super) fn make_ready(&mut self, message: Message) {
        if message.has_expired(self.now) {
            self.kill(message.stored, Reason::Expired);
        } else {
            self.ready.insert(message);
        }
    }

    pub(super) fn kill(&mut self, stored: Stored, reason: Reason) {
        self.part_with(stored.id);
        self.totals.count_departure(reason);
        if self.settings.dead_letters.is_some() {
            self.outbox.push(stored, reason, self.time_of_day());
        }
    }

    pub(super) fn part_with(&mut self, message: MessageId) {
        if self.settings.keys_go_with_messages() {
            self.repeats.forget(message);
        }
    }

    pub(super) fn cancel(
        &mut self,
        key @ (node, consumer): Key,
        passed_on: DeliveryId,
        requeue: bool,
        end: ConsumerEnd,
    ) {
        self.holders.entry(node).timed_out.remove(&consumer);
        let cancelled = self.consumers.remove(key);
        let from = if requeue { DeliveryId(0) } else { passed_on };
        for delivery in self.deliveries_to(key, from, cancelled.as_ref().map_or(1, |it| it.held)) {
            if delivery <= passed_on {
                self.settle(node, delivery, Settlement::Fail);
            } else {
                self.put_back(key, delivery);
            }
        }
        if cancelled.is_some() {
            self.after_consumer_ended(end);
        }
    }

    /// Returns the latest delivery to the consumer's node.
    pub(super) fn pause(&mut self, key @ (node, _): Key, passed_on: DeliveryId) -> DeliveryId {
        let mut held = 0;
        self.consumers.update(key, |consumer| (consumer.spent, held) = (CREDIT_BYTES, consumer.held));
        for delivery in self.deliveries_to(key, passed_on, held) {
            self.put_back(key, delivery);
        }
        self.holders.get(node).map(|holder| holder.last_delivery).unwrap_or_default()
    }

    /// Requeues a delivery that is overdue. If its consumer still exists, that ends too, and gives up all the rest.
    pub(super) fn time_out(&mut self, node: NodeId, delivery: DeliveryId) {
        let Some(Held { consumer, message, .. }) = self.release(node, delivery) else { return };
        self.take_back(message, RetryAfter::Requeue);
        let Some(ended) = self.consumers.remove((node, consumer)) else { return };
        let limit_ms = self.time_limit_ms(ended.subscription).unwrap_or_default();
        self.holders.entry(node).timed_out.insert(consumer, limit_ms);
        for delivery in self.deliveries_to((node, consumer), DeliveryId(0), ended.held) {
            self.settle(node, delivery, Settlement::Requeue);
        }
        self.after_consumer_ended(ConsumerEnd::TimedOut);
    }

    /// Nobody can say which of the node's deliveries reached a client, so all count as seen.
    pub(super) fn evict(&mut self, node: NodeId, next: u64) {
        let holder = self.holders.entry(node);
        holder.evicted_below = next;
        holder.timed_out.clear();
        for delivery in holder.held_after(DeliveryId(0)).map(|(id, _)| id).collect::<Vec<_>>() {
            self.settle(node, delivery, Settlement::Requeue);
        }
        let consumers: Vec<_> = self.consumers.on_node(node).collect();
        if consumers.into_iter().filter_map(|key| self.consumers.remove(key)).count() > 0 {
            self.after_consumer_ended(ConsumerEnd::Lost);
        }
    }

    pub(super) fn dismiss(&mut self, node: NodeId) {
        self.evict(node, 0);
        self.holders.remove(node);
        self.sessions.remove(node);
    }

    fn deliveries_to(&self, (node, consumer): Key, after: DeliveryId, at_most: u64) -> Vec<DeliveryId> {
        let its_own = self.holders.held_after(node, after).filter(|(_, held)| held.consumer == consumer);
        its_own.map(|(id, _)| id).take(usize::try_from(at_most).unwrap_or(usize::MAX)).collect()
    }
}
