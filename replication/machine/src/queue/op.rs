//! What can be asked of a queue, and what it answers.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use sha2::{Digest, Sha256};

use super::{LookaheadOp, Offer, Receipt, Settings};
use crate::version::{NewUnitVariant, NewVariant};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId, Origin, QueueId, Timestamp};

/// How many bytes a consumer may be sent beyond those that its node has passed on to the client. One message may
/// overshoot. Credit travels in the same entries as publishes, so a consumer would fall behind if this were less than
/// the publishers' window.
pub const CREDIT_BYTES: u64 = 8 << 20;

/// The credit that a message of this size uses. Even an empty message takes memory while it is in flight.
pub fn cost(size: u64) -> u64 {
    size + 128
}

/// One operation of one node on a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Adds messages. Their bodies are the next ones in the entry.
    Publish(Vec<EnqueueOptions>),
    /// Settles deliveries. Those that are no longer unacked are skipped.
    Settle(Vec<DeliveryId>, Settlement),
    /// Settles and then publishes, or does neither if a message would be refused or a settlement is stale.
    Commit(Vec<(DeliveryId, Settlement)>, Vec<EnqueueOptions>),
    /// Takes messages from the outbox of another queue.
    Offer(Offer),
    /// Replaces the settings and resets their revision, for a salvage or for `restart_expiry`. Otherwise a leader uses
    /// [`LeaderOp::Configure`](super::LeaderOp::Configure).
    Configure(Box<Settings>),
    /// Starts a consumer, with [`CREDIT_BYTES`] of credit.
    Subscribe(ConsumerId, Subscription),
    /// Gives a consumer back credit that it has used.
    Credit(ConsumerId, u64),
    /// Changes how many unacked deliveries a consumer may have.
    Prefetch(ConsumerId, u32),
    /// Ends a consumer, or gives up a get.
    Cancel {
        /// The consumer.
        consumer: ConsumerId,
        /// The last delivery that reached the client. Later ones are requeued without counting as seen.
        passed_on: DeliveryId,
        /// Whether the deliveries that reached the client are requeued too, or stay unacked.
        requeue: bool,
    },
    /// Delivers the next message, once.
    Get(ConsumerId),
    /// Asks for the [`Counts`].
    Inspect,
    /// Drops the ready and the delayed messages, and the dead letters of an outbox that is blocked.
    Purge,
    /// Sends ready messages to another queue, in their order of delivery. Messages that are not ready are skipped.
    Move {
        /// The messages. The caller limits their number.
        messages: Vec<MessageId>,
        /// The queue that they go to.
        target: QueueId,
        /// Whether they return to the queue that dead-lettered them, as [`Reason::Replayed`].
        replay: bool,
    },
    /// Drops delayed messages without dead-lettering them. Each is given with its due time, and the caller limits their
    /// number.
    Revoke(Vec<(Timestamp, MessageId)>),
    /// Ends the queue for good, if the conditions hold.
    Seal {
        /// Refuse if the queue has ready or delayed messages.
        if_empty: bool,
        /// Refuse if the queue has consumers.
        if_unused: bool,
    },
    /// Ends all consumers of a node that has restarted or is out of reach, and requeues its deliveries.
    Evict {
        /// The node.
        origin: Origin,
        /// The next number that its session expected. If the session has advanced since, nothing happens.
        next: u64,
    },
    /// Evicts another node, which has been removed from the cluster, and forgets its session.
    Forget(NodeId),
    /// Requeues the deliveries that have not reached a consumer's client, and takes away its credit. A node sends this
    /// when it has no memory for more.
    Pause {
        /// The consumer.
        consumer: ConsumerId,
        /// The last delivery that reached the client. Later ones are requeued without counting as seen.
        passed_on: DeliveryId,
    },
    /// Ends a consumer and requeues its deliveries, though its client has not left: its node is stopping, or has lost
    /// contact with the queue. A durable auto-delete queue survives this.
    Abandon {
        /// The consumer.
        #[serde(with = "NewVariant::<2>")]
        consumer: ConsumerId,
        /// The last delivery that reached the client. Later ones are requeued without counting as seen.
        passed_on: DeliveryId,
    },
    /// Drops ready messages without dead-lettering them. Others are skipped, and the caller limits their number.
    Delete(#[serde(with = "NewVariant::<2>")] Vec<MessageId>),
    /// Gets messages ahead of time, or says what has become of them.
    Lookahead(#[serde(with = "NewVariant::<2>")] LookaheadOp),
}

impl Op {
    pub(super) fn ends_consumer(&self) -> bool {
        matches!(self, Self::Cancel { .. } | Self::Abandon { .. })
    }

    /// Whether the operation may remove any of the ready messages.
    pub(super) fn removes_ready(&self) -> bool {
        matches!(self, Self::Get(_) | Self::Purge | Self::Move { .. } | Self::Delete(_) | Self::Seal { .. })
    }

    /// How many of the entry's bodies belong to this operation.
    pub(super) fn bodies(&self) -> usize {
        match self {
            Self::Publish(options) | Self::Commit(_, options) => options.len(),
            Self::Offer(offer) => offer.items.len(),
            _ => 0,
        }
    }
}

/// The result of an operation. An operation that simply succeeded has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The operation changed nothing.
    Refused(Refusal),
    /// The counts before an [`Op::Inspect`], [`Op::Purge`] or [`Op::Seal`], or after an [`Op::Get`]. A get that found
    /// no message has no outcome.
    Counts(Counts),
    /// The queue was too full for the messages at these indexes of an [`Op::Publish`].
    Overflowed(Vec<usize>),
    /// For [`Op::Offer`].
    Receipt(Receipt),
    /// The messages that an [`Op::Move`], an [`Op::Revoke`] or an [`Op::Delete`] found.
    Found(Vec<MessageId>),
    /// For [`Op::Pause`]: the node's latest delivery. The node must discard the consumer's deliveries up to it that are
    /// still in flight.
    Paused(DeliveryId),
    /// An [`Op::Settle`] accepted or rejected a delivery that was no longer unacked. Its other deliveries are settled.
    #[serde(with = "NewUnitVariant::<2>")]
    Stale,
}

