//! What a simulation needs to run a node with no files and no threads.

use warren_raft::Node;

use crate::catalog::MemoryStore;
use crate::{Cluster, Postmaster, StartError, Waits};

impl Cluster {
    /// Like [`Self::start`], on a node that a [`Rig`](warren_raft::Rig) has started, and with a stand-in for sled.
    pub async fn start_rigged(
        node: Node,
        store: MemoryStore,
        waits: Waits,
        postmaster: impl Postmaster,
    ) -> Result<Self, StartError> {
        Self::start_on(node, store.open(), waits, postmaster).await
    }

    /// The index that this node's catalog has come to, and its state as a checkpoint would hold it.
    pub fn catalog_state(&self) -> (u64, Vec<u8>) {
        let catalog = self.hub.catalog_replica();
        (catalog.index(), warren_raft::Machine::freeze(catalog)().state)
    }
}
