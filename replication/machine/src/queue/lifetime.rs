//! How a queue ends. It is sealed when it is deleted, when `x-expires` runs out, or with its last consumer if it is
//! auto-delete.
//!
//! An outage must not end a queue. So time without a majority does not count towards `x-expires`. And when the last
//! consumer of a durable auto-delete queue is lost with its node, the queue waits for a new one. That wait is counted
//! like `x-expires`.

use std::mem::take;

use serde::{Deserialize, Serialize};

use super::message::Deadline;
use super::{Counts, Kind, LeaderOp, Op, Queue, Refusal, Settings};
use crate::session::Entry;
use crate::{Timestamp, Version};

/// How long an empty queue waits for a lost consumer. It is enough for a script to stop all nodes.
const WAIT_WHEN_EMPTY_MS: u64 = 10_000;
/// How long a queue with messages waits. It is enough for an operator to stop all nodes by hand.
const WAIT_WITH_MESSAGES_MS: u64 = 5 * 60_000;
/// How long a queue waits after an outage, when the applications may be down too.
const WAIT_AFTER_OUTAGE_MS: u64 = 24 * 3_600_000;
/// A queue that was about to expire when an outage began has this long after it, unless its whole limit is shorter.
const LEFT_AFTER_OUTAGE_MS_MIN: u64 = 1000;

/// Why a consumer has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConsumerEnd {
    /// Its client cancelled it, or disconnected.
    Left,
    /// Its node stopped, or lost touch with the queue.
    Lost,
    /// It left a delivery unacked for too long.
    TimedOut,
}

/// What has happened since a consumer last subscribed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SinceSubscribe {
    /// The queue is durable and auto-delete, and has lost its last consumer.
    lost_last_consumer: bool,
    had_outage: bool,
}

impl Queue {
    /// Whether the queue can expire for lack of use, now or later. Its leader must then send [`LeaderOp::Outage`].
    pub fn can_expire(&self) -> bool {
        self.settings.unused_ttl_ms.is_some() || self.kind == Kind::DurableAutoDelete
    }

    /// Whether losing its last consumer ends the queue at once. That holds until [`LeaderOp::MarkDurable`].
    pub fn ends_with_lost_consumer(&self) -> bool {
        self.kind == Kind::AutoDelete
    }

    /// Whether the time towards `x-expires` is running.
    pub fn is_expiring(&self) -> bool {
        self.unused_deadline().is_some()
    }

    /// Two entries that restart `x-expires` at `stamp`, for a log of version 1, which has no [`LeaderOp::Outage`]. They
    /// must be the next entries to be applied.
    ///
    /// A change of the limit restarts it, so the first entry removes the limit and puts it back. That resets the
    /// revision of the settings, which the second entry restores.
    pub fn restart_expiry(&self, stamp: Timestamp) -> [Entry<Op, LeaderOp>; 2] {
        let settings = Box::new(self.settings.clone());
        let unlimited = Box::new(Settings { unused_ttl_ms: None, ..self.settings.clone() });
        let remove_limit = LeaderOp::Configure { revision: self.revision + 1, settings: unlimited };
        let restore_limit = self.own_batch(vec![Op::Configure(settings.clone())]);
        let restore_revision = LeaderOp::Configure { revision: self.revision, settings };
        [
            Entry { version: Version::V1, stamp, leader_ops: vec![remove_limit], batches: vec![restore_limit] },
            Entry { version: Version::V1, stamp, leader_ops: vec![restore_revision], batches: Vec::new() },
        ]
    }

    /// Seals the queue if the conditions of a delete hold. Returns the counts from before.
    pub(super) fn seal_if(&mut self, if_empty: bool, if_unused: bool) -> Result<Counts, Refusal> {
        let found = self.counts();
        if if_empty && (found.ready + found.delayed > 0 || self.has_sent_ahead()) {
            return Err(Refusal::NotEmpty);
        }
        if if_unused && found.consumers > 0 {
            return Err(Refusal::InUse);
        }
        self.seal();
        self.is_sealed_by_client = self.version >= Version::V2;
        Ok(found)
    }

