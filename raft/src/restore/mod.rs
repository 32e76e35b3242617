//! Detects that this node's disk was restored from an older copy, such as a backup or a snapshot, or has lost a write
//! that it had synced. The node may then have voted, acknowledged entries and used a boot number without knowing so.
//!
//! The disk itself cannot tell, so the other nodes do. Every pong and reply carries the sender's [`Watermark`]. Each
//! node keeps the highest that it has seen of each peer in its [`History`], and shows them in every hello. `history`
//! has those pure rules, and the [`RestoreDetector`] here applies them to a running node.
//!
//! A node that is shown a watermark that its disk never reached takes no further part, records the restore, and
//! restarts. It then has a new boot number, and each of its replicas stays silent until `group/verify.rs` has made up
//! for the loss.

mod history;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::Notify;

use tokio_util::sync::CancellationToken;
use warren_proto::peer::{self as wire, Hello};

pub(crate) use self::history::{History, Watermark};
use crate::fs::{FileSystem, mirrored};
use crate::log::Log;
use crate::{GroupId, NodeId, StorageError, View};

pub(crate) const NAME: &str = "history";
const DIVERGED_PREFIX: &str = "diverged-";

impl History {
    /// Reads the history. A directory without one starts with an empty history. One whose history is damaged counts as
    /// restored.
    pub(crate) fn read(fs: &dyn FileSystem) -> Result<Self, StorageError> {
        match mirrored::read(fs, NAME).map(|found| found.map(|(_, history)| history)) {
            Err(StorageError::Damaged(damage)) => {
                tracing::warn!("{damage}; every replica will be compared with the others");
                let mut history = Self::default();
                history.record_restore(0, SystemTime::now());
                Ok(history)
            }
            read => Ok(read?.unwrap_or_default()),
        }
    }

    /// Moves the log into a folder if the cluster has gone on without it, and tells whether a new one is needed.
    pub(crate) fn set_aside_diverged_log(&self, fs: &dyn FileSystem, last_boot: u64) -> Result<bool, StorageError> {
        // After a crash at this point, the log is the unused one that has replaced the diverged log.
        if self.has_diverged && Log::was_used(fs)? {
            let folder = format!("{DIVERGED_PREFIX}{last_boot}");
            tracing::error!(
                "the log is moved to {folder}, and every replica will be rebuilt from the others. The folder may hold \
                 messages that they lack, and is never deleted"
            );
            Log::set_aside(fs, &folder)?;
        }
        Ok(self.has_diverged)
    }

    /// Numbers this boot. `last_frame` is where the last boot ended, unless its log is lost.
    pub(crate) fn begin(&mut self, last_boot: u64, last_frame: Option<u64>) -> u64 {
        if let Some(frame) = last_frame
            && !self.is_just_restored()
        {
            self.end_boot(Watermark { boot: last_boot, frame });
        }
        self.has_diverged = false;
        self.begin_boot(last_boot, SystemTime::now())
    }

    pub(crate) fn store(&self, fs: &dyn FileSystem) -> io::Result<()> {
        // Only the identity and the manifest tell the format of the directory.
        mirrored::write(fs, NAME, mirrored::Format::default(), self)
    }
}

/// A running node's [`History`], which it compares with every hello.
pub(crate) struct RestoreDetector {
    node: NodeId,
    boot: u64,
    fs: Arc<dyn FileSystem>,
    log: Log,
    history: Mutex<History>,
    /// The highest watermarks that members have seen of each other. They are kept apart from this node's own findings,
    /// which a later boot of a restored node must not displace before that node has been shown them.
    reported: Mutex<BTreeMap<NodeId, Watermark>>,
    /// A copy of the value in the history, for the leaders of all queues to read without a lock.
    last_restore: AtomicU32,
    /// What the files hold. Locked while they are written.
    stored: Mutex<History>,
    needs_storing: Notify,
    /// Cancelled once this boot must take no further part in the cluster.
    halted: CancellationToken,
}

impl RestoreDetector {
    pub(crate) fn new(node: NodeId, boot: u64, history: History, fs: Arc<dyn FileSystem>, log: Log) -> Arc<Self> {
        Arc::new(Self {
            node,
            boot,
            fs,
            log,
            reported: Mutex::default(),
            last_restore: AtomicU32::new(history.last_restore),
            stored: Mutex::new(history.clone()),
            history: Mutex::new(history),
            needs_storing: Notify::new(),
            halted: CancellationToken::new(),
        })
    }

    /// This node's own watermark, which covers all that it has acknowledged so far.
    pub(crate) fn watermark(&self) -> wire::Watermark {
        wire::Watermark { boot: self.boot, frame: self.log.last_synced_frame() }
    }

    /// Records the watermark that came with a pong or a reply.
    pub(crate) fn record_watermark(&self, peer: NodeId, shown: Option<wire::Watermark>) {
        let Some(wire::Watermark { boot, frame }) = shown else { return };
        let mut history = self.history.lock();
        let highest = history.peers.entry(peer).or_default();
        if boot > highest.boot {
            self.needs_storing.notify_one();
        }
        *highest = Watermark { boot, frame }.max(*highest);
    }

    pub(crate) fn write(&self, hello: &mut Hello) {
        hello.reported_watermarks = to_wire(&self.reported.lock());
        let history = self.history.lock();
        hello.watermarks = to_wire(&history.peers);
        hello.last_restore = history.last_restore;
    }

