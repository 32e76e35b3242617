//! The ids of nodes, groups and replicas.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One data directory. The id is chosen at random when the directory is first used, so a wiped disk makes a new node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// One Raft group. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u64);

/// One member of a group. A replica that loses data must never vote under its old id, so it returns as a new
/// incarnation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReplicaId {
    /// The node that the replica is on.
    pub node: NodeId,
    /// 0 for a group's first members.
    pub incarnation: u64,
}

impl GroupId {
    /// The group that every node follows, and holds a lease on. Warren keeps the catalog in it.
    pub const ROOT: Self = Self(0);
}

impl From<NodeId> for ReplicaId {
    fn from(node: NodeId) -> Self {
        Self { node, incarnation: 0 }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.node, self.incarnation)
    }
}
