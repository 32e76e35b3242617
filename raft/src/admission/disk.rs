//! Decides whether the disks have room for more message bodies.
//!
//! Ten times a second each node reports its [`DiskRoom`], and how much it has admitted that is not yet stored. A report
//! is stale when it arrives. So a node also counts its own admissions that a report may not show yet, and between
//! reports it uses only its share of the room that is left.

use std::collections::BTreeMap;

use warren_proto::peer::DiskRoom;

use super::Source;
use crate::{NodeId, View};

/// The log needs two free segments to move on to a new one, and only then can it free the old.
const RESERVE_SEGMENTS_MIN: u64 = 2;
/// However high the alarm is set, acks and compaction need no larger reserve.
const RESERVE_BYTES_MAX: u64 = 1 << 30;

/// How many bytes of bodies a disk can take.
///
/// A quarter of the alarm's threshold is the reserve, which no body may use. Publishes stop well above the reserve,
/// which leaves room to hand off the messages that they have brought.
pub(crate) fn disk_room(free_bytes: u64, alarm_bytes: u64, segment_bytes: u32) -> DiskRoom {
    let segment_bytes = u64::from(segment_bytes);
    let reserve_bytes = (alarm_bytes / 4).clamp(RESERVE_SEGMENTS_MIN * segment_bytes, RESERVE_BYTES_MAX);
    // The log grows a whole segment at a time.
    let whole_bytes = free_bytes - free_bytes % segment_bytes;
    let hand_offs = whole_bytes.saturating_sub(reserve_bytes);
    DiskRoom { publishes: free_bytes.saturating_sub(alarm_bytes / 4 * 3).min(hand_offs), hand_offs }
}

/// Why a body cannot be admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortage {
    /// This node has used its share. The next reports will tell more.
    Busy,
    /// The body does not fit until room is freed.
    Full,
}

/// The latest reports, and running totals of what this node has admitted.
#[derive(Default)]
pub(super) struct DiskLedger {
    reports: BTreeMap<NodeId, Report>,
    reserved: u64,
    /// The part of `reserved` that has been stored since, or released.
    released: u64,
    /// While `reserved` is below this total, every disk has room for any source, and the replicas need no check.
    reserved_max_for_all: u64,
}

#[derive(Clone, Copy)]
struct Report {
    room: DiskRoom,
    /// What the reporting node has admitted and is not yet stored. It is 0 in this node's own report.
    unstored: u64,
    /// How much of this node's admissions the report surely includes: `released`, as of the report before it.
    shown: u64,
    released_on_arrival: u64,
}

impl DiskLedger {
    pub(super) fn on_report(&mut self, node: NodeId, room: DiskRoom, unstored: u64) {
        let shown = self.reports.get(&node).map_or(self.released, |last| last.released_on_arrival);
        self.reports.insert(node, Report { room, unstored, shown, released_on_arrival: self.released });
        self.update_limit();
    }

    /// Forgets the nodes that have been removed, and the admissions of the nodes that are down.
    pub(super) fn follow(&mut self, view: &View) {
        self.reports.retain(|&node, _| view.member(node).is_some());
        for (_, report) in self.reports.iter_mut().filter(|(node, _)| !view.is_up(**node)) {
            report.unstored = 0;
        }
        self.update_limit();
    }

    fn update_limit(&mut self) {
        let limits = self.reports.values().map(|report| report.shown.saturating_add(self.share(report.room.publishes)));
        self.reserved_max_for_all = limits.min().unwrap_or_default();
    }

    /// This node's share of `room`. Every node may be admitting bodies for the same disk.
    fn share(&self, room: u64) -> u64 {
        self.unclaimed(room) / self.nodes()
    }

    fn unclaimed(&self, room: u64) -> u64 {
        self.reports.values().fold(room, |room, report| room.saturating_sub(report.unstored))
    }

    fn nodes(&self) -> u64 {
        self.reports.len().max(1) as u64
    }

    /// What this node has admitted and is not yet stored.
    pub(super) fn unstored(&self) -> u64 {
        self.reserved - self.released
    }

    /// Whether [`Self::check`] would pass, whatever the replicas.
    pub(super) fn fits_everywhere(&self, cost: u64) -> bool {
        self.reserved + cost <= self.reserved_max_for_all
    }

    /// Whether a majority of these replicas has room. Without a quorum, their last reports count.
    pub(super) fn check(&self, source: Source, cost: u64, replicas: &[NodeId], view: &View) -> Result<(), Shortage> {
        let has_quorum = view.has_quorum(replicas.iter().copied());
        let mut with_room = 0;
        let mut busy = 0;
        for &node in replicas.iter().filter(|&&node| view.is_up(node) || !has_quorum) {
            let takes_bodies = view.member(node).is_some_and(|member| member.up && !member.is_out_of_disk());
            if takes_bodies && self.is_overrun(node) {
                return Err(Shortage::Busy);
            }
            match self.check_one(source, cost, node) {
                Ok(()) => with_room += 1,
                Err(Shortage::Busy) => busy += 1,
                Err(Shortage::Full) => {}
            }
        }
        if with_room > replicas.len() / 2 {
            Ok(())
        } else if with_room + busy > replicas.len() / 2 {
            Err(Shortage::Busy)
        } else {
            Err(Shortage::Full)
        }
    }

