//! The de-duplication keys that a queue remembers.

use serde::{Deserialize, Serialize};

use super::message::Deadline;
use super::sorted_chunks::{Keyed, SortedChunks};
use super::{Deduplication, Fingerprint};
use crate::{MessageId, Timestamp};

/// Each key is in both collections exactly once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct DedupKeys {
    by_key: SortedChunks<KeyOwner>,
    by_age: SortedChunks<SeenKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct KeyOwner(Fingerprint, MessageId);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct SeenKey {
    message: MessageId,
    key: Fingerprint,
    at: Timestamp,
}

impl Keyed for KeyOwner {
    type Key = Fingerprint;

    fn key(&self) -> Fingerprint {
        self.0
    }
}

impl Keyed for SeenKey {
    type Key = MessageId;

    fn key(&self) -> MessageId {
        self.message
    }
}

impl SeenKey {
    fn is_stale(self, rule: Deduplication, now: Timestamp) -> bool {
        rule.ttl_ms.is_some_and(|ttl| Deadline::after(self.at, ttl).has_passed(now))
    }
}

impl DedupKeys {
    pub(super) fn has_seen(&self, key: Fingerprint, rule: Deduplication, now: Timestamp) -> bool {
        let seen = self.by_key.get(&key).and_then(|KeyOwner(_, message)| self.by_age.get(&message));
        seen.is_some_and(|seen| !seen.is_stale(rule, now))
    }

    pub(super) fn remember(&mut self, key: Fingerprint, message: MessageId, rule: Deduplication, now: Timestamp) {
        if let Some(KeyOwner(_, stale)) = self.by_key.get(&key) {
            self.forget(stale);
        }
        self.by_key.insert(KeyOwner(key, message));
        self.by_age.insert(SeenKey { message, key, at: now });
        // Two: one to make room for this key, and one so that an excess shrinks after the limit is lowered.
        self.evict(rule, now, 2);
    }

    /// Forgets up to `max` keys that are too old or too many.
    pub(super) fn evict(&mut self, rule: Deduplication, now: Timestamp, max: usize) {
        for _ in 0..max {
            let too_many = rule.keys_max.is_some_and(|max| self.by_age.len() > max);
            match self.by_age.first() {
                Some(oldest) if too_many || oldest.is_stale(rule, now) => self.forget(oldest.message),
                _ => break,
            }
        }
    }

    pub(super) fn forget(&mut self, message: MessageId) {
        if let Some(seen) = self.by_age.remove(&message) {
            self.by_key.remove(&seen.key);
        }
    }

    /// Forgets the keys of all messages but these.
    pub(super) fn keep_only(&mut self, messages: impl Iterator<Item = MessageId>) {
        let all = std::mem::take(self).by_age;
        for seen in messages.filter_map(|message| all.get(&message)) {
            self.by_key.insert(KeyOwner(seen.key, seen.message));
            self.by_age.insert(seen);
        }
    }
}
