//! What a queue's leader proposes.

use serde::{Deserialize, Serialize};

use super::{Blockage, DeadLetters, Settings};
use crate::version::{NewUnitVariant, NewVariant};
use crate::{QueueId, Timestamp};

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