    /// Checks one node's disk. A node of an earlier release makes no reports, and always passes.
    fn check_one(&self, source: Source, cost: u64, node: NodeId) -> Result<(), Shortage> {
        let Some(Report { room, shown, .. }) = self.reports.get(&node) else { return Ok(()) };
        let unseen = self.reserved - shown;
        let (fits_now, fits_alone) = match source {
            Source::Publish => (unseen + cost <= self.share(room.publishes), cost <= room.publishes / self.nodes()),
            // One hand-off may exceed the share, so that the largest message can leave a disk that it has filled.
            Source::HandOff => {
                let is_within_share = unseen <= self.share(room.hand_offs);
                (is_within_share && unseen + cost <= self.unclaimed(room.hand_offs), cost <= room.hand_offs)
            }
        };
        if fits_now {
            Ok(())
        } else if fits_alone {
            Err(Shortage::Busy)
        } else {
            Err(Shortage::Full)
        }
    }

    /// Whether more admissions could fill a node's disk before that node has handed over its groups.
    fn is_overrun(&self, node: NodeId) -> bool {
        self.reports.get(&node).is_some_and(|report| self.reserved - report.shown > self.share(report.room.hand_offs))
    }

    /// Whether a node's disk is above its reserve, by its last report.
    pub(super) fn has_room(&self, node: NodeId) -> bool {
        self.reports.get(&node).is_none_or(|report| report.room.hand_offs > 0)
    }

    pub(super) fn reserve(&mut self, cost: u64) {
        self.reserved += cost;
    }

    pub(super) fn release(&mut self, cost: u64) {
        self.released += cost;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Alarm, Member};

    const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];
    const ALARM: u64 = 400;

    struct Disks {
        ledger: DiskLedger,
        free: [u64; 3],
        up: [bool; 3],
        is_unfit: [bool; 3],
    }

    impl Disks {
        fn with(free: [u64; 3]) -> Self {
            let mut disks = Self { ledger: DiskLedger::default(), free, up: [true; 3], is_unfit: [false; 3] };
            disks.report();
            disks
        }

        fn report(&mut self) {
            for (node, free) in NODES.into_iter().zip(self.free) {
                self.ledger.on_report(node, disk_room(free, ALARM, 10), 0);
            }
        }

        fn view(&self) -> View {
            let member = |at: usize| {
                let alarm = (self.free[at] < ALARM).then_some(Alarm::Disk);
                (NODES[at], Member { up: self.up[at], alarm, unfit: self.is_unfit[at], ..Member::default() })
            };
            View::of((0..3).map(member))
        }

        fn check(&self, source: Source, cost: u64) -> Result<(), Shortage> {
            let outcome = self.ledger.check(source, cost, &NODES, &self.view());
            assert!(outcome.is_ok() || !self.ledger.fits_everywhere(cost));
            outcome
        }
    }

    #[test]
    fn a_node_uses_its_share_until_a_report_shows_what_it_has_stored() {
        let mut disks = Disks::with([600; 3]);
        assert_eq!([100, 101].map(|cost| disks.check(Source::Publish, cost)), [Ok(()), Err(Shortage::Full)]);
        disks.ledger.reserve(60);
        disks.report();
        disks.report();
        assert_eq!([40, 41].map(|cost| disks.check(Source::Publish, cost)), [Ok(()), Err(Shortage::Busy)]);
        disks.ledger.release(60);
        // The first report after the release may have been on its way already.
        disks.report();
        assert_eq!(disks.check(Source::Publish, 41), Err(Shortage::Busy));
        disks.report();
        assert_eq!(disks.check(Source::Publish, 100), Ok(()));
    }

    #[test]
    fn what_another_node_has_admitted_is_not_shared_out_again_unless_that_node_is_down() {
        let mut disks = Disks::with([600; 3]);
        disks.ledger.on_report(NODES[1], disk_room(600, ALARM, 10), 90);
        assert_eq!([70, 71].map(|cost| disks.check(Source::Publish, cost)), [Ok(()), Err(Shortage::Busy)]);
        disks.up[1] = false;
        disks.ledger.follow(&disks.view());
        assert_eq!(disks.check(Source::Publish, 100), Ok(()));
    }

    #[test]
    fn hand_offs_go_on_below_publishes_and_stop_at_the_reserve() {
        let disks = Disks::with([209; 3]);
        assert_eq!(disks.check(Source::Publish, 1), Err(Shortage::Full));
        assert_eq!([100, 101].map(|cost| disks.check(Source::HandOff, cost)), [Ok(()), Err(Shortage::Full)]);
    }

    #[test]
    fn one_full_disk_holds_up_nobody_unless_it_is_needed() {
        let mut disks = Disks::with([0, 9000, 9000]);
        disks.is_unfit[0] = true;
        disks.ledger.reserve(1000);
        assert_eq!(disks.check(Source::Publish, 1000), Ok(()));
        disks.up[1] = false;
        assert_eq!(disks.check(Source::Publish, 1), Err(Shortage::Full));
        disks.up[2] = false;
        assert_eq!(disks.check(Source::Publish, 1000), Ok(()), "without a quorum, publishes wait in their sessions");
    }

    #[test]
    fn a_node_with_a_small_disk_is_given_the_time_to_become_unfit() {
        let mut disks = Disks::with([500, 9000, 9000]);
        assert_eq!(disks.check(Source::Publish, 200), Ok(()));
        disks.ledger.reserve(200);
        assert_eq!(disks.check(Source::Publish, 1), Err(Shortage::Busy));
        disks.free[0] = 399;
        disks.report();
        assert_eq!(disks.check(Source::HandOff, 1), Err(Shortage::Busy));
        disks.is_unfit[0] = true;
        assert_eq!(disks.check(Source::Publish, 1000), Ok(()));
    }
}
