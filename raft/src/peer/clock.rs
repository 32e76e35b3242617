//! The cluster's time of day: the median of its members' wall clocks, so that one bad clock cannot move it.

use std::collections::BTreeMap;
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
