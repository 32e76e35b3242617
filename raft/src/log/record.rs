//! The records of the log. The serde form of these types is the data format: fields and variants are stored by
//! position, so they must never be reordered.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Block, LiveBodies};
use crate::{GroupId, NodeId, ReplicaId};

/// One change to one group, as listed in a frame's directory.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) group: GroupId,
    pub(crate) change: Change,
    /// How many bytes of the frame's data belong to this record.
    pub(crate) data_len: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Starts the group afresh, in place of any earlier incarnation.
    Create(InitialState),
    Drop,
    Vote(Vote),
    Commit(Option<EntryId>),
    /// An entry. The data is its block, if it has one.
    Append(Entry),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries up to this one. Their bodies stay for as long as the checkpoint needs them.
    Purge(EntryId),
    /// The data is the state machine's state.
    Checkpoint(Arc<Checkpoint>),
    /// A checkpoint from the leader. It adopts the staged bodies and purges the entries that it covers.
    Install(Arc<Checkpoint>),
    /// The data is a block that holds every live body in this range, wherever they were before.
    Bodies(Range<u64>),
    /// The data is a block of bodies that the leader's checkpoint at `index` needs.
    Stage {
        index: u64,
        ids: Range<u64>,
    },
    /// The data is a copy of the block of the entry with this index.
    MoveEntry(u64),
    /// The data is a copy of the checkpoint's state.
    MoveCheckpoint,
    /// The replica is damaged and must never run again. A replica with this id will take its place.
    MarkForRebuild(ReplicaId),
    /// The data is a copy of the staged block that starts with this id.
    MoveStaged(u64),
    /// What the layer above wants to know of an unloaded replica. It holds until the replica's next change.
    Summary(Box<[u8]>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum InitialState {
    /// One of a new group's first members. All start alike: entry 0 lists them, as if `leader` had written it.
    InitialMember { replica: ReplicaId, leader: ReplicaId, members: Members },
    /// A replica that knows nothing yet.
    Empty(ReplicaId),
    /// A group with no replicas, which ends with this process.
    Local,
}

impl InitialState {
    /// The initial state of the replica on `node`, if that node is among `initial_members`. The first of them will lead
    /// first.
    pub(crate) fn among(initial_members: &[NodeId], node: NodeId, voters_max: usize) -> Option<Self> {
        let mut all = initial_members.iter().copied().map(ReplicaId::from);
        let voters = vec![all.by_ref().take(voters_max).collect()];
        let members = Members { voters, learners: all.collect(), epoch: 0 };
        initial_members.contains(&node).then(|| Self::InitialMember {
            replica: node.into(),
            leader: initial_members[0].into(),
            members,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) leader: ReplicaId,
    /// Whether a majority is known to have granted the vote.
    pub(crate) won: bool,
}

/// An entry's index, and the leader that wrote it. A term can have two leaders, one after the other, so the term is not
/// enough.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntryId {
    pub(crate) term: u64,
    pub(crate) leader: ReplicaId,
    pub(crate) index: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: EntryId,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    Blank,
    Members(Box<Members>),
    Block { ids: Range<u64>, head_len: u32 },
}

impl Content {
    pub(crate) fn of(block: &Block) -> Self {
        Self::Block { ids: block.ids(), head_len: super::to_u32(block.head_len()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// Two sets while a change is under way.
    pub(crate) voters: Vec<BTreeSet<ReplicaId>>,
    pub(crate) learners: BTreeSet<ReplicaId>,
    /// That of the last `TargetMembers` that a leader has steered by.
    pub(crate) epoch: u64,
}

/// Describes a state machine's state after some entry. It names bodies and never holds them.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) last: EntryId,
    pub(crate) members: Members,
    pub(crate) members_since: Option<EntryId>,
    /// Bodies from this id on came after the checkpoint, and are all kept.
    pub(crate) next_body: u64,
    /// The bodies before `next_body` that are still needed.
    pub(crate) live: LiveBodies,
    pub(crate) state_crc: u32,
}

impl Checkpoint {
    pub(crate) fn keeps_any(&self, ids: &Range<u64>) -> bool {
        ids.end > self.next_body || self.live.any_in(ids)
    }
}

/// Where a record's data lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Location {
    pub(crate) segment: u32,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}
