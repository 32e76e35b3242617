//! When a queue deletes itself: after `x-expires`, or with its last consumer.
//!
//! Neither may happen because the cluster was down. Time without a majority does not count as disuse. A durable
//! auto-delete queue whose last consumer was lost with its node, and did not leave, waits for a new one. That wait is
//! counted like `x-expires`.

use std::mem::take;

use serde::{Deserialize, Serialize};

use super::message::Deadline;
use super::{Counts, Kind, LeaderOp, Op, Queue, Refusal, Settings};
use crate::session::Entry;
use crate::{Timestamp, Version};

/// How long a queue waits for a lost consumer while it has no messages. It outlasts a stop of all nodes by a script.
const WAIT_WHEN_EMPTY_MS: u64 = 10_000;
/// The same while it has messages. It outlasts a stop of all nodes by hand.
const WAIT_WITH_MESSAGES_MS: u64 = 5 * 60_000;
/// The same after an outage, when the applications may be down too.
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
    /// It left a delivery unsettled for too long.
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
    /// Whether it deletes itself after a time without use, or may come to. It then needs [`LeaderOp::Outage`].
    pub fn can_expire(&self) -> bool {
        self.settings.unused_ttl_ms.is_some() || self.kind == Kind::DurableAutoDelete
    }

    /// Whether losing its last consumer deletes it at once, as it does until [`LeaderOp::MarkDurable`].
    pub fn ends_with_lost_consumer(&self) -> bool {
        self.kind == Kind::AutoDelete
    }

    /// Whether the time towards `x-expires` is running.
    pub fn is_expiring(&self) -> bool {
        self.unused_deadline().is_some()
    }

    /// Entries that start `x-expires` anew at `stamp`, for a log whose version has no [`LeaderOp::Outage`]. They hold only
    /// if they are the next to be applied.
    ///
    /// A change of the limit restarts it, so the first takes the limit away and puts it back. That resets the revision
    /// of the settings, which the second restores.
    pub fn restart_expiry(&self, stamp: Timestamp) -> [Entry<Op, LeaderOp>; 2] {
        let settings = Box::new(self.settings.clone());
        let unlimited = Box::new(Settings { unused_ttl_ms: None, ..self.settings.clone() });
        let take_away = LeaderOp::Configure { revision: self.revision + 1, settings: unlimited };
        let requeue_unseen = self.own_batch(vec![Op::Configure(settings.clone())]);
        let restore = LeaderOp::Configure { revision: self.revision, settings };
        [
            Entry { version: Version::V1, stamp, steps: vec![take_away], batches: vec![requeue_unseen] },
            Entry { version: Version::V1, stamp, steps: vec![restore], batches: Vec::new() },
        ]
    }

    pub(super) fn seal_if(&mut self, if_empty: bool, if_unused: bool) -> Result<Counts, Refusal> {
        let found = self.counts();
        if if_empty && found.ready + found.delayed > 0 {
            return Err(Refusal::NotEmpty);
        }
        if if_unused && found.consumers > 0 {
            return Err(Refusal::InUse);
        }
        self.seal();
        Ok(found)
    }

    /// Drops everything but the outbox.
    pub(super) fn seal(&mut self) {
        let (sessions, outbox) = (take(&mut self.sessions), take(&mut self.outbox));
        let Self { revision, now, ahead_ms, newest, totals, version, delivery_floor, outbox_purge, entry, .. } = *self;
        *self = Self {
            sealed: true,
            revision,
            now,
            ahead_ms,
            newest,
            totals,
            version,
            delivery_floor,
            outbox_purge,
            entry,
            sessions,
            outbox,
            ..Self::default()
        };
    }

    pub(super) fn mark_used(&mut self) {
        self.used_at = Some(self.now);
    }

    pub(super) fn mark_durable(&mut self) {
        if self.kind == Kind::AutoDelete {
            self.kind = Kind::DurableAutoDelete;
        }
    }

    /// Keeps time from ending the queue by a limit that these settings replace.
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

    /// Keeps the time from the last entry until `ended_at` from counting as disuse.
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
        self.used_at = Some(Timestamp(ended_at.0 - unused_ms));
    }

    pub(super) fn after_consumer_ended(&mut self, end: ConsumerEnd) {
        self.mark_used();
        if self.consumers.len() > 0 {
            return;
        }
        let is_lost = match end {
            ConsumerEnd::Left => false,
            ConsumerEnd::Lost => true,
            // A time-out that ran out during an outage is met before the consumer's node is evicted.
            ConsumerEnd::TimedOut => self.since_subscribe.had_outage,
        };
        match self.kind {
            Kind::DurableAutoDelete if is_lost => self.since_subscribe.lost_last_consumer = true,
            Kind::DurableAutoDelete | Kind::AutoDelete => self.seal(),
            Kind::Plain | Kind::Delay => {}
        }
    }
}
