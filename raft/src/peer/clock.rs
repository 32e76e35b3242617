//! The cluster's time of day: the median of its members' wall clocks, so that one bad clock cannot move it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::NodeId;

/// The last reading of each member's clock. It runs on by this node's monotonic clock, also while that member is down.
#[derive(Default)]
pub(super) struct Clock(BTreeMap<NodeId, (Duration, Instant)>);

impl Clock {
    pub(super) fn set(&mut self, node: NodeId, wall_ms: u64, at: Instant) {
        self.0.insert(node, (Duration::from_millis(wall_ms), at));
    }

    pub(super) fn forget(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// Takes in a peer's readings: its own, and those of members that this node has not heard from since it started.
    /// Without them, a node that restarts while another is down would have two readings, and no way to choose.
    pub(super) fn learn(&mut self, from: NodeId, readings: HashMap<u64, u64>, at: Instant) {
        for (node, wall_ms) in readings.into_iter().map(|(node, wall_ms)| (NodeId(node), wall_ms)) {
            if node == from || !self.0.contains_key(&node) {
                self.set(node, wall_ms, at);
            }
        }
    }

    pub(super) fn readings(&self, now: Instant) -> HashMap<u64, u64> {
        self.0.iter().map(|(node, &(wall, at))| (node.0, millis(wall + (now - at)))).collect()
    }

    /// Of two middle readings it takes the earlier, since late is safer than early.
    pub(super) fn read(&self, now: Instant) -> u64 {
        let mut readings: Vec<_> = self.0.values().map(|&(wall, at)| wall + (now - at)).collect();
        readings.sort_unstable();
        readings.get(readings.len().saturating_sub(1) / 2).copied().map_or(0, millis)
    }
}

/// This node's wall clock, in milliseconds since the Unix epoch.
pub(super) fn wall_ms() -> u64 {
    millis(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_restarts_beside_a_slow_clock_learns_the_clock_of_the_one_that_is_down() {
        let (mut clock, start) = (Clock::default(), Instant::now());
        clock.set(NodeId(1), 5000, start);
        clock.learn(NodeId(2), [(1, 7), (2, 0), (3, 5001)].into(), start);
        assert_eq!(clock.read(start), 5000);
    }

    #[test]
    fn one_clock_that_steps_either_way_moves_nothing() {
        let (mut clock, start) = (Clock::default(), Instant::now());
        for step in [0, 9_000_000] {
            for (node, wall_ms) in [(1, 5000), (2, 5000), (3, step)] {
                clock.set(NodeId(node), wall_ms, start);
            }
            assert_eq!(clock.read(start + Duration::from_millis(70)), 5070);
        }
    }
}
