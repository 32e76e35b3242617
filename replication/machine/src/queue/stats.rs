//! A queue's stats, for the API and the metrics. They are running totals, so reading them scans no messages.

use serde::{Deserialize, Serialize};

use super::{Load, Queue, Reason};
use crate::{ConsumerId, NodeId, Timestamp};

/// The stats of one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStats {
    /// Messages that wait for a consumer.
    pub ready: Load,
    /// Messages that have been delivered and not settled.
    pub unacked: Load,
    /// Messages that are not yet due.
    pub delayed: Load,
    /// Messages in the outbox, which some target has yet to take.
    pub waiting: Load,
    /// The stored size of all these messages, properties included.
    pub stored_bytes: u64,
    /// How many dead letters and due messages have been dropped so far because they reached no queue.
    pub unroutable: u64,
    /// Subscribed consumers, on all nodes.
    pub consumers: u64,
    /// The consumer that gets the messages, if the queue has a single active consumer.
    pub active_consumer: Option<(NodeId, ConsumerId)>,
    /// When the oldest message was enqueued, among the ready messages and each node's earliest unacked one. It may be
    /// early by a second, or by 3% of the message's age.
    pub oldest: Option<Timestamp>,
    /// The counters since the queue was declared.
    pub totals: Totals,
}

/// Counters since a queue was declared. A message that is removed counts alike whether it is dead-lettered or dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Messages taken in, from publishers and from other queues.
    pub published: u64,
    /// Deliveries to consumers.
    pub delivered: u64,
    /// Deliveries to gets.
    pub fetched: u64,
    /// Deliveries of either kind that were flagged as redelivered.
    pub redelivered: u64,
    /// Deliveries that were accepted, by a client or on its behalf.
    pub acked: u64,
    /// Messages removed for [`Reason::Rejected`].
    pub rejected: u64,
    /// Messages removed for [`Reason::Expired`].
    pub expired: u64,
    /// Messages removed for [`Reason::Overflow`].
    pub overflowed: u64,
    /// Messages removed for [`Reason::DeliveryLimit`].
    pub over_delivery_limit: u64,
    /// Messages that an operator has moved or replayed out of the queue.
    pub moved: u64,
}

impl Totals {
    pub(super) fn count_departure(&mut self, reason: Reason) {
        match reason {
            Reason::Rejected => self.rejected += 1,
            Reason::Expired => self.expired += 1,
            Reason::Overflow => self.overflowed += 1,
            Reason::DeliveryLimit => self.over_delivery_limit += 1,
            Reason::Moved | Reason::Replayed => self.moved += 1,
            Reason::Due => {}
        }
    }
}

impl Queue {
    /// The queue's stats as of the latest entry.
    pub fn stats(&self) -> QueueStats {
        let oldest = self.ready.oldest().into_iter().chain(self.unacked.oldest_of_each_node()).min();
        QueueStats {
            ready: self.ready_load(),
            unacked: self.unacked_load(),
            delayed: self.delayed.load(),
            waiting: self.outbox.load(),
            stored_bytes: self.live_bytes(),
            unroutable: self.outbox.unroutable(),
            consumers: self.consumers.len(),
            active_consumer: self.consumers.first_ranked().filter(|_| self.settings.single_active_consumer),
            oldest: oldest.and_then(|id| self.enqueue_times.of(id)).map(|stamp| self.to_time_of_day(stamp)),
            totals: self.totals,
        }
    }
}
