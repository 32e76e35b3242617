//! This node's replica of the catalog, which every node has.

mod memory;
mod service;
mod store;

use std::io;

use serde::{Deserialize, Serialize};
use warren_machine::Version;
use warren_machine::catalog::{Catalog, Change, Command, Outcome, Record};
use warren_machine::session::{Entry, Sessions};
use warren_raft::{Block, Image, Live};

pub use self::memory::MemoryStore;
pub(crate) use self::service::CatalogService;
pub(crate) use self::store::{Sled, Store};
use crate::codec;
use crate::session::{Answer, Session};

pub(crate) type CatalogSession = Session<Command, Applied>;

/// What came of a command, and at which index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub(crate) index: u64,
    pub(crate) outcome: Outcome,
}

impl Answer for Applied {}

/// The catalog's leader does nothing of its own accord. Unlike `()`, this cannot be decoded without end from no bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Step {}

/// The replica's whole state is a set of these, in a checkpoint and in sled alike.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Item {
    Record(Record),
    Position(Position),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The last command's entry.
    pub(crate) index: u64,
    pub(crate) sessions: Sessions<Applied>,
}

impl Position {
    /// Applies the commands in an entry that are not repeats.
    pub(crate) fn apply(&mut self, catalog: &mut Catalog, index: u64, entry: &Block) -> io::Result<Vec<Change>> {
        let entry: Entry<Command, Step> = codec::decode_entry(entry.command())?;
        let mut changes = Vec::new();
        catalog.raise_version(entry.version, &mut changes);
        for batch in entry.batches {
            self.sessions.open(&batch);
            let origin = batch.origin;
            for (number, command) in batch.numbered() {
                if self.sessions.is_next(origin, number) {
                    let outcome = catalog.apply(command, &mut changes);
                    self.sessions.advance(origin.node, Some(Applied { index, outcome }));
                }
            }
        }
        self.index = index;
        Ok(changes)
    }
}

pub(crate) fn items(catalog: &Catalog, position: &Position) -> Vec<Item> {
    catalog.records().map(Item::Record).chain([Item::Position(position.clone())]).collect()
}

pub(crate) fn take_apart(items: Vec<Item>) -> (Catalog, Position) {
    let (mut records, mut position) = (Vec::new(), Position::default());
    for item in items {
        match item {
            Item::Record(record) => records.push(record),
            Item::Position(found) => position = found,
        }
    }
    (Catalog::from_records(records), position)
}

/// The checkpoint of a catalog that is at `version`.
pub(crate) fn image(version: Version, items: &[Item]) -> Image {
    let state = codec::encode(version, items).expect("a catalog holds nothing of a later version than its own");
    Image { state, live: Live::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_announces_endless_steps_is_refused() {
        let (stamp, steps) = (0_u64, u64::MAX);
        let bytes = codec::encode(Version::V1, &(stamp, steps)).unwrap();
        assert!(codec::decode_entry::<Command, Step>(&bytes).is_err());
    }
}
