//! A node's way into its cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLockReadGuard;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::{Catalog, Command, Outcome, QueueRecord};
use warren_machine::{NodeId, Origin, Timestamp};
use warren_raft::{Alarm, Disk, GroupId, Member, Node, NodeStats, Peering, StartError, StopCause};

use crate::catalog::{Applied, CatalogMachine, Replica, Sled, Store, review};
use crate::context::NodeContext;
use crate::group_machine::to_machine_id;
use crate::quorum_timeout::with_quorum_timeout;
use crate::session::{Destination, Reply, Session};
use crate::{
    Mailbox, MessageRewriter, QueueHandle, ReplyAddress, ReplyInbox, Unavailable, leader, placement, replicas, upgrade,
};

pub(crate) const CATALOG_DIRECTORY: &str = "catalog";

/// What a node needs to know to start.
pub struct Settings {
    /// How people and error texts refer to this node.
    pub name: String,
    /// Nodes in one zone may fail together.
    pub zone: Option<String>,
    /// Created if missing, and locked while the node runs.
    pub data_dir: PathBuf,
    /// Without it the node stands alone.
    pub peering: Option<Peering>,
    /// Below this much free space, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Where the memory alarm is raised, if that is known. The node's budgets follow from it.
    pub memory_bytes_max: Option<u64>,
    /// How long it waits before it acts on its own.
    pub waits: Timeouts,
}

/// How long a node waits before it acts on its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    /// How long a node may be down before its replicas are rebuilt on others.
    pub heal_after: Duration,
    /// How long a queue may go unused before its replica is unloaded.
    pub unload_after: Duration,
}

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
    pub(crate) hub: Arc<NodeContext>,
    catalog: CatalogMachine,
    name: Arc<str>,
    /// Set once this node's copy of the catalog knows of this boot.
    arrived: CancellationToken,
}

impl Cluster {
    /// Opens the data directory and starts its replicas. A new node first joins a cluster or founds one.
    pub async fn start(
        Settings { name, zone, data_dir, peering, disk_free_bytes_min, memory_bytes_max, waits }: Settings,
        postmaster: impl MessageRewriter,
    ) -> Result<Self, StartError> {
        let fs = Arc::new(Disk::lock(&data_dir)?);
        let settings = warren_raft::Settings { name, zone, fs, peering, disk_free_bytes_min, memory_bytes_max };
        let node = Node::start(settings).await?;
        let stored = Sled::open(data_dir.join(CATALOG_DIRECTORY), to_machine_id(node.id())).await;
        Self::start_on(node, stored, waits, postmaster).await
    }

    pub(crate) async fn start_on(
        node: Node,
        stored: (impl Store, Option<Replica>),
        waits: Timeouts,
        postmaster: impl MessageRewriter,
    ) -> Result<Self, StartError> {
        let hub = NodeContext::new(node, Box::new(postmaster), waits);
        let nodes: Vec<_> = hub.view.borrow().voters().collect();
        let name = format!("warren-{:08x}", hub.node.cluster() >> 32).into();

        let catalog = CatalogMachine::load(hub.clone(), stored).await;
        let group = hub.node.open_root(Box::new(catalog.clone())).await?;
        let to = Destination::new(GroupId::ROOT, "the catalog".to_owned(), nodes);
        let (inbox, received) = leader::inbox();
        hub.serve(Session::new(hub.clone(), to), inbox, catalog.clone());
        upgrade::start(&hub, group.clone());
        hub.node.spawn(leader::run(hub.clone(), GroupId::ROOT, group.clone(), catalog.clone(), received));
        catalog.go_live().await;
        hub.node.spawn(review::run(hub.clone(), group.clone()));
        placement::start(&hub, &group);
        replicas::start(&hub);

        let cluster = Self { hub, catalog, name, arrived: CancellationToken::new() };
        cluster.hub.node.spawn(cluster.clone().arrive());
        Ok(cluster)
    }

    async fn arrive(self) {
        self.hub.catalog().tell(Command::Arrive(self.origin()));
        let mut changes = self.catalog.changes();
        while !self.catalog.read().has_arrived(self.origin()) && changes.changed().await.is_ok() {}
        // A node that stands alone has nobody to wait for, so its first client finds every feature.
        let stands_alone = self.hub.view.borrow().members().count() == 1;
        if stands_alone {
            upgrade::try_to_raise(&self.hub).await;
        }
        self.hub.queues.drop_moved(&self.hub);
        self.hub.queues.expect_replicas(&self.hub);
        self.arrived.cancel();
        let last_queue = self.catalog.snapshot().queues().map(|queue| queue.id.0).max().unwrap_or_default();
        self.hub.node.groups_known_up_to(GroupId(last_queue)).await;
    }

    /// Resolves when the node must stop because it cannot go on safely.
    pub async fn failed(&self) -> StopCause {
        self.hub.node.fatal().triggered().await
    }

    /// Says that this node is about to close its clients in order to stop, so that their consumers do not count as
    /// having left their queues.
    pub fn begin_stop(&self) {
        self.hub.stopping.cancel();
    }

