//! Publisher confirms: numbers a channel's publishes, and announces each once when all of its copies are safe.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

#[derive(Debug, Default)]
pub(super) struct Confirms {
    published: u64,
    /// How many copies of each publish are not safe yet.
    pending: BTreeMap<u64, usize>,
    /// Safe, and not yet announced.
    safe: Vec<u64>,
}

impl Confirms {
    pub(super) fn next_number(&self) -> u64 {
        self.published + 1
    }

    /// Gives the next number to a publish that went to `copies` queues.
    pub(super) fn published(&mut self, copies: usize) {
        self.published += 1;
        if copies == 0 {
            self.safe.push(self.published);
        } else {
            self.pending.insert(self.published, copies);
        }
    }

    /// Notes that one more copy of each of these publishes is safe.
    pub(super) fn copies_are_safe(&mut self, numbers: &[u64]) {
        for &number in numbers {
            let Entry::Occupied(mut copies) = self.pending.entry(number) else {
                unreachable!("each copy is confirmed once");
            };
            *copies.get_mut() -= 1;
            if *copies.get() == 0 {
                self.safe.push(copies.remove_entry().0);
            }
        }
    }

    /// Calls `ack` with a number and whether it covers all before it. Those ahead of a publish that is still pending go
    /// one by one, so that a slow queue holds up no other's confirms.
    pub(super) fn announce(&mut self, mut ack: impl FnMut(u64, bool)) {
        self.safe.sort_unstable();
        let oldest_pending = self.pending.first_key_value().map_or(u64::MAX, |(&number, _)| number);
        let (unbroken, ahead) = self.safe.split_at(self.safe.partition_point(|&number| number < oldest_pending));
        if let Some(&last) = unbroken.last() {
            ack(last, unbroken.len() > 1);
        }
        for &number in ahead {
            ack(number, false);
        }
        self.safe.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_publishing(copies: &[usize]) -> Confirms {
        let mut confirms = Confirms::default();
        for &copies in copies {
            confirms.published(copies);
        }
        confirms
    }

    fn acks_after(confirms: &mut Confirms, safe: &[u64]) -> Vec<(u64, bool)> {
        confirms.copies_are_safe(safe);
        let mut acks = Vec::new();
        confirms.announce(|number, multiple| acks.push((number, multiple)));
        acks
    }

    #[test]
    fn a_batch_is_confirmed_by_one_ack() {
        let mut confirms = after_publishing(&[1, 0, 1, 1]);
        assert_eq!(acks_after(&mut confirms, &[3, 1]), [(3, true)]);
        assert_eq!(acks_after(&mut confirms, &[4]), [(4, false)]);
        assert_eq!(acks_after(&mut confirms, &[]), []);
    }

    #[test]
    fn a_confirm_waits_for_every_copy() {
        let mut confirms = after_publishing(&[3]);
        assert_eq!(acks_after(&mut confirms, &[1, 1]), []);
        assert_eq!(acks_after(&mut confirms, &[1]), [(1, false)]);
    }

    #[test]
    fn a_slow_publish_is_neither_covered_by_later_ones_nor_holds_them_up() {
        let mut confirms = after_publishing(&[1, 1, 1, 1, 1]);
        assert_eq!(acks_after(&mut confirms, &[1, 3, 4]), [(1, false), (3, false), (4, false)]);
        assert_eq!(acks_after(&mut confirms, &[2, 5]), [(5, true)]);
    }
}
