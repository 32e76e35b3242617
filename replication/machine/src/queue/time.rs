//! What happens because time passes. Time is the stamp on an entry, so nothing happens between entries.

use super::message::Deadline;
use super::{Kind, Queue, Reason};
use crate::{DeliveryId, NodeId, Timestamp};

/// How much of each kind of housework one entry does, so that a million deadlines at once stall nobody.
pub(super) const STEPS_MAX: usize = 4096;

/// What a deadline is for. Those of one millisecond are met in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Expiry,
    Release,
    Timeout(NodeId, DeliveryId),
    Disuse,
}

impl Queue {
    /// The first stamp with which even an empty entry would change something. It may lie in the past.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let clock_unstarted = self.used_at.is_none() && self.settings.unused_ttl_ms.is_some();
        if clock_unstarted || self.has_surplus() {
            return Some(self.now);
        }
        self.next_alarm().map(|(deadline, _)| deadline.stamp())
    }

    /// The latest stamp. It never goes back, whatever a new leader's clock says.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn mark_used(&mut self) {
        self.used_at = Some(self.now);
    }

    pub(super) fn advance_to(&mut self, stamp: Timestamp) {
        self.now = self.now.max(stamp);
        self.used_at.get_or_insert(self.now);
        for _ in 0..STEPS_MAX {
            let Some((_, alarm)) = self.next_alarm().filter(|(deadline, _)| deadline.has_passed(self.now)) else {
                break;
            };
            match alarm {
                Alarm::Expiry => self.expire_one(),
                Alarm::Release => self.release_one(),
                Alarm::Timeout(node, delivery) => self.time_out(node, delivery),
                Alarm::Disuse => self.seal(),
            }
            self.dispatch();
        }
        // Stale keys are harmless, so they wait for an entry that comes anyway.
        if let Some(rule) = self.settings.deduplication {
            self.repeats.evict(rule, self.now, STEPS_MAX);
        }
    }

    fn next_alarm(&self) -> Option<(Deadline, Alarm)> {
        let unused = self.used_at.zip(self.settings.unused_ttl_ms).filter(|_| self.consumers.len() == 0);
        let alarms = [
            self.ready.next_expiry().map(|deadline| (deadline, Alarm::Expiry)),
            self.delayed.next_due().map(|deadline| (deadline, Alarm::Release)),
            self.holders.next_limit().map(|(deadline, node, delivery)| (deadline, Alarm::Timeout(node, delivery))),
            unused.map(|(since, ttl)| (Deadline::after(since, ttl), Alarm::Disuse)),
        ];
        alarms.into_iter().flatten().min()
    }

    fn expire_one(&mut self) {
        let message = self.ready.first_to_expire().expect("a deadline is that of a message");
        self.ready.remove(&message);
        self.kill(message.stored, Reason::Expired);
    }

    fn release_one(&mut self) {
        let message = self.delayed.pop().expect("a deadline is that of a message");
        if self.kind == Kind::Delay {
            self.outbox.push(message.stored, Reason::Due, self.now);
        } else {
            self.make_ready(message);
        }
    }
}
