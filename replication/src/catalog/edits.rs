//! What the catalog's store has yet to hear of. Nothing is encoded until the store takes it, on its own thread.

use std::mem;

use warren_machine::catalog::Change;

use super::{Item, Position, Replica};
use crate::codec;

/// Once more changes than this are waiting, they are dropped, and the whole catalog is stored instead.
const CHANGES_MAX: usize = 100_000;

/// One write to the store.
#[expect(clippy::large_enum_variant, reason = "one is made for each write, and none is kept")]
pub(crate) enum Edits {
    /// It is to hold this and nothing else.
    Replace(Replica),
    /// It holds the state at `from`.
    Apply { changes: Vec<Change>, from: Position, to: Position },
}

impl Edits {
    pub(super) fn replaces_all(&self) -> bool {
        matches!(self, Self::Replace(_))
    }

    /// Each encoded item, and whether it is added or taken away, in order.
    pub(super) fn for_each_item(self, mut visit: impl FnMut(Vec<u8>, bool)) {
        // An item is removed by its bytes, so they must be the same before and after the cluster's version is raised.
        let mut visit = |item: Item, is_added| visit(codec::encode_in_oldest(&item), is_added);
        match self {
            Self::Replace(replica) => replica.items().for_each(|item| visit(item, true)),
            Self::Apply { changes, from, to } => {
                for change in changes {
                    change.for_each_record(|record, is_put| visit(Item::Record(record), is_put));
                }
                visit(Item::Position(from), false);
                visit(Item::Position(to), true);
            }
        }
    }
}

/// The changes since the last write.
#[derive(Default)]
pub(super) struct Unstored {
    /// Where the store stands. `None` if `changes` do not lead on from what it holds.
    from: Option<Position>,
    changes: Vec<Change>,
}

impl Unstored {
    pub(super) fn since(position: &Position) -> Self {
        Self { from: Some(position.clone()), changes: Vec::new() }
    }

    /// Returns the changes that it does not keep, since they may take long to drop.
    pub(super) fn extend(&mut self, mut changes: Vec<Change>) -> Vec<Change> {
        if self.changes.len() + changes.len() > CHANGES_MAX {
            self.from = None;
        }
        if self.from.is_some() {
            self.changes.append(&mut changes);
        }
        changes
    }

    /// What brings the store up to `replica`. One that is not open needs all of it.
    pub(super) fn take(&mut self, replica: Replica, is_open: bool) -> Edits {
        match mem::replace(self, Self::since(&replica.position)) {
            Self { from: Some(from), changes } if is_open => Edits::Apply { changes, from, to: replica.position },
            _ => Edits::Replace(replica),
        }
    }
}
