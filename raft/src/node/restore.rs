//! What a node does after it has lost its log, or was restored from an older copy.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::fs::retry_while_disk_full;
use crate::group::{GroupContext, ReplicaPhase};
use crate::identity::{IdentityStore, damaged_logs};
use crate::log::GroupIndex;
use crate::peer::Peers;
use crate::restore::RestoreDetector;
use crate::{FatalSignal, FileSystem, GroupId, Node};

/// While frames are written, the peers' watermarks are stored this often, and at once when a peer comes or goes.
const STORE_PERIOD: Duration = Duration::from_secs(5);
/// Ample time to open the empty replicas of all groups.
const DISCARD_PAUSE: Duration = Duration::from_secs(5);

impl Node {
    /// 0 until some member has found that it was restored from an older copy. The value rises with each such finding,
    /// by at least the seconds between them. A node hears the new value before it has a link with that member.
    pub fn last_restore(&self) -> u64 {
        self.restores.last_restore().into()
    }

    /// Whether the disk was restored from an older copy, and this group has yet to be opened and compared with its
    /// other replicas.
    pub fn is_unverified(&self, group: GroupId) -> bool {
        self.restores.is_unverified(group)
    }

    /// Names every group that has a replica here, according to a root group that is newer than this boot. A restored
    /// node needs the list to tell when it has verified them all.
    pub fn expect_replicas(&self, groups: impl Iterator<Item = GroupId>) {
        if self.restores.is_verifying() {
            let groups: Vec<_> = groups.chain([GroupId::ROOT]).collect();
            self.restores.limit_unverified_to(groups);
        }
    }

    /// Whether the root group will go on from a state that was kept outside the log, as of the entry at `index`. Ask
    /// before the group is opened.
    pub fn continues_root_from(&self, index: u64) -> bool {
        match self.log.inspect(GroupId::ROOT, GroupIndex::last_entry) {
            // The log has been set aside, perhaps because it had diverged.
            None => !self.is_unverified(GroupId::ROOT),
            // Entries that the log has lost come back only from other nodes.
            Some(last) => last.is_some_and(|last| last.index >= index) || self.peers.members().len() > 1,
        }
    }

    /// Restarts the node as one that was restored from an older copy, on evidence that only the caller can see.
    pub fn report_restore(&self, evidence: &str) {
        self.restores.halt_as_restored(evidence, self.boot());
    }

    /// Says that every group that was made before this boot, and still exists, has an id of at most `last`.
    /// A node that has lost its log needs that bound to tell the groups that it has forgotten from new ones.
    pub async fn groups_known_up_to(&self, last: GroupId) {
        let find_damaged_logs = async {
            let store_bound = || self.identity.update(move |identity| identity.limit_forgotten_groups(last));
            retry_while_disk_full(|| async { Ok(store_bound().await?) }).await?;
            // If this node has never set a log aside, a folder that looks like one is the operator's.
            if self.identity.lock().forgotten_up_to.is_none() {
                return Ok(Vec::new());
            }
            let fs = self.fs.clone();
            tokio::task::spawn_blocking(move || damaged_logs(&*fs)).await?
        };
        match find_damaged_logs.await {
            Ok(folders) if folders.is_empty() => {}
            Ok(folders) => self.spawn(discard_damaged_logs(self.groups.clone(), self.fs.clone(), folders)),
            Err(error) => self.fatal.stop_node(error),
        }
    }
}

/// Deletes logs that were set aside, once every group has shown that it has a quorum without them.
async fn discard_damaged_logs(groups: Arc<GroupContext>, fs: Arc<dyn FileSystem>, folders: Vec<String>) {
    loop {
        sleep(DISCARD_PAUSE).await;
        if groups.slots.read().values().all(|slot| slot.phase() >= ReplicaPhase::Learning) {
            break;
        }
    }
    let discard = move || folders.iter().try_for_each(|folder| fs.discard(folder));
    match tokio::task::spawn_blocking(discard).await.map_err(io::Error::from).flatten() {
        Ok(()) => tracing::info!("the other nodes hold everything, so the damaged log has been deleted"),
        Err(error) => tracing::warn!("{error}"),
    }
}

/// Keeps the history on disk, and restarts the node once the detector has halted it.
pub(super) async fn persist_history(
    detector: Arc<RestoreDetector>,
    peers: Arc<Peers>,
    identity: Arc<IdentityStore>,
    fatal: FatalSignal,
) {
    let mut view = peers.view();
    while !detector.is_halted() {
        let change = async {
            tokio::select! {
                () = detector.urgent_change() => {}
                _ = view.changed() => {}
            }
        };
        let _ = timeout(STORE_PERIOD, change).await;
        let members = view.borrow_and_update().clone();
        detector.retain_members(&members);
        if let Err(error) = detector.store().await {
            tracing::debug!("cannot store the history: {error}");
        }
    }
    // If this write fails, the peers show the next boot the same watermarks again.
    if let Err(error) = store_for_next_boot(&detector, &peers, &identity).await {
        tracing::warn!("cannot store the history: {error}");
    }
    fatal.restart("its data directory has to be compared with the other nodes'");
}

/// Stores what a halted node has learnt: that it was restored, and who the members are now.
pub(super) async fn store_for_next_boot(
    detector: &Arc<RestoreDetector>,
    peers: &Peers,
    identity: &Arc<IdentityStore>,
) -> io::Result<()> {
    let membership = peers.memberships().borrow().clone();
    identity.update(move |identity| identity.membership = membership).await?;
    detector.store().await
}
