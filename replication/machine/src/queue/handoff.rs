//! The protocol by which messages leave one queue, the source, for another, the target.
//!
//! The source numbers the items in its outbox, and offers them in order. An offer never starts after the first item
//! that the target lacks. The target stores the last number that it took from each source, skips the items up to it,
//! and stops at the first that it has no room for. So each item is taken once, however often it is offered and by
//! whichever leader.

use serde::{Deserialize, Serialize};

use super::EnqueueOptions;
use crate::QueueId;
use crate::version::Since;

/// Consecutive items for a target. An empty offer only asks for a [`Receipt`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The queue that offers the items.
    pub source: QueueId,
    /// A catalog index at which the source still existed. It lets the target tell a new source from a forgotten one.
    pub catalog_index: u64,
    /// Whether an operator is moving the items. They then wait for room, whatever the target's overflow mode.
    pub moved: bool,
    /// The number and the options of each item. Their bodies are the next ones in the entry.
    pub items: Vec<(u64, EnqueueOptions)>,
}

/// A target's answer to an [`Offer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The target has taken all of the source's items up to this number.
    pub through: u64,
    /// How much more the target would take now.
    pub room: Room,
}

/// How much more a queue takes before it refuses messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    /// The number of messages.
    pub messages: u64,
    /// The total size of their bodies.
    pub body_bytes: u64,
    /// How many queues in a row, starting at this one, are full only because their own targets are. In a cycle of
    /// queues the number keeps rising, which is how the cycle is detected.
    #[serde(with = "Since::<2>")]
    pub chain: u8,
}

impl Room {
    /// The room of a queue that refuses nothing.
    pub const ENDLESS: Self = Self { messages: u64::MAX, body_bytes: u64::MAX, chain: 0 };
    pub(super) const NONE: Self = Self { messages: 0, body_bytes: 0, chain: 0 };

    /// What is left after one more message, if that fits.
    pub fn less(self, body_bytes: u64) -> Option<Self> {
        Some(Self {
            messages: self.messages.checked_sub(1)?,
            body_bytes: self.body_bytes.checked_sub(body_bytes)?,
            ..self
        })
    }
}
