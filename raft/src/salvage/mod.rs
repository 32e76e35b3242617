//! Saves what is intact in a damaged data directory.

mod read;
mod replace;

pub use self::read::{HistoryExtent, HistoryItem, SalvageReader, SalvageWriter};
pub(crate) use self::read::{SeedGroup, write_seed_group};
pub use self::replace::DirectoryReplacement;
pub(crate) use self::replace::FOLDER;
