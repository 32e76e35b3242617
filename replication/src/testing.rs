//! What a simulation needs to run a node with no files and no threads.

use warren_raft::{GroupId, Node};

use crate::catalog::MemoryStore;
use crate::{Cluster, MessageRewriter, StartError, Timeouts};

impl Cluster {
    /// Like [`Self::start`], on a node that a [`TestNode`](warren_raft::TestNode) has started, and with a stand-in for sled.
    pub async fn start_on_test_node(
        node: Node,
        store: MemoryStore,
        waits: Timeouts,
        postmaster: impl MessageRewriter,
    ) -> Result<Self, StartError> {
        Self::start_on(node, store.open(), waits, postmaster).await
    }

    /// Unloads every replica here that is not being moved or rebuilt, however busy it is, and loads it again. In
    /// production that happens only to one that gets a request just as it is unloaded.
    pub fn reload_replicas(&self) {
        for replica in self.hub.replicas() {
            let id = replica.record().id;
            let is_settled = replica.group().is_some_and(|group| group.settled().is_some());
            if is_settled && !self.hub.node.is_unverified(GroupId(id.0)) {
                self.hub.queues.reload(&self.hub, id);
            }
        }
    }

    /// The index that this node's catalog has come to, and its state as a checkpoint would hold it.
    pub fn catalog_state(&self) -> (u64, Vec<u8>) {
        let catalog = self.hub.catalog_replica();
        (catalog.index(), warren_raft::Machine::freeze(catalog)().state)
    }
}
