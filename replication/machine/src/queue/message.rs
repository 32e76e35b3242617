//! What a queue knows of a message. The message's bytes are in the log, under its id.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::sorted_chunks::Keyed;
use crate::{MessageId, Timestamp};

/// What never changes about a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// Also decides the order of delivery within a priority.
    pub id: MessageId,
    /// The stored size in bytes, properties included.
    pub size: u32,
    pub(super) head_bytes: u16,
    pub(super) priority: u8,
}

impl Stored {
    /// How many bytes precede the body, or `None` if that number was too large to store.
    pub fn head_bytes(self) -> Option<u16> {
        Some(self.head_bytes).filter(|&bytes| bytes < u16::MAX)
    }

    /// The size of the body, which is what `x-max-length-bytes` counts.
    pub fn body_bytes(self) -> u64 {
        self.size.saturating_sub(self.head_bytes.into()).into()
    }
}

/// A message that is ready, delayed or unacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Its id, size and priority.
    pub stored: Stored,
    /// How often it has been requeued, and whether it is flagged as redelivered.
    pub returns: RequeueCount,
    pub(super) expires: Option<Deadline>,
}

/// A message's requeue count, and its `redelivered` flag.
///
/// Both are stored as one number. The top bit flags a message whose count is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequeueCount(u32);

impl RequeueCount {
    const FLAG_BIT: u32 = 1 << 31;

    /// How often the message was requeued after a client may have seen it. Delivery limits, back-off and
    /// `x-delivery-count` use this.
    pub fn count(self) -> u32 {
        self.0 & !Self::FLAG_BIT
    }

    /// Whether the message is delivered as `redelivered`: it may have been seen, or later messages have overtaken it.
    pub fn is_flagged(self) -> bool {
        self.0 != 0
    }

    /// With a count that is one higher.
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
        Self { stored, returns: RequeueCount::default(), expires: None }
    }

    /// When its time to live runs out.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires.map(Deadline::stamp)
    }

    /// Whether the message has no flag and no expiry, so that [`Stored`] describes it fully.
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

/// The first timestamp at which a wait is surely over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Deadline(NonZeroU64);

impl Deadline {
    /// Adds one millisecond, because the wait may have begun at the very end of the millisecond `start`.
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
