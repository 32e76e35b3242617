//! All that a queue knows of a message. Its bytes are on disk, under its id.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::sorted_chunks::Keyed;
use crate::{MessageId, Timestamp};

/// What never changes about a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// Its place in the queue, among those of its priority.
    pub id: MessageId,
    /// The length of its bytes.
    pub size: u32,
    pub(super) head_bytes: u16,
    pub(super) priority: u8,
}

impl Stored {
    /// How many of its bytes come before its body, unless they are too many to count.
    pub fn head_bytes(self) -> Option<u16> {
        Some(self.head_bytes).filter(|&bytes| bytes < u16::MAX)
    }

    /// What it counts for against a limit on bytes.
    pub fn body_bytes(self) -> u64 {
        self.size.saturating_sub(self.head_bytes.into()).into()
    }
}

/// A message that is ready, delayed or held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Which it is.
    pub stored: Stored,
    /// How often it has come back, and whether it is flagged as redelivered.
    pub returns: Returns,
    pub(super) expires: Option<Deadline>,
}

/// What a message's earlier deliveries mean for its next one.
///
/// It is stored as one number: the count, and in the top bit a flag that does not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Returns(u32);

impl Returns {
    const FLAG_BIT: u32 = 1 << 31;

    /// How often the message has come back after it may have been seen. Delivery limits, back-off and
    /// `x-delivery-count` go by this.
    pub fn count(self) -> u32 {
        self.0 & !Self::FLAG_BIT
    }

    /// Whether the message is delivered as `redelivered`: it may have been seen, or later messages have overtaken it.
    pub fn is_flagged(self) -> bool {
        self.0 != 0
    }

    /// After one more return that counts.
    pub(super) fn incremented(self) -> Self {
        Self((self.count() + 1).min(!Self::FLAG_BIT))
    }

    /// Flagged, with the same count.
    pub(super) fn flagged(self) -> Self {
        if self.is_flagged() { self } else { Self(Self::FLAG_BIT) }
    }
}

impl Message {
    pub(super) fn plain(stored: Stored) -> Self {
        Self { stored, returns: Returns::default(), expires: None }
    }

    /// When its time to live runs out.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires.map(Deadline::stamp)
    }

    /// Whether [`Stored`] says all there is to say of it.
    pub(super) fn is_plain(&self) -> bool {
        !self.returns.is_flagged() && self.expires.is_none()
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|deadline| deadline.has_passed(now))
    }
}

impl Keyed for Message {
    type Key = MessageId;

    fn key(&self) -> MessageId {
        self.stored.id
    }
}

/// The first stamp at which a wait is surely over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Deadline(NonZeroU64);

impl Deadline {
    /// A stamp stands for a whole millisecond, and the wait may have begun at its very end: hence one more.
    pub(super) fn after(start: Timestamp, wait_ms: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(start.0).saturating_add(wait_ms))
    }

    pub(super) fn at(stamp: Timestamp) -> Self {
        Self(NonZeroU64::new(stamp.0).unwrap_or(NonZeroU64::MIN))
    }

    pub(super) fn later_by(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    pub(super) fn has_passed(self, now: Timestamp) -> bool {
        self.stamp() <= now
    }

    pub(super) fn stamp(self) -> Timestamp {
        Timestamp(self.0.get())
    }
}
