//! What the clients of one queue saw, and the checks of that against Warren's promises.

use std::collections::BTreeSet;
use std::time::Duration;

/// The record of a queue with one publisher, which numbers its messages from 0, and one consumer at a time.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// How many messages the publisher began to write.
    pub(crate) published: u64,
    /// The messages that were confirmed, once for each confirm.
    pub(crate) confirmed: Vec<u64>,
    /// Each delivery in turn, with its `redelivered` flag.
    pub(crate) delivered: Vec<(u64, bool)>,
    /// The errors that clients met.
    pub(crate) errors: Vec<String>,
    /// How often a roaming client had to reconnect.
    pub lost_connections: u64,
    /// The longest wait between two deliveries on one connection. It says little unless the nodes are optimized.
    pub longest_pause: Duration,
}

/// A broken promise, with the number of the first message that shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// Confirmed, and never delivered.
    Lost(u64),
    /// Delivered, and never published.
    Invented(u64),
    /// Delivered again without the `redelivered` flag.
    UnflaggedDuplicate(u64),
    /// Delivered after a later message.
    OutOfOrder(u64),
    /// Confirmed more than once.
    ConfirmedTwice(u64),
    /// Never confirmed, though its publisher's node had no fault.
    Unconfirmed(u64),
    /// Delivered again, though its consumer's node had no fault.
    Duplicate(u64),
    /// A client of a node without faults got this error.
    Disturbed(String),
}

impl History {
    /// Checks what is promised to clients that reconnect. There is no order between their connections.
    pub fn check_roaming(&self) -> Result<(), Violation> {
        if let Some(number) = first_repeat(self.confirmed.iter().copied()) {
            return Err(Violation::ConfirmedTwice(number));
        }
        let mut seen = BTreeSet::new();
        for &(number, redelivered) in &self.delivered {
            if number >= self.published {
                return Err(Violation::Invented(number));
            }
            if !seen.insert(number) && !redelivered {
                return Err(Violation::UnflaggedDuplicate(number));
            }
        }
        self.undelivered().first().map_or(Ok(()), |&number| Err(Violation::Lost(number)))
    }

    /// Checks what is promised on one connection, whatever happens to its node.
    pub fn check(&self) -> Result<(), Violation> {
        self.check_roaming()?;
        check_order(self.delivered.iter().filter(|(_, redelivered)| !redelivered).map(|&(number, _)| number))
    }

    /// Checks what is promised to the clients of nodes without faults: no error, and each message once and in order.
    pub fn check_undisturbed(&self) -> Result<(), Violation> {
        if let Some(error) = self.errors.first() {
            return Err(Violation::Disturbed(error.clone()));
        }
        self.check()?;
        let confirmed = BTreeSet::from_iter(&self.confirmed);
        if let Some(number) = (0..self.published).find(|number| !confirmed.contains(number)) {
            return Err(Violation::Unconfirmed(number));
        }
        let numbers = || self.delivered.iter().map(|&(number, _)| number);
        if let Some(number) = first_repeat(numbers()) {
            return Err(Violation::Duplicate(number));
        }
        check_order(numbers())
    }

    /// About how far the consumer is behind.
    pub(crate) fn backlog(&self) -> usize {
        let latest = self.delivered.last().map(|&(number, _)| number);
        self.confirmed.len() - self.confirmed.partition_point(|&number| Some(number) <= latest)
    }

    /// The messages that are confirmed and not delivered.
    pub(crate) fn undelivered(&self) -> BTreeSet<u64> {
        let mut missing: BTreeSet<_> = self.confirmed.iter().copied().collect();
        for (number, _) in &self.delivered {
            missing.remove(number);
        }
        missing
    }
}

fn check_order(numbers: impl Iterator<Item = u64> + Clone) -> Result<(), Violation> {
    let overtaken = numbers.clone().zip(numbers.skip(1)).find(|(earlier, later)| earlier > later);
    overtaken.map_or(Ok(()), |(_, number)| Err(Violation::OutOfOrder(number)))
}

fn first_repeat(mut numbers: impl Iterator<Item = u64>) -> Option<u64> {
    let mut seen = BTreeSet::new();
    numbers.find(|&number| !seen.insert(number))
}

#[cfg(test)]
mod tests {
    use super::Violation::*;
    use super::*;

    /// Three messages were published. A delivery that is flagged ends in `r`.
    fn history(confirmed: &[u64], delivered: &str) -> History {
        let parse = |word: &str| (word.trim_end_matches('r').parse().unwrap(), word.ends_with('r'));
        let delivered = delivered.split(' ').map(parse).collect();
        History { published: 3, confirmed: confirmed.to_vec(), delivered, ..History::default() }
    }

    #[test]
    fn each_broken_promise_is_found() {
        let cases = [
            (history(&[0, 1, 2], "0 2"), Lost(1)),
            (history(&[0], "0 3"), Invented(3)),
            (history(&[0, 1], "0 1 1"), UnflaggedDuplicate(1)),
            (history(&[0, 1], "1 0"), OutOfOrder(0)),
            (history(&[0, 0], "0"), ConfirmedTwice(0)),
        ];
        for (history, expected) in cases {
            assert_eq!(history.check(), Err(expected));
        }
    }

    #[test]
    fn only_clients_of_a_faulty_node_may_notice_the_fault() {
        let cases = [
            (history(&[0, 1, 2], "0 1 2"), Ok(())),
            (history(&[0, 1], "0 1"), Err(Unconfirmed(2))),
            (history(&[0, 1, 2], "0 1 1r 2"), Err(Duplicate(1))),
            (history(&[0, 1, 2], "0 2 1r"), Err(OutOfOrder(1))),
            (History { errors: vec!["reset".into()], ..history(&[0, 1, 2], "0 1 2") }, Err(Disturbed("reset".into()))),
        ];
        for (history, expected) in cases {
            assert_eq!((history.check(), history.check_undisturbed()), (Ok(()), expected));
        }
    }
}
