//! The errand that runs beside a leader, and what the leader lends it.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use warren_raft::{BodyReader, Group};

use super::Host;
use crate::context::NodeContext;
use crate::group_machine::GroupMachine;

const ORDERS_AT_ONCE_MAX: usize = 1024;

/// A step to propose, and who to tell once it is applied.
pub(super) type Order<LeaderOp> = (LeaderOp, oneshot::Sender<()>);

/// The leader's end.
pub(super) struct LeaderTask<LeaderOp> {
    orders: mpsc::UnboundedReceiver<Order<LeaderOp>>,
    applied: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl<LeaderOp> LeaderTask<LeaderOp> {
    pub(super) fn start<S: GroupMachine<LeaderOp = LeaderOp>>(host: &Host<S>) -> Self {
        let ((orders, received), (tell, applied)) = (mpsc::unbounded_channel(), watch::channel(()));
        let helm = LeaderHandle { hub: host.hub.clone(), group: host.group.clone(), orders, applied };
        let task = tokio::spawn(host.service.clone().run_errand(helm));
        Self { orders: received, applied: tell, _task: AbortOnDropHandle::new(task) }
    }

    /// An entry has been applied.
    pub(super) fn mark_changed(&self) {
        self.applied.send_replace(());
    }

    /// Waits for steps to propose. `None` if the errand has ended. Cancel safe.
    pub(super) async fn take_orders(&mut self, orders: &mut Vec<Order<LeaderOp>>) -> Option<()> {
        (self.orders.recv_many(orders, ORDERS_AT_ONCE_MAX).await > 0).then_some(())
    }
}

/// The errand's end. An errand is dropped with its leadership, so none of its waits has to end by itself.
pub(crate) struct LeaderHandle<LeaderOp> {
    pub(crate) hub: Arc<NodeContext>,
    group: Group,
    /// The errand bounds it, by waiting for each step or for another queue before it orders the next.
    orders: mpsc::UnboundedSender<Order<LeaderOp>>,
    applied: watch::Receiver<()>,
}

impl<LeaderOp> LeaderHandle<LeaderOp> {
    /// Proposes a step now. The future resolves once it is applied here.
    pub(crate) fn propose(&self, step: LeaderOp) -> impl Future<Output = ()> + use<LeaderOp> {
        let (done, applied) = oneshot::channel();
        let _ = self.orders.send((step, done)); // Then the leadership is over.
        async {
            if applied.await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    pub(crate) fn entries(&self) -> Entries {
        Entries(self.applied.clone())
    }

    pub(crate) fn bodies(&self) -> BodyReader {
        self.group.bodies()
    }
}

/// Tells when the machine may have changed.
pub(crate) struct Entries(watch::Receiver<()>);

impl Entries {
    /// Waits for an entry to be applied, unless one has been since the last call. Cancel safe.
    pub(crate) async fn applied(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
