//! The background task that runs beside a leader, and the handle through which it proposes leader operations.

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use warren_raft::{BodyReader, Group};

use super::GroupServer;

use super::group_machine::GroupMachine;

const REQUESTS_AT_ONCE_MAX: usize = 1024;

/// A leader operation to propose, and who to tell once it is applied.
pub(super) type LeaderOpRequest<LeaderOp> = (LeaderOp, oneshot::Sender<()>);

/// The leader's end of its background task. Dropping it ends the task.
pub(super) struct LeaderTask<LeaderOp> {
    requests: mpsc::UnboundedReceiver<LeaderOpRequest<LeaderOp>>,
    applied: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl<LeaderOp> LeaderTask<LeaderOp> {
    pub(super) fn start<M: GroupMachine<LeaderOp = LeaderOp>>(server: &GroupServer<M>) -> Self {
        let (request_sender, requests) = mpsc::unbounded_channel();
        let (applied, applied_receiver) = watch::channel(());
        let handle = LeaderHandle { group: server.group.clone(), requests: request_sender, applied: applied_receiver };
        let task = tokio::spawn(server.machine.clone().run_background_task(handle));
        Self { requests, applied, _task: AbortOnDropHandle::new(task) }
    }

    /// Tells the task that the machine may have changed.
    pub(super) fn mark_changed(&self) {
        self.applied.send_replace(());
    }

    /// Waits for operations to propose. Returns false if the task has ended. Cancel safe.
    pub(super) async fn receive_requests(&mut self, requests: &mut Vec<LeaderOpRequest<LeaderOp>>) -> bool {
        self.requests.recv_many(requests, REQUESTS_AT_ONCE_MAX).await > 0
    }
}

/// The background task's end. The task is dropped with its leadership, so none of its waits has to end by itself.
pub(crate) struct LeaderHandle<LeaderOp> {
    group: Group,
    /// The task bounds this channel: it waits for each operation, or for another queue, before the next request.
    requests: mpsc::UnboundedSender<LeaderOpRequest<LeaderOp>>,
    applied: watch::Receiver<()>,
}

impl<LeaderOp> LeaderHandle<LeaderOp> {
    /// Proposes an operation now. The future resolves once it is applied here.
    pub(crate) fn propose(&self, leader_op: LeaderOp) -> impl Future<Output = ()> + use<LeaderOp> {
        let (done, applied) = oneshot::channel();
        let _ = self.requests.send((leader_op, done)); // It fails only once the leadership is over.
        async {
            if applied.await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    pub(crate) fn entries(&self) -> AppliedEntries {
        AppliedEntries(self.applied.clone())
    }

    pub(crate) fn bodies(&self) -> BodyReader {
        self.group.bodies()
    }
}

/// Tells when the machine may have changed.
pub(crate) struct AppliedEntries(watch::Receiver<()>);

impl AppliedEntries {
    /// Waits for an entry to be applied, unless one has been since the last call. Cancel safe.
    pub(crate) async fn applied(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
