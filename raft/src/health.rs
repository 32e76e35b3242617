//! Watches this node's disk and memory, and decides what it tells its peers about them.
//!
//! A node that is short of room holds up nobody while a majority has enough. It first becomes unfit, so that others
//! take over its groups, and later refuses their bodies. Publishers are held only when too few nodes have room. Acks
//! always go on, since they free room.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use warren_proto::peer::DiskRoom;

use crate::admission::disk_room;
use crate::identity::IdentityStore;
use crate::log::{Log, disk_cost};
use crate::peer::Peers;
use crate::restore::RestoreDetector;
use crate::{Admission, Alarm, Member, NodeCondition, NodeId, View};

const PERIOD: Duration = Duration::from_millis(100);
/// A sync that takes this long has stalled, and its node gives up its leaderships.
const STALL_LIMIT: Duration = Duration::from_secs(2);
/// A stall must be seen in this many periods in a row, so that a pause of the whole process is not blamed on the disk.
const STALL_PERIODS_MIN: u64 = 5;
const DEGRADED_PERIODS_MIN: u64 = 10;

/// This node's own health. [`Self::monitor`] keeps it current.
pub(crate) struct Health {
    id: NodeId,
    log: Log,
    peers: Arc<Peers>,
    identity: Arc<IdentityStore>,
    restores: Arc<RestoreDetector>,
    admission: Arc<Admission>,
    /// Below this much free space, the disk alarm is raised.
    disk_free_bytes_min: AtomicU64,
    low_on_memory: AtomicBool,
    is_stalled: AtomicBool,
    /// The sum of all [`DiskReservation`]s.
    reserved_bytes: AtomicU64,
    /// Has a token for each replica here that has lost its data, until its group has accepted a new replica.
    pub(crate) missing_voters: TaskTracker,
    /// Why publishers on this node should be held.
    pub(crate) alarm: watch::Sender<Option<Alarm>>,
}

/// Disk space for bodies that this node has taken from a leader, and that Raft may not have added to the log yet.
/// Without it, the leaders of many groups could each be given the same space.
pub(crate) struct DiskReservation<'a> {
    health: &'a Health,
    bytes: u64,
}

