//! What this node tells itself and its peers about its own disk and memory.
//!
//! A node that is short of room holds up nobody while a majority has enough: it gives up its groups, and at last stops
//! taking their bodies. Publishers are held only when too few nodes have room. Acks always go on, since they free it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use warren_proto::peer::DiskRoom;

use crate::admission::disk_room;
use crate::log::disk_cost;
use crate::shared::Core;
use crate::{Alarm, Member, Node, NodeId, View};

const PERIOD: Duration = Duration::from_millis(100);
/// A node whose sync has taken this long gives up its groups.
const STALL_LIMIT: Duration = Duration::from_secs(2);
/// In this many periods, so that a pause of the whole process is not blamed on its disk.
const STALL_PERIODS_MIN: u64 = 5;
const DEGRADED_PERIODS_MIN: u64 = 10;

pub(crate) struct Health {
    pub(crate) disk_free_bytes_min: u64,
    low_on_memory: AtomicBool,
    is_stalled: AtomicBool,
    /// How many times a replica here has stood for election.
    pub(crate) elections: AtomicU64,
    /// Has a token for each replica here that has lost its data, until its group has taken in a new one.
    pub(crate) missing_voters: TaskTracker,
    /// Why publishers on this node should be held.
    pub(crate) alarm: watch::Sender<Option<Alarm>>,
}

impl Health {
    pub(crate) fn new(disk_free_bytes_min: u64) -> Self {
        Self {
            disk_free_bytes_min,
            low_on_memory: AtomicBool::new(false),
            is_stalled: AtomicBool::new(false),
            elections: AtomicU64::new(0),
            missing_voters: TaskTracker::new(),
            alarm: watch::Sender::new(None),
        }
    }

    pub(crate) fn set_low_on_memory(&self, low: bool) {
        self.low_on_memory.store(low, Ordering::Relaxed);
    }

    pub(crate) fn is_low_on_memory(&self) -> bool {
        self.low_on_memory.load(Ordering::Relaxed)
    }

    /// Once raised, the alarm clears only with some room to spare, so that it does not flap.
    fn is_low_on_disk(&self, free_bytes: u64, was_low: bool) -> bool {
        free_bytes < self.disk_free_bytes_min.saturating_add(if was_low { self.disk_free_bytes_min / 8 } else { 0 })
    }
}

/// What a node says of itself that no group's leader can see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeCondition {
    /// Some replica there has lost data and cannot vote, though its leader may count on it.
    pub recovering: bool,
    /// Its disk has taken no write for seconds, because it hangs or is full.
    pub stalled: bool,
    /// The members that it cannot reach.
    pub unreached: Vec<NodeId>,
}

impl NodeCondition {
    /// Whether a replica there that holds every entry can be counted on to vote and to take more.
    pub fn is_reliable(&self) -> bool {
        !self.recovering && !self.stalled
    }
}

impl Node {
    /// What a member has last said of itself. `None` until it has, since its link was made.
    pub fn condition_of(&self, node: NodeId) -> Option<NodeCondition> {
        if node == self.core.id { Some(self.core.node_condition()) } else { self.core.peers.condition_of(node) }
    }

    /// Whether so many disks have stalled that no majority of the root group's voters can store anything.
    pub fn is_stalled(&self) -> bool {
        let view = self.view().borrow().clone();
        let can_store = |&node: &NodeId| view.is_up(node) && self.condition_of(node).is_none_or(|it| !it.stalled);
        view.has_majority() && view.voters().filter(can_store).count() <= view.voters().count() / 2
    }
}

impl Core {
    pub(crate) fn node_condition(&self) -> NodeCondition {
        let has_lost_its_log = self.identity.lock().has_just_lost_its_log();
        let down = |view: &View| view.members().filter(|(_, member)| !member.up).map(|(node, _)| node).collect();
        NodeCondition {
            recovering: has_lost_its_log || self.restores.is_verifying() || !self.health.missing_voters.is_empty(),
            stalled: self.health.is_stalled.load(Ordering::Relaxed),
            unreached: self.peers.with_view(down),
        }
    }

    pub(crate) fn disk_room(&self) -> DiskRoom {
        disk_room(self.log.free_bytes(), self.health.disk_free_bytes_min, self.log.segment_bytes())
    }

