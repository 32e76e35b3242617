//! The operations that a queue's leader proposes itself.

use serde::{Deserialize, Serialize};

use super::{Blockage, DeadLetters, Settings};
use crate::version::{NewUnitVariant, NewVariant};
use crate::{QueueId, Timestamp};

/// An operation of a queue's leader. Unlike an [`Op`](super::Op) it has no number, so each must be harmless if
/// repeated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaderOp {
    /// Records the targets of unrouted items in the outbox. An item with no target is dropped and counted.
    Route {
        /// The exchange and key by which the targets were found. The items keep them even if the settings change.
        address: DeadLetters,
        /// The number of each item, and its targets.
        routes: Vec<(u64, Vec<QueueId>)>,
    },
    /// Removes the items that a target has taken from the outbox.
    HandedOff {
        /// The target queue.
        target: QueueId,
        /// The target has taken all items up to this number.
        through: u64,
    },
    /// Replaces the settings, if the queue [lacks them](super::Queue::lacks_settings).
    Configure {
        /// The catalog's revision of the settings.
        revision: u64,
        /// What the queue's arguments and policies ask for.
        settings: Box<Settings>,
    },
    /// Seals the queue, because the catalog has deleted it.
    Retire,
    /// Forgets the hand-off numbers of sources that have been deleted.
    ForgetSources {
        /// The deleted queues.
        sources: Vec<QueueId>,
        /// A catalog index at which none of them exists any more.
        catalog_index: u64,
    },
    /// Takes back the items for a target that has been deleted.
    ///
    /// A moved message becomes ready again. Any other item that has now reached no queue, and has no other target, is
    /// routed again if unroutable messages are kept. Otherwise it is dropped and counted.
    Recall {
        /// The target queue.
        target: QueueId,
        /// The items up to this number are taken back.
        through: u64,
    },
    /// The time of day, in an entry whose timestamp is ahead of it.
    TimeOfDay(#[serde(with = "NewVariant::<2>")] Timestamp),
    /// The queue may have had no majority at any time from its last entry until `ended_at`.
    Outage {
        /// The timestamp since which the leader knows that the queue has had a majority.
        #[serde(with = "NewVariant::<2>")]
        ended_at: Timestamp,
    },
    /// Marks an auto-delete queue as durable, so that it survives the loss of its last consumer's node.
    #[serde(with = "NewUnitVariant::<2>")]
    MarkDurable,
    /// Numbers new deliveries above this, after a node was restored from an older copy. See `restore.rs`.
    SkipDeliveries(#[serde(with = "NewVariant::<2>")] u64),
    /// Numbers new outbox items above this, for the same reason.
    SkipHandOffs(#[serde(with = "NewVariant::<2>")] u64),
    /// Reports that the outbox is blocked. The report holds only for the entry that carries it.
    Blocked(#[serde(with = "NewVariant::<2>")] Blockage),
}
