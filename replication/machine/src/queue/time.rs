//! Timers: message expiry, delays, consumer time-outs and `x-expires`.
//!
//! The machine's only clock is the timestamp of each entry, so nothing happens between entries. The leader reads
//! [`Queue::next_deadline`], and proposes an entry then, even an empty one.
//!
//! Timestamps never go back. After a clock has been set back they are ahead of the time of day, and entries then carry
//! both. Durations are measured in timestamps. Times that clients give or see are times of day.

use super::message::Deadline;
use super::{Kind, LeaderOp, Queue, Reason};
use crate::{DeliveryId, NodeId, Timestamp};

/// How many timers one entry fires, and how many items it drops or purges, so that a million deadlines at once stall no
/// client.
pub(super) const ITEMS_PER_ENTRY_MAX: usize = 4096;
/// Timestamps that are at most this far ahead of the time of day need no extra entries, since the clock soon catches
/// up.
pub const AHEAD_MS_TOLERATED: u64 = 1000;

/// What happens at a deadline. Timers of the same millisecond fire in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A ready message expires.
    Expiry,
    /// A delayed message is due.
    Release,
    /// A delivery has been unacked for too long.
    Timeout(NodeId, DeliveryId),
    /// The queue has been unused for too long.
    Unused,
    /// A node has neither renewed nor ended its lookahead.
    Lookahead,
}

impl Queue {
    /// The first timestamp at which even an empty entry would change something. It may be in the past.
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

    /// Converts an entry timestamp to a time of day, by their difference at the latest entry.
    pub fn to_time_of_day(&self, stamp: Timestamp) -> Timestamp {
        Timestamp(stamp.0.saturating_sub(self.ahead_ms))
    }

    /// How much time has surely passed since the latest entry, for a new leader whose clock is behind the timestamps.
    pub fn elapsed_ms(&self, time_of_day: Timestamp) -> u64 {
        let elapsed_ms = time_of_day.0.saturating_sub(self.time_of_day().0);
        if elapsed_ms <= self.elapsed_ms_max() { elapsed_ms } else { 0 }
    }

    /// If the time of day has advanced by more than this, the clock may have been corrected, so the difference proves
    /// nothing.
    fn elapsed_ms_max(&self) -> u64 {
        self.ahead_ms / 2
    }

    /// The latest timestamp of any entry. It never goes back, whatever a new leader's clock says.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Applies the part of a leader's operation that must take effect before the entry's timers fire.
    pub(super) fn prepare_leader_op(&mut self, leader_op: &LeaderOp, stamp: Timestamp) {
        match *leader_op {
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
                Timer::Lookahead => self.time_out_lookahead(),
            }
            self.dispatch();
        }
        // Expired de-duplication keys are harmless, so they have no timer, and are removed by whatever entry comes
        // next.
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
            self.lookahead_deadline().map(|deadline| (deadline, Timer::Lookahead)),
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
