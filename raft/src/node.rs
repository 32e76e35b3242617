//! One node: its data directory, its peers, and the groups that it holds replicas of.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use warren_proto::peer::{self as wire, request};

use crate::fs::{FileSystem, retry_while_disk_full};
use crate::group::{self, Group, Local, ReplicaSlot};
use crate::health::{self, Health};
use crate::identity::{ClusterInfo, Identity, check_marker_files, damaged_logs};
use crate::lease::Lease;
use crate::log::{Sizes, Threads, disk_cost};
use crate::membership::{self, NodeInfo};
use crate::peer::{self, Network, PeerMessage, Peers, PingThread, Transport, View};
use crate::restore::{self, RestoreDetector};
use crate::shared::{Core, Tasks};
use crate::{Admission, Alarm, FatalSignal, GroupId, Loads, Machine, NodeId, PROTOCOL, StartError, election};

/// How many snapshots this node sends at once.
const TRANSFERS_MAX: usize = 4;
/// How long a stopping node tries to hand its groups over.
const TRANSFER_LIMIT: Duration = Duration::from_secs(5);

/// What a node needs to know to start.
#[derive(Clone)]
pub struct Settings {
    /// How people and error texts refer to this node.
    pub name: String,
    /// Nodes in one zone may fail together.
    pub zone: Option<String>,
    /// Its data directory.
    pub fs: Arc<dyn FileSystem>,
    /// Without it the node stands alone.
    pub peering: Option<Peering>,
    /// Below this much free space, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Where the memory alarm is raised, if that is known. The node's budgets follow from it.
    pub memory_bytes_max: Option<u64>,
}

/// How a node reaches the others.
#[derive(Clone)]
pub struct Peering {
    /// Where they reach this one, and how it calls them.
    pub network: Arc<dyn Network>,
    /// `host:port` of each founder, or of any member. It may include this node, and a name may stand for several.
    pub peers: Vec<String>,
    /// How many nodes it takes to found a cluster, where the peers do not tell.
    pub expect: Option<usize>,
    /// The same on all nodes.
    pub secret: String,
}

/// Whoever opens a node's groups. Neither method may block.
pub trait GroupOwner: Send + Sync + 'static {
    /// Takes a note from another node.
    fn receive(&self, from: NodeId, group: GroupId, message: PeerMessage);

    /// Has a group opened if it is unloaded. The token is set once that is done.
    fn load(&self, group: GroupId) -> Option<CancellationToken>;
}

/// A running node. Dropping it ends its tasks; [`Self::stop`] does so with care.
pub struct Node {
    pub(crate) core: Arc<Core>,
    transport: Option<Arc<Transport>>,
    threads: Mutex<Option<Threads>>,
    ping_thread: Arc<PingThread>,
    _cancel: DropGuard,
}

