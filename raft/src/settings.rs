//! What a node is started with.

use std::sync::Arc;

use crate::{FileSystem, Network};

/// The least length of the cluster secret. Anyone who can connect sees the public key, and can test guesses against it
/// offline.
pub const SECRET_CHARS_MIN: usize = 24;

/// What a node needs to know to start.
#[derive(Clone)]
pub struct Settings {
    /// How people and error texts refer to this node.
    pub name: String,
    /// Nodes in one zone may fail together.
    pub zone: Option<String>,
    /// The node's data directory.
    pub fs: Arc<dyn FileSystem>,
    /// How to reach the other nodes, or `None` for a single node.
    pub peering: Option<Peering>,
    /// Below this much free space, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// The memory use at which the alarm is raised, if that is known. The node's budgets follow from it.
    pub memory_bytes_max: Option<u64>,
}

/// How a node reaches the others.
#[derive(Clone)]
pub struct Peering {
    /// Where this node listens, and how it calls the others.
    pub network: Arc<dyn Network>,
    /// `host:port` of each initial member, or of any member. The list may include this node, and a name may stand for
    /// several.
    pub peers: Vec<String>,
    /// How many nodes it takes to bootstrap a cluster, where `peers` does not tell.
    pub expect: Option<usize>,
    /// The cluster secret, which is the same on all nodes.
    pub secret: String,
}
