//! Carries deliveries from the leader's log to one session. It has a task of its own, so that a read from the disk
//! holds up no confirm.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use warren_machine::queue::Held;
use warren_machine::{DeliveryId, Origin};
use warren_raft::{BodyReader, GroupId, StorageError};

use super::Host;
use super::delivery_limit::DeliveryPermit;
use crate::context::NodeContext;
use crate::group_machine::{GroupMachine, to_raft_id};
use crate::protocol::{Listed, ToSession};

/// A note is closed once it has this much. The consumers' credit and the postage bound how many are on their way.
const NOTE_BYTES_MAX: u64 = 256 << 10;
/// What was read ahead is let go of after this long without a delivery.
const IDLE_AFTER: Duration = Duration::from_secs(5);

pub(super) enum DeliverySender {
    /// The session has had nothing to receive so far, and most never do.
    Unneeded {
        received: DeliveryId,
    },
    Running {
        wake: Arc<Notify>,
        _task: AbortOnDropHandle<()>,
    },
}

impl DeliverySender {
    pub(super) fn new(received: DeliveryId) -> Self {
        Self::Unneeded { received }
    }

    /// The machine may have new deliveries.
    pub(super) fn wake<S: GroupMachine>(&mut self, host: &Host<S>, origin: Origin) {
        match *self {
            Self::Running { ref wake, .. } => wake.notify_one(),
            Self::Unneeded { received } if host.service.deliveries(origin, received, 1).is_empty() => {}
            Self::Unneeded { received: sent } => {
                let (hub, service, wake) = (host.hub.clone(), host.service.clone(), Arc::new(Notify::new()));
                let route = Route { hub, group: host.id, bodies: host.group.bodies(), service, origin, sent };
                *self = Self::Running { _task: AbortOnDropHandle::new(tokio::spawn(route.run(wake.clone()))), wake };
            }
        }
    }
}

struct Route<S> {
    hub: Arc<NodeContext>,
    group: GroupId,
    bodies: BodyReader,
    service: S,
    origin: Origin,
    sent: DeliveryId,
}

impl<S: GroupMachine> Route<S> {
    async fn run(mut self, wake: Arc<Notify>) {
        loop {
            if let Err(error) = self.catch_up().await {
                return self.hub.node.fatal().stop_node(error);
            }
            if timeout(IDLE_AFTER, wake.notified()).await.is_err() {
                self.bodies.release_read_ahead();
                wake.notified().await;
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), StorageError> {
        loop {
            let due = self.service.deliveries(self.origin, self.sent, NOTE_BYTES_MAX);
            let Some(&(last, _)) = due.last() else { return Ok(()) };
            let ids: Vec<_> = due.iter().map(|(_, held)| held.message.stored.id.0).collect();
            let bytes = due.iter().map(|(_, held)| held.message.stored.size).fold(0, u32::saturating_add);
            let stamp = DeliveryPermit::acquire(&self.hub, self.origin.node, self.group, bytes).await;
            let Some(mut bodies) = self.bodies.read(&ids).await?.into_iter().collect::<Option<Vec<_>>>() else {
                // A body goes only after its message has. Then that delivery is no longer due.
                if self.service.deliveries(self.origin, self.sent, NOTE_BYTES_MAX).starts_with(&due) {
                    return Err(StorageError::Damaged(format!("a body of group {} is missing", self.group)));
                }
                continue;
            };
            stamp.stick_on(&mut bodies);
            let listed = due.iter().map(|&(id, Held { consumer, message, .. })| Listed {
                id,
                consumer,
                returns: message.returns,
            });
            let (boot, after, listed) = (self.origin.boot, self.sent, listed.collect());
            let note = ToSession::<S::Outcome>::Deliveries { boot, after, listed }.with(&self.hub.codec, bodies);
            self.hub.send(to_raft_id(self.origin.node), self.group, note);
            self.sent = last;
        }
    }
}
