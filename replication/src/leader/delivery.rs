//! Reads one session's deliveries from the leader's log, and sends them. Each session has a task of its own for that,
//! so that a read from the disk holds up no confirm.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use warren_machine::queue::UnackedDelivery;
use warren_machine::{DeliveryId, Origin};
use warren_raft::{BodyReader, GroupId, StorageError};

use super::GroupServer;
use super::delivery_permit::DeliveryPermit;
use super::group_machine::GroupMachine;
use crate::context::NodeContext;
use crate::ids::to_raft_id;
use crate::protocol::{Listed, ToSession};

/// A batch is closed once it has this much. The consumers' credit and the [`DeliveryPermit`]s bound how many batches
/// are on their way.
const BATCH_BYTES_MAX: u64 = 256 << 10;
/// The read-ahead buffer is released after this long without a delivery.
const IDLE_AFTER: Duration = Duration::from_secs(5);

pub(super) enum DeliverySender {
    /// The session has had nothing to receive so far, and most never do.
    NotStarted {
        received: DeliveryId,
    },
    Running {
        wake: Arc<Notify>,
        _task: AbortOnDropHandle<()>,
    },
}

impl DeliverySender {
    pub(super) fn new(received: DeliveryId) -> Self {
        Self::NotStarted { received }
    }

    /// Called when the machine may have new deliveries. Starts the task if these are the first.
    pub(super) fn wake<M: GroupMachine>(&mut self, server: &GroupServer<M>, origin: Origin) {
        match *self {
            Self::Running { ref wake, .. } => wake.notify_one(),
            Self::NotStarted { received } if server.machine.deliveries(origin, received, 1).is_empty() => {}
            Self::NotStarted { received: sent } => {
                let task = DeliveryTask {
                    context: server.context.clone(),
                    group: server.id,
                    bodies: server.group.bodies(),
                    machine: server.machine.clone(),
                    origin,
                    sent,
                };
                let wake = Arc::new(Notify::new());
                let task = tokio::spawn(task.run(wake.clone()));
                *self = Self::Running { wake, _task: AbortOnDropHandle::new(task) };
            }
        }
    }
}

struct DeliveryTask<M> {
    context: Arc<NodeContext>,
    group: GroupId,
    bodies: BodyReader,
    machine: M,
    origin: Origin,
    sent: DeliveryId,
}

impl<M: GroupMachine> DeliveryTask<M> {
    async fn run(mut self, wake: Arc<Notify>) {
        loop {
            if let Err(error) = self.send_due().await {
                return self.context.node.fatal().stop_node(error);
            }
            if timeout(IDLE_AFTER, wake.notified()).await.is_err() {
                self.bodies.release_read_ahead();
                wake.notified().await;
            }
        }
    }

    async fn send_due(&mut self) -> Result<(), StorageError> {
        loop {
            let due = self.machine.deliveries(self.origin, self.sent, BATCH_BYTES_MAX);
            let Some(&(last, _)) = due.last() else { return Ok(()) };
            let ids: Vec<_> = due.iter().map(|(_, held)| held.message.stored.id.0).collect();
            let bytes = due.iter().map(|(_, held)| held.message.stored.size).fold(0, u32::saturating_add);
            let permit = DeliveryPermit::acquire(&self.context, self.origin.node, self.group, bytes).await;
            let Some(mut bodies) = self.bodies.read(&ids).await?.into_iter().collect::<Option<Vec<_>>>() else {
                // A body is deleted only after its message is. So unless the log is damaged, that delivery is no longer
                // due.
                if self.machine.deliveries(self.origin, self.sent, BATCH_BYTES_MAX).starts_with(&due) {
                    return Err(StorageError::Damaged(format!("a body of group {} is missing", self.group)));
                }
                continue;
            };
            permit.attach_to(&mut bodies);
            let listed = due.iter().map(|&(id, UnackedDelivery { consumer, message, .. })| Listed {
                id,
                consumer,
                returns: message.returns,
            });
            let head = ToSession::<M::Outcome>::Deliveries {
                boot: self.origin.boot,
                after: self.sent,
                listed: listed.collect(),
            };
            self.context.send(to_raft_id(self.origin.node), self.group, head.encode(&self.context.codec, bodies));
            self.sent = last;
        }
    }
}
