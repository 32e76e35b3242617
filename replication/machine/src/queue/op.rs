//! What can be asked of a queue, and what it answers.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use sha2::{Digest, Sha256};

use super::{Offer, Receipt, Settings};
use crate::version::{NewUnitVariant, NewVariant};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId, Origin, QueueId, Timestamp};

/// How many bytes a consumer may be sent beyond those that it has passed on. One message may overshoot.
/// Credit travels in the same entries as publishes, so with less than their window a consumer would fall behind.
pub const CREDIT_BYTES: u64 = 8 << 20;

/// What a message of this size costs in credit. Even an empty one takes memory on its way.
pub fn cost(size: u64) -> u64 {
    size + 128
}

/// One operation of one node on a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Adds messages. Their bodies are the entry's next ones.
    Publish(Vec<EnqueueOptions>),
    /// Ends deliveries. Those that are no longer held are passed over.
    Settle(Vec<DeliveryId>, Settlement),
    /// Settles and then publishes, or does neither if a message would be refused or a settlement is stale.
    Commit(Vec<(DeliveryId, Settlement)>, Vec<EnqueueOptions>),
    /// Hands over messages from the outbox of another queue.
    Offer(Offer),
    /// Replaces the settings and forgets their revision, as a salvage must. A leader uses a [`LeaderOp`](super::LeaderOp).
    Configure(Box<Settings>),
    /// Starts a consumer, with [`CREDIT_BYTES`] of credit.
    Subscribe(ConsumerId, Subscription),
    /// Gives a consumer back credit that it has used.
    Credit(ConsumerId, u64),
    /// Changes how many deliveries a consumer may hold.
    Prefetch(ConsumerId, u32),
    /// Ends a consumer, or gives up a get.
    Cancel {
        /// Which one.
        consumer: ConsumerId,
        /// Its deliveries after this one never reached the client, and do not count as returns.
        passed_on: DeliveryId,
        /// Whether the others are requeued too, or stay held until they are settled.
        requeue: bool,
    },
    /// Delivers the next message, once.
    Get(ConsumerId),
    /// Asks for the [`Counts`].
    Inspect,
    /// Drops the ready and the delayed messages, and the dead letters of an outbox that is blocked.
    Purge,
    /// Sends ready messages to another queue, in their order of delivery. Those that are not ready are passed over.
    Move {
        /// Which. The caller bounds how many.
        messages: Vec<MessageId>,
        /// Where to.
        target: QueueId,
        /// Whether they go back to where they died, as [`Reason::Replayed`].
        replay: bool,
    },
    /// Drops delayed messages, each named with its due time, and leaves no dead letters. The caller bounds how many.
    Revoke(Vec<(Timestamp, MessageId)>),
    /// Closes the queue for good, if the conditions hold.
    Seal {
        /// It must have no ready or delayed messages.
        if_empty: bool,
        /// It must have no consumers.
        if_unused: bool,
    },
    /// Ends all consumers of a node that has restarted or is out of reach, and requeues what it holds.
    Evict {
        /// Whose.
        origin: Origin,
        /// Where its session stood. If it has been heard from since, nothing happens.
        next: u64,
    },
    /// Evicts another node, which has been removed from the cluster, and lets go of its numbers.
    Forget(NodeId),
    /// Takes back what a consumer has not passed on, and all of its credit, because its node has no room for more.
    Pause {
        /// Which one.
        consumer: ConsumerId,
        /// Its deliveries after this one never reached the client, and do not count as returns.
        passed_on: DeliveryId,
    },
    /// Ends a consumer and requeues all that it holds, though its client has not left: its node is stopping, or has
    /// lost touch with the queue. A durable auto-delete queue outlasts that.
    Abandon {
        /// Which one.
        #[serde(with = "NewVariant::<2>")]
        consumer: ConsumerId,
        /// Its deliveries after this one never reached the client, and do not count as returns.
        passed_on: DeliveryId,
    },
}

impl Op {
    pub(super) fn ends_consumer(&self) -> bool {
        matches!(self, Self::Cancel { .. } | Self::Abandon { .. })
    }

    /// How many of its entry's bodies are its own.
    pub(super) fn bodies(&self) -> usize {
        match self {
            Self::Publish(options) | Self::Commit(_, options) => options.len(),
            Self::Offer(offer) => offer.items.len(),
            _ => 0,
        }
    }
}