    /// Compares what a member knows of this node with what the disk holds, and remembers what it knows of the other
    /// nodes.
    pub(crate) fn check(&self, hello: &Hello) {
        let mut seen_of_this_node = Vec::new();
        for (&node, &wire::Watermark { boot, frame }) in hello.watermarks.iter().chain(&hello.reported_watermarks) {
            let seen = Watermark { boot, frame };
            if node == self.node.0 {
                seen_of_this_node.push(seen);
            } else if hello.membership.iter().any(|info| info.node == node) {
                let mut reported = self.reported.lock();
                let highest = reported.entry(NodeId(node)).or_default();
                *highest = seen.max(*highest);
            }
        }
        let current = Watermark { boot: self.boot, frame: self.log.last_synced_frame() };
        let listed_boot = hello.membership.iter().find(|info| info.node == self.node.0).map_or(0, |info| info.boot);
        let is_included = {
            let mut history = self.history.lock();
            history.last_restore = history.last_restore.max(hello.last_restore);
            self.last_restore.store(history.last_restore, Ordering::Release);
            seen_of_this_node.iter().all(|&seen| history.includes(seen, current))
        };
        if !is_included || listed_boot > self.boot {
            let name = hello.info.as_ref().map_or("", |info| &info.name);
            let lost_boot = seen_of_this_node.iter().map(|seen| seen.boot).fold(listed_boot, u64::max);
            self.halt_as_restored(&format!("node {name:?} knows of a later state of it"), lost_boot);
        }
    }

    pub(crate) fn halt_as_restored(&self, evidence: &str, lost_boot: u64) {
        if !self.is_halted() {
            tracing::error!(
                "the data directory is older than it should be, as after a restore: {evidence}. No replica here will vote or acknowledge \
                 anything until it has been compared with the others"
            );
        }
        let mut history = self.history.lock();
        history.record_restore(lost_boot, SystemTime::now());
        self.halted.cancel();
    }

    /// Restarts the node with an empty log, because the root group has gone on without entries that are committed here.
    /// Any group id may then stand for a different group on this node than on the others.
    pub(crate) fn halt_as_diverged(&self) {
        if !self.is_halted() {
            tracing::error!("the cluster has continued from an older state than this node has, as after a restore");
        }
        let mut history = self.history.lock();
        history.record_restore(self.boot, SystemTime::now());
        history.has_diverged = true;
        self.halted.cancel();
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.halted.is_cancelled()
    }

    /// 0 until some member has found that it was restored. It rises with each such finding.
    pub(crate) fn last_restore(&self) -> u32 {
        self.last_restore.load(Ordering::Acquire)
    }

    pub(crate) fn has_seen_a_restore(&self) -> bool {
        self.last_restore() > 0
    }

    /// Waits until the history has a change that should be stored at once.
    pub(crate) async fn urgent_change(&self) {
        tokio::select! {
            () = self.needs_storing.notified() => {}
            () = self.halted.cancelled() => {}
        }
    }

    /// Forgets the watermarks of the nodes that have been removed.
    pub(crate) fn retain_members(&self, view: &View) {
        self.history.lock().peers.retain(|&node, _| view.member(node).is_some());
        self.reported.lock().retain(|&node, _| view.member(node).is_some());
    }

    /// Records that only `groups` have replicas here, so that no other group needs verifying.
    pub(crate) fn limit_unverified_to(&self, groups: Vec<GroupId>) {
        self.change_unverified(|unverified| unverified.limit_to(groups.into_iter()));
    }

    /// Whether any group is unverified.
    pub(crate) fn is_verifying(&self) -> bool {
        !self.history.lock().unverified.is_empty()
    }

    pub(crate) fn is_unverified(&self, group: GroupId) -> bool {
        self.history.lock().unverified.contains(group)
    }

    /// Records that the replica has synced all that it may have lost, or is gone.
    pub(crate) fn mark_verified(&self, group: GroupId) {
        self.change_unverified(|unverified| unverified.remove(group));
    }

    fn change_unverified(&self, change: impl FnOnce(&mut history::Unverified)) {
        let unverified = &mut self.history.lock().unverified;
        // What a halted boot has verified does not count for the next.
        if unverified.is_empty() || self.is_halted() {
            return;
        }
        change(unverified);
        if unverified.is_empty() {
            tracing::info!("every replica has recovered what the data directory had lost");
            self.needs_storing.notify_one();
        }
    }

    /// Writes the history if it has changed. Only a halted node gives up a spare segment for that on a full disk.
    pub(crate) async fn store(self: &Arc<Self>) -> io::Result<()> {
        let this = self.clone();
        let store = move || {
            let mut stored = this.stored.lock();
            let history = this.history.lock().clone();
            if history != *stored {
                let write = || history.store(&*this.fs);
                if this.is_halted() { this.log.with_reserve(write) } else { write() }?;
                *stored = history;
            }
            Ok(())
        };
        tokio::task::spawn_blocking(store).await?
    }
}

fn to_wire(watermarks: &BTreeMap<NodeId, Watermark>) -> HashMap<u64, wire::Watermark> {
    watermarks.iter().map(|(node, &Watermark { boot, frame })| (node.0, wire::Watermark { boot, frame })).collect()
}
