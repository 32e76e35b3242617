//! Who a data directory is, and whose cluster it belongs to.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::fs::{FileSystem, twin};
use crate::log::{Log, Sizes};
use crate::{NodeId, StorageError};

const NAME: &str = "identity";

/// A cluster's first members, with their names. The set of their ids names the cluster.
pub(crate) type Founders = BTreeMap<NodeId, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) node: NodeId,
    /// Counts the starts. It is stored before it is used, so no two share a number.
    pub(crate) boot: u64,
    /// Empty until the cluster is founded.
    pub(crate) founders: Founders,
}

impl Identity {
    /// Opens a data directory, or sets up an empty one, and counts this start.
    pub(crate) fn boot(fs: &Arc<dyn FileSystem>, sizes: Sizes) -> Result<(Self, Log), StorageError> {
        // The log is made first, so an identity without one means loss, never a new node.
        let (mut identity, log) = match twin::read::<Self>(&**fs, NAME)? {
            Some(identity) => (identity, Log::open(fs.clone(), sizes)?),
            None if Log::was_used(&**fs)? => {
                return Err(StorageError::Damaged("both copies of the identity file are missing".to_owned()));
            }
            None => {
                let identity = Self { node: NodeId(rand::random()), boot: 0, founders: Founders::new() };
                (identity, Log::create(fs.clone(), sizes)?)
            }
        };
        identity.boot += 1;
        identity.store(&**fs)?;
        Ok((identity, log))
    }

    pub(crate) fn store(&self, fs: &dyn FileSystem) -> io::Result<()> {
        twin::write(fs, NAME, self)
    }
}
