//! What is said when messages move from one queue, the source, to another, the target.
//!
//! The source always offers a run of its lane that starts no later than the first item that the target lacks. The target
//! remembers the last number that it took from each source, passes over all up to it, and stops at the first message
//! that it has no room for. So however often a run is offered, and by whichever leader, each item is taken once.

use serde::{Deserialize, Serialize};

use super::EnqueueOptions;
use crate::QueueId;
use crate::version::Since;

/// A run of items for a target. An empty one only asks for a [`Receipt`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// Whose they are.
    pub source: QueueId,
    /// An index of the catalog at which the source still existed. It tells a new source from a forgotten one.
    pub catalog_index: u64,
    /// Whether they are being moved. Then they wait for room, whatever the target does to others at its limit.
    pub moved: bool,
    /// The number of each, and its terms. Their bodies are the entry's next ones.
    pub items: Vec<(u64, EnqueueOptions)>,
}

/// A target's answer to an [`Offer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// It has taken all of the source's items up to this number.
    pub through: u64,
    /// How much more it would take now.
    pub room: Room,
}

/// How far a queue is from refusing messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    /// In messages.
    pub messages: u64,
    /// In the bytes of their bodies.
    pub body_bytes: u64,
    /// How many queues in a row, from this one on, wait for nothing but their own targets. It rises without end if they
    /// form a cycle, which is how they find out.
    #[serde(with = "Since::<2>")]
    pub chain: u8,
}

impl Room {
    /// That of a queue which refuses nothing.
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
