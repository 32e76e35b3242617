//! What can go wrong with stored data, and at the start.

use std::io;

use crate::{FORMAT_VERSION, SECRET_CHARS_MIN};

/// Why stored data could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// The file system said no.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Data that had been synced is missing or fails its checksum.
    #[error("damaged data: {0}")]
    Damaged(String),
    /// A later release wrote this file.
    #[error("{file} has format version {version}, but this release reads only up to {FORMAT_VERSION}; upgrade Warren")]
    NewerFormat {
        /// Its name.
        file: String,
        /// The version that it carries.
        version: u32,
    },
}

impl StorageError {
    /// The error, and what to do about it on a node that has nobody to rebuild from.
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

/// Why a node could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The data directory cannot be used.
    #[error("{}", .0.with_advice())]
    Storage(#[from] StorageError),
    /// The secret could be guessed.
    #[error("the cluster secret must have at least {SECRET_CHARS_MIN} characters")]
    ShortSecret,
    /// Starting alone would hide that it has no quorum.
    #[error("this data directory belongs to a cluster of {0} nodes; start it with the secret, --cluster and --peers")]
    NeedsPeers(usize),
    /// It is a cluster already, with data of its own, and the named peer is in another.
    #[error(
        "this data directory is a cluster of its own, and the peer {0:?} belongs to another cluster; only a node with \
         an empty data directory can join one"
    )]
    StandsAlone(String),
    /// Letting it in would displace a member that is alive.
    #[error("the cluster has a member named {0:?}, which is running; give this node another --name")]
    NameTaken(String),
    /// It must never take part again.
    #[error(
        "this node has been removed from its cluster, or replaced by a new one with its name; delete its data \
         directory, and it can join as a new member"
    )]
    Removed,
    /// The directory may hold a mix of old and new files.
    #[error("the recovery of this data directory has not been finished; run `warren recover --accept-data-loss` again")]
    Recovering,
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Storage(error.into())
    }
}
