//! How a queue carries on after a restore from an older copy has cost it committed entries.
//!
//! Nodes and other queues then remember deliveries, hand-offs and operations that this queue has lost. If it used their
//! numbers again, a hand-off would be skipped as a repeat, or an old ack would settle a new message. A session would
//! also wait for ever. So the queue skips ahead in all three.

use super::Queue;
use crate::session::Batch;

/// The most that a queue skips to, so that its counters cannot overflow afterwards.
const FLOOR_MAX: u64 = 1 << 62;

impl Queue {
    /// New deliveries are numbered above this. It is 0 until a node of the cluster has been restored.
    pub fn delivery_floor(&self) -> u64 {
        self.delivery_floor
    }

    pub(super) fn skip_deliveries(&mut self, floor: u64) {
        self.delivery_floor = self.delivery_floor.max(floor.min(FLOOR_MAX));
    }

    pub(super) fn skip_hand_offs(&mut self, floor: u64) {
        self.outbox.skip_to(floor.min(FLOOR_MAX));
    }

    /// Skips ahead to a session that has seen more operations applied than the queue has. The queue cannot know what
    /// has become of that node's consumers, so they end.
    pub(super) fn skip_to_session<Op>(&mut self, batch: &Batch<Op>) {
        if self.delivery_floor > 0 && batch.seen <= FLOOR_MAX && self.sessions.skip_to_seen(batch) {
            self.evict(batch.origin.node, batch.seen);
            self.dispatch();
        }
    }
}
