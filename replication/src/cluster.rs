//! The public handle on a node and its cluster. `start` builds it, and `admin` adds the operators' commands.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLockReadGuard;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::{Catalog, Command, Home, Outcome, QueueRecord};
use warren_machine::placement::Locator;
use warren_machine::queue::QueueStats;
use warren_machine::{NodeId, Origin, QueueId, Table, Timestamp, Version};
use warren_raft::{Alarm, Member, NodeStats, StopCause};

use crate::catalog::{Applied, CatalogMachine, review};
use crate::context::NodeContext;
use crate::error::Unavailable;
use crate::ids::to_machine_id;
use crate::placement::Placement;
use crate::queue::{QueueHandle, QueueTable, owners};
use crate::quorum_timeout::with_quorum_timeout;
use crate::replicas::{QueueReplica, ReplicaTable};
use crate::replies::{Replies, ReplyAddress, ReplyInbox};
use crate::rpc::{Rpc, RpcAnswers, RpcError, RpcService};
use crate::session::{Mailbox, Reply};
use crate::upgrade::UpgradePending;

/// A member as this node sees it.
#[derive(Clone, Debug)]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// Whether it answers.
    pub up: bool,
}

/// This node's way into the cluster.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) context: Arc<NodeContext>,
    pub(crate) rpc: Arc<RpcService>,
    pub(crate) replies: Arc<Replies>,
    pub(crate) catalog: CatalogMachine,
    pub(crate) placement: Arc<Placement>,
    pub(crate) replicas: Arc<ReplicaTable>,
    pub(crate) name: Arc<str>,
    /// Cancelled once this node's copy of the catalog knows of this boot.
    pub(crate) is_announced: CancellationToken,
}

impl Cluster {
    /// Resolves when the node must stop because it cannot go on safely.
    pub async fn failed(&self) -> StopCause {
        self.context.node.fatal().triggered().await
    }

    /// Says that this node is about to close its clients in order to stop, so that their consumers do not count as
    /// having left their queues.
    pub fn begin_stop(&self) {
        self.context.stopping.cancel();
    }

    /// Hands leaderships over, then stops all tasks and syncs the log. Close the clients first.
    pub async fn stop(&self) {
        self.context.node.stop().await;
    }

    /// This boot of this node.
    pub fn origin(&self) -> Origin {
        self.context.origin
    }

