//! The identity file: which node a data directory is, and which cluster it belongs to.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::fs::mirrored::{self, Format};
use crate::fs::{FileSystem, names};
use crate::log::{Log, Sizes};
use crate::restore::History;
use crate::view::{Membership, NodeInfo};
use crate::{GroupId, NodeId, REMOVED_FILE, ReplicaId, StartError, StorageError};

pub(crate) const NAME: &str = "identity";
pub(crate) const DAMAGED_PREFIX: &str = "damaged-";
const UNKNOWN: GroupId = GroupId(u64::MAX);

/// What a node learns of its cluster when it joins or bootstraps one.
pub(crate) struct ClusterInfo {
    pub(crate) cluster: u64,
    pub(crate) initial_members: Vec<NodeId>,
    pub(crate) membership: Membership,
    /// The format that the cluster's members are bound to.
    pub(crate) format: Format,
}

impl ClusterInfo {
    pub(crate) fn bootstrapped_by(membership: Membership) -> Self {
        let initial_members: Vec<_> = membership.nodes.keys().copied().collect();
        let format = membership.nodes.values().map(|info| Format(info.protocol)).min().unwrap_or_default();
        Self { cluster: initial_members.iter().fold(0, |mix, node| mix ^ node.0), initial_members, membership, format }
    }

