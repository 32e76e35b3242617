//! The two halves of a binding as a router sees it: which messages it selects, and where it leads them.

use std::sync::Arc;

use crate::{QueueId, Table, Value};

/// A binding's key and arguments, in little memory. Clones share it, and it sorts as those two fields do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selector {
    pub(crate) key: Arc<[u8]>,
    pub(super) arguments: Arguments,
}

impl Selector {
    pub(crate) fn new(key: &[u8], arguments: &Table) -> Self {
        Self { key: key.into(), arguments: Arguments::new(arguments) }
    }

    pub(crate) fn table(&self) -> Table {
        self.arguments.entries().iter().cloned().collect()
    }
}

/// A table as a sorted list. A [`Table`] with one entry takes ten times as much memory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Arguments(Option<Arc<Vec<(String, Value)>>>);

impl Arguments {
    pub(super) fn new(table: &Table) -> Self {
        if table.is_empty() {
            return Self(None);
        }
        let mut entries = Vec::with_capacity(table.len());
        entries.extend(table.iter().map(|(name, value)| (name.clone(), value.clone())));
        Self(Some(Arc::new(entries)))
    }

    pub(super) fn entries(&self) -> &[(String, Value)] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        let place = self.entries().binary_search_by(|(other, _)| other.as_str().cmp(name)).ok()?;
        Some(&self.entries()[place].1)
    }
}

/// Where a binding leads. A target is never reused after its queue or exchange has been deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Queue(QueueId),
    Exchange(Arc<ExchangeId>),
}

/// Identifies an exchange from its declare to its delete.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ExchangeId {
    pub(crate) name: String,
    /// Tells the exchange from earlier ones of the same name. It is not stored, and differs between nodes.
    pub(crate) serial: u64,
}
