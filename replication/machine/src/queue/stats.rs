//! A queue in numbers, for those who watch it. All are kept as it goes, so that asking scans nothing.

use serde::{Deserialize, Serialize};

use super::{Load, Queue, Reason};
use crate::{ConsumerId, NodeId, Timestamp};

/// How a queue stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStats {
    /// What waits for a consumer.
    pub ready: Load,
    /// What has been delivered and not settled.
    pub unacked: Load,
    /// What waits for its time.
    pub delayed: Load,
    /// What has died, fallen due or been moved, and some target has yet to take.
    pub waiting: Load,
    /// The size of all four as they are stored, with their properties.
    pub stored_bytes: u64,
    /// How many dead letters and due messages have been dropped so far because they reached no queue.
    pub unroutable: u64,
    /// Subscribed consumers, on all nodes.
    pub consumers: u64,
    /// The one that gets the messages, if the queue serves only one.
    pub active_consumer: Option<(NodeId, ConsumerId)>,
    /// When the oldest message came in, among those that are ready and each node's longest unsettled delivery. It may
    /// be early by a second, or by 3% of its age.
    pub oldest: Option<Timestamp>,
    /// What has happened so far.
    pub totals: Totals,
}

/// What has happened since a queue was declared. A death counts whether or not it leaves a dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Messages taken in, from publishers and from other queues.
    pub published: u64,
    /// Deliveries to consumers.
    pub delivered: u64,
    /// Deliveries to gets.
    pub fetched: u64,
    /// Those of either kind whose message may have been seen before.
    pub redelivered: u64,
    /// Deliveries that were accepted, by a client or on its behalf.
    pub acked: u64,
    /// Deaths by [`Reason::Rejected`].
    pub rejected: u64,
    /// Deaths by [`Reason::Expired`].
    pub expired: u64,
    /// Deaths by [`Reason::Overflow`].
    pub overflowed: u64,
    /// Deaths by [`Reason::DeliveryLimit`].
    pub over_delivery_limit: u64,
    /// Messages that an operator has moved or replayed out of it.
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
    /// How it stands.
    pub fn stats(&self) -> QueueStats {
        let oldest = self.ready.oldest().into_iter().chain(self.unacked.oldest_of_each_node()).min();
        QueueStats {
            ready: self.ready.load(),
            unacked: self.unacked.load(),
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
