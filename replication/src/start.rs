//! Starts a node: builds its parts from the lowest layer up, joins them, and spawns their tasks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use warren_machine::catalog::Command;
use warren_raft::{Disk, GroupId, Node, Peering, StartError};

use crate::catalog::{self, CatalogMachine, Replica, Sled, Store, review};
use crate::cluster::Cluster;
use crate::context::NodeContext;
use crate::dispatch::{self, Dispatcher};
use crate::ids::to_machine_id;
use crate::placement::Placement;
use crate::queue::QueueServices;
use crate::recovery::RecoverySource;
use crate::replicas::ReplicaTable;
use crate::rewriter::MessageRewriter;
use crate::rpc::RpcService;
use crate::session::{Destination, Session, SessionActivity};
use crate::upgrade::Upgrader;
use crate::{admin, leader};

/// What a node needs to know to start.
pub struct Settings {
    /// How people and error texts refer to this node.
    pub name: String,
    /// Nodes in one zone may fail together.
    pub zone: Option<String>,
    /// Created if missing, and locked while the node runs.
    pub data_dir: PathBuf,
    /// How to reach the other nodes. With `None`, this is a single node.
    pub peering: Option<Peering>,
    /// Below this much free space, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Where the memory alarm is raised, if that is known. The node's budgets follow from it.
    pub memory_bytes_max: Option<u64>,
    /// How long the node waits before it acts on its own.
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

/// A data directory that no other process can use, for as long as this value or a node that was started on it lives.
pub struct LockedDir(Arc<Disk>);

impl LockedDir {
    /// Creates the directory if it is missing, and locks it.
    pub fn new(path: &Path) -> io::Result<Self> {
        Disk::lock(path).map(|disk| Self(Arc::new(disk)))
    }
}

impl Cluster {
    /// Locks the data directory, and starts on it.
    pub async fn start(settings: Settings, rewriter: impl MessageRewriter) -> Result<Self, StartError> {
        Self::start_in(&LockedDir::new(&settings.data_dir)?, settings, rewriter).await
    }

    /// Opens the data directory of `settings`, which is `locked`, and starts its replicas. A new node first joins a
    /// cluster or bootstraps one.
    pub async fn start_in(
        locked: &LockedDir,
        settings: Settings,
        rewriter: impl MessageRewriter,
    ) -> Result<Self, StartError> {
        let Settings { name, zone, data_dir, peering, disk_free_bytes_min, memory_bytes_max, waits } = settings;
        let fs = locked.0.clone();
        let settings = warren_raft::Settings { name, zone, fs, peering, disk_free_bytes_min, memory_bytes_max };
        let node = Node::start(settings).await?;
        let stored = Sled::open(data_dir.join(catalog::DIRECTORY), to_machine_id(node.id())).await;
        Self::start_on(node, stored, waits, rewriter).await
    }

    pub(crate) async fn start_on(
        node: Node,
        stored: (impl Store, Option<Replica>),
        timeouts: Timeouts,
        rewriter: impl MessageRewriter,
    ) -> Result<Self, StartError> {
        let context = NodeContext::new(node);
        let rpc = RpcService::new(context.clone());
        let activity = Arc::new(SessionActivity::default());

        // The catalog replays its log first, since everything else follows it.
        let voters = context.view.borrow().voters().collect();
        let destination = Destination::new(GroupId::ROOT, "the catalog".to_owned(), voters);
        let catalog_session = Session::new(context.clone(), activity.clone(), destination);
        let catalog = CatalogMachine::load(context.clone(), catalog_session.clone(), stored).await;
        let catalog_group = context.node.open_root(Box::new(catalog.clone())).await?;

        let services = QueueServices::new(context.clone(), rpc.clone(), catalog.clone(), activity, Box::new(rewriter));
        let placement = Placement::new(context.clone(), catalog.clone(), timeouts.heal_after);
        let recovery = RecoverySource::new(context.clone(), catalog.clone());
        let replicas = ReplicaTable::new(services.clone(), placement.clone(), recovery.clone(), timeouts.unload_after);
        let replies = services.replies.clone();
        let upgrader = Upgrader::new(context.clone(), rpc.clone(), catalog.clone());

        // Other nodes are heard from here on, so the RPCs that clients depend on are registered first.
        replies.serve();
        replicas.serve();
        recovery.serve(&rpc);
        let (catalog_inbox, catalog_messages) = leader::inbox();
        context.serve(Dispatcher {
            rpc: rpc.clone(),
            replies: replies.clone(),
            catalog_session,
            catalog_inbox,
            replicas: replicas.clone(),
        });
        context.node.spawn(dispatch::tick_sessions(replicas.clone()));

        upgrader.start(catalog_group.clone());
        context.node.spawn(leader::run(
            context.clone(),
            services.settings_rate.clone(),
            GroupId::ROOT,
            catalog_group.clone(),
            catalog.clone(),
            catalog_messages,
        ));
        replicas.follow_catalog().await;
        context.node.spawn(review::run(context.clone(), catalog.clone(), catalog_group.clone()));
        admin::serve(&replicas, &catalog_group);
        placement.start(&catalog_group);
        replicas.start();

        let cluster = Self {
            name: format!("warren-{:08x}", context.node.cluster() >> 32).into(),
            context,
            rpc,
            replies,
            catalog,
            placement,
            replicas,
            is_announced: CancellationToken::new(),
        };
        cluster.context.node.spawn(announce_boot(cluster.clone(), upgrader));
        Ok(cluster)
    }
}

/// Commits this boot to the catalog. Once that is applied here, this node's catalog is newer than the boot, so the node
/// can trust it to say which replicas belong here, and can serve clients.
async fn announce_boot(cluster: Cluster, upgrader: Upgrader) {
    let Cluster { context, catalog, replicas, is_announced, .. } = cluster;
    catalog.session().tell(Command::NodeStarted(context.origin));
    catalog.wait_until(|catalog| catalog.has_started(context.origin)).await;
    // A single node has nobody to wait for, so its first client finds every feature.
    let is_single_node = context.view.borrow().members().count() == 1;
    if is_single_node {
        upgrader.try_to_raise().await;
    }
    replicas.delete_moved();
    replicas.expect_replicas();
    is_announced.cancel();
    replicas.delete_unlisted().await;
    let last_queue = catalog.snapshot().queues().map(|queue| queue.id.0).max().unwrap_or_default();
    context.node.groups_known_up_to(GroupId(last_queue)).await;
}