    /// Whether the queue has expired, or lost its last consumer as an auto-delete queue. At version 1, a queue that a
    /// client has sealed counts too.
    pub fn has_ended_by_itself(&self) -> bool {
        self.sealed && !self.is_sealed_by_client
    }

    /// Ends the queue. Its messages and consumers are dropped, but the outbox stays until it has been handed off.
    pub(super) fn seal(&mut self) {
        let old = take(self);
        *self = Self {
            sealed: true,
            revision: old.revision,
            now: old.now,
            ahead_ms: old.ahead_ms,
            newest: old.newest,
            totals: old.totals,
            version: old.version,
            delivery_floor: old.delivery_floor,
            outbox_purge: old.outbox_purge,
            entry: old.entry,
            sessions: old.sessions,
            outbox: old.outbox,
            ..Self::default()
        };
    }

    pub(super) fn mark_used(&mut self) {
        self.used_at = self.used_at.max(Some(self.now));
    }

    pub(super) fn mark_durable(&mut self) {
        if self.kind == Kind::AutoDelete {
            self.kind = Kind::DurableAutoDelete;
        }
    }

    /// Lifts an `x-expires` that this entry is about to replace, so that the old limit cannot end the queue first.
    pub(super) fn suspend_replaced_expiry(&mut self, revision: u64, settings: &Settings) {
        if revision > self.revision && settings.unused_ttl_ms != self.settings.unused_ttl_ms {
            self.settings.unused_ttl_ms = None;
        }
    }

    pub(super) fn unused_deadline(&self) -> Option<Deadline> {
        if self.consumers.len() > 0 {
            return None;
        }
        Some(Deadline::after(self.used_at?, self.unused_limit_ms()?))
    }

    fn unused_limit_ms(&self) -> Option<u64> {
        self.settings.unused_ttl_ms.into_iter().chain(self.wait_for_consumer_ms()).min()
    }

    fn wait_for_consumer_ms(&self) -> Option<u64> {
        if !self.since_subscribe.lost_last_consumer {
            None
        } else if self.since_subscribe.had_outage {
            Some(WAIT_AFTER_OUTAGE_MS)
        } else if self.ready.len() + self.delayed.len() + self.unacked.load().messages > 0 {
            Some(WAIT_WITH_MESSAGES_MS)
        } else {
            Some(WAIT_WHEN_EMPTY_MS)
        }
    }

    /// Keeps the time from the last entry until `ended_at` from counting towards expiry.
    pub(super) fn discount_outage(&mut self, ended_at: Timestamp) {
        let Some(used_at) = self.used_at else { return };
        if ended_at <= self.now {
            return;
        }
        self.since_subscribe.had_outage = true;
        let mut unused_ms = self.now.0.saturating_sub(used_at.0);
        if let Some(limit_ms) = self.unused_limit_ms() {
            unused_ms = unused_ms.min(limit_ms.saturating_sub(LEFT_AFTER_OUTAGE_MS_MIN));
        }
        self.used_at = Some(used_at.max(Timestamp(ended_at.0 - unused_ms)));
    }

    pub(super) fn after_consumer_ended(&mut self, end: ConsumerEnd) {
        self.mark_used();
        if self.consumers.len() > 0 {
            return;
        }
        let is_lost = match end {
            ConsumerEnd::Left => false,
            ConsumerEnd::Lost => true,
            // After an outage, a time-out fires before the consumer's node is evicted, and so stands for its loss.
            ConsumerEnd::TimedOut => self.since_subscribe.had_outage,
        };
        match self.kind {
            Kind::DurableAutoDelete if is_lost => self.since_subscribe.lost_last_consumer = true,
            Kind::DurableAutoDelete | Kind::AutoDelete => self.seal(),
            Kind::Plain | Kind::Delay => {}
        }
    }
}
