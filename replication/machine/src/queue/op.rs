//! What can be asked of a queue, and what it answers.

use serde::{Deserialize, Serialize};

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
