//! Heartbeats: when to send one, and when to give a client up.

use std::time::Duration;

/// Counts time in ticks that the connection has lived through. A node that was frozen sees one tick, not the whole
/// pause, and so does not blame its clients for it.
#[derive(Debug)]
pub(super) struct HeartbeatTimer {
    /// As agreed. Zero turns heartbeats off.
    interval: Duration,
    since_heard: Duration,
    since_beat: Duration,
}

/// What a tick calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    Nothing,
    Heartbeat,
    /// The client has missed two heartbeats.
    Timeout,
}

impl HeartbeatTimer {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, since_heard: Duration::ZERO, since_beat: Duration::ZERO }
    }

    /// How often a heartbeat is due, if ever.
    pub(super) fn period(&self) -> Option<Duration> {
        (!self.interval.is_zero()).then(|| self.interval / 2)
    }

    /// Notes a sign of life, or that the client had no chance to give one.
    pub(super) fn reset(&mut self) {
        self.since_heard = Duration::ZERO;
    }

    pub(super) fn tick(&mut self, elapsed: Duration) -> Due {
        let Some(period) = self.period() else { return Due::Nothing };
        self.since_heard += elapsed;
        self.since_beat += elapsed;
        if self.since_heard > 2 * self.interval {
            Due::Timeout
        } else if self.since_beat >= period {
            self.since_beat = Duration::ZERO;
            Due::Heartbeat
        } else {
            Due::Nothing
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Due::{Heartbeat, Nothing, Timeout};
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn beats_go_out_twice_an_interval_and_two_silent_intervals_end_it() {
        let mut pulse = HeartbeatTimer::new(4 * SECOND);
        let due: Vec<_> = (0..9).map(|_| pulse.tick(SECOND)).collect();
        assert_eq!(due, [[Nothing, Heartbeat].repeat(4), vec![Timeout]].concat());
    }

    #[test]
    fn a_sign_of_life_starts_the_count_again() {
        let mut pulse = HeartbeatTimer::new(SECOND);
        for _ in 0..3 {
            assert_eq!(pulse.tick(2 * SECOND), Heartbeat);
            pulse.reset();
        }
    }

    #[test]
    fn without_heartbeats_silence_is_no_fault() {
        assert_eq!(HeartbeatTimer::new(Duration::ZERO).tick(3600 * SECOND), Nothing);
    }
}
