//! One node: its data directory, its peers, and the groups that it holds replicas of.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use warren_proto::peer::{self as wire, reply, request};

use crate::fs::FileSystem;
use crate::group::{self, Condition, Group, Local, Replica, Seat};
use crate::health::{self, Health};
use crate::identity::{Identity, damaged_logs};
use crate::lease::{Barrier, Lease, Moment};
use crate::log::{Log, Sizes, Threads};
use crate::peer::{self, Gateway, Note, Peers, View};
use crate::{Alarm, Fuse, GroupId, Machine, NodeId, StartError, election};

/// How many snapshots this node sends at once.
const TRANSFERS_MAX: usize = 4;
/// How long a stopping node tries to hand its groups over.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(2);

/// Ample time to open the empty replicas of all groups.
const DISCARD_PAUSE: Duration = Duration::from_secs(5);

/// What a node needs to know to start.
pub struct Settings {
    /// How people and error texts refer to this node.
    pub name: String,
    /// Its data directory.
    pub fs: Arc<dyn FileSystem>,
    /// Without it the node stands alone.
    pub peering: Option<Peering>,
    /// Below this much free space, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
}

/// How a node reaches the others.
pub struct Peering {
    /// Where they reach this one.
    pub listener: TcpListener,
    /// `host:port` of each founder; it may include this node.
    pub peers: Vec<String>,
    /// The same on all nodes.
    pub secret: String,
}

/// Receives the notes of other nodes. It must not block.
pub type Inbox = Box<dyn Fn(NodeId, GroupId, Note) + Send + Sync>;

/// A running node. Dropping it ends its tasks; [`Self::stop`] does so with care.
pub struct Node {
    pub(crate) core: Arc<Core>,
    gateway: Option<Arc<Gateway>>,
    threads: Mutex<Option<Threads>>,
    _cancel: DropGuard,
}

/// What all parts of a node share.
pub(crate) struct Core {
    pub(crate) id: NodeId,
    pub(crate) identity: Mutex<Identity>,
    fs: Arc<dyn FileSystem>,
    pub(crate) log: Log,
    pub(crate) peers: Peers,
    pub(crate) fuse: Fuse,
    pub(crate) tasks: Tasks,
    pub(crate) lease: watch::Sender<Lease>,
    pub(crate) seats: RwLock<BTreeMap<GroupId, Arc<Seat>>>,
    /// The replicas that run. A seat has none while it is condemned.
    pub(crate) replicas: RwLock<BTreeMap<GroupId, Arc<Replica>>>,
    pub(crate) locals: Mutex<BTreeMap<GroupId, Arc<Local>>>,
    pub(crate) inbox: OnceLock<Inbox>,
    /// Some group may have lost its leader.
    pub(crate) unsettled: Notify,
    pub(crate) leaving: CancellationToken,
    pub(crate) transfers: Semaphore,
    pub(crate) health: Health,
}

/// Owns a node's tasks, and ends them all at once.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    cancel: CancellationToken,
}

impl Tasks {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.cancel.clone().run_until_cancelled_owned(task));
    }

    pub(crate) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.cancel.clone().cancelled_owned()
    }
}

impl Core {
    pub(crate) fn replica(&self, group: GroupId) -> Option<Arc<Replica>> {
        self.replicas.read().get(&group).cloned()
    }

    pub(crate) fn seat(&self, group: GroupId) -> Option<Arc<Seat>> {
        self.seats.read().get(&group).cloned()
    }

    pub(crate) fn all_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().cloned().collect()
    }

    /// The last index in this node's log of the root group, unless that may lack what it once held.
    pub(crate) fn root_index(&self) -> Option<u64> {
        self.seat(GroupId::ROOT).filter(|root| root.condition() == Condition::Whole)?;
        self.log.inspect(GroupId::ROOT, |root| Some(root.last_entry()?.index)).flatten()
    }

    /// Deletes logs that were given up, once every group has shown that it has a quorum without them.
    async fn discard_when_covered(self: Arc<Self>, folders: Vec<String>) {
        loop {
            tokio::time::sleep(DISCARD_PAUSE).await;
            if self.seats.read().values().all(|seat| seat.condition() >= Condition::Learning) {
                break;
            }
        }
        let discard = move || folders.iter().try_for_each(|folder| self.fs.discard(folder));
        match tokio::task::spawn_blocking(discard).await.map_err(io::Error::from).flatten() {
            Ok(()) => tracing::info!("the other nodes hold everything, so the damaged log has been deleted"),
            Err(error) => tracing::warn!("{error}"),
        }
    }

    /// Waits until the root group has applied `index`, then tells how long earlier grants to others can last.
    pub(crate) async fn await_root(&self, index: u64) -> wire::Applied {
        let _ = self.lease.subscribe().wait_for(|lease| lease.has_applied(index)).await;
        wire::Applied { lease_ms: self.peers.grants_left().collect() }
    }
}

