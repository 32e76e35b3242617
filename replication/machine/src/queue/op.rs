//! What can be asked of a queue, and what it answers.

use serde::{Deserialize, Serialize};

use crate::{ConsumerId, DeliveryId, Origin};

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
    Publish(Vec<Terms>),
    /// Ends deliveries. Those that are no longer held are passed over.
    Settle(Vec<DeliveryId>, Settlement),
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
        /// Its deliveries after this one never reached the client, and go back as they were.
        passed_on: DeliveryId,
        /// Whether the others are requeued too, or stay held until they are settled.
        requeue: bool,
    },
    /// Delivers the next message, once.
    Get(ConsumerId),
    /// Asks for the [`Counts`].
    Inspect,
    /// Drops the ready messages.
    Purge,
    /// Closes the queue for good, if the conditions hold.
    Seal {
        /// It must have no ready messages.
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
}

/// What came of an operation, where there is more to say than that it was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It changed nothing.
    Refused(Refusal),
    /// For [`Op::Inspect`], [`Op::Purge`] and [`Op::Seal`], the queue as it was found. For [`Op::Get`], as it was left;
    /// a get that found nothing has no outcome.
    Counts(Counts),
}

/// What a publisher asked for one message. They travel in the log beside its size, so that no body is read to apply it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Higher goes first, on a queue that has priorities.
    pub priority: Option<u8>,
    /// How long the message may wait, on top of any limit that its queue sets.
    pub ttl_ms: Option<u64>,
}

/// How a consumer wants to be served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// How many unsettled deliveries it may hold; 0 means any number.
    pub prefetch: u32,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
}

/// What became of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    /// It was handled, and the message goes.
    Accept,
    /// It was refused for good, and the message goes.
    Reject,
    /// The message returns to its place, flagged as seen before.
    Requeue,
}

/// A queue at a glance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Subscribed consumers, on all nodes.
    pub consumers: u64,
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
}
