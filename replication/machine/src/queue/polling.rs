//! Answers clients that poll, with a passive declare or a get on an empty queue, without an entry for each poll.

use super::{Counts, Queue};
use crate::{NodeId, Timestamp, Version};

/// A queue with `x-expires` that is polled more often than this records its use only this often. It records it ahead
/// of time, so it may expire this much later, and never earlier.
const USE_AHEAD_MS_MAX: u64 = 100;
/// A short `x-expires` is stretched by no more than one part in this many.
const USE_AHEAD_PARTS: u64 = 20;

impl Queue {
    /// What an [`Op::Inspect`](super::Op::Inspect) of `node` would answer in an entry that is stamped `now`, if that
    /// entry would change nothing.
    pub fn counts_without_entry(&self, node: NodeId, now: Timestamp) -> Option<Counts> {
        let is_use_recorded = self.unused_deadline().is_none() || self.used_at > Some(now);
        let is_unchanged = !self.sealed
            && is_use_recorded
            && self.next_deadline().is_none_or(|deadline| deadline > now)
            && self.node_with_head().is_none_or(|holder| holder == node);
        is_unchanged.then(|| self.counts())
    }

    /// Records a use by a client that may be polling.
    pub(super) fn mark_polled(&mut self) {
        let ahead_ms =
            self.settings.unused_ttl_ms.map_or(0, |limit_ms| USE_AHEAD_MS_MAX.min(limit_ms / USE_AHEAD_PARTS));
        let is_repeated = self.used_at.is_some_and(|at| (1..ahead_ms).contains(&self.now.0.saturating_sub(at.0)));
        self.mark_used();
        if is_repeated && self.version >= Version::V2 {
            self.used_at = Some(Timestamp(self.now.0.saturating_add(ahead_ms)));
        }
    }
}
