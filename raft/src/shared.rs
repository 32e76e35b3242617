//! What all parts of a node share.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::election::{ElectionChecks, Resumable};
use crate::fs::FileSystem;
use crate::group::{Local, Replica, ReplicaPhase, ReplicaSlot};
use crate::health::Health;
use crate::identity::Identity;
use crate::lease::Lease;
use crate::log::Log;
use crate::peer::Peers;
use crate::restore::RestoreDetector;
use crate::{Admission, FatalSignal, GroupId, GroupOwner, Loads, NodeId, ReplicaId};

/// Ample time to open the empty replicas of all groups.
const DISCARD_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Core {
    pub(crate) id: NodeId,
    pub(crate) cluster: u64,
    pub(crate) identity: Mutex<Identity>,
    /// Held while the identity is stored.
    pub(crate) amending: Mutex<()>,
    pub(crate) next_incarnation: AtomicU64,
    pub(crate) fs: Arc<dyn FileSystem>,
    pub(crate) log: Log,
    pub(crate) peers: Peers,
    pub(crate) fatal: FatalSignal,
    pub(crate) tasks: Tasks,
    pub(crate) lease: watch::Sender<Lease>,
    pub(crate) slots: RwLock<BTreeMap<GroupId, Arc<ReplicaSlot>>>,
    /// The replicas that run. A seat has none while it is condemned.
    pub(crate) replicas: RwLock<BTreeMap<GroupId, Arc<Replica>>>,
    pub(crate) locals: Mutex<BTreeMap<GroupId, Arc<Local>>>,
    pub(crate) owner: OnceLock<Box<dyn GroupOwner>>,
    pub(crate) election_checks: ElectionChecks,
    pub(crate) resumable: Resumable,
    pub(crate) loads: Loads,
    pub(crate) leaving: CancellationToken,
    pub(crate) transfers: Semaphore,
    pub(crate) health: Health,
    pub(crate) admission: Arc<Admission>,
    /// Where the memory alarm is raised, if that is known.
    pub(crate) memory_bytes_max: Option<u64>,
    pub(crate) restores: Arc<RestoreDetector>,
}

/// Owns a node's tasks, and ends them all at once.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) tracker: TaskTracker,
    pub(crate) cancel: CancellationToken,
}

impl Tasks {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.cancel.clone().run_until_cancelled_owned(task));
    }

    pub(crate) fn spawn_on(&self, task: impl Future<Output = ()> + Send + 'static, runtime: &Handle) {
        self.tracker.spawn_on(self.cancel.clone().run_until_cancelled_owned(task), runtime);
    }

    pub(crate) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.cancel.clone().cancelled_owned()
    }
}

impl Core {
    pub(crate) fn replica(&self, group: GroupId) -> Option<Arc<Replica>> {
        self.replicas.read().get(&group).cloned()
    }

    pub(crate) fn slot(&self, group: GroupId) -> Option<Arc<ReplicaSlot>> {
        self.slots.read().get(&group).cloned()
    }

    pub(crate) fn owner(&self) -> &dyn GroupOwner {
        &**self.owner.get().expect("links are admitted, and the scrub starts, only once the node is served")
    }

    /// Has the replica loaded now, if it is not. The future waits for that.
    pub(crate) fn load(&self, group: GroupId) -> impl Future<Output = ()> + use<> {
        let loaded = self.replica(group).is_none().then(|| self.owner().load(group)).flatten();
        async {
            if let Some(loaded) = loaded {
                loaded.cancelled_owned().await;
            }
        }
    }

    pub(crate) fn all_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().cloned().collect()
    }

    /// A name above all that this node has had in any group, even those that it has forgotten.
    pub(crate) fn new_incarnation(&self) -> ReplicaId {
        ReplicaId { node: self.id, incarnation: self.next_incarnation.fetch_add(1, Ordering::Relaxed) }
    }

    /// Whether [`Self::new_incarnation`] has given out this name since the node started.
    pub(crate) fn is_of_this_boot(&self, name: ReplicaId) -> bool {
        name.incarnation >> 32 == self.identity.lock().boot
    }

    /// Changes the identity, on disk first.
    pub(crate) async fn update_identity(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Identity) + Send + 'static,
    ) -> io::Result<()> {
        let core = self.clone();
        let amend = move || {
            let _alone = core.amending.lock();
            let mut identity = core.identity.lock().clone();
            change(&mut identity);
            if identity != *core.identity.lock() {
                core.log.with_reserve(|| identity.store(&*core.fs))?;
                *core.identity.lock() = identity;
            }
            Ok(())
        };
        tokio::task::spawn_blocking(amend).await?
    }

    /// Deletes logs that were given up, once every group has shown that it has a quorum without them.
    pub(crate) async fn discard_when_covered(self: Arc<Self>, folders: Vec<String>) {
        loop {
            sleep(DISCARD_PAUSE).await;
            if self.slots.read().values().all(|slot| slot.phase() >= ReplicaPhase::Learning) {
                break;
            }
        }
        let discard = move || folders.iter().try_for_each(|folder| self.fs.discard(folder));
        match tokio::task::spawn_blocking(discard).await.map_err(io::Error::from).flatten() {
            Ok(()) => tracing::info!("the other nodes hold everything, so the damaged log has been deleted"),
            Err(error) => tracing::warn!("{error}"),
        }
    }
}
