//! A stand-in for sled, whose threads and files no simulation can drive.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Item;
use super::store::{Edits, Store};
use crate::codec;

/// Keeps the catalog's applied state in memory. Clones are the same store, so one can outlast its node.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeSet<Vec<u8>>>>);

impl MemoryStore {
    /// Another store with the same contents.
    #[must_use]
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    pub(crate) fn open(self) -> (Self, Vec<Item>) {
        let items = self.0.lock().iter().map(|item| codec::decode(item).expect("it was encoded here").1).collect();
        (self, items)
    }
}

impl Store for MemoryStore {
    fn is_open(&self) -> bool {
        !self.0.lock().is_empty()
    }

    async fn write(&mut self, edits: Edits) {
        let mut items = self.0.lock();
        if edits.from_scratch {
            items.clear();
        }
        for (item, added) in edits.items {
            assert!(if added { items.insert(item) } else { items.remove(&item) }, "sled's digest would be wrong");
        }
    }
}