/// What came of an operation, where there is more to say than that it was applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It changed nothing.
    Refused(Refusal),
    /// For [`Op::Inspect`], [`Op::Purge`] and [`Op::Seal`], the queue as it was found. For [`Op::Get`], as it was left;
    /// a get that found nothing has no outcome.
    Counts(Counts),
    /// The queue was too full for the messages at these places of an [`Op::Publish`].
    Overflowed(Vec<usize>),
    /// For [`Op::Offer`].
    Receipt(Receipt),
    /// The messages that an [`Op::Move`] or an [`Op::Revoke`] found.
    Found(Vec<MessageId>),
    /// For [`Op::Pause`]: the node's latest delivery. Those of the consumer up to it may still be on their way.
    Paused(DeliveryId),
    /// An [`Op::Settle`] has accepted or rejected a delivery that was no longer held. The others are settled.
    #[serde(with = "NewUnitVariant::<2>")]
    Stale,
}

/// What a publisher asked for one message. They travel in the log beside its size, so that no body is read to apply it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnqueueOptions {
    /// Higher goes first, on a queue that has priorities.
    pub priority: Option<u8>,
    /// How long the message may wait, on top of any limit that its queue sets.
    pub ttl_ms: Option<u64>,
    /// It is kept from consumers until then, and its time to live starts then.
    pub not_before: Option<Timestamp>,
    /// How long a delayed exchange keeps it. A queue pays no heed to this, so one message serves both.
    pub delay_ms: Option<NonZeroU64>,
    /// What makes it a repeat, on a queue that de-duplicates.
    pub key: Option<Fingerprint>,
    /// How many of its bytes are not its body, and so do not count towards a limit. Saturate it.
    pub head_bytes: u16,
}

/// Stands for a de-duplication key of any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint([u8; 16]);

impl Fingerprint {
    /// The first half of the key's SHA-256.
    pub fn of(key: &[u8]) -> Self {
        let digest = Sha256::digest(key);
        Self(std::array::from_fn(|at| digest[at]))
    }
}

/// Why a message leaves its queue for others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// A consumer refused it for good.
    Rejected,
    /// Its time to live ran out.
    Expired,
    /// The queue was over its limit.
    Overflow,
    /// It came back too often.
    DeliveryLimit,
    /// It has waited out its delay in a delayed exchange. Neither this nor the following are deaths.
    Due,
    /// An operator has sent it to another queue.
    Moved,
    /// An operator has sent it back to the queue where it died.
    Replayed,
}

impl Reason {
    /// Whether an operator has chosen its target.
    pub fn is_move(self) -> bool {
        matches!(self, Self::Moved | Self::Replayed)
    }
}

/// How a consumer wants to be served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// How many unsettled deliveries it may hold; 0 means any number.
    pub prefetch: u32,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
    /// Consumers of a lower priority get only what this one cannot take.
    pub priority: i64,
    /// How long it may leave a delivery unsettled. Then it ends, and all that it holds is requeued.
    pub timeout: Timeout,
}

/// How long a consumer may leave a delivery unsettled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timeout {
    /// As its queue's settings say.
    #[default]
    OfQueue,
    /// This many milliseconds.
    AfterMs(u64),
    /// For ever: right for one whose deliveries are settled for it as they are passed on.
    Never,
}

/// What became of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    /// It was handled, and the message goes.
    Accept,
    /// It was refused for good, and the message dies.
    Reject,
    /// The message returns to its place, flagged as seen before.
    Requeue,
    /// The same, after an attempt that failed. Only [`RetryAfter`](super::RetryAfter) tells the two apart.
    Fail,
}

/// A queue at a glance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Subscribed consumers, on all nodes.
    pub consumers: u64,
    /// Messages that wait for their time.
    pub delayed: u64,
    /// Dead letters, due messages and moved ones that some target has yet to take.
    pub leaving: u64,
    /// How many of those have been dropped so far because they reached no queue.
    pub unroutable: u64,
}

/// Why a queue turned an operation down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The queue is deleted, or sealed and about to be.
    #[error("deleted")]
    Gone,
    /// An exclusive consumer would have company.
    #[error("in exclusive use")]
    ExclusiveUse,
    /// A conditional delete found messages.
    #[error("not empty")]
    NotEmpty,
    /// A conditional delete found consumers.
    #[error("in use")]
    InUse,
    /// A commit would have taken the queue over its limit.
    #[error("full")]
    Full,
    /// A commit would have accepted or rejected a delivery that is no longer held.
    #[error("stale")]
    #[serde(with = "NewUnitVariant::<2>")]
    Stale,
}
