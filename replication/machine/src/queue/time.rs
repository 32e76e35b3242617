//! What happens because time passes. Time is the stamp on an entry, so nothing happens between entries.
//!
//! Stamps never go back, so after a clock has been set back they are ahead of the time of day, and entries then carry
//! both. Whatever lasts for a while goes by the stamps. Times that clients give or see go by the time of day.

use super::message::Deadline;
use super::{Kind, LeaderOp, Queue, Reason};
use crate::{DeliveryId, NodeId, Timestamp};

/// How much of each kind of housework one entry does, so that a million deadlines at once stall nobody.
pub(super) const ITEMS_PER_ENTRY_MAX: usize = 4096;
/// Stamps that are ahead of the time of day by no more than this are soon caught up with, and call for no entry.
pub const AHEAD_MS_TOLERATED: u64 = 1000;

/// What a deadline is for. Those of one millisecond are met in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Expiry,
    Release,
    Timeout(NodeId, DeliveryId),
    Unused,
}

impl Queue {
    /// The first stamp with which even an empty entry would change something. It may lie in the past.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let clock_unstarted = self.used_at.is_none() && self.settings.unused_ttl_ms.is_some();
        if clock_unstarted || self.must_drop_head() || self.is_dispatch_behind() || self.outbox_purge.is_some() {
            return Some(self.now);
        }
        let deadline = self.next_timer()?.0.stamp();
        if self.ahead_ms <= AHEAD_MS_TOLERATED {
            return Some(deadline);
        }
        // A new leader counts the time since the last entry only if that is short, so a long wait needs some entries.
        let gap_ms_max = (self.elapsed_ms_max() / 2).max(AHEAD_MS_TOLERATED);
        Some(deadline.min(Timestamp(self.now.0.saturating_add(gap_ms_max))))
    }

    /// The earliest time of day at which a message is due.
    pub fn next_delivery_time(&self) -> Option<Timestamp> {
        self.delayed.next_time_of_day().map(Deadline::stamp)
    }

    /// The time of day as of the latest entry.
    pub fn time_of_day(&self) -> Timestamp {
        self.to_time_of_day(self.now)
    }

    /// The time of day that a stamp stands for, as of the latest entry.
    pub fn to_time_of_day(&self, stamp: Timestamp) -> Timestamp {
        Timestamp(stamp.0.saturating_sub(self.ahead_ms))
    }

    /// How much time has surely passed since the latest entry, if its stamp was ahead of the time of day.
    pub fn elapsed_ms(&self, time_of_day: Timestamp) -> u64 {
        let elapsed_ms = time_of_day.0.saturating_sub(self.time_of_day().0);
        if elapsed_ms <= self.elapsed_ms_max() { elapsed_ms } else { 0 }
    }

    /// If the time of day has moved on by more, it may be that the stamps were right, and the clock has been corrected.
    fn elapsed_ms_max(&self) -> u64 {
        self.ahead_ms / 2
    }

    /// The latest stamp. It never goes back, whatever a new leader's clock says.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Time passes before the steps of an entry are taken, but some of them say how it counts.
    pub(super) fn prepare_leader_op(&mut self, step: &LeaderOp, stamp: Timestamp) {
        match *step {
            LeaderOp::Configure { revision, ref settings } => self.suspend_replaced_expiry(revision, settings),
            LeaderOp::TimeOfDay(time_of_day) => self.ahead_ms = self.now.max(stamp).0.saturating_sub(time_of_day.0),
            LeaderOp::Outage { ended_at } => self.discount_outage(ended_at.min(stamp)),
            LeaderOp::MarkDurable => self.mark_durable(),
            LeaderOp::SkipDeliveries(floor) => self.skip_deliveries(floor),
            LeaderOp::SkipHandOffs(floor) => self.skip_hand_offs(floor),
            LeaderOp::Blocked(blockage) => self.entry.0.blockage = Some(blockage),
            _ => {}
        }
    }

    pub(super) fn fire_due_timers(&mut self) {
        self.used_at.get_or_insert(self.now);
        for _ in 0..ITEMS_PER_ENTRY_MAX {
            let Some((_, timer)) = self.next_timer().filter(|(deadline, _)| deadline.has_passed(self.now)) else {
                break;
            };
            match timer {
                Timer::Expiry => self.expire_one(),
                Timer::Release => self.release_one(),
                Timer::Timeout(node, delivery) => self.time_out(node, delivery),
                Timer::Unused => self.seal(),
            }
            self.dispatch();
        }
        // Stale keys are harmless, so they wait for an entry that comes anyway.
        if let Some(rule) = self.settings.deduplication {
            self.dedup_keys.evict(rule, self.now, ITEMS_PER_ENTRY_MAX);
        }
    }

    fn next_timer(&self) -> Option<(Deadline, Timer)> {
        let timers = [
            self.ready.next_expiry().map(|deadline| (deadline, Timer::Expiry)),
            self.delayed.next_due(self.ahead_ms).map(|deadline| (deadline, Timer::Release)),
            self.unacked.next_timeout().map(|(deadline, node, delivery)| (deadline, Timer::Timeout(node, delivery))),
            self.unused_deadline().map(|deadline| (deadline, Timer::Unused)),
        ];
        timers.into_iter().flatten().min()
    }

    fn expire_one(&mut self) {
        let message = self.ready.first_to_expire().expect("a deadline is that of a message");
        self.ready.remove(&message);
        self.dead_letter_or_drop(message.stored, Reason::Expired);
    }

    fn release_one(&mut self) {
        let message = self.delayed.pop(self.ahead_ms).expect("a deadline is that of a message");
        if self.kind == Kind::Delay {
            self.outbox.push(message.stored, Reason::Due, self.time_of_day());
        } else {
            self.make_ready(message);
        }
    }
}
