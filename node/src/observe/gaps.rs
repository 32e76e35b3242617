//! How far back the cluster's history of depths is complete.
//!
//! Each node keeps the history of the queues that it leads, and takes it along when it ends. The queues' next leaders
//! start at 0, so a sum over all nodes would show a jump that never happened.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;
use warren_machine::NodeId;

use super::{Observer, SLOT};

#[derive(Default)]
pub(super) struct Gaps {
    /// Each node that was up when last seen, with its boot.
    running: BTreeSet<(NodeId, u64)>,
    /// When a history was last lost.
    latest: Option<Instant>,
}

impl Gaps {
    pub(super) fn new(has_restarted: bool) -> Self {
        Self { latest: has_restarted.then(Instant::now), ..Self::default() }
    }

    fn update(&mut self, running: BTreeSet<(NodeId, u64)>, now: Instant) -> Option<Duration> {
        if !self.running.is_subset(&running) {
            self.latest = Some(now);
        }
        self.running = running;
        // The next leaders need a moment.
        self.latest.map(|latest| now.duration_since(latest).saturating_sub(SLOT))
    }
}

impl Observer {
    /// For how long the sum of the nodes' depths has been complete. `None` if it has always been.
    pub fn depths_complete_for(&self) -> Option<Duration> {
        let members = self.0.cluster.members();
        let running = members.iter().filter(|(_, it)| it.up && it.boot > 0).map(|(&node, it)| (node, it.boot));
        self.0.gaps.lock().update(running.collect(), Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_ends_or_restarts_leaves_a_gap_and_one_that_joins_does_not() {
        let mut gaps = Gaps::default();
        let start = Instant::now();
        let mut at = |slots, running: &[(u64, u64)]| {
            let running = running.iter().map(|&(node, boot)| (NodeId(node), boot)).collect();
            gaps.update(running, start + SLOT * slots)
        };
        assert_eq!([at(0, &[(1, 1)]), at(1, &[(1, 1), (2, 1)])], [None, None]);
        assert_eq!([at(2, &[(1, 1)]), at(5, &[(1, 1), (2, 2)])], [Some(Duration::ZERO), Some(2 * SLOT)]);
        assert_eq!(at(6, &[(1, 1), (2, 3)]), Some(Duration::ZERO));
    }
}