    /// Hands leaderships over, then stops all tasks and syncs the log. Close the clients first.
    pub async fn stop(&self) {
        self.hub.node.stop().await;
    }

    /// This boot of this node.
    pub fn origin(&self) -> Origin {
        self.hub.origin
    }

    /// A name that is the same on all nodes of the cluster.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Every member, this node included.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.hub.view.borrow().members().map(|(_, it)| NodeStatus { name: it.name.clone(), up: it.up }).collect()
    }

    /// The same by id, with all that this node knows of each.
    pub fn members(&self) -> BTreeMap<NodeId, Member> {
        self.hub.view.borrow().members().map(|(node, it)| (to_machine_id(node), it.clone())).collect()
    }

    /// How this node stands.
    pub fn node_stats(&self) -> NodeStats {
        self.hub.node.node_stats()
    }

    /// Whether so many disks have stalled that the cluster can store nothing.
    pub fn is_stalled(&self) -> bool {
        self.hub.node.is_stalled()
    }

    /// The time of day, as most members have it.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.hub.node.now())
    }

    /// Why publishers on this node should be held, while they should. A queue whose own replicas are short of room says
    /// so through [`QueueHandle::has_room`].
    pub fn alarm(&self) -> watch::Receiver<Option<Alarm>> {
        self.hub.node.alarm()
    }

    /// The unit in which this node's memory is divided.
    pub fn budget_bytes(&self) -> usize {
        self.hub.node.admission().budget_bytes() as usize
    }

    /// Raises or clears this node's memory alarm.
    pub fn set_low_on_memory(&self, low: bool) {
        self.hub.node.set_low_on_memory(low);
    }

    /// The catalog, if it is known to hold every change that any node has acknowledged. Take it once for each batch,
    /// after reading that batch from the socket. Never take it twice at once, nor hold it over an await.
    pub fn catalog(&self) -> Option<RwLockReadGuard<'_, Catalog>> {
        (self.arrived.is_cancelled() && self.hub.node.has_lease()).then(|| self.catalog.read())
    }

    /// The catalog as far as this node has heard, which is no basis for routing. The same rules apply to holding it.
    pub fn last_known_catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    /// Whether messages that were published on this node are taking their time on a link. Those that wait behind them
    /// are not stuck.
    pub fn has_publishes_in_transit(&self) -> bool {
        self.hub.has_publishes_in_transit()
    }

    /// Waits for something that earlier publishes hold up. It gives up after [`QUORUM_TIMEOUT`](crate::QUORUM_TIMEOUT), not counting
    /// the time for which some are in transit.
    pub async fn await_turn<F: Future>(&self, turn: F) -> Option<F::Output> {
        self.hub.await_turn(turn).await
    }

    /// Waits until [`Self::catalog`] has something to give.
    pub async fn await_catalog(&self) -> Result<(), Unavailable> {
        let current = async {
            self.arrived.cancelled().await;
            self.hub.node.await_lease().await;
        };
        with_quorum_timeout(current).await.map_err(|_| self.hub.catalog().unavailable())
    }

    /// Ticks after this node has applied changes to the catalog.
    pub fn catalog_changes(&self) -> watch::Receiver<u64> {
        self.catalog.changes()
    }

    /// Changes the catalog. The command is on its way once this is called, and takes effect sooner or later even if
    /// the future is dropped or fails. The future resolves when no node can route by the old catalog any more.
    pub fn change(&self, command: Command) -> impl Future<Output = Result<Outcome, Unavailable>> + Send + use<> {
        let (hub, call) = (self.hub.clone(), self.hub.catalog().call(command));
        async move {
            let Reply::Applied(Some(Applied { index, outcome, reviews })) = call.await? else {
                unreachable!("the catalog lasts, and answers every command");
            };
            with_quorum_timeout(hub.node.await_applied_everywhere(index))
                .await
                .map_err(|_| hub.catalog().unavailable())?;
            if !reviews.is_empty() {
                with_quorum_timeout(review::await_end(&hub, &reviews))
                    .await
                    .map_err(|_| hub.catalog().unavailable())?;
            }
            Ok(outcome)
        }
    }

    /// Opens a box for replies that need no queue.
    pub fn open_reply_inbox(&self, mailbox: &Mailbox) -> ReplyInbox {
        ReplyInbox::open(&self.hub, mailbox)
    }

    /// Sends a reply at once. It is dropped if the box is closed, out of reach or far behind.
    pub fn reply(&self, to: ReplyAddress, bytes: Bytes) {
        self.hub.replies.send(&self.hub, to, bytes);
    }

    /// Asks whether a reply box is open. One whose node does not answer within seconds is not.
    pub async fn is_listening(&self, address: ReplyAddress) -> bool {
        self.hub.replies.is_open(&self.hub, address).await
    }

    /// A handle on a queue: one lock and a map look-up. It may be called while the catalog is held.
    pub fn queue(&self, record: &QueueRecord) -> QueueHandle {
        QueueHandle(self.hub.queues.open_session(&self.hub, record))
    }
}
