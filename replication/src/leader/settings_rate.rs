//! Spreads out the entries that idle queues write when a policy changes.
//!
//! One change can reach every queue of a node. Written at once, their entries would crowd out its clients and its
//! pings. A queue that is in use does not wait: its new settings go with its next entry.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const GAP: Duration = Duration::from_micros(500);

/// The earliest time that no queue has been given yet.
#[derive(Default)]
pub(crate) struct SettingsRate(Mutex<Option<Instant>>);

impl SettingsRate {
    pub(super) fn schedule(&self, now: Instant) -> Instant {
        let mut next = self.0.lock();
        let slot = next.map_or(now, |next| next.max(now));
        *next = Some(slot + GAP);
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_keep_their_distance_even_after_a_pause() {
        let rate = SettingsRate::default();
        let start = Instant::now();
        let asked = [0, 0, 1, 9, 9].map(|gaps| start + GAP * gaps);
        assert_eq!(asked.map(|now| rate.schedule(now)), [0, 1, 2, 9, 10].map(|gaps| start + GAP * gaps));
    }
}
