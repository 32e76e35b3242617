//! Runs Warren's state machines on Raft: proposers, sessions and the catalog's store.
#![allow(unused, clippy::pedantic, clippy::todo)]

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLockReadGuard;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use warren_machine::catalog::{self, Catalog, Home};
use warren_machine::queue::{Counts, Refusal, Settlement, Subscription, Terms};
use warren_machine::{ConsumerId, DeliveryId, Origin, QueueId};

/// How long an operation waits for a quorum before it fails.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// What a node needs to know to start.
pub struct Settings {
    /// How people and error texts refer to this node.
    pub name: String,
    /// Created if missing, and locked while the node runs.
    pub data_dir: PathBuf,
    /// Without it the node stands alone.
    pub peering: Option<Peering>,
}

/// How a node reaches the others.
pub struct Peering {
    /// Where they reach this one.
    pub listener: TcpListener,
    /// `host:port` of each founder; it may include this node.
    pub peers: Vec<String>,
    /// The same on all nodes. One that is too short is a [`StartError`].
    pub secret: String,
}

/// Why a node could not start. It displays as one clear line (data directory in use, newer format, short secret...).
#[derive(Debug, thiserror::Error)]
#[error("")]
pub struct StartError;

/// What stopped a running node, such as a failed disk. It displays as one clear line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("")]
pub struct Failure;

/// No quorum answered within [`PATIENCE`]. It displays as a sentence that names the queue and the missing nodes.
#[derive(Clone, Debug, thiserror::Error)]
#[error("")]
pub struct Unavailable;

/// This node's way into the cluster.
#[derive(Clone)]
pub struct Cluster;

impl Cluster {
    /// Opens the data directory and starts its replicas. A new node first waits for all other founders, for ever.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        todo!()
    }
    /// Resolves when the node must stop because it cannot go on safely.
    pub async fn failed(&self) -> Failure {
        todo!()
    }
    /// Hands leaderships over, then stops all tasks and syncs the log. Close the clients first. Takes a few seconds at most.
    pub async fn stop(&self) {
        todo!()
    }
    /// This boot of this node.
    pub fn origin(&self) -> Origin {
        todo!()
    }
    /// A name that is the same on all nodes of the cluster.
    pub fn name(&self) -> &str {
        todo!()
    }
    /// Every member, this node included.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        todo!()
    }
    /// The catalog, if it is known to hold every change that any node has acknowledged. Take it once for each batch,
    /// after reading that batch from the socket. Never take it twice at once, nor hold it over an await.
    pub fn catalog(&self) -> Option<RwLockReadGuard<'_, Catalog>> {
        todo!()
    }
    /// Waits until [`Self::catalog`] has something to give.
    pub async fn await_catalog(&self) -> Result<(), Unavailable> {
        todo!()
    }
    /// Ticks after this node has applied changes to the catalog.
    pub fn catalog_changes(&self) -> watch::Receiver<u64> {
        todo!()
    }
    /// Changes the catalog. The command is on its way once this is called, and takes effect sooner or later even if
    /// the future is dropped or fails. The future resolves when no node can route by the old catalog any more.
    pub fn change(
        &self,
        command: catalog::Command,
    ) -> impl Future<Output = Result<catalog::Outcome, Unavailable>> + Send + use<> {
        async { todo!() }
    }
    /// Where a replicated queue that is declared on this node should live.
    pub fn place(&self) -> Home {
        todo!()
    }
    /// A handle on a queue: one lock and a map look-up. It may be called while the catalog is held.
    pub fn queue(&self, record: &catalog::QueueRecord) -> QueueHandle {
        todo!()
    }
}

/// A member as this node sees it.
#[derive(Clone, Debug)]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// Whether it answers.
    pub up: bool,
}

/// A message as a queue stores it: opaque bytes, and what the queue must know about them.
#[derive(Clone, Debug)]
pub struct Message {
    /// Comes back unchanged in each delivery.
    pub bytes: Bytes,
    /// What the publisher asked for.
    pub terms: Terms,
}

/// A message on its way to a consumer.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// What to settle it by. Rises from one delivery of a queue to the next.
    pub id: DeliveryId,
    /// How often it was returned after it may have been seen. Above 0, it is a redelivery.
    pub returns: u32,
    /// As published.
    pub bytes: Bytes,
}

/// The result of a successful get.
#[derive(Debug)]
pub struct Fetched {
    /// It stays held until it is settled.
    pub delivery: Delivery,
    /// How many messages are still ready.
    pub remaining: u64,
}