impl Node {
    /// Opens the data directory. A new node then joins a cluster or founds one, however long that takes.
    /// It takes no part in its cluster until [`Self::serve`].
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        Self::start_with(settings, Sizes::default()).await
    }

    pub(crate) async fn start_with(settings: Settings, sizes: Sizes) -> Result<Self, StartError> {
        let ping_thread = if settings.peering.is_some() { PingThread::start()? } else { PingThread::none() };
        let node = Self::assemble(settings, sizes, ping_thread).await?;
        *node.threads.lock() = Some(node.core.log.start(&node.core.fatal)?);
        Ok(node)
    }

    /// All of a start but the log's threads.
    pub(crate) async fn assemble(
        settings: Settings,
        sizes: Sizes,
        ping_thread: PingThread,
    ) -> Result<Self, StartError> {
        let ping_thread = Arc::new(ping_thread);
        loop {
            let node = Self::assemble_once(settings.clone(), sizes, ping_thread.clone()).await?;
            // Each member that can tell of a restore gets to, before any group here answers another.
            if let Some(transport) = &node.transport
                && !node.stored_groups().is_empty()
            {
                transport.greet_members(&node.core.peers).await;
            }
            if !node.core.restores.is_halted() {
                return Ok(node);
            }
            retry_while_disk_full(|| async { Ok(restore::store_for_next_boot(&node.core).await?) }).await?;
        }
    }

    async fn assemble_once(settings: Settings, sizes: Sizes, ping_thread: Arc<PingThread>) -> Result<Self, StartError> {
        let Settings { name, zone, fs, peering, disk_free_bytes_min, memory_bytes_max } = settings;
        let keys = peering.as_ref().map(|peering| peer::Keys::derive(&peering.secret)).transpose()?;
        check_marker_files(&*fs)?;
        let has_peers = peering.is_some();
        let boot = |fs| async move {
            tokio::task::spawn_blocking(move || Identity::boot(&fs, sizes, has_peers)).await.map_err(io::Error::from)?
        };
        let (mut identity, history, log) = retry_while_disk_full(|| boot(fs.clone())).await?;
        let restores = RestoreDetector::new(identity.node, identity.boot, history, fs.clone(), log.clone());
        let (tasks, fatal) = (Tasks::default(), FatalSignal::default());
        let cancel = tasks.cancel.clone().drop_guard();

        let info = NodeInfo { name, zone, boot: identity.boot, protocol: *PROTOCOL.end(), ..NodeInfo::default() };
        identity.membership.introduce(identity.node, &info);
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

        let peers = Peers::new(&identity, memory_bytes_max);
        let core = Arc::new(Core {
            id: identity.node,
            cluster: identity.cluster.expect("a node with a roster has a cluster"),
            admission: Admission::new(memory_bytes_max, log.segment_bytes(), peers.view()),
            peers,
            lease: watch::Sender::new(Lease::new()),
            next_incarnation: AtomicU64::new(identity.boot << 32),
            amending: Mutex::default(),
            slots: RwLock::default(),
            replicas: RwLock::default(),
            locals: Mutex::default(),
            owner: OnceLock::new(),
            election_checks: election::ElectionChecks::default(),
            resumable: election::Resumable::default(),
            loads: Loads::new(memory_bytes_max),
            leaving: CancellationToken::new(),
            transfers: Semaphore::new(TRANSFERS_MAX),
            health: Health::new(disk_free_bytes_min),
            memory_bytes_max,
            identity: Mutex::new(identity),
            restores,
            fs,
            log,
            fatal,
            tasks,
        });
        Ok(Self { core, transport, threads: Mutex::default(), ping_thread, _cancel: cancel })
    }

    /// Links up with the peers, and starts elections and checkpoints. Open the stored groups first.
    pub fn serve(&self, owner: impl GroupOwner) {
        let core = &self.core;
        assert!(core.owner.set(Box::new(owner)).is_ok(), "a node is served once");
        peer::start_timers(core, self.ping_thread.runtime());
        core.tasks.spawn(membership::keep(core.clone()));
        core.tasks.spawn(restore::keep_stored(core.clone()));
        core.tasks.spawn(health::monitor(core.clone()));
        core.tasks.spawn(election::run_scheduler(core.clone()));
        core.tasks.spawn(election::catch_up_returning_peers(core.clone()));
        core.tasks.spawn(election::prefer_better_connected(core.clone()));
        core.tasks.spawn(group::forward_view_changes(core.clone()));
        core.tasks.spawn(group::run_housekeeping(core.clone()));
        core.tasks.spawn(group::run_scrub(core.clone()));
        self.transport.iter().for_each(|transport| transport.serve(core));
    }

    #[cfg(test)]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.core
    }

    /// This node.
    pub fn id(&self) -> NodeId {
        self.core.id
    }

    /// The same on all members, whoever joins or leaves.
    pub fn cluster(&self) -> u64 {
        self.core.cluster
    }

    /// Rises with each start of this node.
    pub fn boot(&self) -> u64 {
        self.core.identity.lock().boot
    }

    /// Milliseconds since the Unix epoch, by the median of the members' wall clocks. It can step either way, but only
    /// if most of them do, or if the earlier of two does.
    pub fn now(&self) -> u64 {
        self.core.peers.now()
    }

    /// Waits while [`Self::now`] may be far behind. That is so for a ping or two after this machine has slept.
    pub async fn await_time(&self) {
        while self.core.peers.is_clock_in_doubt() {
            sleep(peer::TICK / 10).await;
        }
    }

    /// Why publishers on this node should be held: it is low on memory itself, or too few nodes have room.
    pub fn alarm(&self) -> watch::Receiver<Option<Alarm>> {
        self.core.health.alarm.subscribe()
    }

    /// As in its [`Settings`].
    pub fn memory_bytes_max(&self) -> Option<u64> {
        self.core.memory_bytes_max
    }

    /// What every message body passes on its way to a group.
    pub fn admission(&self) -> &Arc<Admission> {
        &self.core.admission
    }

    /// Whether this node's log could store this much now. Admission sees to that, unless something else fills the disk.
    pub fn can_store(&self, bytes: usize) -> bool {
        disk_cost(bytes as u64, self.core.log.segment_bytes()) <= self.core.log.usable_bytes()
    }

    /// Raises or clears this node's memory alarm.
    pub fn set_low_on_memory(&self, low: bool) {
        self.core.health.set_low_on_memory(low);
    }

    /// Removes a node from the cluster for good, whatever groups it is in. False if that took too long for want of a
    /// quorum, in which case it may still happen.
    pub async fn remove_node(&self, node: NodeId) -> bool {
        membership::remove_node(&self.core, node).await
    }

    /// Whether this node has been removed from the cluster. Its fuse blows two seconds later.
    pub fn is_removed(&self) -> bool {
        self.core.peers.removed.is_cancelled()
    }

    /// Says that every group that was made before this boot, and still exists, has at most this id.
    /// A node that has lost its log needs to know, to tell the groups that it has forgotten from new ones.
    pub async fn groups_known_up_to(&self, last: GroupId) {
        let bound = async {
            let amend = || self.core.update_identity(move |identity| identity.limit_forgotten_groups(last));
            retry_while_disk_full(|| async { Ok(amend().await?) }).await?;
            // If this node has never given up a log, a folder that looks like one is the operator's.
            if self.core.identity.lock().forgotten_up_to.is_none() {
                return Ok(Vec::new());
            }
            let fs = self.core.fs.clone();
            tokio::task::spawn_blocking(move || damaged_logs(&*fs)).await?
        };
        match bound.await {
            Ok(folders) if folders.is_empty() => {}
            Ok(folders) => self.spawn(self.core.clone().discard_when_covered(folders)),
            Err(error) => self.core.fatal.stop_node(error),
        }
    }

    /// Admits loads and elections.
    pub fn loads(&self) -> &Loads {
        &self.core.loads
    }

    /// Blows when the node must stop.
    pub fn fatal(&self) -> &FatalSignal {
        &self.core.fatal
    }

    /// Who the members are, and which of them answer.
    pub fn view(&self) -> watch::Receiver<View> {
        self.core.peers.view()
    }

    /// Runs a task until it ends or the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.core.tasks.spawn(task);
    }

    /// Sends a note to another node. It is lost if their link is down or breaks, which the [`View`] shows on both.
    pub fn send(&self, to: NodeId, group: GroupId, message: PeerMessage) {
        if let Some(link) = self.core.peers.link_for_messages(to) {
            link.post(wire::Request {
                group: group.0,
                kind: Some(request::Kind::Message(message)),
                ..Default::default()
            });
        }
    }

    /// Starts this node's replica of a group. If the log does not have it yet, and this node is among `initial_members`, the
    /// group is new: they are its members, and the first will lead it first. If it is not among them, the replica is
    /// empty and waits for an [`TargetMembers`](crate::TargetMembers) that names it. A node that has once removed a group must never be
    /// given as its founder again.
    pub async fn open(&self, id: GroupId, initial_members: &[NodeId], machine: Box<dyn Machine>) -> io::Result<Group> {
        ReplicaSlot::open(&self.core, id, initial_members, machine).await.map(Group::from)
    }

    /// Starts this node's replica of the root group.
    pub async fn open_root(&self, machine: Box<dyn Machine>) -> io::Result<Group> {
        let initial_members = self.core.identity.lock().initial_members.clone();
        self.open(GroupId::ROOT, &initial_members, machine).await
    }

    /// This node's replica of a group, if it has been opened.
    pub fn group(&self, id: GroupId) -> Option<Group> {
        self.core.slot(id).map(Group::from)
    }

    /// The groups that this node leads, local ones aside.
    pub fn led(&self) -> Vec<GroupId> {
        self.core.all_replicas().iter().filter(|it| it.is_established_leader()).map(|it| it.slot.group).collect()
    }

    /// Starts a group that has no replicas, waits for no sync, and ends with this process.
    pub fn open_local(&self, id: GroupId, machine: Box<dyn Machine>) -> Group {
        Local::open(&self.core, id, machine).into()
    }

    /// The groups that the log holds data of.
    pub fn stored_groups(&self) -> Vec<GroupId> {
        self.core.log.groups()
    }

    /// Stops a group and lets go of all its data.
    pub async fn remove(&self, id: GroupId) {
        group::remove(&self.core, id).await;
    }

    /// Waits until all that has been applied so far would be applied again after a power cut.
    pub async fn flush(&self) -> io::Result<()> {
        self.core.log.flush().await
    }

    /// Gives up this node's lease, hands its groups to others, ends its tasks, and writes what is left of its log.
    pub async fn stop(&self) {
        let leave = async {
            tokio::join!(self.core.release_lease(), election::transfer_all_leaderships(&self.core));
            // Its pongs say so only now, since the elections that they set off would race with the hand-overs.
            self.core.leaving.cancel();
            // By the next pong all know. One may have handed it a group before that.
            sleep(peer::TICK).await;
            election::transfer_all_leaderships(&self.core).await;
        };
        if self.core.peers.with_view(|view| view.members().count() > 1) {
            let _ = timeout(TRANSFER_LIMIT, leave).await;
        }
        self.core.leaving.cancel();
        self.core.tasks.cancel.cancel();
        self.core.tasks.tracker.close();
        self.core.tasks.tracker.wait().await;
        self.ping_thread.stop();
        let replicas = std::mem::take(&mut *self.core.replicas.write());
        for replica in replicas.values() {
            replica.close().await;
        }
        if let Err(error) = self.core.restores.store().await {
            tracing::warn!("cannot store the history: {error}");
        }
        let threads = self.threads.lock().take();
        let _ = tokio::task::spawn_blocking(move || drop(threads)).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Each group refers to the core, which would otherwise never be freed.
        self.core.slots.write().clear();
        self.core.replicas.write().clear();
        self.core.locals.lock().clear();
    }
}
