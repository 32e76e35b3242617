//! Spreads out the entries that idle queues write when a policy changes.
//!
//! One change can reach every queue of a node. Written at once, their entries would crowd out its clients and its pings.
//! A queue that is in use does not wait: its amendment goes with its next entry.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const GAP: Duration = Duration::from_micros(500);

/// The next turn that is free.
#[derive(Default)]
pub(crate) struct SettingsRate(Mutex<Option<Instant>>);

impl SettingsRate {
    pub(super) fn take_turn(&self, now: Instant) -> Instant {
        let mut next = self.0.lock();
        let turn = next.map_or(now, |next| next.max(now));
        *next = Some(turn + GAP);
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_keep_their_distance_and_a_pause_saves_none_up() {
        let (pace, start) = (SettingsRate::default(), Instant::now());
        let asked = [0, 0, 1, 9, 9].map(|gaps| start + GAP * gaps);
        assert_eq!(asked.map(|now| pace.take_turn(now)), [0, 1, 2, 9, 10].map(|gaps| start + GAP * gaps));
    }
}
