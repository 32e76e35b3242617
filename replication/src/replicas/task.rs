//! The task of one loaded replica. It opens the replica, serves it, and in the end deletes or unloads it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::QueueRecord;
use warren_raft::{Group, GroupId, LoadKind, LoadPermit, LoadedReplicaGuard};

use super::ReplicaTable;
use super::replica::RunningReplica;
use crate::ids::to_raft_id;
use crate::leader::{self, InboxReceiver};
use crate::placement::reconciler;
use crate::queue::{QueueMachine, describe};

/// A node with too many replicas loaded waits this long before it opens another, which slows down those who ask for
/// them. It must not wait for room, since its loaded replicas may be waiting for replicas on other nodes.
const OVER_LIMIT_PAUSE: Duration = Duration::from_millis(250);
/// A replica that is still loaded after this long is in use or has no quorum, and must not hold up other loads.
const PERMIT_MAX: Duration = Duration::from_secs(10);

/// What a task shares with the table.
#[derive(Default)]
pub(super) struct TaskSignals {
    /// Cancelled once the replica runs.
    pub(super) opened: CancellationToken,
    /// Set by each message for the replica.
    pub(super) has_message: AtomicBool,
    /// Set if another task will take the replica over.
    #[cfg(feature = "sim")]
    pub(super) is_replaced: AtomicBool,
}

pub(super) struct ReplicaTask {
    pub(super) table: Arc<ReplicaTable>,
    pub(super) record: watch::Receiver<Arc<QueueRecord>>,
    pub(super) machine: QueueMachine,
    pub(super) signals: Arc<TaskSignals>,
    /// The replica was unloaded only a short while ago, so its queue is used again and again.
    pub(super) is_recurring: bool,
}

impl ReplicaTask {
    /// Runs until the table drops the inbox, or the replica is idle. `permit` is the loader's, if that has caused the
    /// load.
    pub(super) async fn run(self, messages: InboxReceiver, mut slot: LoadedReplicaGuard, permit: Option<LoadPermit>) {
        let table = &self.table;
        let context = &table.context;
        let id = self.record.borrow().id;
        let opened = self.signals.opened.clone().drop_guard();
        let group = Box::pin(self.open()).await;
        self.machine.forget_use();
        let running = table.set_running(RunningReplica { machine: self.machine.clone(), group: group.clone() });
        drop(opened);
        let settings_rate = table.services.settings_rate.clone();
        let idle = tokio::select! {
            biased;
            idle = self.await_idleness(&group, &mut slot) => Some(idle),
            () = reconciler::run(&table.placement, &group, self.record.clone()) => None,
            () = leader::run(context.clone(), settings_rate, GroupId(id.0), group.clone(), self.machine.clone(), messages) => None,
            never = self.hold_permit(GroupId(id.0), permit) => match never {},
        };
        drop(running);
        match idle {
            Some((idle, summary)) => {
                let is_unloaded = Box::pin(group.unload(&idle, summary.encode(&context.codec))).await;
                if !is_unloaded {
                    table.load(id, None);
                }
            }
            #[cfg(feature = "sim")]
            None if self.signals.is_replaced.load(std::sync::atomic::Ordering::Relaxed) => Box::pin(group.stop()).await,
            None => table.recovery.remove_replica(id).await,
        }
    }

    /// Releases the permit after [`PERMIT_MAX`], if the replica is still loaded by then.
    async fn hold_permit(&self, group: GroupId, permit: Option<LoadPermit>) -> Infallible {
        if let Some(_permit) = permit {
            sleep(PERMIT_MAX).await;
            // After a restore every replica is in the load queue, and none can be unloaded until it is verified.
            while self.table.context.node.is_unverified(group) {
                sleep(PERMIT_MAX).await;
            }
        }
        std::future::pending().await
    }

    async fn open(&self) -> Group {
        let context = &self.table.context;
        let record = self.machine.record();
        let id = GroupId(record.id.0);
        let machine = Box::new(self.machine.clone());
        if record.home.owner().is_some() {
            return context.node.open_local(id, machine);
        }
        let members: Vec<_> = record.initial_members_for(context.origin.node).iter().copied().map(to_raft_id).collect();
        self.table.recovery.await_copy(record.id).await;
        if context.node.loads().is_over_limit() {
            sleep(OVER_LIMIT_PAUSE).await;
        }
        let _permit = context.node.loads().acquire(LoadKind::Open).await;
        match context.node.open(id, &members, machine).await {
            Ok(group) => group,
            Err(error) => {
                context.node.fatal().stop_node(format_args!("cannot open {:?}: {error}", describe(&record)));
                std::future::pending().await
            }
        }
    }
}
