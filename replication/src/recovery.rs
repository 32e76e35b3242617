//! What the node of a surviving replica does in a forced recovery: it reports on the replica, and copies it into the
//! new group. `admin::recovery` has the operator's side.
//!
//! The catalog records which node that is, and the old replica is deleted only after the copy. So a node that restarts
//! at any point finishes the job.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::QueueId;
use warren_machine::catalog::QueueRecord;
use warren_raft::{GroupId, StorageError, StoredReplica};

use crate::catalog::CatalogMachine;
use crate::context::NodeContext;
use crate::queue::{describe, image};
use crate::rpc::{Rpc, RpcService};
use crate::salvage;

/// How often a recovered queue checks whether its copy is finished.
const COPY_POLL_PAUSE: Duration = Duration::from_millis(20);

/// Asks a node what it holds of a queue.
#[derive(Serialize, Deserialize)]
pub(crate) struct Examine(pub(crate) QueueId);

impl Rpc for Examine {
    const TOPIC: &'static str = "examine-replica";
    const LIMIT: Duration = Duration::from_secs(15);
    type Answer = Examined;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Examined {
    Survivor(Survivor),
    /// The node has no replica, or one without a single entry.
    Empty,
    /// The node cannot tell yet, for this reason.
    Unknown(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Survivor {
    pub(crate) stored: StoredReplica,
    pub(crate) messages: u64,
    /// How much more free disk the node needs for a copy.
    pub(crate) missing_room_bytes: u64,
}

/// This node's part in recoveries.
#[derive(Clone)]
pub(crate) struct RecoverySource {
    context: Arc<NodeContext>,
    catalog: CatalogMachine,
}

impl RecoverySource {
    pub(crate) fn new(context: Arc<NodeContext>, catalog: CatalogMachine) -> Self {
        Self { context, catalog }
    }

    /// Registers this module's RPC.
    pub(crate) fn serve(&self, rpc: &RpcService) {
        rpc.answer_with(self.clone(), |source, Examine(id)| source.examine(id));
    }

    async fn examine(self, id: QueueId) -> Examined {
        let record = self.catalog.read().queue_by_id(id).cloned();
        let Some(record) = record else { return Examined::Unknown("its catalog does not have the queue".to_owned()) };
        if self.is_being_copied(id) {
            return Examined::Unknown("it is still carrying out an earlier recovery".to_owned());
        }
        let Some(stored) = self.context.node.stored_replica(GroupId(id.0)) else { return Examined::Empty };
        match salvage::queue::replay(&mut self.context.node.salvage_reader(), &record).await {
            Ok((queue, _)) => Examined::Survivor(Survivor {
                stored,
                messages: queue.messages().count() as u64,
                missing_room_bytes: queue.live_bytes().saturating_sub(self.context.node.room_bytes()),
            }),
            Err(error) => Examined::Unknown(error.to_string()),
        }
    }

    /// Whether this node still holds the old replica that the queue with this id is to be copied from.
    fn is_being_copied(&self, id: QueueId) -> bool {
        let here = Some(self.context.origin.node);
        let recovery = self.catalog.read().recoveries_into(id).find(|recovery| recovery.survivor == here);
        recovery.is_some_and(|recovery| self.context.node.stored_replica(GroupId(recovery.old.0)).is_some())
    }

    /// Waits until the replica of a queue may be opened. Only that of a queue which has just been recovered has to
    /// wait.
    pub(crate) async fn await_copy(&self, id: QueueId) {
        while self.is_being_copied(id) {
            sleep(COPY_POLL_PAUSE).await;
        }
    }

    /// Deletes this node's replica of a queue. If the queue was recovered from that replica, it is copied first.
    pub(crate) async fn remove_replica(&self, id: QueueId) {
        let recovery = self.catalog.read().recovery_of(id);
        if recovery.is_some_and(|recovery| recovery.survivor == Some(self.context.origin.node)) {
            self.context.node.spawn(self.clone().copy_and_remove(id));
        } else {
            self.context.node.remove(GroupId(id.0)).await;
        }
    }

    async fn copy_and_remove(self, id: QueueId) {
        if let Some(group) = self.context.node.group(GroupId(id.0)) {
            group.stop().await;
        }
        // A node that was restored from a backup replays recoveries that are long over. Only a catalog that is newer
        // than this boot tells whether the new group has other replicas by now, beside which a copy would be a second
        // group.
        self.catalog.wait_until(|catalog| catalog.has_started(self.context.origin)).await;

        if let Some(recovered) = self.recovered_from(id)
            && let Err(error) = self.copy(id, &recovered).await
        {
            return self
                .context
                .node
                .fatal()
                .stop_node(format_args!("cannot recover {:?}: {error}", describe(&recovered)));
        }
        self.context.node.remove(GroupId(id.0)).await;
    }

    /// The queue that is waiting for a copy of this node's replica of `old`.
    fn recovered_from(&self, old: QueueId) -> Option<QueueRecord> {
        let here = self.context.origin.node;
        let catalog = self.catalog.read();
        let new = catalog.recovery_of(old).filter(|recovery| recovery.survivor == Some(here))?.new;
        // A queue that has been deleted meanwhile needs its copy too, for as long as it drains.
        let record = catalog.queues_after(QueueId(new.0 - 1)).next().filter(|record| record.id == new)?;
        let can_copy =
            self.context.node.stored_replica(GroupId(old.0)).is_some() && !self.context.node.is_seeded(GroupId(new.0));
        if can_copy && record.nodes() == [here] { Some(record.clone()) } else { None }
    }

    async fn copy(&self, old: QueueId, record: &QueueRecord) -> Result<(), StorageError> {
        let old_record = QueueRecord { id: old, ..record.clone() };
        let (mut queue, next_body, findings) =
            salvage::queue::read(&mut self.context.node.salvage_reader(), &old_record).await?;
        queue.end_sessions();
        self.context.node.reseed(GroupId(old.0), GroupId(record.id.0), image(&queue), next_body).await?;
        let kept = findings.intact + findings.uncertain;
        tracing::warn!(
            kept,
            damaged = findings.lost,
            "{} is recovered from the replica on this node",
            describe(record)
        );
        Ok(())
    }
}
