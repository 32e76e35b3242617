//! Derives a node's health from how long it has been up or down.

use std::time::Duration;

use super::Health;

/// How long a node must be up before it is steady.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// Each failure beyond this many doubles [`STEADY_AFTER`], so that no work is moved to a node that keeps crashing.
const FAILURES_TOLERATED: u32 = 2;
const FAILURES_MAX: u32 = FAILURES_TOLERATED + 3;
/// A node that has been up for this long has its failures forgotten.
const FAILURES_RESET_AFTER: Duration = Duration::from_mins(10);
const ABSENT_AFTER: Duration = Duration::from_secs(10);

/// One node's recent ups and downs, as another node has observed them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    up: bool,
    lasted: Duration,
    failures: u32,
}

impl Presence {
    /// Records whether the node answers now.
    pub fn observe(&mut self, up: bool) {
        if up != self.up {
            let before = if self.up && self.lasted >= FAILURES_RESET_AFTER { 0 } else { self.failures };
            *self = Self { up, lasted: Duration::ZERO, failures: FAILURES_MAX.min(before + u32::from(!up)) };
        }
    }

    /// Adds elapsed time. Leave out any during which the observer was paused or cut off, since that says nothing about
    /// the node.
    pub fn age(&mut self, time: Duration) {
        self.lasted += time;
    }

    /// The node's health, given that it is declared dead after `grace`.
    pub fn health(&self, grace: Duration) -> Health {
        match self.up {
            true if self.lasted >= STEADY_AFTER * (1 << self.failures.saturating_sub(FAILURES_TOLERATED)) => {
                Health::Steady
            }
            true => Health::Fresh,
            false if self.lasted >= grace => Health::Dead,
            false if self.lasted >= ABSENT_AFTER => Health::Absent,
            false => Health::Silent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_mins(1);

    fn seconds_until(presence: &mut Presence, health: Health) -> usize {
        let has_become = |_: &usize| {
            presence.age(Duration::from_secs(1));
            presence.health(GRACE) == health
        };
        (1..1000).find(has_become).unwrap()
    }

    #[test]
    fn a_node_that_keeps_failing_waits_ever_longer_until_it_has_stayed_up() {
        let mut presence = Presence::default();
        let restart = |presence: &mut Presence| {
            presence.observe(false);
            presence.observe(true);
            seconds_until(presence, Health::Steady)
        };
        assert_eq!([(); 7].map(|()| restart(&mut presence)), [5, 5, 5, 10, 20, 40, 40]);
        presence.age(FAILURES_RESET_AFTER);
        assert_eq!(restart(&mut presence), 5);
    }

    #[test]
    fn the_grace_period_starts_afresh_with_each_failure() {
        let mut presence = Presence::default();
        assert_eq!(seconds_until(&mut presence, Health::Absent), 10);
        presence.observe(true);
        presence.observe(false);
        assert_eq!(seconds_until(&mut presence, Health::Dead), 60);
    }
}
