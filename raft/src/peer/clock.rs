//! The cluster's time of day: the median of its members' wall clocks, so that one bad clock cannot move it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::NodeId;

/// A smaller difference is the jitter of reading two clocks.
const JUMP_MIN: Duration = Duration::from_millis(100);

pub(super) struct Clock {
    me: NodeId,
    /// The last reading of each member's clock. It runs on by this node's monotonic clock, also while that member is
    /// down.
    readings: BTreeMap<NodeId, (Duration, Instant)>,
    jump: Option<ClockJump>,
}

/// This node's wall clock has jumped ahead of its monotonic one. Either the clock was set, or the machine has slept and
/// all other readings have fallen behind. Only a peer can tell which.
#[derive(Clone, Copy)]
struct ClockJump {
    by: Duration,
    noticed_at: Instant,
}

impl Clock {
    pub(super) fn new(me: NodeId) -> Self {
        Self { me, readings: BTreeMap::new(), jump: None }
    }

    /// Records a reading of this node's own wall clock.
    pub(super) fn observe_own(&mut self, wall_ms: u64, now: Instant) {
        let wall = Duration::from_millis(wall_ms);
        let by = wall.saturating_sub(self.reading(self.me, now).unwrap_or(wall));
        if by >= JUMP_MIN {
            self.jump =
                Some(ClockJump { by: by + self.jump.map_or(Duration::ZERO, |earlier| earlier.by), noticed_at: now });
        }
        self.readings.insert(self.me, (wall, now));
    }

    pub(super) fn forget(&mut self, node: NodeId) {
        self.readings.remove(&node);
    }

    /// Records a peer's readings: its own, and those of members that this node has not heard from since it started.
    /// Without the latter, a node that restarts while another is down would have two readings, and no way to choose.
    ///
    /// The readings are up to `age` old, so a known reading changes only as far as they contradict it.
    pub(super) fn learn(&mut self, from: NodeId, readings: &HashMap<u64, u64>, age: Duration, now: Instant) {
        let Some(theirs) = readings.get(&from.0).copied().map(Duration::from_millis) else { return };
        let expected = self.reading(from, now).unwrap_or(theirs);
        if self.jump.is_some_and(|jump| now - jump.noticed_at < age) {
            return;
        }
        if let Some(ClockJump { by, .. }) = self.jump.take().filter(|jump| theirs > expected + jump.by / 2) {
            for (&node, (wall, _)) in &mut self.readings {
                if node != self.me {
                    *wall += by;
                }
            }
        }
        self.readings.insert(from, (expected.clamp(theirs, theirs + age), now));
        for (&node, &wall_ms) in readings {
            self.readings.entry(NodeId(node)).or_insert((Duration::from_millis(wall_ms), now));
        }
    }

    /// Whether [`Self::read`] may be far behind, until a peer is next heard from.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.jump.is_some()
    }

    pub(super) fn readings(&self, now: Instant) -> HashMap<u64, u64> {
        self.readings.keys().filter_map(|&node| Some((node.0, millis(self.reading(node, now)?)))).collect()
    }

    /// The median of the readings. Of two middle readings it takes the earlier, since a deadline is safer late than
    /// early.
    pub(super) fn read(&self, now: Instant) -> u64 {
        let mut readings: Vec<_> = self.readings.keys().filter_map(|&node| self.reading(node, now)).collect();
        readings.sort_unstable();
        readings.get(readings.len().saturating_sub(1) / 2).copied().map_or(0, millis)
    }

    fn reading(&self, node: NodeId, now: Instant) -> Option<Duration> {
        self.readings.get(&node).map(|&(wall, at)| wall + (now - at))
    }
}

/// This node's wall clock, in milliseconds since the Unix epoch.
pub(crate) fn wall_ms() -> u64 {
    millis(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PING: Duration = Duration::from_millis(10);

    /// The clock of node 1, which has just heard that nodes 2 and 3 agree with it.
    fn clock_at_5000(start: Instant) -> Clock {
        let mut clock = Clock::new(NodeId(1));
        clock.observe_own(5000, start);
        clock.learn(NodeId(2), &[(2, 5000), (3, 5000)].into(), PING, start);
        clock
    }

    #[test]
    fn a_node_that_restarts_beside_a_slow_clock_learns_the_clock_of_the_one_that_is_down() {
        let mut clock = Clock::new(NodeId(1));
        let start = Instant::now();
        clock.observe_own(5000, start);
        clock.learn(NodeId(2), &[(1, 7), (2, 0), (3, 5001)].into(), PING, start);
        assert_eq!(clock.read(start), 5000);
    }

    #[test]
    fn one_clock_that_steps_either_way_moves_nothing() {
        let start = Instant::now();
        let mut clock = clock_at_5000(start);
        for step in [0, 9_000_000] {
            clock.learn(NodeId(3), &[(3, step)].into(), PING, start);
            assert_eq!(clock.read(start + Duration::from_millis(70)), 5070);
        }
    }

    #[test]
    fn pongs_that_have_waited_through_a_pause_do_not_set_the_time_back() {
        let start = Instant::now();
        let pause = Duration::from_secs(20);
        let mut clock = clock_at_5000(start);
        for peer in [2, 3] {
            clock.learn(NodeId(peer), &[(peer, 5000)].into(), pause, start + pause);
        }
        assert_eq!(clock.read(start + pause), 25_000);
    }

    #[test]
    fn after_a_jump_one_fresh_pong_tells_a_sleep_from_a_clock_that_was_set() {
        for peers_time in [65_010, 5010] {
            let start = Instant::now();
            let mut clock = clock_at_5000(start);
            clock.observe_own(65_000, start);
            clock.learn(NodeId(2), &[(2, 5000)].into(), PING, start);
            assert!(clock.is_in_doubt());
            clock.learn(NodeId(2), &[(2, peers_time)].into(), PING, start + PING);
            assert_eq!((clock.is_in_doubt(), clock.read(start + PING)), (false, peers_time));
        }
    }
}
