//! Exactly-once operations over a network that loses and repeats them.
//!
//! Each node numbers its operations on a machine, and resends until it is answered. The machine keeps the next number
//! that it expects, and each outcome until the node says that it has seen it.
//!
//! Invariants:
//! - A node's operations are applied in order, each once.
//! - Nothing from an earlier boot is applied after something from a later one.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{Boot, NodeId, Origin, Timestamp, Version};

/// The command in a log entry: the batches that reached the leader while the last entry was in flight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<Op, LeaderOp> {
    /// The cluster's version, as its leader knew it. It is stored as the entry's format, so the codec fills it in.
    #[serde(skip)]
    pub version: Version,
    /// The leader's clock. It is the only time that a machine may go by.
    pub stamp: Timestamp,
    /// What the leader does of its own accord.
    pub steps: Vec<LeaderOp>,
    /// In the order of their arrival.
    pub batches: Vec<Batch<Op>>,
}

/// Consecutive operations of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch<Op> {
    /// Whose they are.
    pub origin: Origin,
    /// The number of the first.
    pub first: u64,
    /// The node has seen the outcomes of all before this number.
    pub seen: u64,
    /// The operations.
    pub ops: Vec<Op>,
}

impl<Op> Batch<Op> {
    /// Each operation with its number, for as long as there are numbers.
    pub fn numbered(self) -> impl Iterator<Item = (u64, Op)> {
        (self.first..=u64::MAX).zip(self.ops)
    }
}

/// How far a node's operations have come. It says everything that the node may have missed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress<Outcome> {
    /// All before this number are applied.
    pub next: u64,
    /// The outcomes that it has not yet acknowledged, by number.
    pub outcomes: VecDeque<(u64, Outcome)>,
}

impl<Outcome> Default for Progress<Outcome> {
    fn default() -> Self {
        Self { next: 0, outcomes: VecDeque::new() }
    }
}

/// The latest session of each node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sessions<Outcome>(BTreeMap<NodeId, (Boot, Progress<Outcome>)>);

impl<Outcome> Default for Sessions<Outcome> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Outcome> Sessions<Outcome> {
    /// Notes who a batch is from and what it has seen. Returns true if that ends the session of an earlier boot.
    pub fn open<Op>(&mut self, batch: &Batch<Op>) -> bool {
        let (boot, progress) = self.0.entry(batch.origin.node).or_insert((batch.origin.boot, Progress::default()));
        let restarted = *boot < batch.origin.boot;
        if restarted {
            (*boot, *progress) = (batch.origin.boot, Progress::default());
        }
        if *boot == batch.origin.boot {
            progress.outcomes.drain(..progress.outcomes.partition_point(|&(number, _)| number < batch.seen));
        }
        restarted
    }

    /// Has an open session expect the first operation that its node has not seen applied, if it expects an earlier one.
    /// Returns true if so, which takes a machine that has lost committed entries.
    pub fn skip_to_seen<Op>(&mut self, batch: &Batch<Op>) -> bool {
        match self.0.get_mut(&batch.origin.node) {
            Some((boot, progress)) if *boot == batch.origin.boot && progress.next < batch.seen => {
                progress.next = batch.seen;
                true
            }
            _ => false,
        }
    }

    /// Whether this operation is the one to apply now, and neither a repeat nor beyond a gap.
    pub fn is_next(&self, origin: Origin, number: u64) -> bool {
        self.progress(origin).is_some_and(|progress| progress.next == number)
    }

    /// Records that the node's next operation has been applied.
    pub fn advance(&mut self, node: NodeId, outcome: Option<Outcome>) {
        let (_, progress) = self.0.get_mut(&node).expect("the session is open");
        progress.outcomes.extend(outcome.map(|outcome| (progress.next, outcome)));
        progress.next += 1;
    }

    /// Forgets a node that will never be heard from again.
    pub fn remove(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// Where this boot's session stands, if it is the node's latest.
    pub fn progress(&self, origin: Origin) -> Option<&Progress<Outcome>> {
        self.0.get(&origin.node).filter(|(boot, _)| *boot == origin.boot).map(|(_, progress)| progress)
    }

    /// The number that the node's latest session expects.
    pub fn next_of(&self, node: NodeId) -> Option<u64> {
        self.0.get(&node).map(|(_, progress)| progress.next)
    }

    /// Each session, and the number that it expects.
    pub fn iter(&self) -> impl Iterator<Item = (Origin, u64)> {
        self.0.iter().map(|(&node, (boot, progress))| (Origin { node, boot: *boot }, progress.next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_numbers_of_a_batch_neither_overflow_nor_start_again() {
        let origin = Origin { node: NodeId(1), boot: Boot(1) };
        assert!(Batch { origin, first: u64::MAX, seen: 0, ops: vec!['a', 'b'] }.numbered().eq([(u64::MAX, 'a')]));
    }
}