impl Node {
    /// Opens the data directory. A new node then waits for all other founders, however long that takes.
    /// It takes no part in its cluster until [`Self::serve`].
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        Self::start_with(settings, Sizes::default()).await
    }

    pub(crate) async fn start_with(settings: Settings, sizes: Sizes) -> Result<Self, StartError> {
        let Settings { name, fs, peering, disk_free_bytes_min } = settings;
        let keys = peering.as_ref().map(|peering| peer::Keys::derive(&peering.secret)).transpose()?;
        let (opening, has_peers) = (fs.clone(), peering.is_some());
        let opened = tokio::task::spawn_blocking(move || Identity::boot(&opening, sizes, has_peers)).await;
        let (mut identity, log) = opened.map_err(io::Error::from)??;
        let (tasks, fuse) = (Tasks::default(), Fuse::default());
        let cancel = tasks.cancel.clone().drop_guard();

        let gateway = peering.zip(keys).map(|(peering, keys)| Gateway::open(&identity, &name, peering, keys, &tasks));
        match (identity.founders.len(), &gateway) {
            (0, None) => identity.founders.extend([(identity.node, name.clone())]),
            (0, Some(gateway)) => identity.founders = gateway.found().await,
            (1, Some(gateway)) if gateway.lists_others() => return Err(StartError::StandsAlone),
            (nodes @ 2.., None) => return Err(StartError::NeedsPeers(nodes)),
            _ => {}
        }
        log.with_reserve(|| identity.store(&*fs))?;
        if let Some(gateway) = &gateway {
            gateway.declare_founded(&identity.founders);
        }

        let threads = Mutex::new(Some(log.start(&fuse)?));
        let core = Arc::new(Core {
            id: identity.node,
            peers: Peers::new(&identity, name),
            lease: watch::Sender::new(Lease::new(identity.founders.len())),
            seats: RwLock::default(),
            replicas: RwLock::default(),
            locals: Mutex::default(),
            inbox: OnceLock::new(),
            unsettled: Notify::new(),
            leaving: CancellationToken::new(),
            transfers: Semaphore::new(TRANSFERS_MAX),
            health: Health::new(disk_free_bytes_min),
            identity: Mutex::new(identity),
            fs,
            log,
            fuse,
            tasks,
        });
        Ok(Self { core, gateway, threads, _cancel: cancel })
    }

    /// Links up with the peers, and starts elections and checkpoints. Open the stored groups first.
    pub fn serve(&self, inbox: Inbox) {
        let core = &self.core;
        assert!(core.inbox.set(inbox).is_ok(), "a node is served once");
        core.tasks.spawn(peer::keep_time(core.clone()));
        core.tasks.spawn(health::keep_watch(core.clone()));
        core.tasks.spawn(election::sweep(core.clone()));
        core.tasks.spawn(election::greet_returning_peers(core.clone()));
        core.tasks.spawn(group::keep_house(core.clone()));
        core.tasks.spawn(group::keep_scrubbing(core.clone()));
        self.gateway.iter().for_each(|gateway| gateway.serve(core));
    }

    #[cfg(test)]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.core
    }

    /// This node.
    pub fn id(&self) -> NodeId {
        self.core.id
    }

    /// Counts the starts of this node.
    pub fn boot(&self) -> u64 {
        self.core.identity.lock().boot
    }

    /// Milliseconds since the Unix epoch, by the median of the members' wall clocks. It can step either way, but only
    /// if most of them do, or if the earlier of two does.
    pub fn now(&self) -> u64 {
        self.core.peers.now(self.core.id)
    }

    /// Why publishers on this node should be held: it is low on memory itself, or too few nodes have room.
    pub fn alarm(&self) -> watch::Receiver<Option<Alarm>> {
        self.core.health.alarm.subscribe()
    }

    /// Raises or clears this node's memory alarm.
    pub fn set_low_on_memory(&self, low: bool) {
        self.core.health.set_low_on_memory(low);
    }

    /// Says that every group that was made before this boot, and still exists, has at most this id.
    /// A node that has lost its log needs to know, to tell the groups that it has forgotten from new ones.
    pub async fn groups_known_up_to(&self, last: GroupId) {
        let core = self.core.clone();
        let bound = move || {
            let mut identity = core.identity.lock().clone();
            if identity.bound_the_loss(last) {
                core.log.with_reserve(|| identity.store(&*core.fs))?;
                *core.identity.lock() = identity;
            }
            damaged_logs(&*core.fs)
        };
        match tokio::task::spawn_blocking(bound).await.map_err(io::Error::from).flatten() {
            Ok(folders) if folders.is_empty() => {}
            Ok(folders) => self.spawn(self.core.clone().discard_when_covered(folders)),
            Err(error) => self.core.fuse.blow(error),
        }
    }

    /// Blows when the node must stop.
    pub fn fuse(&self) -> &Fuse {
        &self.core.fuse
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
    pub fn send(&self, to: NodeId, group: GroupId, note: Note) {
        if let Some(link) = self.core.peers.link(to) {
            link.post(wire::Request { group: group.0, kind: Some(request::Kind::Note(note)), ..Default::default() });
        }
    }

    /// Starts this node's replica of a group. If the log does not have it yet, the group is new: `founders` are its
    /// members, and the first of them will lead it first.
    pub async fn open(&self, id: GroupId, founders: &[NodeId], machine: Box<dyn Machine>) -> io::Result<Group> {
        Seat::open(&self.core, id, founders, machine).await.map(Group::from)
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

    /// Whether this node has applied every change to the root group for which [`Self::spread`] has returned anywhere.
    pub fn has_lease(&self) -> bool {
        self.core.lease.borrow().holds(Moment::now())
    }

    /// Waits for [`Self::has_lease`].
    pub async fn await_lease(&self) {
        let _ = self.core.lease.subscribe().wait_for(|lease| lease.holds(Moment::now())).await;
    }

    /// Waits until this node has applied the root group's entry at `index`.
    pub async fn await_applied(&self, index: u64) {
        self.core.await_root(index).await;
    }

    /// Waits until this node has applied the root group's committed entry at `index`, and every other has too or has
    /// lost its lease.
    pub async fn spread(&self, index: u64) {
        let nodes: Vec<_> = self.view().borrow().members().map(|(node, _)| node).collect();
        let mut barrier = Barrier::new(nodes.iter().copied(), Instant::now());
        let ask = async |node| {
            if node == self.core.id {
                return Some((node, self.core.await_root(index).await));
            }
            let request = wire::Request { kind: Some(request::Kind::AwaitIndex(index)), ..Default::default() };
            match self.core.peers.link(node)?.ask(request).await? {
                reply::Kind::Applied(applied) => Some((node, applied)),
                _ => None,
            }
        };
        let mut reports: FuturesUnordered<_> = nodes.into_iter().map(ask).collect();
        while let Some(deadline) = barrier.passed_at().filter(|&deadline| deadline > Instant::now()) {
            tokio::select! {
                () = sleep_until(deadline) => {}
                Some(report) = reports.next() => if let Some((node, applied)) = report {
                    let until = |(holder, ms)| (NodeId(holder), Instant::now() + Duration::from_millis(u64::from(ms)));
                    barrier.report(node, applied.lease_ms.into_iter().map(until));
                }
            }
        }
        self.await_applied(index).await;
    }

    /// Hands this node's groups to others, ends its tasks, and writes what is left of its log.
    pub async fn stop(&self) {
        self.core.leaving.cancel();
        let _ = tokio::time::timeout(HAND_OVER_LIMIT, election::hand_over(&self.core)).await;
        self.core.tasks.cancel.cancel();
        self.core.tasks.tracker.close();
        self.core.tasks.tracker.wait().await;
        let replicas = std::mem::take(&mut *self.core.replicas.write());
        for replica in replicas.values() {
            replica.close().await;
        }
        let threads = self.threads.lock().take();
        let _ = tokio::task::spawn_blocking(move || drop(threads)).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Each group refers to the core, which would otherwise never be freed.
        self.core.seats.write().clear();
        self.core.replicas.write().clear();
        self.core.locals.lock().clear();
    }
}
