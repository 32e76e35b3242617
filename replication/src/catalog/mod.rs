//! This node's replica of the catalog, which every node has.

mod buckets;
mod edits;
mod image;
mod machine;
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
pub(crate) use self::machine::CatalogMachine;
pub use self::memory::MemoryStore;
pub(crate) use self::store::{Sled, Store};
use crate::codec;
use crate::session::{Answer, Session};

/// How many bindings of deleted queues and exchanges are freed at a time.
const SWEEP_BINDINGS: usize = 1024;

pub(crate) type CatalogSession = Session<Command, Applied>;

/// What came of a command, and at which index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub(crate) index: u64,
    pub(crate) outcome: Outcome,
    /// The virtual hosts in which it takes full effect only with the end of a review.
    #[serde(with = "Since::<2>")]
    pub(crate) reviews: Vec<String>,
}

impl Answer for Applied {}

/// The catalog's leader does nothing of its own accord. Unlike `()`, this cannot be decoded without end from no bytes.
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
    /// The last command's entry.
    pub(crate) index: u64,
    pub(crate) sessions: Sessions<Applied>,
}

impl Replica {
    /// Applies the commands in an entry that are not repeats.
    pub(crate) fn apply(&mut self, index: u64, entry: &Block) -> io::Result<Vec<Change>> {
        let Self { catalog, position } = self;
        let entry: Entry<Command, LeaderOp> = codec::decode_entry(entry.command())?;
        let (mut changes, mut budget) = (Vec::new(), Budget::default());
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
        let (stamp, steps) = (0_u64, u64::MAX);
        let bytes = codec::encode(Version::V1, &(stamp, steps)).unwrap();
        assert!(codec::decode_entry::<Command, LeaderOp>(&bytes).is_err());
    }
}
