//! A stand-in for sled, whose threads and files no simulation can drive.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Replica;
use super::edits::Edits;
use super::store::Store;

/// Keeps the catalog's applied state in memory. Clones are the same store, so one can outlast its node.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeSet<Vec<u8>>>>);

impl MemoryStore {
    /// Another store with the same contents.
    #[must_use]
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    pub(crate) fn open(self) -> (Self, Option<Replica>) {
        let items: Vec<_> = self.0.lock().iter().cloned().collect();
        let replica = self.is_open().then(|| Replica::from_encoded(&items).expect("it was encoded here"));
        (self, replica)
    }
}

impl Store for MemoryStore {
    fn is_open(&self) -> bool {
        !self.0.lock().is_empty()
    }

    async fn write(&mut self, edits: Edits) {
        let mut items = self.0.lock();
        if edits.replaces_all() {
            items.clear();
        }
        edits.for_each_item(|item, added| {
            assert!(if added { items.insert(item) } else { items.remove(&item) }, "sled's digest would be wrong");
        });
    }
}
