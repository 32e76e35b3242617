//! Starts a new group from this node's replica of a group that has lost its majority.
//!
//! The new group's checkpoint is the last record of the copy. So after a crash a copy without a checkpoint is made
//! again, and the old replica may be removed once the copy has one.

use serde::{Deserialize, Serialize};

use crate::salvage::{SeedGroup, write_seed_group};
use crate::{GroupId, MachineImage, Node, ReplicaId, SalvageReader, StorageError};

/// What the log holds of a replica, whether or not the replica runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredReplica {
    /// The replica's id, unless it is marked for a rebuild and will never vote again.
    pub voter: Option<ReplicaId>,
    /// The group's voters, as of the replica's last entry.
    pub voters: Vec<ReplicaId>,
    /// The term, the leader and the index of the last entry. Of two logs, Raft would elect the one with the greater
    /// value.
    pub last_entry: (u64, ReplicaId, u64),
}

impl Node {
    /// `None` if this node has no replica of the group, or an empty one.
    pub fn stored_replica(&self, id: GroupId) -> Option<StoredReplica> {
        self.log.inspect(id, |stored| {
            let last = stored.last_entry()?;
            let voter = stored.replica.filter(|_| stored.successor.is_none());
            let voters = stored.members_before(u64::MAX).unwrap_or_default().voters().collect();
            Some(StoredReplica { voter, voters, last_entry: (last.term, last.leader, last.index) })
        })?
    }

    /// How many bytes of bodies the log can take before the disk alarm is raised.
    pub fn room_bytes(&self) -> u64 {
        self.log.free_bytes().saturating_sub(self.health.disk_free_bytes_min())
    }

    /// Reads this node's log as a salvage does, with the entries that are not known to be committed.
    pub fn salvage_reader(&self) -> SalvageReader {
        SalvageReader::of(self.log.clone())
    }

    /// Whether a [`Self::reseed`] into this group has been finished, or the group has had a checkpoint otherwise.
    pub fn is_seeded(&self, id: GroupId) -> bool {
        self.log.inspect(id, |stored| stored.checkpoint.is_some()) == Some(true)
    }

    /// Creates the group `new`, with this node as its only member and `image` as its state, and copies the bodies that
    /// it needs from the group `old`. Neither group may be open.
    pub async fn reseed(
        &self,
        old: GroupId,
        new: GroupId,
        image: MachineImage,
        next_body: u64,
    ) -> Result<(), StorageError> {
        let log = &self.log;
        let seed = SeedGroup { node: self.id(), group: new, index: 1, image, next_body };
        write_seed_group(log, seed, self.salvage_reader().reader(old), || log.flush()).await
    }
}
