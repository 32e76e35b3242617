//! The task of one loaded replica: it opens it, serves it, and in the end deletes or unloads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::QueueRecord;
use warren_raft::{Group, GroupId, LoadKind, LoadPermit, LoadedReplicaGuard};

use super::describe;
use crate::context::NodeContext;
use crate::group_machine::to_raft_id;
use crate::leader::{self, Notes};
use crate::placement::reconciler;
use crate::queue::QueueMachine;
use crate::recovery::source;

/// A node with too many replicas loaded takes this long over each further one, which slows down those who ask for them.
/// It must not wait for room: the replicas that it has may be waiting for theirs.
const OVER_LIMIT_PAUSE: Duration = Duration::from_millis(250);
/// A replica that is still loaded after this long is in use, or has no quorum, and holds up no other.
const PERMIT_MAX: Duration = Duration::from_secs(10);

/// What a tenant shares with the directory.
#[derive(Default)]
pub(super) struct Signs {
    /// Set once the replica runs.
    pub(super) opened: CancellationToken,
    /// Set by each note for it.
    pub(super) noted: AtomicBool,
    /// Set if another tenant will take the replica over.
    pub(super) is_replaced: AtomicBool,
}

pub(super) struct ReplicaTask {
    pub(super) hub: Arc<NodeContext>,
    pub(super) record: watch::Receiver<Arc<QueueRecord>>,
    pub(super) service: QueueMachine,
    pub(super) signs: Arc<Signs>,
    /// The replica was unloaded only a short while ago, so its queue is used again and again.
    pub(super) is_recurring: bool,
}

impl ReplicaTask {
    /// Runs until the inbox is dropped, or the replica is idle. `permit` is held meanwhile.
    pub(super) async fn run(self, notes: Notes, mut slot: LoadedReplicaGuard, permit: Option<LoadPermit>) {
        let (hub, id) = (&self.hub, self.record.borrow().id);
        let opened = self.signs.opened.clone().drop_guard();
        let group = Box::pin(self.open()).await;
        self.service.forget_use();
        let enrolment = hub.roster.enrol(&self.service, &group);
        drop(opened);
        let give_way = async {
            let _permit = permit?;
            sleep(PERMIT_MAX).await;
            // After a restore every replica is on the agenda, and none can be unloaded until it is verified.
            while hub.node.is_unverified(GroupId(id.0)) {
                sleep(PERMIT_MAX).await;
            }
            None
        };
        let idle = tokio::select! {
            biased;
            idle = self.await_idleness(&group, &mut slot) => Some(idle),
            () = reconciler::tend(hub, &group, self.record.clone()) => None,
            () = leader::run(hub.clone(), GroupId(id.0), group.clone(), self.service.clone(), notes) => None,
            Some(()) = give_way => None,
        };
        drop(enrolment);
        match idle {
            None if self.signs.is_replaced.load(Ordering::Relaxed) => Box::pin(group.stop()).await,
            None => source::remove_replica(hub, id).await,
            Some((rest, summary)) if Box::pin(group.unload(&rest, summary.encode(&hub.codec))).await => {}
            Some(_) => _ = hub.queues.load(hub, id, None),
        }
    }

    async fn open(&self) -> Group {
        let (hub, record) = (&self.hub, self.service.record());
        let (id, machine) = (GroupId(record.id.0), Box::new(self.service.clone()));
        if record.home.owner().is_some() {
            return hub.node.open_local(id, machine);
        }
        let founders: Vec<_> = record.founders_for(hub.origin.node).iter().copied().map(to_raft_id).collect();
        source::await_copy(hub, record.id).await;
        if hub.node.loads().is_over_limit() {
            sleep(OVER_LIMIT_PAUSE).await;
        }
        let _permit = hub.node.loads().acquire(LoadKind::Open).await;
        match hub.node.open(id, &founders, machine).await {
            Ok(group) => group,
            Err(error) => {
                hub.node.fatal().stop_node(format_args!("cannot open {:?}: {error}", describe(&record)));
                std::future::pending().await
            }
        }
    }
}