/// What queues tell a client's connection.
#[derive(Debug)]
pub enum Event {
    /// One call of [`QueueHandle::publish`] is done: its messages are safe, or their queue is gone.
    Confirmed {
        /// As given to that call.
        ticket: u64,
    },
    /// Messages for a consumer, in order. They may come before `subscribe` resolves, and after `cancel`: drop those.
    Deliveries {
        /// Whose they are.
        consumer: ConsumerId,
        /// At least one.
        deliveries: Vec<Delivery>,
    },
    /// A consumer is over: its queue is gone, or out of reach for too long. What it held is requeued, or will be.
    Ended {
        /// Which one.
        consumer: ConsumerId,
    },
}

/// Where a connection receives its events. Its own unconfirmed publishes and its consumers' credit bound it.
pub type Mailbox = mpsc::UnboundedSender<Event>;

/// Why an operation on a queue failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum QueueError {
    /// The queue said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The queue did not answer.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// A queue, wherever it lives. Operations take effect in the order of the calls on this node, not of the awaits, and
/// exactly once through any failover. None blocks.
#[derive(Clone)]
pub struct QueueHandle;

impl QueueHandle {
    /// Which queue this is.
    pub fn id(&self) -> QueueId {
        todo!()
    }
    /// Whether publishers may go on. One atomic load.
    pub fn has_room(&self) -> bool {
        todo!()
    }
    /// Waits for [`Self::has_room`].
    pub async fn room(&self) {
        todo!()
    }
    /// Adds messages, which should come to no more than about 256 KiB unless there is just one. They wait for a
    /// quorum for ever; then `mailbox` gets [`Event::Confirmed`].
    pub fn publish(&self, messages: Vec<Message>, mailbox: &Mailbox, ticket: u64) {
        todo!()
    }
    /// Settles deliveries. Stale ones are harmless.
    pub fn settle(&self, deliveries: Vec<DeliveryId>, settlement: Settlement) {
        todo!()
    }
    /// Starts a consumer. The future tells whether the queue took it.
    pub fn subscribe(
        &self,
        subscription: Subscription,
        mailbox: &Mailbox,
    ) -> (Consumer, impl Future<Output = Result<(), QueueError>> + Send + use<>) {
        (todo!(), async { todo!() })
    }
    /// Takes the next message. If the future is dropped or fails, the message goes back unflagged.
    pub fn get(&self) -> impl Future<Output = Result<Option<Fetched>, QueueError>> + Send + use<> {
        async { todo!() }
    }
    /// Counts, after all earlier operations of this node.
    pub fn inspect(&self) -> impl Future<Output = Result<Counts, QueueError>> + Send + use<> {
        async { todo!() }
    }
    /// Drops the ready messages, and tells how many there were.
    pub fn purge(&self) -> impl Future<Output = Result<u64, QueueError>> + Send + use<> {
        async { todo!() }
    }
    /// The first half of a conditional delete: if the conditions hold, the queue refuses everything from then on with
    /// [`Refusal::Gone`], and tells how many messages were ready. Follow with `catalog::Command::DeleteQueue`; the
    /// queue's leader does too, in case this node dies.
    pub fn seal(
        &self,
        if_empty: bool,
        if_unused: bool,
    ) -> impl Future<Output = Result<u64, QueueError>> + Send + use<> {
        async { todo!() }
    }
    /// Resolves once all earlier operations of this node are committed, or the queue is gone. It writes nothing.
    pub fn flush(&self) -> impl Future<Output = Result<(), Unavailable>> + Send + use<> {
        async { todo!() }
    }
    /// Whether a majority of its replicas answers this node.
    pub fn has_quorum(&self) -> bool {
        todo!()
    }
}

/// A subscription. The queue sends it a bounded number of bytes beyond those reported to [`Self::passed_on`].
/// Dropping it is [`Self::close`].
pub struct Consumer;

impl Consumer {
    /// How events name it.
    pub fn id(&self) -> ConsumerId {
        todo!()
    }
    /// Reports that a delivery is going to the client, which earns more credit. Cheap: call it for each, in order, and
    /// only while the socket keeps up. Deliveries never reported go back unflagged when the consumer ends.
    pub fn passed_on(&mut self, delivery: &Delivery) {
        todo!()
    }
    /// Changes how many unsettled deliveries it may hold.
    pub fn set_prefetch(&self, prefetch: u32) {
        todo!()
    }
    /// Stops deliveries. Those passed on stay held until they are settled. [`Refusal::Gone`] means that the queue is
    /// gone, perhaps because this was the last consumer of an auto-delete queue.
    pub fn cancel(self) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        async { todo!() }
    }
    /// Like [`Self::cancel`], but requeues everything that it holds, in order.
    pub fn close(self) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        async { todo!() }
    }
}
