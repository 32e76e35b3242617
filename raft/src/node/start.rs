//! Starts a node. This is the one file that builds all the parts and joins them.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::restore::{persist_history, store_for_next_boot};
use crate::fs::retry_while_disk_full;
use crate::group::{self, ElectionChecks, GroupContext, GroupSet, ReadGrants, leadership};
use crate::health::Health;
use crate::identity::{ClusterInfo, Identity, IdentityStore, check_marker_files};
use crate::lease::Lease;
use crate::log::{Log, Sizes};
use crate::peer::{self, PeerContext, Peers, PingThread, Transport};
use crate::restore::RestoreDetector;
use crate::tasks::Tasks;
use crate::view::NodeInfo;
use crate::{Admission, FatalSignal, GroupOwner, Loads, Node, PROTOCOL, Settings, StartError, election, membership};

/// How many snapshots this node sends at once.
const SNAPSHOTS_MAX: usize = 4;

/// A node whose data directory is open, and which belongs to a cluster.
struct Booted {
    identity: Identity,
    log: Log,
    restores: Arc<RestoreDetector>,
    transport: Option<Arc<Transport>>,
    tasks: Tasks,
    cancel_tasks: DropGuard,
}

impl Node {
    /// Opens the data directory. A new node then joins a cluster or bootstraps one, however long that takes.
    /// The node takes no part in its cluster until [`Self::serve`] is called.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        Self::start_with(settings, Sizes::default()).await
    }

    pub(crate) async fn start_with(settings: Settings, sizes: Sizes) -> Result<Self, StartError> {
        let ping_thread = if settings.peering.is_some() { PingThread::start()? } else { PingThread::none() };
        let node = Self::start_without_log_threads(settings, sizes, ping_thread).await?;
        *node.log_threads.lock() = Some(node.log.start(&node.fatal)?);
        Ok(node)
    }

    /// Boots again for as long as a peer shows that the data directory was restored from an older copy.
    pub(crate) async fn start_without_log_threads(
        settings: Settings,
        sizes: Sizes,
        ping_thread: PingThread,
    ) -> Result<Self, StartError> {
        let ping_thread = Arc::new(ping_thread);
        loop {
            let booted = boot(settings.clone(), sizes, &ping_thread).await?;
            let node = Self::assemble(booted, &settings, ping_thread.clone());
            // Each member that knows of a restore gets to say so before any replica here answers a request.
            if let Some(transport) = &node.transport
                && !node.stored_groups().is_empty()
            {
                transport.greet_members(&node.peers).await;
            }
            if !node.restores.is_halted() {
                return Ok(node);
            }
            let store = || store_for_next_boot(&node.restores, &node.peers, &node.identity);
            retry_while_disk_full(|| async { Ok(store().await?) }).await?;
        }
    }

    /// Builds the parts, from the lowest layer up.
    fn assemble(booted: Booted, settings: &Settings, ping_thread: Arc<PingThread>) -> Self {
        let Booted { identity, log, restores, transport, tasks, cancel_tasks } = booted;
        let memory_bytes_max = settings.memory_bytes_max;
        let id = identity.node;
        let cluster = identity.cluster.expect("a node that has members has a cluster");
        let fatal = FatalSignal::default();
        let leaving = CancellationToken::new();
        let lease = watch::Sender::new(Lease::new());
        let peers = Arc::new(Peers::new(&identity, memory_bytes_max));
        let identity = IdentityStore::new(identity, settings.fs.clone(), log.clone());
        let admission = Admission::new(memory_bytes_max, log.segment_bytes(), peers.view());
        let health = Health::new(
            log.clone(),
            peers.clone(),
            identity.clone(),
            restores.clone(),
            admission.clone(),
            settings.disk_free_bytes_min,
        );
        let groups = Arc::new(GroupContext {
            id,
            identity: identity.clone(),
            log: log.clone(),
            peers: peers.clone(),
            health: health.clone(),
            restores: restores.clone(),
            lease: lease.clone(),
            loads: Loads::new(memory_bytes_max),
            fatal: fatal.clone(),
            tasks: tasks.clone(),
            leaving: leaving.clone(),
            owner: OnceLock::new(),
            slots: RwLock::default(),
            replicas: RwLock::default(),
            locals: Mutex::default(),
            housekeeping: GroupSet::default(),
            election_checks: ElectionChecks::default(),
            resumable: GroupSet::default(),
            read_grants: ReadGrants::new(),
            elections: AtomicU64::new(0),
            snapshot_permits: Semaphore::new(SNAPSHOTS_MAX),
        });
        let peer_context = Arc::new(PeerContext {
            id,
            cluster,
            identity: identity.clone(),
            peers: peers.clone(),
            log: log.clone(),
            restores: restores.clone(),
            admission: admission.clone(),
            lease: lease.clone(),
            leaving,
            tasks: tasks.clone(),
            handler: groups.clone(),
        });
        Self {
            id,
            cluster,
            applied_everywhere: AtomicU64::new(0),
            memory_bytes_max,
            fs: settings.fs.clone(),
            log,
            identity,
            restores,
            peers,
            admission,
            health,
            lease,
            fatal,
            tasks,
            groups,
            peer_context,
            transport,
            log_threads: Mutex::default(),
            ping_thread,
            _cancel_tasks: cancel_tasks,
        }
    }

    /// Links up with the peers, and starts elections and checkpoints. Open the stored groups first.
    pub fn serve(&self, owner: impl GroupOwner) {
        let Self { groups, peers, identity, fatal, tasks, .. } = self;
        assert!(groups.owner.set(Box::new(owner)).is_ok(), "a node is served once");
        peer::start_timers(&self.peer_context, self.ping_thread.runtime());
        tasks.spawn(membership::persist(
            peers.clone(),
            identity.clone(),
            self.fs.clone(),
            self.lease.clone(),
            groups.leaving.clone(),
            fatal.clone(),
        ));
        tasks.spawn(persist_history(self.restores.clone(), peers.clone(), identity.clone(), fatal.clone()));
        tasks.spawn(self.health.clone().monitor());
        tasks.spawn(election::run_scheduler(groups.clone()));
        tasks.spawn(leadership::catch_up_returning_peers(groups.clone()));
        tasks.spawn(leadership::prefer_better_connected(groups.clone()));
        tasks.spawn(group::forward_view_changes(groups.clone()));
        tasks.spawn(group::run_housekeeping(groups.clone()));
        tasks.spawn(group::run_scrub(groups.clone()));
        if let Some(transport) = &self.transport {
            transport.serve(&self.peer_context);
        }
    }
}

