//! Who a data directory is, and whose cluster it belongs to.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::fs::{FileSystem, twin};
use crate::log::{Log, Sizes};
use crate::{GroupId, NodeId, StorageError};

pub(crate) const NAME: &str = "identity";
const DAMAGED_PREFIX: &str = "damaged-";
const UNKNOWN: GroupId = GroupId(u64::MAX);

/// A cluster's first members, with their names. The set of their ids names the cluster.
pub(crate) type Founders = BTreeMap<NodeId, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) node: NodeId,
    /// Counts the starts. It is stored before it is used, so no two share a number.
    pub(crate) boot: u64,
    /// Empty until the cluster is founded.
    pub(crate) founders: Founders,
    /// Set once a log has been lost. This node may have had a replica of any group up to this one.
    pub(crate) forgotten_up_to: Option<GroupId>,
}

impl Identity {
    pub(crate) fn new() -> Self {
        Self { node: NodeId(rand::random()), boot: 0, founders: Founders::new(), forgotten_up_to: None }
    }

    /// Opens a data directory, or sets up an empty one, and counts this start.
    pub(crate) fn boot(fs: &Arc<dyn FileSystem>, sizes: Sizes, has_peers: bool) -> Result<(Self, Log), StorageError> {
        // The log is made first, so an identity without one means loss, never a new node.
        let (mut identity, log) = match twin::read::<Self>(&**fs, NAME)? {
            Some(mut identity) => match Log::open(fs.clone(), sizes) {
                Err(damage @ StorageError::Damaged(_)) if has_peers && identity.founders.len() >= 3 => {
                    identity.forget(&**fs, &damage)?;
                    (identity, Log::create(fs.clone(), sizes)?)
                }
                log => (identity, log?),
            },
            None if Log::was_used(&**fs)? => {
                return Err(StorageError::Damaged("both copies of the identity file are missing".to_owned()));
            }
            None => (Self::new(), Log::create(fs.clone(), sizes)?),
        };
        identity.boot += 1;
        log.with_reserve(|| identity.store(&**fs))?;
        Ok((identity, log))
    }

    /// Gives up a log whose damage could concern any group.
    fn forget(&mut self, fs: &dyn FileSystem, damage: &StorageError) -> io::Result<()> {
        let folder = format!("{DAMAGED_PREFIX}{}", self.boot);
        tracing::error!("{damage}; the log is moved to {folder}, and every replica will be rebuilt from the others");
        self.forgotten_up_to = Some(UNKNOWN);
        self.store(fs)?;
        Log::set_aside(fs, &folder)
    }

    pub(crate) fn may_have_forgotten(&self, group: GroupId) -> bool {
        Some(group) <= self.forgotten_up_to
    }

    /// Learns that no group above `last` existed before this boot. Returns whether that is news.
    pub(crate) fn bound_the_loss(&mut self, last: GroupId) -> bool {
        self.forgotten_up_to.as_mut().filter(|up_to| **up_to == UNKNOWN).map(|up_to| *up_to = last).is_some()
    }

    pub(crate) fn store(&self, fs: &dyn FileSystem) -> io::Result<()> {
        twin::write(fs, NAME, self)
    }
}

/// The folders that hold logs that were given up.
pub(crate) fn damaged_logs(fs: &dyn FileSystem) -> io::Result<Vec<String>> {
    Ok(fs.list()?.into_iter().filter(|name| name.starts_with(DAMAGED_PREFIX)).collect())
}
