//! What the node of a surviving replica does in a recovery: it reports on the replica, and copies it into the new group.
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

use crate::context::NodeContext;
use crate::queue::image;
use crate::replicas::describe;
use crate::{Rpc, salvage};

/// How often a recovered queue looks whether its copy is finished.
const COPY_POLL_PAUSE: Duration = Duration::from_millis(20);

/// Asks a node what it holds of a queue.
#[derive(Serialize, Deserialize)]
pub(super) struct Examine(pub(super) QueueId);

impl Rpc for Examine {
    const TOPIC: &'static str = "examine-replica";
    const LIMIT: Duration = Duration::from_secs(15);
    type Answer = Examined;
}

#[derive(Serialize, Deserialize)]
pub(super) enum Examined {
    Survivor(Survivor),
    /// It has no replica, or one without a single entry.
    Empty,
    /// It cannot say yet, for this reason.
    Unknown(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Survivor {
    pub(super) stored: StoredReplica,
    pub(super) messages: u64,
    /// How much more free disk the node needs for a copy.
    pub(super) missing_room_bytes: u64,
}

/// Has this node answer for its replicas.
pub(crate) fn serve(hub: &Arc<NodeContext>) {
    let answerer = hub.clone();
    hub.answer(move |Examine(id)| examine(answerer.clone(), id));
}

async fn examine(hub: Arc<NodeContext>, id: QueueId) -> Examined {
    let record = hub.catalog_replica().read().queue_by_id(id).cloned();
    let Some(record) = record else { return Examined::Unknown("its catalog does not have the queue".to_owned()) };
    if is_being_copied(&hub, id) {
        return Examined::Unknown("it is still carrying out an earlier recovery".to_owned());
    }
    let Some(stored) = hub.node.stored_replica(GroupId(id.0)) else { return Examined::Empty };
    match salvage::queue::replay(&mut hub.node.survey(), &record).await {
        Ok((queue, _)) => Examined::Survivor(Survivor {
            stored,
            messages: queue.messages().count() as u64,
            missing_room_bytes: queue.live_bytes().saturating_sub(hub.node.room_bytes()),
        }),
        Err(error) => Examined::Unknown(error.to_string()),
    }
}

/// Whether this node still holds the old replica that the queue with this id is to be copied from.
fn is_being_copied(hub: &NodeContext, id: QueueId) -> bool {
    let here = Some(hub.origin.node);
    let recovery = hub.catalog_replica().read().recoveries_into(id).find(|recovery| recovery.survivor == here);
    recovery.is_some_and(|recovery| hub.node.stored_replica(GroupId(recovery.old.0)).is_some())
}

/// Waits until the replica of a queue may be opened. Only that of a queue which has just been recovered has to wait.
pub(crate) async fn await_copy(hub: &NodeContext, id: QueueId) {
    while is_being_copied(hub, id) {
        sleep(COPY_POLL_PAUSE).await;
    }
}

/// Deletes this node's replica of a queue. If the queue was recovered from that replica, it is copied first.
pub(crate) async fn remove_replica(hub: &Arc<NodeContext>, id: QueueId) {
    let recovery = hub.catalog_replica().read().recovery_of(id);
    if recovery.is_some_and(|recovery| recovery.survivor == Some(hub.origin.node)) {
        hub.node.spawn(copy_and_remove(hub.clone(), id));
    } else {
        hub.node.remove(GroupId(id.0)).await;
    }
}

async fn copy_and_remove(hub: Arc<NodeContext>, id: QueueId) {
    if let Some(group) = hub.node.group(GroupId(id.0)) {
        group.stop().await;
    }
    // A node that was restored from a backup replays recoveries that are long over. Only a catalog that is newer than
    // this boot tells whether the new group has other replicas by now, beside which a copy would be a second group.
    let mut changes = hub.catalog_replica().changes();
    while !hub.catalog_replica().read().has_arrived(hub.origin) && changes.changed().await.is_ok() {}

    if let Some(recovered) = recovered_from(&hub, id)
        && let Err(error) = copy(&hub, id, &recovered).await
    {
        return hub.node.fatal().stop_node(format_args!("cannot recover {:?}: {error}", describe(&recovered)));
    }
    hub.node.remove(GroupId(id.0)).await;
}

/// The queue that is waiting for a copy of this node's replica of `old`.
fn recovered_from(hub: &NodeContext, old: QueueId) -> Option<QueueRecord> {
    let here = hub.origin.node;
    let catalog = hub.catalog_replica().read();
    let new = catalog.recovery_of(old).filter(|recovery| recovery.survivor == Some(here))?.new;
    // A queue that has been deleted meanwhile needs its copy too, for as long as it drains.
    let record = catalog.queues_after(QueueId(new.0 - 1)).next().filter(|record| record.id == new)?;
    let can_copy = hub.node.stored_replica(GroupId(old.0)).is_some() && !hub.node.is_seeded(GroupId(new.0));
    (can_copy && record.nodes() == [here]).then(|| record.clone())
}

async fn copy(hub: &NodeContext, old: QueueId, record: &QueueRecord) -> Result<(), StorageError> {
    let old_record = QueueRecord { id: old, ..record.clone() };
    let (mut queue, next_body, findings) = salvage::queue::read(&mut hub.node.survey(), &old_record).await?;
    queue.end_sessions();
    hub.node.reseed(GroupId(old.0), GroupId(record.id.0), image(&queue), next_body).await?;
    let kept = findings.intact + findings.uncertain;
    tracing::warn!(kept, damaged = findings.lost, "{} is recovered from the replica on this node", describe(record));
    Ok(())
}
