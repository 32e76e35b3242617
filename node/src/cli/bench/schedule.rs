//! When each message of a fixed rate is due. It depends on nothing that the broker does.
//!
//! Each message has a *slot*, counted from 0, and slots go to the publishers in rotation. They fall due on whole
//! milliseconds from the start, so a thousand wake-ups a second are enough at any rate.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    /// Messages a second.
    pub(super) rate: u64,
    pub(super) publishers: u64,
}

impl Schedule {
    pub(super) fn due(self, slot: u64) -> Duration {
        Duration::from_millis(slot * 1000 / self.rate)
    }

    pub(super) fn publisher_of(self, slot: u64) -> usize {
        (slot % self.publishers).try_into().expect("each publisher is in memory")
    }

    /// How many slots are due before `time`.
    pub(super) fn slots_before(self, time: Duration) -> u64 {
        let millis = u64::try_from(time.as_nanos().div_ceil(1_000_000)).expect("a run is years long at most");
        (millis * self.rate).div_ceil(1000)
    }

    /// How many slots are due before `time` for the publisher whose next slot is `next`.
    pub(super) fn count_due(self, next: u64, time: Duration) -> u64 {
        self.slots_before(time).saturating_sub(next).div_ceil(self.publishers)
    }

    /// The slots that [`Self::count_due`] counts, grouped as pairs of a due time and a number of slots.
    pub(super) fn overdue(self, mut next: u64, time: Duration) -> impl Iterator<Item = (Duration, u64)> {
        std::iter::from_fn(move || {
            let due = self.due(next);
            let count = self.count_due(next, due + Duration::from_millis(1));
            next += count * self.publishers;
            (due < time).then_some((due, count))
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn the_publishers_together_send_exactly_the_rate() {
        for (rate, publishers) in [1, 7, 1000, 2500, 300_001].into_iter().cartesian_product([1, 3, 100]) {
            let schedule = Schedule { rate, publishers };
            let count_due: u64 = (0..publishers).map(|first| schedule.count_due(first, Duration::from_secs(3))).sum();
            assert_eq!(count_due, 3 * rate, "{schedule:?}");
        }
    }

    #[test]
    fn a_slot_counts_as_due_from_just_after_its_time() {
        for (rate, slot) in [1, 7, 1000, 2500, 300_001].into_iter().cartesian_product(0..1000) {
            let schedule = Schedule { rate, publishers: 3 };
            let due = schedule.due(slot);
            assert_eq!(schedule.count_due(slot, due), 0);
            assert!(schedule.count_due(slot, due + Duration::from_nanos(1)) > 0);
        }
    }

    #[test]
    fn overdue_slots_keep_the_times_at_which_they_were_due() {
        let schedule = Schedule { rate: 5000, publishers: 2 };
        let overdue = schedule.overdue(3, Duration::from_millis(3)).map(|(due, count)| (due.as_millis(), count));
        assert_eq!(overdue.collect_vec(), [(0, 1), (1, 3), (2, 2)]);
    }
}
