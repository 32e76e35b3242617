//! The catalog's replica as a set of items, which is how a checkpoint and sled both hold it.
//!
//! There may be millions of bindings, so the items are never all in memory in their decoded form.

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};
use warren_machine::catalog::{Catalog, Record};
use warren_raft::{LiveBodies, MachineImage};

use super::{Position, Replica};
use crate::codec::{self, Unreadable};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Item {
    Record(Record),
    Position(Position),
}

impl Replica {
    pub(super) fn items(&self) -> impl Iterator<Item = Item> {
        self.catalog.records().map(Item::Record).chain([Item::Position(self.position.clone())])
    }

    /// Its checkpoint.
    pub(crate) fn image(&self) -> MachineImage {
        let state = codec::encode(self.catalog.version(), &Items(self));
        MachineImage {
            state: state.expect("a catalog holds nothing of a later version than its own"),
            live: LiveBodies::default(),
        }
    }

    pub(crate) fn from_checkpoint(state: &[u8]) -> Result<Self, Unreadable> {
        Self::load(|visit| codec::decode_each(state, visit))
    }

    /// From items that are each encoded by themselves.
    pub(super) fn from_encoded(items: &[impl AsRef<[u8]>]) -> Result<Self, Unreadable> {
        Self::load(|visit| {
            for item in items {
                visit(codec::decode(item.as_ref())?.1);
            }
            Ok(())
        })
    }

    /// Goes through the items twice, since a binding needs both its ends.
    fn load(for_each_item: impl Fn(&mut dyn FnMut(Item)) -> Result<(), Unreadable>) -> Result<Self, Unreadable> {
        let (mut records, mut position) = (Vec::new(), Position::default());
        for_each_item(&mut |item| match item {
            Item::Record(Record::Binding(_)) => {}
            Item::Record(record) => records.push(record),
            Item::Position(found) => position = found,
        })?;
        let mut catalog = Catalog::from_records(records);
        for_each_item(&mut |item| {
            if let Item::Record(Record::Binding(binding)) = item {
                catalog.restore_binding(&binding);
            }
        })?;
        Ok(Self { catalog, position })
    }
}

/// The index that a checkpoint stands at.
pub(super) fn index_of(checkpoint: &[u8]) -> Result<u64, Unreadable> {
    let mut index = 0;
    codec::decode_each(checkpoint, |item| {
        if let Item::Position(position) = item {
            index = position.index;
        }
    })?;
    Ok(index)
}

/// Is encoded as a list of items is.
struct Items<'a>(&'a Replica);

impl Serialize for Items<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut list = to.serialize_seq(Some(self.0.items().count()))?;
        for item in self.0.items() {
            list.serialize_element(&item)?;
        }
        list.end()
    }
}