    /// A name that is the same on all nodes of the cluster.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Every member, this node included.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.context.view.borrow().members().map(|(_, it)| NodeStatus { name: it.name.clone(), up: it.up }).collect()
    }

    /// Every member by its id, with all that this node knows of it.
    pub fn members(&self) -> BTreeMap<NodeId, Member> {
        self.context.view.borrow().members().map(|(node, it)| (to_machine_id(node), it.clone())).collect()
    }

    /// This node's counters and gauges.
    pub fn node_stats(&self) -> NodeStats {
        self.context.node.node_stats()
    }

    /// Whether so many disks have stalled that the cluster can store nothing.
    pub fn is_stalled(&self) -> bool {
        self.context.node.is_stalled()
    }

    /// The time of day, as most members have it.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.context.node.now())
    }

    /// Why publishers on this node should be held, while they should. A queue whose own replicas are short of room says
    /// so through [`QueueHandle::has_room`].
    pub fn alarm(&self) -> watch::Receiver<Option<Alarm>> {
        self.context.node.alarm()
    }

    /// The unit in which this node's memory is divided.
    pub fn budget_bytes(&self) -> usize {
        self.context.node.admission().budget_bytes() as usize
    }

    /// Changes the free space below which this node raises its disk alarm.
    pub fn set_disk_free_bytes_min(&self, bytes: u64) {
        self.context.node.set_disk_free_bytes_min(bytes);
    }

    /// Raises or clears this node's memory alarm.
    pub fn set_low_on_memory(&self, low: bool) {
        self.context.node.set_low_on_memory(low);
    }

    /// The catalog, if it is known to hold every change that any node has acknowledged. Take it once for each batch,
    /// after reading that batch from the socket. Never take it twice at once, nor hold it over an await.
    pub fn catalog(&self) -> Option<RwLockReadGuard<'_, Catalog>> {
        let is_current = self.is_announced.is_cancelled() && self.context.node.has_lease();
        if is_current { Some(self.catalog.read()) } else { None }
    }

    /// This node's copy of the catalog, which may be stale, so never route by it. Hold it by the rules of
    /// [`Self::catalog`].
    pub fn last_known_catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    /// Whether publishes from this node are still crossing a slow link. Those that wait behind them are then not stuck.
    pub fn has_publishes_in_transit(&self) -> bool {
        self.replicas.services.activity.has_publishes_in_transit()
    }

    /// Waits for something that earlier publishes hold up. Returns `None` after
    /// [`QUORUM_TIMEOUT`](crate::QUORUM_TIMEOUT), not counting the time for which publishes are in transit.
    pub async fn await_turn<F: Future>(&self, turn: F) -> Option<F::Output> {
        self.replicas.services.activity.wait_behind_publishes(turn).await
    }

    /// Waits until [`Self::catalog`] returns the catalog.
    pub async fn await_catalog(&self) -> Result<(), Unavailable> {
        let current = async {
            self.is_announced.cancelled().await;
            self.context.node.await_lease().await;
        };
        with_quorum_timeout(current).await.map_err(|_| self.catalog.session().unavailable())
    }

    /// Ticks after this node has applied changes to the catalog.
    pub fn catalog_changes(&self) -> watch::Receiver<u64> {
        self.catalog.changes()
    }

    /// Changes the catalog. The command is on its way once this is called, and takes effect sooner or later even if
    /// the future is dropped or fails. The future resolves when no node can route by the old catalog any more.
    pub fn change(&self, command: Command) -> impl Future<Output = Result<Outcome, Unavailable>> + Send + use<> {
        let context = self.context.clone();
        let catalog = self.catalog.clone();
        let call = catalog.session().call(command);
        async move {
            let Reply::Applied(Some(Applied { index, outcome, reviews })) = call.await? else {
                unreachable!("the catalog is never deleted, and answers every command");
            };
            let unavailable = |_| catalog.session().unavailable();
            with_quorum_timeout(context.node.await_applied_everywhere(index)).await.map_err(unavailable)?;
            if !reviews.is_empty() {
                with_quorum_timeout(review::await_end(&context, &catalog, &reviews)).await.map_err(unavailable)?;
            }
            Ok(outcome)
        }
    }

    /// Whether this node has submitted changes to the catalog that are yet to be answered.
    pub fn has_pending_changes(&self) -> bool {
        self.catalog.session().has_pending()
    }

    /// Waits until no node can route by an older catalog than this node has now. It writes nothing, and asks nobody
    /// unless the catalog has changed since the last call.
    pub async fn await_catalog_everywhere(&self) -> Result<(), Unavailable> {
        let applied = self.context.node.await_applied_everywhere(self.catalog.index());
        with_quorum_timeout(applied).await.map_err(|_| self.catalog.session().unavailable())
    }

    /// The queues under this node's lead that end by themselves, because they expire or lose their last consumer.
    pub fn ended_queues(&self) -> broadcast::Receiver<Arc<QueueRecord>> {
        self.replicas.services.ended_queues.subscribe()
    }

    /// Opens an inbox for replies that need no queue.
    pub fn open_reply_inbox(&self, mailbox: &Mailbox) -> ReplyInbox {
        ReplyInbox::open(&self.replies, mailbox)
    }

    /// Sends a reply at once. It is dropped if the inbox is closed, out of reach or far behind.
    pub fn reply(&self, to: ReplyAddress, bytes: Bytes) {
        self.replies.send(to, bytes);
    }

    /// Asks whether a reply inbox is open. It counts as closed if its node does not answer within seconds.
    pub async fn is_listening(&self, address: ReplyAddress) -> bool {
        self.replies.is_open(address).await
    }

    /// A handle on a queue: one lock and a map look-up. It may be called while the catalog is held.
    pub fn queue(&self, record: &QueueRecord) -> QueueHandle {
        self.replicas.open(record)
    }

    /// Waits until the `owner` of an exclusive queue has answered, or this node's catalog no longer has the queue.
    pub async fn await_owner(&self, queue: QueueId, owner: Origin) -> Result<(), Unavailable> {
        owners::await_owner(&self.replicas.services, queue, owner).await
    }

    /// Where a replicated queue should live, with the `usual` locator unless the queue asks for another. A `leader`
    /// overrides both, if it is fit to lead. The catalog must not be held.
    pub async fn place(
        &self,
        vhost: &str,
        name: &str,
        arguments: &Table,
        usual: Locator,
        leader: Option<NodeId>,
    ) -> Home {
        self.placement.place(vhost, name, arguments, usual, leader).await
    }

    /// Where the hidden queue of a delayed exchange should live.
    pub fn place_hidden(&self) -> Home {
        self.placement.place_hidden()
    }

    /// This node's replica of a queue, if it has one.
    pub fn replica(&self, id: QueueId) -> Option<QueueReplica> {
        self.replicas.replica(id)
    }

    /// All of this node's replicas of queues, hidden ones included.
    pub fn replicas(&self) -> Vec<QueueReplica> {
        self.replicas.all().collect()
    }

    /// The queues that have changed under this node's lead since the last call, or whose lead it has gained or lost. So
    /// the code that samples rates need not visit idle queues. A queue whose lead was gained has its statistics as they
    /// were at that moment. There can be only one caller.
    pub fn take_changed(&self) -> BTreeMap<QueueId, QueueStats> {
        self.replicas.take_changed()
    }

    /// Registers this node's handler for one type of request. Call it once for each type.
    pub fn answer<Q: Rpc, A>(&self, answer: impl Fn(Q) -> A + Send + Sync + 'static)
    where
        A: Future<Output = Q::Answer> + Send + 'static,
    {
        self.rpc.answer(answer);
    }

    /// Asks one node, which may be this one.
    pub async fn ask<Q: Rpc>(&self, node: NodeId, request: &Q) -> Result<Q::Answer, RpcError> {
        self.rpc.ask(node, request).await
    }

    /// Asks all nodes at once, this one included.
    pub async fn ask_all<Q: Rpc>(&self, request: &Q) -> RpcAnswers<Vec<(NodeId, Q::Answer)>> {
        self.rpc.ask_all(request).await
    }

    /// The cluster version. It never falls.
    pub fn version(&self) -> Version {
        self.context.codec.version()
    }

    /// Refuses a feature by name, unless the cluster has the version that it needs.
    pub fn require(&self, needed: Version, feature: &str) -> Result<(), UpgradePending> {
        UpgradePending::check(&self.context, needed, feature)
    }
}
