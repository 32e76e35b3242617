//! Heartbeats: when to send one, and when to give up a silent client.

use std::time::Duration;

/// Counts time in the ticks that the connection has lived through. A node that was frozen sees one tick, not the whole
/// pause, and so does not blame its clients for it.
#[derive(Debug)]
pub(super) struct HeartbeatTimer {
    send_period: Option<Duration>,
    silence_max: Option<Duration>,
    since_sent: Duration,
    since_heard: Duration,
}

/// What a tick calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    Nothing,
    Heartbeat,
    /// The client has been silent for this long, which is more than it may be.
    Timeout(Duration),
}

impl HeartbeatTimer {
    /// Either direction may have no heartbeats.
    pub(super) fn new(send_period: Option<Duration>, silence_max: Option<Duration>) -> Self {
        Self { send_period, silence_max, since_sent: Duration::ZERO, since_heard: Duration::ZERO }
    }

    pub(super) fn send_period(&self) -> Option<Duration> {
        self.send_period
    }

    /// Notes a sign of life, or that the client had no chance to give one.
    pub(super) fn note_alive(&mut self) {
        self.since_heard = Duration::ZERO;
    }

    /// From here on, no silence is too long.
    pub(super) fn stop_expecting(&mut self) {
        self.silence_max = None;
    }

    pub(super) fn tick(&mut self, elapsed: Duration) -> Due {
        self.since_heard += elapsed;
        self.since_sent += elapsed;
        if self.silence_max.is_some_and(|max| self.since_heard > max) {
            Due::Timeout(self.since_heard)
        } else if self.send_period.is_some_and(|period| self.since_sent >= period) {
            self.since_sent = Duration::ZERO;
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
    fn heartbeats_go_out_until_the_silence_is_too_long() {
        let mut timer = HeartbeatTimer::new(Some(2 * SECOND), Some(8 * SECOND));
        let due: Vec<_> = (0..9).map(|_| timer.tick(SECOND)).collect();
        assert_eq!(due, [[Nothing, Heartbeat].repeat(4), vec![Timeout(9 * SECOND)]].concat());
    }

    #[test]
    fn a_sign_of_life_starts_the_count_again() {
        let mut timer = HeartbeatTimer::new(Some(SECOND), Some(2 * SECOND));
        for _ in 0..3 {
            assert_eq!(timer.tick(2 * SECOND), Heartbeat);
            timer.note_alive();
        }
    }

    #[test]
    fn without_heartbeats_silence_is_no_fault() {
        assert_eq!(HeartbeatTimer::new(None, None).tick(3600 * SECOND), Nothing);
    }
}
