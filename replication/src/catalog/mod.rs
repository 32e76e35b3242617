//! This node's replica of the catalog, which every node has.
//!
//! `machine` applies the entries, and lends the result to readers. `image` turns that state into items, for checkpoints
//! and for the store. `edits` gathers the changes that `store` has yet to write to sled, in the layout of `buckets`.
//! `memory` stands in for sled in a simulation. `review` continues work on policies that is too long for one entry.

mod buckets;
mod edits;
mod image;
mod machine;
#[cfg(feature = "sim")]
mod memory;
pub(crate) mod review;
mod store;

use std::io;

use serde::{Deserialize, Serialize};
use warren_machine::catalog::{Budget, Catalog, Change, Command, Outcome};
use warren_machine::session::{Entry, Sessions};
use warren_machine::version::Since;
use warren_raft::Block;

pub(crate) use self::image::Item;
pub(crate) use self::machine::{CatalogMachine, QueueListener};
#[cfg(feature = "sim")]
pub use self::memory::MemoryStore;
pub(crate) use self::store::{Sled, Store};
use crate::codec;
use crate::session::{Answer, Operation, Session};

/// The folder of the catalog's store, inside the data directory.
pub(crate) const DIRECTORY: &str = "catalog";
/// How many bindings of deleted queues and exchanges are freed at a time.
const SWEEP_BINDINGS: usize = 1024;

pub(crate) type CatalogSession = Session<Command, Applied>;

/// The outcome of a command, and the index of its entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub(crate) index: u64,
    pub(crate) outcome: Outcome,
    /// The virtual hosts in which the command takes full effect only once a policy review has ended.
    #[serde(with = "Since::<2>")]
    pub(crate) reviews: Vec<String>,
}

impl Operation for Command {}

impl Answer for Applied {}

/// The catalog's leader has no operations of its own. This is not `()`, because a damaged list of those could be
/// decoded for ever from no bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum LeaderOp {}

/// The whole state of a replica. A clone shares the catalog's memory.
#[derive(Clone, Default)]
pub(crate) struct Replica {
    pub(crate) catalog: Catalog,
    pub(crate) position: Position,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The index of the last applied entry.
    pub(crate) index: u64,
    pub(crate) sessions: Sessions<Applied>,
}

impl Replica {
    /// Applies the commands in an entry that are not repeats.
    pub(crate) fn apply(&mut self, index: u64, entry: &Block) -> io::Result<Vec<Change>> {
        let Self { catalog, position } = self;
        let entry: Entry<Command, LeaderOp> = codec::decode_entry(entry.command())?;
        let mut changes = Vec::new();
        let mut budget = Budget::default();
        catalog.raise_version(entry.version, &mut changes);
        for batch in entry.batches {
            position.sessions.open(&batch);
            let origin = batch.origin;
            for (number, command) in batch.numbered() {
                if position.sessions.is_next(origin, number) {
                    let outcome = catalog.apply_within(&mut budget, command, &mut changes);
                    let mut reviews = budget.take_postponed();
                    if outcome.is_err() {
                        reviews.clear();
                    }
                    position.sessions.advance(origin.node, Some(Applied { index, outcome, reviews }));
                }
            }
        }
        catalog.sweep(SWEEP_BINDINGS);
        position.index = index;
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use warren_machine::Version;

    use super::*;

    #[test]
    fn an_entry_that_announces_endless_steps_is_refused() {
        let (stamp, leader_ops) = (0_u64, u64::MAX);
        let bytes = codec::encode(Version::V1, &(stamp, leader_ops)).unwrap();
        assert!(codec::decode_entry::<Command, LeaderOp>(&bytes).is_err());
    }
}
