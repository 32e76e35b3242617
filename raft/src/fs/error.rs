//! What can go wrong with stored data.

use std::io;

use super::FORMAT_VERSION;

/// Why stored data could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// A call to the file system has failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Data that had been synced is missing or fails its checksum.
    #[error("damaged data: {0}")]
    Damaged(String),
    /// A later release wrote this file.
    #[error("{file} has format version {version}, but this release reads only up to {FORMAT_VERSION}; upgrade Warren")]
    NewerFormat {
        /// The file's name.
        file: String,
        /// The version that the file carries.
        version: u32,
    },
}

impl StorageError {
    /// The error's text, with what to do about it on a node that has no other replica to rebuild from.
    pub(crate) fn with_advice(&self) -> String {
        match self {
            Self::Damaged(_) => format!("{self}. Nothing has been deleted; `warren check` can salvage what is intact"),
            _ => self.to_string(),
        }
    }
}

impl From<StorageError> for io::Error {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Io(error) => error,
            other => Self::other(other),
        }
    }
}