/// Opens the data directory, starts to listen for peers, and finds a cluster if the directory has none.
async fn boot(settings: Settings, sizes: Sizes, ping_thread: &PingThread) -> Result<Booted, StartError> {
    let Settings { name, zone, fs, peering, .. } = settings;
    let keys = peering.as_ref().map(|peering| peer::Keys::derive(&peering.secret)).transpose()?;
    check_marker_files(&*fs)?;
    let has_peers = peering.is_some();
    let open = |fs| async move {
        tokio::task::spawn_blocking(move || Identity::boot(&fs, sizes, has_peers)).await.map_err(io::Error::from)?
    };
    let (mut identity, history, log) = retry_while_disk_full(|| open(fs.clone())).await?;
    let restores = RestoreDetector::new(identity.node, identity.boot, history, fs.clone(), log.clone());
    let tasks = Tasks::default();
    let cancel_tasks = tasks.cancel.clone().drop_guard();

    let info = NodeInfo { name, zone, boot: identity.boot, protocol: *PROTOCOL.end(), ..NodeInfo::default() };
    identity.membership.update_node_info(identity.node, &info);
    let transport = peering.zip(keys).map(|(peering, keys)| {
        Transport::open(&identity, &info, peering, keys, &restores, &tasks, ping_thread.runtime().clone())
    });
    match (identity.membership.nodes.len(), &transport) {
        (0, None) => identity.enter(ClusterInfo::alone(identity.node, info)),
        (0, Some(transport)) => identity.enter(transport.join_or_bootstrap().await?),
        (1, Some(transport)) => transport.refuse_other_cluster().await?,
        (nodes @ 2.., None) => return Err(StartError::NeedsPeers(nodes)),
        _ => {}
    }
    retry_while_disk_full(|| async { Ok(log.with_reserve(|| identity.store(&*fs))?) }).await?;
    log.raise_format(identity.format);
    if let Some(transport) = &transport {
        transport.declare(&identity);
    }
    Ok(Booted { identity, log, restores, transport, tasks, cancel_tasks })
}