impl Drop for DiskReservation<'_> {
    fn drop(&mut self) {
        self.health.reserved_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Health {
    pub(crate) fn new(
        log: Log,
        peers: Arc<Peers>,
        identity: Arc<IdentityStore>,
        restores: Arc<RestoreDetector>,
        admission: Arc<Admission>,
        disk_free_bytes_min: u64,
    ) -> Arc<Self> {
        let id = identity.lock().node;
        Arc::new(Self {
            id,
            log,
            peers,
            identity,
            restores,
            admission,
            disk_free_bytes_min: AtomicU64::new(disk_free_bytes_min),
            low_on_memory: AtomicBool::new(false),
            is_stalled: AtomicBool::new(false),
            reserved_bytes: AtomicU64::new(0),
            missing_voters: TaskTracker::new(),
            alarm: watch::Sender::new(None),
        })
    }

    pub(crate) fn disk_free_bytes_min(&self) -> u64 {
        self.disk_free_bytes_min.load(Ordering::Relaxed)
    }

    pub(crate) fn set_disk_free_bytes_min(&self, bytes: u64) {
        self.disk_free_bytes_min.store(bytes, Ordering::Relaxed);
    }

    pub(crate) fn set_low_on_memory(&self, low: bool) {
        self.low_on_memory.store(low, Ordering::Relaxed);
    }

    pub(crate) fn is_low_on_memory(&self) -> bool {
        self.low_on_memory.load(Ordering::Relaxed)
    }

    /// Once raised, the alarm clears only with some room to spare, so that it does not flap.
    fn is_low_on_disk(&self, free_bytes: u64, was_low: bool) -> bool {
        free_bytes < self.disk_free_bytes_min().saturating_add(if was_low { self.disk_free_bytes_min() / 8 } else { 0 })
    }

    pub(crate) fn condition(&self) -> NodeCondition {
        let has_lost_its_log = self.identity.lock().has_just_lost_its_log();
        let down = |view: &View| view.members().filter(|(_, member)| !member.up).map(|(node, _)| node).collect();
        NodeCondition {
            recovering: has_lost_its_log || self.restores.is_verifying() || !self.missing_voters.is_empty(),
            stalled: self.is_stalled.load(Ordering::Relaxed),
            unreached: self.peers.with_view(down),
        }
    }

    pub(crate) fn disk_room(&self) -> DiskRoom {
        disk_room(self.log.free_bytes(), self.disk_free_bytes_min(), self.log.segment_bytes())
    }

    /// Whether this node takes this many bytes of bodies from a leader. `voters` is called only if the disk is low.
    pub(crate) fn takes_bodies(&self, bytes: u64, are_committed: bool, voters: impl FnOnce() -> Vec<NodeId>) -> bool {
        let segment_bytes = self.log.segment_bytes();
        let usable_bytes = self.unreserved_bytes();
        let cost = disk_cost(bytes, segment_bytes);
        if cost.saturating_add(self.disk_free_bytes_min()) <= usable_bytes {
            return true;
        }
        // A replica that only catches up must not fill the segment that its log needs for compaction.
        let kept_bytes = if are_committed { u64::from(segment_bytes) / 4 * 3 } else { 0 };
        cost + kept_bytes <= usable_bytes && bytes <= self.room_for_bodies(&voters())
    }

    pub(crate) fn reserve_disk(&self, body_bytes: u64) -> DiskReservation<'_> {
        let bytes = disk_cost(body_bytes, self.log.segment_bytes());
        self.reserved_bytes.fetch_add(bytes, Ordering::Relaxed);
        DiskReservation { health: self, bytes }
    }

    fn unreserved_bytes(&self) -> u64 {
        self.log.usable_bytes().saturating_sub(self.reserved_bytes.load(Ordering::Relaxed))
    }

    /// How many bytes of bodies this node will still take from a leader. The rest is kept for acks and compaction.
    ///
    /// If the other voters cannot do without this node, it takes all that fits: acks would be stuck behind what it
    /// refused.
    pub(crate) fn room_for_bodies(&self, voters: &[NodeId]) -> u64 {
        let usable_bytes = self.unreserved_bytes();
        if self.can_be_spared(voters) {
            usable_bytes.min(self.log.free_bytes().saturating_sub(self.disk_free_bytes_min() / 2))
        } else {
            usable_bytes
        }
    }

    /// Whether a majority of `nodes` has more room than this node, whose disk is low.
    fn can_be_spared(&self, nodes: &[NodeId]) -> bool {
        let is_at_reserve = self.disk_room().hand_offs == 0;
        self.peers.with_view(|view| {
            // Once this node has fallen behind, it is of no help to others that reach their reserves too.
            let is_behind = view.member(self.id).is_some_and(Member::is_out_of_disk);
            let has_more_room = |&&node: &&NodeId| {
                let Some(other) = view.member(node).filter(|other| node != self.id && other.up) else { return false };
                let goes_on = !other.unfit && (is_behind || self.admission.has_disk_room(node));
                other.alarm.is_none() || (is_at_reserve && goes_on)
            };
            nodes.iter().filter(has_more_room).count() > nodes.len() / 2
        })
    }

    /// Ten times a second, raises or clears the alarms, and decides whether this node is fit to lead.
    pub(crate) async fn monitor(self: Arc<Self>) {
        let mut low_on_disk = false;
        let mut stalled_periods = 0_u64;
        let mut degraded_periods = 0_u64;
        loop {
            let free_bytes = self.log.free_bytes();
            let was_low = low_on_disk;
            low_on_disk = self.is_low_on_disk(free_bytes, was_low);
            match (was_low, low_on_disk) {
                (false, true) => tracing::warn!("the disk alarm is raised: {} MiB are free", free_bytes >> 20),
                (true, false) => tracing::info!("the disk alarm has cleared"),
                _ => {}
            }
            self.log.set_low_on_disk(low_on_disk);
            stalled_periods = if self.log.stalled_for() >= STALL_LIMIT { stalled_periods + 1 } else { 0 };
            if stalled_periods == STALL_PERIODS_MIN {
                tracing::warn!("the disk has stalled; this node leads no queue until it answers");
            }
            let is_stalled = stalled_periods >= STALL_PERIODS_MIN;
            self.is_stalled.store(is_stalled, Ordering::Relaxed);

            let memory = self.is_low_on_memory().then_some(Alarm::Memory);
            let nodes = self.peers.members();
            self.admission.refresh(self.id, self.disk_room());
            let gives_up_leading = low_on_disk && self.can_be_spared(&nodes);
            // Other nodes may still reach a node that cannot reach them, and count on replicas that cannot vote.
            let is_isolated = !self.peers.with_view(View::has_majority);
            let is_degraded = is_isolated || !self.missing_voters.is_empty();
            degraded_periods = if is_degraded { degraded_periods + 1 } else { 0 };
            let is_verifying = self.restores.is_verifying();
            self.peers.update(self.id, |me| {
                me.alarm = if low_on_disk { Some(Alarm::Disk) } else { memory };
                me.unfit = gives_up_leading || is_verifying || is_stalled || degraded_periods >= DEGRADED_PERIODS_MIN;
            });
            let alarm = memory.or(self.peers.with_view(|view| view.shortage(nodes.iter().copied())));
            self.alarm.send_if_modified(|shown| std::mem::replace(shown, alarm) != alarm);
            tokio::time::sleep(PERIOD).await;
        }
    }
}
