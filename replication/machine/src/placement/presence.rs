//! How long a node has been up or down, and what to make of that.

use std::time::Duration;

use super::Health;

/// How long a node must be up before it is steady.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// Each further fall doubles the probation, so that a node in a loop of crashes is left in peace.
const FAILURES_TOLERATED: u32 = 2;
const FAILURES_MAX: u32 = FAILURES_TOLERATED + 3;
/// Being up for this long wipes the slate.
const FAILURES_RESET_AFTER: Duration = Duration::from_mins(10);
const ABSENT_AFTER: Duration = Duration::from_secs(10);

/// One node's comings and goings, as one observer has seen them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    up: bool,
    lasted: Duration,
    failures: u32,
}

impl Presence {
    /// Notes whether the node answers now.
    pub fn observe(&mut self, up: bool) {
        if up != self.up {
            let before = if self.up && self.lasted >= FAILURES_RESET_AFTER { 0 } else { self.failures };
            *self = Self { up, lasted: Duration::ZERO, failures: FAILURES_MAX.min(before + u32::from(!up)) };
        }
    }

    /// Lets time pass. Leave out any in which the observer was paused or cut off, since that is not the node's fault.
    pub fn age(&mut self, time: Duration) {
        self.lasted += time;
    }

    /// How the node is, if it is taken for dead after `grace`.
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
    fn a_node_that_keeps_falling_waits_ever_longer_until_it_has_stayed_up() {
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
    fn the_grace_period_starts_afresh_with_each_fall() {
        let mut presence = Presence::default();
        assert_eq!(seconds_until(&mut presence, Health::Absent), 10);
        presence.observe(true);
        presence.observe(false);
        assert_eq!(seconds_until(&mut presence, Health::Dead), 60);
    }
}
