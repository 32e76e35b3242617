//! What is said when messages move from one queue, the source, to another, the target.
//!
//! The source always offers a run of its lane that starts no later than the first item that the target lacks. The target
//! remembers the last number that it took from each source, passes over all up to it, and stops at the first message
//! that it has no room for. So however often a run is offered, and by whichever leader, each item is taken once.

use serde::{Deserialize, Serialize};

use super::{Blockage, DeadLetters, EnqueueOptions, Settings};
use crate::version::{NewUnitVariant, NewVariant, Since};
use crate::{QueueId, Timestamp};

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

/// What a queue's leader proposes of its own accord. None is numbered: each is harmless when it is repeated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaderOp {
    /// Fixes the targets of unrouted items. One that has none is dropped and counted.
    Route {
        /// What the targets were found by. The items keep it, whatever the settings say by now or later.
        address: DeadLetters,
        /// The number of each item, and its targets.
        fates: Vec<(u64, Vec<QueueId>)>,
    },
    /// Lets go of the front of a lane.
    Handed {
        /// Whose lane.
        target: QueueId,
        /// It has taken all up to this number.
        through: u64,
    },
    /// Replaces the settings, unless the queue has had these or later ones.
    Configure {
        /// Counts the changes to them in the catalog.
        revision: u64,
        /// As they are wanted.
        settings: Box<Settings>,
    },
    /// The catalog has deleted the queue: seals it.
    Retire,
    /// Forgets how far these sources have come.
    ForgetSources {
        /// Which.
        sources: Vec<QueueId>,
        /// An index of the catalog at which none of them exists any more.
        catalog_index: u64,
    },
    /// Takes back the front of a lane whose target has been deleted. An item that has no other target, and that none
    /// has taken, has reached no queue: it is unrouted again if such items are kept, or else dropped and counted. One
    /// that was being moved is ready again.
    Recall {
        /// Whose lane.
        target: QueueId,
        /// All up to this number.
        through: u64,
    },
    /// The time of day, in an entry whose stamp is ahead of it.
    TimeOfDay(#[serde(with = "NewVariant::<2>")] Timestamp),
    /// The queue may have had no majority at any time from its last entry until `ended_at`.
    Outage {
        /// The stamp since which the leader knows that it has had one.
        #[serde(with = "NewVariant::<2>")]
        ended_at: Timestamp,
    },
    /// The auto-delete queue is durable, so it outlasts the node of its last consumer.
    #[serde(with = "NewUnitVariant::<2>")]
    MarkDurable,
    /// A node has been restored. This number is above that of any delivery that the queue can have forgotten.
    SkipDeliveries(#[serde(with = "NewVariant::<2>")] u64),
    /// This number is above that of any hand-off that the queue can have forgotten.
    SkipHandOffs(#[serde(with = "NewVariant::<2>")] u64),
    /// The outbox is blocked. This holds for its own entry alone.
    Blocked(#[serde(with = "NewVariant::<2>")] Blockage),
}
