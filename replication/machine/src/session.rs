//! Applies each operation exactly once, over a network that loses and repeats messages.
//!
//! A node numbers the operations that it sends to a machine, and resends them until they are answered. For each node,
//! the machine stores the next number that it expects, and keeps every outcome until the node reports having seen it.
//!
//! Invariants:
//! - A node's operations are applied in order, each once.
//! - No operation from an earlier boot of a node is applied after one from a later boot.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{Boot, NodeId, Origin, Timestamp, Version};

/// One log entry: the batches that reached the leader while the previous entry was being replicated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<Op, LeaderOp> {
    /// The cluster's version, as the leader knew it. The codec fills this in from the format that the entry is stored
    /// in.
    #[serde(skip)]
    pub version: Version,
    /// The leader's clock when it proposed the entry. A machine uses no other time.
    pub stamp: Timestamp,
    /// The leader's own operations. They are applied before the batches.
    pub leader_ops: Vec<LeaderOp>,
    /// The nodes' operations, in the order in which they reached the leader.
    pub batches: Vec<Batch<Op>>,
}

/// Consecutive operations of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch<Op> {
    /// The node that sent the batch.
    pub origin: Origin,
    /// The number of the first operation.
    pub first: u64,
    /// The node has seen the outcomes of all operations with a lower number.
    pub seen: u64,
    /// The operations.
    pub ops: Vec<Op>,
}

impl<Op> Batch<Op> {
    /// Each operation with its number. Operations whose number would overflow are left out.
    pub fn numbered(self) -> impl Iterator<Item = (u64, Op)> {
        (self.first..=u64::MAX).zip(self.ops)
    }
}

/// How far a node's operations have been applied. It holds every answer that the node may have missed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress<Outcome> {
    /// All operations with a lower number are applied.
    pub next: u64,
    /// The outcomes that the node has not yet acknowledged, each with the number of its operation.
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
    /// Opens the session of a batch's origin if that is new, and drops the outcomes that the node has seen. Returns
    /// true if this replaces the session of an earlier boot.
    pub fn open<Op>(&mut self, batch: &Batch<Op>) -> bool {
        let (boot, progress) = self.0.entry(batch.origin.node).or_insert((batch.origin.boot, Progress::default()));
        let restarted = *boot < batch.origin.boot;
        if restarted {
            *boot = batch.origin.boot;
            *progress = Progress::default();
        }
        if *boot == batch.origin.boot {
            progress.outcomes.drain(..progress.outcomes.partition_point(|&(number, _)| number < batch.seen));
        }
        restarted
    }

    /// Skips to `batch.seen` if the node has seen more operations applied than the machine has. Returns true if so,
    /// which happens only after the machine has lost committed entries.
    pub fn skip_to_seen<Op>(&mut self, batch: &Batch<Op>) -> bool {
        match self.0.get_mut(&batch.origin.node) {
            Some((boot, progress)) if *boot == batch.origin.boot && progress.next < batch.seen => {
                progress.next = batch.seen;
                true
            }
            _ => false,
        }
    }

    /// Whether this operation is to be applied now. False for a repeat, and for an operation after a gap.
    pub fn is_next(&self, origin: Origin, number: u64) -> bool {
        self.progress(origin).is_some_and(|progress| progress.next == number)
    }

    /// Records that the node's next operation has been applied.
    pub fn advance(&mut self, node: NodeId, outcome: Option<Outcome>) {
        let (_, progress) = self.0.get_mut(&node).expect("the session is open");
        if let Some(outcome) = outcome {
            progress.outcomes.push_back((progress.next, outcome));
        }
        progress.next += 1;
    }

    /// Forgets a node that will never be heard from again.
    pub fn remove(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// The progress of this boot's session, unless a later boot has replaced it.
    pub fn progress(&self, origin: Origin) -> Option<&Progress<Outcome>> {
        self.0.get(&origin.node).filter(|(boot, _)| *boot == origin.boot).map(|(_, progress)| progress)
    }

    /// The number that the node's latest session expects.
    pub fn next_of(&self, node: NodeId) -> Option<u64> {
        self.0.get(&node).map(|(_, progress)| progress.next)
    }

    /// Each session, with the next number that it expects.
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
