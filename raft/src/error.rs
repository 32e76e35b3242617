//! Why a node could not start.

use std::io;

use crate::{SECRET_CHARS_MIN, StorageError};

/// Why a node could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The data directory cannot be used.
    #[error("{}", .0.with_advice())]
    Storage(#[from] StorageError),
    /// The secret could be guessed.
    #[error("the cluster secret must have at least {SECRET_CHARS_MIN} characters")]
    ShortSecret,
    /// The directory belongs to a cluster, and starting alone would hide that the node has no quorum.
    #[error("this data directory belongs to a cluster of {0} nodes; start it with the secret, --cluster and --peers")]
    NeedsPeers(usize),
    /// The directory is a cluster of one, with data of its own, and the named peer is in another cluster.
    #[error(
        "this data directory is a cluster of its own, and the peer {0:?} belongs to another cluster; only a node with \
         an empty data directory can join one"
    )]
    StandsAlone(String),
    /// Admitting this node would displace a member that is running.
    #[error("the cluster has a member named {0:?}, which is running; give this node another --name")]
    NameTaken(String),
    /// The node has been removed, and must never take part again.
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
