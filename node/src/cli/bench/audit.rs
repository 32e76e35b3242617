//! Numbers the messages of a run, and finds those that arrive twice or never.
//!
//! Only undelivered messages take memory, and no number is given out while too many are undelivered.

use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct Audit {
    backlog_max: usize,
    undelivered: BTreeSet<u64>,
    pub(super) published: u64,
    pub(super) duplicated: u64,
    /// Deliveries whose bytes differ from what was published.
    pub(super) damaged: u64,
}

impl Audit {
    pub(super) fn new(backlog_max: usize) -> Self {
        Self { backlog_max, ..Self::default() }
    }

    /// Numbers for up to `wanted` messages, each of which must then be published.
    pub(super) fn next_numbers(&mut self, wanted: u64) -> Range<u64> {
        let first = self.published;
        self.published += wanted.min(self.backlog_max as u64 - self.undelivered());
        self.undelivered.extend(first..self.published);
        first..self.published
    }

    /// Whether this is the first delivery of a message that was published.
    pub(super) fn deliver(&mut self, number: u64) -> bool {
        let is_first = self.undelivered.remove(&number);
        if number >= self.published {
            self.damaged += 1;
        } else if !is_first {
            self.duplicated += 1;
        }
        is_first
    }

    pub(super) fn undelivered(&self) -> u64 {
        self.undelivered.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_does_not_make_up_for_a_loss() {
        let mut audit = Audit::new(10);
        assert_eq!(audit.next_numbers(4), 0..4);
        assert_eq!([3, 0, 3, 1, 4].map(|number| audit.deliver(number)), [true, true, false, true, false]);
        assert_eq!((audit.undelivered(), audit.duplicated, audit.damaged), (1, 1, 1));
    }

    #[test]
    fn a_full_backlog_holds_publishers_until_something_is_delivered() {
        let mut audit = Audit::new(3);
        assert_eq!([audit.next_numbers(2), audit.next_numbers(2), audit.next_numbers(2)], [0..2, 2..3, 3..3]);
        audit.deliver(1);
        assert_eq!(audit.next_numbers(2), 3..4);
    }
}