    /// Whether this node takes this many bytes of bodies from a leader. `voters` is called only if the disk is low.
    pub(crate) fn takes_bodies(&self, bytes: u64, are_committed: bool, voters: impl FnOnce() -> Vec<NodeId>) -> bool {
        let (segment_bytes, usable_bytes) = (self.log.segment_bytes(), self.log.usable_bytes());
        let cost = disk_cost(bytes, segment_bytes);
        if cost.saturating_add(self.health.disk_free_bytes_min) <= usable_bytes {
            return true;
        }
        // A replica that only catches up must not take the segment that its log needs to give space back.
        let kept_bytes = if are_committed { u64::from(segment_bytes) / 4 * 3 } else { 0 };
        cost + kept_bytes <= usable_bytes && bytes <= self.room_for_bodies(&voters())
    }

    /// How many bytes of bodies this node will still take from a leader. The rest is kept for acks and compaction.
    /// Where the others cannot do without it, it takes all that fit: acks would be stuck behind what it refused.
    pub(crate) fn room_for_bodies(&self, voters: &[NodeId]) -> u64 {
        let usable_bytes = self.log.usable_bytes();
        if self.can_be_spared(voters) {
            usable_bytes.min(self.log.free_bytes().saturating_sub(self.health.disk_free_bytes_min / 2))
        } else {
            usable_bytes
        }
    }

    /// Whether a majority of these nodes has more room than this one, whose disk is low.
    fn can_be_spared(&self, nodes: &[NodeId]) -> bool {
        let is_at_reserve = self.disk_room().hand_offs == 0;
        self.peers.with_view(|view| {
            // Once it has fallen behind, it is of no help to others that reach their reserves too.
            let is_behind = view.member(self.id).is_some_and(Member::is_out_of_disk);
            let has_more_room = |&&node: &&NodeId| {
                let Some(other) = view.member(node).filter(|other| node != self.id && other.up) else { return false };
                let goes_on = !other.unfit && (is_behind || self.admission.has_disk_room(node));
                other.alarm.is_none() || (is_at_reserve && goes_on)
            };
            nodes.iter().filter(has_more_room).count() > nodes.len() / 2
        })
    }
}

pub(crate) async fn monitor(core: Arc<Core>) {
    let (health, mut low_on_disk, mut stalled_periods, mut degraded_periods) = (&core.health, false, 0_u64, 0_u64);
    loop {
        let free_bytes = core.log.free_bytes();
        match (low_on_disk, health.is_low_on_disk(free_bytes, low_on_disk)) {
            (false, true) => tracing::warn!("the disk alarm is raised: {} MiB are free", free_bytes >> 20),
            (true, false) => tracing::info!("the disk alarm has cleared"),
            _ => {}
        }
        low_on_disk = health.is_low_on_disk(free_bytes, low_on_disk);
        core.log.set_low_on_disk(low_on_disk);
        stalled_periods = if core.log.stalled_for() >= STALL_LIMIT { stalled_periods + 1 } else { 0 };
        if stalled_periods == STALL_PERIODS_MIN {
            tracing::warn!("the disk has stalled; this node leads no queue until it answers");
        }
        let is_stalled = stalled_periods >= STALL_PERIODS_MIN;
        health.is_stalled.store(is_stalled, Ordering::Relaxed);

        let memory = health.is_low_on_memory().then_some(Alarm::Memory);
        let nodes = core.peers.members();
        core.admission.refresh(core.id, core.disk_room());
        let gives_up_leading = low_on_disk && core.can_be_spared(&nodes);
        // Others may still reach a node that cannot reach them, and count on one whose replicas cannot vote.
        let isolated = !core.peers.with_view(View::has_majority);
        let is_degraded = isolated || !health.missing_voters.is_empty();
        degraded_periods = if is_degraded { degraded_periods + 1 } else { 0 };
        let is_verifying = core.restores.is_verifying();
        core.peers.update(core.id, |me| {
            me.alarm = low_on_disk.then_some(Alarm::Disk).or(memory);
            me.unfit = gives_up_leading || is_verifying || is_stalled || degraded_periods >= DEGRADED_PERIODS_MIN;
        });
        let alarm = memory.or(core.peers.with_view(|view| view.shortage(nodes.iter().copied())));
        health.alarm.send_if_modified(|shown| std::mem::replace(shown, alarm) != alarm);
        tokio::time::sleep(PERIOD).await;
    }
}
