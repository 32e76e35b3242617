//! Saves what is intact in a damaged data directory, for `warren check` and `warren recover`.
//!
//! `read` opens a stopped node's log, reads past any damage, and gives the caller each group's checkpoint, entries and
//! intact bodies. The caller rebuilds the state from those. `write` stores that state in a new directory, as a cluster
//! of one node. `replace` then puts the new directory in the place of the old.

mod read;
mod replace;
mod write;

pub use self::read::{HistoryExtent, HistoryItem, SalvageReader};
pub use self::replace::DirectoryReplacement;
pub use self::write::SalvageWriter;
pub(crate) use self::write::{SeedGroup, write_seed_group};
