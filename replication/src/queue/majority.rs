//! Records for how long this node has known a queue to have a majority. Any time before that may have been an outage.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::time::timeout;
use warren_machine::{NodeId, Timestamp};

use super::QueueServices;
use crate::context::TICK;
use crate::ids::to_machine_id;

/// Samples that are further apart mean that this node was frozen, or that the time of day has stepped.
const SAMPLE_GAP_MS_MAX: u64 = 2000;
/// Older changes are forgotten, which can only make a queue expire later.
const CHANGES_MAX: usize = 256;

/// Which nodes have been up, as this node saw it.
#[derive(Default)]
pub(crate) struct MajorityHistory {
    /// The nodes that were up from each time of day on, oldest first.
    changes: VecDeque<(Timestamp, BTreeSet<NodeId>)>,
    sampled_at: Timestamp,
}

impl MajorityHistory {
    fn record(&mut self, now: Timestamp, up: BTreeSet<NodeId>) {
        if !self.is_current(now) {
            self.changes.clear();
        }
        self.sampled_at = now;
        if self.changes.back().is_none_or(|(_, before)| *before != up) {
            self.changes.push_back((now, up));
        }
        if self.changes.len() > CHANGES_MAX {
            self.changes.pop_front();
        }
    }

    fn is_current(&self, now: Timestamp) -> bool {
        now.0.abs_diff(self.sampled_at.0) <= SAMPLE_GAP_MS_MAX
    }

    /// For how long most of these replicas have been up without a break. Looks no further back than `enough_ms` needs.
    pub(crate) fn unbroken_ms(&self, replicas: &[NodeId], now: Timestamp, enough_ms: u64) -> u64 {
        if !self.is_current(now) {
            return 0;
        }
        let mut unbroken_ms = 0;
        for (since, up) in self.changes.iter().rev() {
            let has_majority = 2 * replicas.iter().filter(|node| up.contains(node)).count() > replicas.len();
            if !has_majority || unbroken_ms > enough_ms {
                break;
            }
            unbroken_ms = now.0.saturating_sub(since.0);
        }
        unbroken_ms
    }
}

/// Keeps the history. While the catalog has no majority no client can use any queue, so no node counts as up.
pub(crate) async fn sample(services: Arc<QueueServices>) {
    let context = &services.context;
    let mut views = context.view.clone();
    loop {
        let mut up = BTreeSet::new();
        {
            let view = views.borrow_and_update();
            if view.has_majority() {
                up.extend(view.members().filter(|(_, it)| it.up).map(|(node, _)| to_machine_id(node)));
            }
        }
        let now = Timestamp(context.node.now());
        services.majorities.write().record(now, up);
        // A change is recorded at once. Otherwise the moments after a queue's first entries would look like an outage.
        let _ = timeout(TICK, views.changed()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLICAS: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

    /// Each sample is a time, and the nodes that are up then.
    fn unbroken_ms(samples: &[(u64, &[u64])], now: u64) -> u64 {
        let mut history = MajorityHistory::default();
        for &(at, up) in samples {
            history.record(Timestamp(at), up.iter().copied().map(NodeId).collect());
        }
        history.unbroken_ms(&REPLICAS, Timestamp(now), u64::MAX)
    }

    #[test]
    fn nodes_that_restart_in_turn_break_no_majority() {
        assert_eq!(unbroken_ms(&[(100, &[1, 2]), (200, &[1, 2, 3]), (300, &[1, 3])], 400), 300);
    }

    #[test]
    fn only_a_queues_own_replicas_make_its_majority() {
        assert_eq!(unbroken_ms(&[(100, &[1, 2]), (200, &[1, 4, 5])], 400), 0);
        assert_eq!(unbroken_ms(&[(100, &[1, 2]), (200, &[1, 4, 5]), (300, &[1, 3])], 400), 100);
    }

    #[test]
    fn a_node_does_not_vouch_for_time_that_it_was_frozen_for_or_that_its_clock_skipped() {
        assert_eq!(unbroken_ms(&[(100, &[1, 2])], 9000), 0);
        assert_eq!(unbroken_ms(&[(100, &[1, 2]), (9000, &[1, 2])], 9100), 100);
        assert_eq!(unbroken_ms(&[(9000, &[1, 2]), (100, &[1, 2])], 300), 200);
    }
}
