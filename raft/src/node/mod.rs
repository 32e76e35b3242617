//! [`Node`]: the crate's public handle, and the top of its layers.
//!
//! `start` opens the data directory, builds each part, and gives it the other parts that it uses. `requests` takes what
//! peers send to the part that answers it. This file has the accessors and the shutdown. Each of the other files adds
//! the public methods for one subject: `groups`, `lease`, `format`, `restore`, `reseed` and `stats`.

mod format;
mod groups;
mod lease;
mod requests;
mod reseed;
mod restore;
mod start;
mod stats;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;
use warren_proto::peer::{self as wire, request};

pub use self::reseed::StoredReplica;
pub use self::stats::NodeStats;
use crate::group::{GroupContext, leadership};
use crate::health::Health;
use crate::identity::IdentityStore;
use crate::lease::Lease;
use crate::log::{Log, Threads, disk_cost};
use crate::peer::{self, PeerContext, Peers, PingThread, Transport};
use crate::restore::RestoreDetector;
use crate::tasks::Tasks;
use crate::{
    Admission, Alarm, FatalSignal, FileSystem, GroupId, LinkPermit, Loads, NodeId, PeerMessage, View, membership,
};

/// How long a stopping node tries to transfer its leaderships.
const TRANSFER_LIMIT: Duration = Duration::from_secs(5);

/// A running node. Dropping it ends its tasks at once. [`Self::stop`] first transfers its leaderships.
pub struct Node {
    id: NodeId,
    cluster: u64,
    /// The highest index for which [`Self::await_applied_everywhere`] has returned.
    applied_everywhere: AtomicU64,
    memory_bytes_max: Option<u64>,
    fs: Arc<dyn FileSystem>,
    log: Log,
    identity: Arc<IdentityStore>,
    restores: Arc<RestoreDetector>,
    peers: Arc<Peers>,
    admission: Arc<Admission>,
    health: Arc<Health>,
    lease: watch::Sender<Lease>,
    fatal: FatalSignal,
    tasks: Tasks,
    groups: Arc<GroupContext>,
    peer_context: Arc<PeerContext>,
    /// `None` for a single node.
    transport: Option<Arc<Transport>>,
    log_threads: Mutex<Option<Threads>>,
    ping_thread: Arc<PingThread>,
    _cancel_tasks: DropGuard,
}

impl Node {
    #[cfg(any(test, feature = "sim"))]
    pub(crate) fn context(&self) -> &Arc<GroupContext> {
        &self.groups
    }

    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// The cluster's id. It is the same on all members, whoever joins or leaves.
    pub fn cluster(&self) -> u64 {
        self.cluster
    }

    /// The boot number, which rises with each start of this node.
    pub fn boot(&self) -> u64 {
        self.identity.lock().boot
    }

    /// Milliseconds since the Unix epoch, by the median of the members' wall clocks. The time can step either way, but
    /// only if most of the clocks do, or the earlier of two.
    pub fn now(&self) -> u64 {
        self.peers.now()
    }

    /// Waits while [`Self::now`] may be far behind. That is so for a ping or two after this machine has slept.
    pub async fn await_time(&self) {
        while self.peers.is_clock_in_doubt() {
            sleep(peer::TICK / 10).await;
        }
    }

    /// Why publishers on this node should be held: this node is low on memory, or too few nodes have room.
    pub fn alarm(&self) -> watch::Receiver<Option<Alarm>> {
        self.health.alarm.subscribe()
    }

    /// The memory limit that the node was started with.
    pub fn memory_bytes_max(&self) -> Option<u64> {
        self.memory_bytes_max
    }

    /// The admission control that every message body passes on its way to a group.
    pub fn admission(&self) -> &Arc<Admission> {
        &self.admission
    }

    /// Whether this node's log could store this much now. Admission ensures that, unless something else fills the disk.
    pub fn can_store(&self, bytes: usize) -> bool {
        disk_cost(bytes as u64, self.log.segment_bytes()) <= self.log.usable_bytes()
    }

