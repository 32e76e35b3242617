//! How a queue carries on when a restore has cost it committed entries, while other nodes and queues remember them.
//!
//! They then know of deliveries, hand-offs and operations that the queue has not come to. A number that it gave out
//! again would pass for a repeat, or let an old ack settle a new message, and a session would wait for ever.

use super::Queue;
use crate::session::Batch;

/// Leaves room to count on, whatever a leader asks for.
const FLOOR_MAX: u64 = 1 << 62;

impl Queue {
    /// Its deliveries are numbered above this. It is 0 until the cluster has a restore.
    pub fn delivery_floor(&self) -> u64 {
        self.delivery_floor
    }

    pub(super) fn skip_deliveries(&mut self, floor: u64) {
        self.delivery_floor = self.delivery_floor.max(floor.min(FLOOR_MAX));
    }

    pub(super) fn skip_hand_offs(&mut self, floor: u64) {
        self.outbox.skip_to(floor.min(FLOOR_MAX));
    }

    /// A session that has seen more than the queue has applied goes on from where it is. The queue cannot know what has
    /// become of its consumers meanwhile, so they end.
    pub(super) fn skip_to_session<Op>(&mut self, batch: &Batch<Op>) {
        if self.delivery_floor > 0 && batch.seen <= FLOOR_MAX && self.sessions.skip_to_seen(batch) {
            self.evict(batch.origin.node, batch.seen);
            self.dispatch();
        }
    }
}
