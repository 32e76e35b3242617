//! What a [`Connection`](super::Connection) tells its front end.

use bytes::Bytes;
use warren_machine::queue::Counts;
use warren_machine::{ConsumerId, DeliveryId};
use warren_replication::{Alarm, ConsumerEnd, QueueHandle};

use crate::broker::Error;

/// Names a channel of a connection. The front end chooses the number, and operators see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId(pub u16);

/// Names a publish in its confirm. The front end chooses the number, which no other unconfirmed publish of the channel
/// may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublishId(pub u64);

/// Something for the front end to tell its client. Events must reach the client in the order in which they are yielded.
pub enum Event {
    /// Something has happened on one channel.
    Channel(ChannelId, ChannelEvent),
    /// A publish is held by an alarm, which may last.
    Blocked(Alarm),
    /// The alarm of the last [`Self::Blocked`] is over.
    Unblocked,
}

/// What can happen on a channel.
pub enum ChannelEvent {
    /// All queues of some publishes have answered. Each publish is confirmed once.
    Confirmed(ConfirmBatch),
    /// A mandatory message is in no queue. This comes before its confirm, or before the answer to its commit.
    Returned(Bytes),
    /// A message for a consumer.
    Delivered(ConsumerId, Delivery),
    /// The cluster has ended a consumer. This never comes while a request is being carried out.
    ConsumerEnded(ConsumerId, ConsumerEnd),
    /// The oldest unanswered request has succeeded.
    Answered(Answer),
    /// The channel does nothing more. The front end must call [`abort_channel`](super::Connection::abort_channel)
    /// before it polls again.
    Failed(FailedIn, Error),
}

/// What has become of a message, or of one copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishOutcome {
    /// Its queues have committed it, or it has been sent as a direct reply.
    Routed,
    /// It matches no queue, or its queues were deleted before they took it.
    Unroutable,
    /// At least one of its queues was too full.
    Refused,
}

impl PublishOutcome {
    /// The outcome for a message with these two copies. One refusal refuses it, and otherwise one copy is enough.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Refused, _) | (_, Self::Refused) => Self::Refused,
            (Self::Routed, _) | (_, Self::Routed) => Self::Routed,
            (Self::Unroutable, Self::Unroutable) => Self::Unroutable,
        }
    }
}

/// The publishes of one channel that have been decided since its last batch.
#[derive(Debug)]
pub struct ConfirmBatch {
    /// In the order of their ids. There are gaps where a slow queue has been overtaken.
    pub outcomes: Vec<(PublishId, PublishOutcome)>,
    /// The lowest id that has been routed and still waits for a queue, for protocols that confirm many at once.
    pub lowest_unconfirmed: Option<PublishId>,
}

/// A message on its way to the client.
pub struct Delivery {
    /// The stored message. [`Envelope::open`](crate::broker::Envelope::open) is known to succeed on it.
    pub bytes: Bytes,
    /// Whether a client may have seen the message before.
    pub is_redelivered: bool,
    /// How often the message has come back from consumers, if it has and its queue shows that.
    pub delivery_count: Option<u32>,
    /// What to settle the delivery with. `None` if the connection has settled it.
    pub unsettled: Option<DeliveryRef>,
}

/// An unsettled delivery. The front end must give it back to its channel: to settle it, to requeue it, or as the
/// channel closes. It cannot be cloned, so that happens only once.
pub struct DeliveryRef {
    pub(super) queue: QueueHandle,
    pub(super) id: DeliveryId,
    /// `None` for a get.
    pub(super) consumer: Option<ConsumerId>,
}

/// The result of a request.
pub enum Answer {
    /// There is nothing more to tell.
    Done,
    /// A queue has been declared or inspected.
    Queue {
        /// The broker may have made it up.
        name: String,
        /// How many messages and consumers the queue has.
        counts: Counts,
    },
    /// A purge or a delete has dropped this many messages.
    Dropped(u64),
    /// The consumer exists, and events name it by this id.
    Subscribed(ConsumerId),
    /// A get has found a message.
    Got {
        /// The message.
        delivery: Delivery,
        /// How many more messages were ready.
        remaining: u64,
    },
    /// A get has found no message.
    QueueEmpty,
    /// The deliveries that the transaction would have settled are unsettled again. They are in the order of those
    /// settlements.
    RolledBack(Vec<DeliveryRef>),
    /// The channel is closed, and its id is free.
    Closed,
}

/// What a channel was doing when it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailedIn {
    /// Routing a publish, or holding one for too long.
    Publish,
    /// Carrying out its oldest unanswered request.
    Request,
    /// Serving a consumer.
    Consumer,
}

/// Why a connection must end.
#[derive(Debug)]
pub enum ConnectionFailure {
    /// The client has lost its user, its virtual host or an exclusive queue.
    Error(Box<Error>),
    /// An operator has closed it, and has given this reason.
    ClosedByOperator(String),
    /// The client has stalled in the middle of a large message, and the node needs that memory.
    InputStalled,
    /// The client does not read, and the node needs that memory. It is no use to tell it why.
    OutputStalled,
}

impl From<Error> for ConnectionFailure {
    fn from(error: Error) -> Self {
        Self::Error(Box::new(error))
    }
}