    /// Changes the free space below which this node raises its disk alarm.
    pub fn set_disk_free_bytes_min(&self, bytes: u64) {
        self.health.set_disk_free_bytes_min(bytes);
    }

    /// Raises or clears this node's memory alarm.
    pub fn set_low_on_memory(&self, low: bool) {
        self.health.set_low_on_memory(low);
    }

    /// Removes a node from the cluster for good, whatever groups it is in. Returns false if that took too long for want
    /// of a quorum, in which case it may still happen.
    pub async fn remove_node(&self, node: NodeId) -> bool {
        membership::remove_node(&self.groups, node).await
    }

    /// Whether this node has been removed from the cluster. It stops with a fatal error two seconds later.
    pub fn is_removed(&self) -> bool {
        self.peers.removed.is_cancelled()
    }

    /// Admits loads and elections.
    pub fn loads(&self) -> &Loads {
        &self.groups.loads
    }

    /// The signal that the node must stop.
    pub fn fatal(&self) -> &FatalSignal {
        &self.fatal
    }

    /// Who the members are, and which of them answer.
    pub fn view(&self) -> watch::Receiver<View> {
        self.peers.view()
    }

    /// Runs a task until it ends or the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Sends a peer message to another node. The message is lost if their link is down or breaks, which the [`View`]
    /// shows on both nodes.
    pub fn send(&self, to: NodeId, group: GroupId, message: PeerMessage) {
        if let Some(link) = self.peers.link_for_messages(to) {
            link.post(wire::Request {
                group: group.0,
                kind: Some(request::Kind::Message(message)),
                ..Default::default()
            });
        }
    }

    /// Waits for room to read bodies that will be sent to `to`, which may be this node. Keep the permit for as long as
    /// the bodies are in memory.
    pub async fn permit_for_message(&self, to: NodeId, group: GroupId, bytes: usize) -> LinkPermit {
        self.peers.permit_for_message(to, group, bytes).await
    }

    /// Whether an answer from `leader`, which may be this node, can be late only because bytes of the group are still
    /// on their way: to that node, from there to the followers, or back.
    pub fn is_in_transit(&self, leader: NodeId, group: GroupId) -> bool {
        self.peers.is_in_transit(leader, group)
    }

    /// Waits until all that has been applied so far would be applied again after a power cut.
    pub async fn flush(&self) -> io::Result<()> {
        self.log.flush().await
    }

    /// Gives up this node's lease, transfers its leaderships, ends its tasks, and writes what is left of its log.
    pub async fn stop(&self) {
        let leave = async {
            tokio::join!(self.release_lease(), leadership::transfer_all_leaderships(&self.groups));
            // The pongs say only now that this node is unfit, since the elections that they start would race with the
            // transfers.
            self.groups.leaving.cancel();
            // After the next pong all peers know. One of them may have transferred a leadership to this node before
            // that.
            sleep(peer::TICK).await;
            leadership::transfer_all_leaderships(&self.groups).await;
        };
        if self.peers.with_view(|view| view.members().count() > 1) {
            let _ = timeout(TRANSFER_LIMIT, leave).await;
        }
        self.groups.leaving.cancel();
        self.tasks.cancel.cancel();
        self.tasks.tracker.close();
        self.tasks.tracker.wait().await;
        self.ping_thread.stop();
        let replicas = std::mem::take(&mut *self.groups.replicas.write());
        for replica in replicas.values() {
            replica.close().await;
        }
        if let Err(error) = self.restores.store().await {
            tracing::warn!("cannot store the history: {error}");
        }
        let threads = self.log_threads.lock().take();
        let _ = tokio::task::spawn_blocking(move || drop(threads)).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Each group refers to the context that holds it, so neither would be freed otherwise.
        self.groups.slots.write().clear();
        self.groups.replicas.write().clear();
        self.groups.locals.lock().clear();
    }
}
