//! The table of this node's groups, and the parts of the node that they use.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::{ElectionChecks, GroupSet, Local, ReadGrants, Replica, ReplicaSlot};
use crate::health::Health;
use crate::identity::IdentityStore;
use crate::lease::Lease;
use crate::log::Log;
use crate::peer::Peers;
use crate::restore::RestoreDetector;
use crate::tasks::Tasks;
use crate::{FatalSignal, GroupId, Loads, NodeId, PeerMessage};

/// The layer above Raft, which opens a node's groups. Neither method may block.
pub trait GroupOwner: Send + Sync + 'static {
    /// Receives a peer message from another node.
    fn receive(&self, from: NodeId, group: GroupId, message: PeerMessage);

    /// Starts to open a group if it is unloaded. The token is cancelled once the group is open.
    fn load(&self, group: GroupId) -> Option<CancellationToken>;
}

/// What all groups on one node share.
pub(crate) struct GroupContext {
    /// This node.
    pub(crate) id: NodeId,
    pub(crate) identity: Arc<IdentityStore>,
    pub(crate) log: Log,
    pub(crate) peers: Arc<Peers>,
    pub(crate) health: Arc<Health>,
    pub(crate) restores: Arc<RestoreDetector>,
    pub(crate) lease: watch::Sender<Lease>,
    pub(crate) loads: Loads,
    pub(crate) fatal: FatalSignal,
    pub(crate) tasks: Tasks,
    /// Cancelled when this node begins to stop, or is removed. No replica campaigns after that.
    pub(crate) leaving: CancellationToken,
    pub(crate) owner: OnceLock<Box<dyn GroupOwner>>,
    /// The replicated groups that are loaded.
    pub(crate) slots: RwLock<BTreeMap<GroupId, Arc<ReplicaSlot>>>,
    /// The replicas that are running. A slot has none while it waits for a rebuild.
    pub(crate) replicas: RwLock<BTreeMap<GroupId, Arc<Replica>>>,
    pub(crate) locals: Mutex<BTreeMap<GroupId, Arc<Local>>>,
    /// The groups that may have a checkpoint to take, or entries to purge.
    pub(crate) housekeeping: GroupSet,
    pub(crate) election_checks: ElectionChecks,
    /// The groups that this node led when it unloaded them, or is to lead first, since the view last changed.
    /// `election/resume.rs` lets them skip the pre-vote.
    pub(crate) resumable: GroupSet,
    pub(crate) read_grants: ReadGrants,
    /// How many times a replica here has campaigned.
    pub(crate) elections: AtomicU64,
    /// Bounds the snapshots that are being sent.
    pub(crate) snapshot_permits: Semaphore,
}

impl GroupContext {
    pub(crate) fn replica(&self, group: GroupId) -> Option<Arc<Replica>> {
        self.replicas.read().get(&group).cloned()
    }

    pub(crate) fn slot(&self, group: GroupId) -> Option<Arc<ReplicaSlot>> {
        self.slots.read().get(&group).cloned()
    }

    pub(crate) fn owner(&self) -> &dyn GroupOwner {
        &**self.owner.get().expect("links are admitted, and the scrub starts, only once the node is served")
    }

    /// Starts to load the replica now, unless it is loaded. The future waits for the load.
    pub(crate) fn load(&self, group: GroupId) -> impl Future<Output = ()> + use<> {
        let loaded = if self.replica(group).is_none() { self.owner().load(group) } else { None };
        async {
            if let Some(loaded) = loaded {
                loaded.cancelled_owned().await;
            }
        }
    }

    pub(crate) fn all_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().cloned().collect()
    }
}
