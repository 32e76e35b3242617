//! What a simulation needs to run a node with no files and no threads.

use warren_raft::{GroupId, Node, StartError};

use crate::catalog::MemoryStore;
use crate::cluster::Cluster;
use crate::rewriter::MessageRewriter;
use crate::start::Timeouts;

impl Cluster {
    /// Like [`Self::start`], on a node that a [`TestNode`](warren_raft::TestNode) has started, and with a stand-in for
    /// sled.
    pub async fn start_on_test_node(
        node: Node,
        store: MemoryStore,
        timeouts: Timeouts,
        rewriter: impl MessageRewriter,
    ) -> Result<Self, StartError> {
        Self::start_on(node, store.open(), timeouts, rewriter).await
    }

    /// Unloads every replica here that is not being moved or rebuilt, however busy it is, and loads it again. In
    /// production that happens only to one that gets a request just as it is unloaded.
    pub fn reload_replicas(&self) {
        for replica in self.replicas.all() {
            let id = replica.record().id;
            let is_settled = replica.group().is_some_and(|group| group.settled().is_some());
            if is_settled && !self.context.node.is_unverified(GroupId(id.0)) {
                self.replicas.reload(id);
            }
        }
    }

    /// The last index that this node's catalog has applied, and its state as a checkpoint would hold it.
    pub fn catalog_state(&self) -> (u64, Vec<u8>) {
        let catalog = &self.catalog;
        (catalog.index(), warren_raft::Machine::freeze(catalog)().state)
    }
}
