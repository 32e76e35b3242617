//! The table of the queues that this node knows of. It follows the catalog, and has a replica for each queue that lives
//! here, and a session for each that has been used from here.
//!
//! `table` holds one `entry` for each queue. A replica is either loaded, and has a `task`, or unloaded, and has only a
//! `summary`. A session's message or another replica's request loads it. So does the `loader`, in the order of the
//! `load_queue`, when a deadline or a policy calls for that. `idleness` decides when it is unloaded again.
//!
//! `replica` is the read-only view of either kind. `restores` has the sessions check in after a node was restored.

mod entry;
mod idleness;
mod load_queue;
mod loader;
mod replica;
mod restores;
mod summary;
mod table;
mod task;

use std::future::ready;
use std::sync::Arc;

use warren_machine::QueueId;
use warren_raft::GroupId;

pub use self::replica::QueueReplica;
#[cfg(feature = "fuzz")]
pub(crate) use self::summary::Summary;
pub(crate) use self::table::ReplicaTable;
use crate::queue::browse::{self, Browse};
use crate::queue::majority;
use crate::queue::owners::{self, ConflictingConsumers};

impl ReplicaTable {
    /// Registers the RPCs about queues.
    pub(crate) fn serve(self: &Arc<Self>) {
        let rpc = &self.services.rpc;
        rpc.answer_with(self.clone(), |table, Browse(id, query)| async move {
            table.load(id, None)?.cancelled().await;
            let replica = table.running(id)?;
            browse::read_page(&replica.machine, &replica.group, &query).await
        });
        // A queue with consumers is never unloaded.
        rpc.answer_with(self.clone(), |table, ConflictingConsumers { queue, exclusive }| match table.running(queue) {
            Some(replica) => ready(replica.machine.read(|queue| queue.conflicting_consumers(exclusive))),
            None => ready(Vec::new()),
        });
        owners::serve(&self.services);
    }

    /// Fills the table from the catalog, once that has replayed its log, and deletes what is left of deleted queues.
    pub(crate) async fn follow_catalog(self: &Arc<Self>) {
        let deleted: Vec<_> = {
            let catalog = self.services.catalog.set_listener(self.clone());
            let groups = self.context.node.stored_groups().into_iter().filter(|&group| group != GroupId::ROOT);
            let stored: Vec<_> = groups.map(|group| QueueId(group.0)).collect();
            self.set_unlisted(stored.iter().copied().filter(|&id| !catalog.has_issued(id)).collect());
            stored.into_iter().filter(|&id| catalog.was_deleted(id)).collect()
        };
        for id in deleted {
            self.recovery.remove_replica(id).await;
        }
    }

    /// Spawns the tasks that serve all queues.
    pub(crate) fn start(self: &Arc<Self>) {
        let node = &self.context.node;
        node.spawn(loader::load_due_replicas(self.clone()));
        node.spawn(restores::resume_sessions(self.clone()));
        node.spawn(loader::track_unloaded_leaders(self.clone()));
        node.spawn(majority::sample(self.services.clone()));
    }
}
