//! The time that a leader stamps on its entries.

use std::time::Duration;

use tokio::time::Instant;
use warren_machine::Timestamp;

/// Follows the cluster's time of day. While that is behind the stamps, they neither go back nor stand still: they run a
/// little slow, by the monotonic clock, until it has caught up.
pub(super) struct Clock {
    anchor: Timestamp,
    anchored_at: Instant,
}

/// One moment, as a stamp and as a time of day.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    /// The stamp for an entry. It is never less than the time of day.
    pub(crate) stamp: Timestamp,
    pub(crate) time_of_day: Timestamp,
}

impl Clock {
    /// Carries on from the last stamp in the log, since which at least `elapsed` has passed.
    pub(super) fn new(last: Timestamp, elapsed: Duration, now: Instant) -> Self {
        Self { anchor: advance_slowly(last, elapsed), anchored_at: now }
    }

    pub(super) fn read(&mut self, time_of_day: Timestamp, now: Instant) -> Reading {
        let floor = advance_slowly(self.anchor, now - self.anchored_at);
        if time_of_day > floor {
            *self = Self { anchor: time_of_day, anchored_at: now };
        }
        Reading { stamp: floor.max(time_of_day), time_of_day }
    }
}

fn advance_slowly(stamp: Timestamp, elapsed: Duration) -> Timestamp {
    let slowed = elapsed * 15 / 16;
    Timestamp(stamp.0.saturating_add(u64::try_from(slowed.as_millis()).unwrap_or(u64::MAX)))
}

/// The time from one stamp to another, or zero if the second is not later.
pub(super) fn time_between(from: Timestamp, to: Timestamp) -> Duration {
    Duration::from_millis(to.0.saturating_sub(from.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stamps for readings of (monotonic time, time of day), on a log whose last stamp is 10,000.
    fn stamps<const N: usize>(readings: [(u64, u64); N]) -> [u64; N] {
        let start = Instant::now();
        let mut clock = Clock::new(Timestamp(10_000), Duration::ZERO, start);
        readings.map(|(after, day)| clock.read(Timestamp(day), start + Duration::from_millis(after)).stamp.0)
    }

    #[test]
    fn stamps_follow_the_time_of_day() {
        assert_eq!(stamps([(0, 20_000), (7, 20_007), (1600, 21_600)]), [20_000, 20_007, 21_600]);
    }

    #[test]
    fn after_a_step_back_stamps_run_slow_until_the_time_of_day_catches_up() {
        let readings = [(0, 20_000), (160, 19_160), (1600, 20_600), (32_000, 51_000)];
        assert_eq!(stamps(readings), [20_000, 20_150, 21_500, 51_000]);
    }

    #[test]
    fn a_new_leader_whose_clock_is_behind_carries_on_from_the_log() {
        assert_eq!(stamps([(0, 500), (1600, 2100)]), [10_000, 11_500]);
    }

    #[test]
    fn a_new_leader_counts_the_time_since_the_last_stamp_though_that_is_ahead() {
        let start = Instant::now();
        let mut clock = Clock::new(Timestamp(10_000), Duration::from_millis(1600), start);
        assert_eq!(clock.read(Timestamp(2100), start).stamp, Timestamp(11_500));
    }
}