/// The properties of a message that a queue acts on. They are in the entry itself, so that `apply` reads no body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnqueueOptions {
    /// Higher goes first, on a queue that has priorities.
    pub priority: Option<u8>,
    /// How long the message may wait, on top of any limit that its queue sets.
    pub ttl_ms: Option<u64>,
    /// The message is delayed until this time of day, and its time to live starts then.
    pub not_before: Option<Timestamp>,
    /// How long a delayed exchange keeps the message. Ordinary queues ignore this, so the same options serve both.
    pub delay_ms: Option<NonZeroU64>,
    /// The de-duplication key, for a queue that de-duplicates.
    pub key: Option<Fingerprint>,
    /// How many of the message's bytes precede its body, or `u16::MAX` if more do. Only the rest counts towards a
    /// length limit.
    pub head_bytes: u16,
}

/// A hash of a de-duplication key of any length.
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
    /// It was requeued more often than the delivery limit allows.
    DeliveryLimit,
    /// Its delay in a delayed exchange is over. Neither this reason nor those below make a dead letter.
    Due,
    /// An operator has sent it to another queue.
    Moved,
    /// An operator has sent it back to the queue that dead-lettered it.
    Replayed,
}

impl Reason {
    /// Whether an operator has chosen the message's target.
    pub fn is_move(self) -> bool {
        matches!(self, Self::Moved | Self::Replayed)
    }
}

/// A consumer's options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// How many unacked deliveries the consumer may have; 0 means any number.
    pub prefetch: u32,
    /// Whether the consumer must be the queue's only one.
    pub exclusive: bool,
    /// Consumers of a lower priority get only what this one cannot take.
    pub priority: i64,
    /// How long a delivery may stay unacked. After that the consumer ends, and all its deliveries are requeued.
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
    /// No limit. This is for a consumer without acks, whose node settles each delivery as it sends it.
    Never,
}

/// What became of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    /// The message was handled, and is removed.
    Accept,
    /// The message was refused for good, and is dead-lettered or dropped.
    Reject,
    /// The message returns to its original position, flagged as redelivered.
    Requeue,
    /// Like `Requeue`, after an attempt that failed. Only [`RetryAfter`](super::RetryAfter) tells the two apart.
    Fail,
}

/// The numbers of a queue's messages and consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Subscribed consumers, on all nodes.
    pub consumers: u64,
    /// Messages that are not yet due.
    pub delayed: u64,
    /// Messages in the outbox, which some target has yet to take.
    pub leaving: u64,
    /// How many messages have been dropped from the outbox so far because they reached no queue.
    pub unroutable: u64,
}

/// Why a queue refused an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The queue is deleted, or sealed and about to be.
    #[error("deleted")]
    Gone,
    /// The new consumer or an existing one is exclusive.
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
    /// A commit would have accepted or rejected a delivery that is no longer unacked.
    #[error("stale")]
    #[serde(with = "NewUnitVariant::<2>")]
    Stale,
    /// The first messages were in another node's lookahead. That has ended by the time that this answer arrives.
    #[error("try again")]
    #[serde(with = "NewUnitVariant::<2>")]
    TryAgain,
}