    pub(crate) fn alone(node: NodeId, info: NodeInfo) -> Self {
        Self::bootstrapped_by(Membership::bootstrapped_by([(node, info)]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) node: NodeId,
    /// Rises with each start. The number is stored before it is used, so no two starts share one.
    pub(crate) boot: u64,
    /// Set once, when the node bootstraps or joins a cluster.
    pub(crate) cluster: Option<u64>,
    /// The cluster's initial members, in order.
    pub(crate) initial_members: Vec<NodeId>,
    /// The cluster's members, as last heard of.
    pub(crate) membership: Membership,
    /// A member had just been removed when the identity was stored, and may still have held its lease.
    pub(crate) has_shrunk: bool,
    /// Set once a log has been lost. This node may have had a replica of any group up to this id.
    pub(crate) forgotten_up_to: Option<GroupId>,
    /// No release that lacks this format may use the directory, or be a peer. It is stored in the file's header.
    #[serde(skip)]
    pub(crate) format: Format,
    /// The format that the cluster was bootstrapped with, if this node took part in that in this boot.
    #[serde(skip)]
    pub(crate) bootstrap_format: Option<Format>,
}

impl Identity {
    pub(crate) fn new() -> Self {
        Self { node: NodeId(rand::random()), ..Self::default() }
    }

    pub(crate) fn enter(&mut self, ClusterInfo { cluster, initial_members, membership, format }: ClusterInfo) {
        self.format = format;
        if membership.index == 0 {
            self.bootstrap_format = Some(format);
        }
        self.cluster = Some(cluster);
        self.initial_members = initial_members;
        self.membership = membership;
    }

    /// Opens a data directory, or sets up an empty one, and numbers this start.
    pub(crate) fn boot(
        fs: &Arc<dyn FileSystem>,
        sizes: Sizes,
        has_peers: bool,
    ) -> Result<(Self, History, Log), StorageError> {
        let mut history = History::read(&**fs)?;
        // The log is made before the identity, so an identity without a log means loss, never a new node.
        let (mut identity, log) = match Self::read(&**fs)? {
            Some(identity) if history.set_aside_diverged_log(&**fs, identity.boot)? => {
                (identity, Log::create(fs.clone(), sizes)?)
            }
            Some(mut identity) => match Log::open(fs.clone(), sizes) {
                Err(damage @ StorageError::Damaged(_)) if has_peers && identity.membership.nodes.len() >= 3 => {
                    identity.forget(&**fs, &damage)?;
                    (identity, Log::create(fs.clone(), sizes)?)
                }
                log => (identity, log?),
            },
            None if Log::was_used(&**fs)? => {
                return Err(StorageError::Damaged("both copies of the identity file are missing".to_owned()));
            }
            None => (Self::new(), Log::create(fs.clone(), sizes)?),
        };
        let last_frame = if identity.has_just_lost_its_log() { None } else { Some(log.last_synced_frame()) };
        identity.boot = history.begin(identity.boot, last_frame);
        log.with_reserve(|| history.store(&**fs))?;
        log.with_reserve(|| identity.store(&**fs))?;
        Ok((identity, history, log))
    }

    /// Whether the node has set its log aside, and has yet to hear which groups it was in.
    pub(crate) fn has_just_lost_its_log(&self) -> bool {
        self.forgotten_up_to == Some(UNKNOWN)
    }

    /// Gives up a log whose damage could concern any group.
    fn forget(&mut self, fs: &dyn FileSystem, damage: &StorageError) -> io::Result<()> {
        let folder = format!("{DAMAGED_PREFIX}{}", self.boot);
        tracing::error!("{damage}; the log is moved to {folder}, and every replica will be rebuilt from the others");
        self.forgotten_up_to = Some(UNKNOWN);
        self.store(fs)?;
        Log::set_aside(fs, &folder)
    }

    pub(crate) fn may_have_forgotten(&self, group: GroupId) -> bool {
        Some(group) <= self.forgotten_up_to
    }

    /// Records that no group above `last` existed before this boot.
    pub(crate) fn limit_forgotten_groups(&mut self, last: GroupId) {
        if self.has_just_lost_its_log() {
            self.forgotten_up_to = Some(last);
        }
    }

    fn read(fs: &dyn FileSystem) -> Result<Option<Self>, StorageError> {
        Ok(mirrored::read(fs, NAME)?.map(|(format, identity)| Self { format, ..identity }))
    }

    pub(crate) fn store(&self, fs: &dyn FileSystem) -> io::Result<()> {
        mirrored::write(fs, NAME, self.format, self)
    }
}

/// Fails if the directory belongs to a removed node, or its recovery is unfinished.
pub(crate) fn check_marker_files(fs: &dyn FileSystem) -> Result<(), StartError> {
    let refusal = |name: String| match name.as_str() {
        REMOVED_FILE => Some(StartError::Removed),
        names::RECOVERY_FOLDER => Some(StartError::Recovering),
        _ => None,
    };
    match fs.list()?.into_iter().find_map(refusal) {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// The folders that hold logs that were set aside.
pub(crate) fn damaged_logs(fs: &dyn FileSystem) -> io::Result<Vec<String>> {
    Ok(fs.list()?.into_iter().filter(|name| names::is_numbered(name, DAMAGED_PREFIX)).collect())
}

/// A running node's [`Identity`], and the means to change it.
pub(crate) struct IdentityStore {
    node: NodeId,
    current: Mutex<Identity>,
    /// Held while the files are written, so that `current` need not be.
    write_lock: Mutex<()>,
    /// Its upper half is the boot number.
    next_incarnation: AtomicU64,
    fs: Arc<dyn FileSystem>,
    log: Log,
}

impl IdentityStore {
    /// `identity` must be what the files hold.
    pub(crate) fn new(identity: Identity, fs: Arc<dyn FileSystem>, log: Log) -> Arc<Self> {
        Arc::new(Self {
            node: identity.node,
            next_incarnation: AtomicU64::new(identity.boot << 32),
            current: Mutex::new(identity),
            write_lock: Mutex::default(),
            fs,
            log,
        })
    }

    /// For reading. Every change goes through [`Self::update`].
    pub(crate) fn lock(&self) -> MutexGuard<'_, Identity> {
        self.current.lock()
    }

    /// Changes the identity on disk, and then in memory.
    pub(crate) async fn update(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Identity) + Send + 'static,
    ) -> io::Result<()> {
        let store = self.clone();
        let write = move || {
            let _writing = store.write_lock.lock();
            let mut identity = store.lock().clone();
            change(&mut identity);
            if identity != *store.lock() {
                store.log.with_reserve(|| identity.store(&*store.fs))?;
                *store.lock() = identity;
            }
            Ok(())
        };
        tokio::task::spawn_blocking(write).await?
    }

    /// A replica id above all that this node has had in any group, even in groups that it has forgotten.
    pub(crate) fn new_incarnation(&self) -> ReplicaId {
        ReplicaId { node: self.node, incarnation: self.next_incarnation.fetch_add(1, Ordering::Relaxed) }
    }

    /// Whether [`Self::new_incarnation`] has given out `replica` since the node started.
    pub(crate) fn is_of_this_boot(&self, replica: ReplicaId) -> bool {
        replica.incarnation >> 32 == self.lock().boot
    }
}
