//! What a node is started with.

use std::sync::Arc;

use crate::{FileSystem, Network};

/// Anyone who can connect sees the public key and can test guesses against it at leisure, so the secret must be long.
pub const SECRET_CHARS_MIN: usize = 24;

/// What a node needs to know to start.
#[derive(Clone)]
pub struct Settings {
    /// How people and error texts refer to this node.
    pub name: String,
    /// Nodes in one zone may fail together.
    pub zone: Option<String>,
    /// Its data directory.
    pub fs: Arc<dyn FileSystem>,
    /// Without it the node stands alone.
    pub peering: Option<Peering>,
    /// Below this much free space, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Where the memory alarm is raised, if that is known. The node's budgets follow from it.
    pub memory_bytes_max: Option<u64>,
}

/// How a node reaches the others.
#[derive(Clone)]
pub struct Peering {
    /// Where they reach this one, and how it calls them.
    pub network: Arc<dyn Network>,
    /// `host:port` of each founder, or of any member. It may include this node, and a name may stand for several.
    pub peers: Vec<String>,
    /// How many nodes it takes to found a cluster, where the peers do not tell.
    pub expect: Option<usize>,
    /// The same on all nodes.
    pub secret: String,
}
