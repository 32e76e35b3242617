//! Where one consumer's deliveries come from: a queue, or the client's direct replies.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use warren_machine::catalog::CONSUMER_TIMEOUT;
use warren_machine::queue::{self, Refusal, Timeout};
use warren_machine::{ConsumerId, DeliveryId, Table};
use warren_replication::{
    Conflict, Consumer as QueueConsumer, Delivery as QueueDelivery, Mailbox, QueueError, ReplyAddress, ReplyInbox,
};

use crate::broker::topology::Arguments;
use crate::broker::{Client, Error, Pending, Queue};

/// How long a delivery may take to follow its queue's answer to a resume.
const DELIVERY_LAG: Duration = Duration::from_millis(250);

/// A consumer that a client asks for.
#[derive(Clone, Debug, Default)]
pub struct ConsumerSpec {
    /// What operators see the consumer as.
    pub name: String,
    /// How many unsettled deliveries it may hold, in place of
    /// [`Prefetch::per_consumer`](super::Prefetch::per_consumer).
    pub prefetch: Option<u16>,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
    /// Whether the connection settles each delivery as it yields it.
    pub auto_settle: bool,
    /// All arguments, known or not.
    pub arguments: Table,
}

/// A queue's answer to a new consumer that it has not refused for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subscribed {
    Yes,
    /// Other consumers were in the way, and have ended since. Drop this one, and subscribe anew.
    TryAgain,
}

/// Its deliveries come to the mailbox that it was started with.
pub(super) enum Subscription {
    Queue { consumer: QueueConsumer, queue: Queue, client: Client },
    Replies(ReplyInbox),
}

impl Subscription {
    /// Starts a consumer. The future tells whether the queue took it, and deliveries may come sooner. If consumers on a
    /// node that is out of reach are in the way, the future waits until that node answers or is timed out.
    pub(super) fn to_queue(
        client: &Client,
        queue: Queue,
        spec: &ConsumerSpec,
        prefetch: u16,
        mailbox: &Mailbox,
    ) -> Result<(Self, BoxFuture<'static, Result<Subscribed, Error>>), Error> {
        // The permission may have gone since the queue was found, when there was no consumer to review.
        client.review_reading(&queue.subject)?;
        let arguments = Arguments { table: &spec.arguments, subject: &queue.subject };
        arguments.refuse_streams(&["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"])?;
        let priority = arguments.integer("x-priority")?.unwrap_or_default();
        let timeout = match arguments.amount(CONSUMER_TIMEOUT, 1..=i64::MAX)? {
            _ if spec.auto_settle => Timeout::Never,
            Some(ms) => Timeout::AfterMs(ms),
            None => Timeout::OfQueue,
        };
        let exclusive = spec.exclusive;
        let settings = queue::Subscription { prefetch: prefetch.into(), exclusive, priority, timeout };
        let (consumer, answer) = queue.handle.subscribe(settings, mailbox);
        let subscription = Self::Queue { consumer, queue: queue.clone(), client: client.clone() };
        let subscribed = async move {
            let Err(error) = answer.await else { return Ok(Subscribed::Yes) };
            let has_conflict = matches!(error, QueueError::Refused(Refusal::ExclusiveUse));
            if has_conflict && queue.handle.await_conflict(exclusive).await? == Conflict::Over {
                return Ok(Subscribed::TryAgain);
            }
            Err(queue.explain(error))
        };
        Ok((subscription, subscribed.boxed()))
    }

    /// Starts a consumer of direct replies.
    pub(super) fn to_replies(client: &Client, mailbox: &Mailbox) -> Self {
        Self::Replies(client.cluster().open_reply_inbox(mailbox))
    }

    pub(super) fn id(&self) -> ConsumerId {
        match self {
            Self::Queue { consumer, .. } => consumer.id(),
            Self::Replies(inbox) => inbox.id(),
        }
    }

    pub(super) fn queue(&self) -> Option<&Queue> {
        match self {
            Self::Queue { queue, .. } => Some(queue),
            Self::Replies(_) => None,
        }
    }

    pub(super) fn reply_address(&self) -> Option<ReplyAddress> {
        match self {
            Self::Queue { .. } => None,
            Self::Replies(inbox) => Some(inbox.address()),
        }
    }

    /// Fails if the user may no longer read the queue.
    pub(super) fn review_permission(&self) -> Result<(), Error> {
        match self {
            Self::Queue { queue, client, .. } => client.review_reading(&queue.subject),
            Self::Replies(_) => Ok(()),
        }
    }

    /// Reports that a delivery is going to the client, which earns the consumer credit for more.
    pub(super) fn mark_sent(&mut self, delivery: &QueueDelivery) {
        match self {
            Self::Queue { consumer, .. } => consumer.mark_sent(delivery),
            Self::Replies(inbox) => inbox.mark_sent(delivery),
        }
    }

    /// Has the queue take back the deliveries that were not sent, and send no more until [`Self::resume`]. The future
    /// yields the id up to which deliveries that still arrive are void. Direct replies cannot go back.
    pub(super) fn pause(&mut self) -> Option<BoxFuture<'static, DeliveryId>> {
        let Self::Queue { consumer, .. } = self else { return None };
        Some(consumer.pause().boxed())
    }

    /// Ends a pause. The future resolves when a delivery should have come, if the queue had one.
    pub(super) fn resume(&mut self) -> Option<BoxFuture<'static, ()>> {
        let Self::Queue { consumer, .. } = self else { return None };
        Some(consumer.resume().then(|()| tokio::time::sleep(DELIVERY_LAG)).boxed())
    }

    /// Changes how many unsettled deliveries the queue lets the consumer hold. 0 means any number.
    pub(super) fn set_prefetch(&self, prefetch: u16) {
        if let Self::Queue { consumer, .. } = self {
            consumer.set_prefetch(prefetch.into());
        }
    }

    /// Stops deliveries now. Those that were sent stay unsettled.
    pub(super) fn cancel(self) -> Pending {
        self.end(QueueConsumer::cancel)
    }

    /// Stops deliveries now, and requeues all that are unsettled.
    pub(super) fn close(self) -> Pending {
        self.end(QueueConsumer::close)
    }

    /// If this was the last consumer of an auto-delete queue, the future also waits for the queue to be deleted.
    fn end<Ended>(self, how: fn(QueueConsumer) -> Ended) -> Pending
    where
        Ended: Future<Output = Result<(), QueueError>> + Send + 'static,
    {
        let Self::Queue { consumer, queue, client } = self else { return future::ok(()).boxed() };
        if queue.auto_delete {
            client.release_claim(queue.handle.id());
        }
        let ended = how(consumer);
        Box::pin(async move {
            match ended.await {
                Err(QueueError::Refused(Refusal::Gone)) if queue.auto_delete => {
                    // That future is many times the size of this one, of which there can be one for each consumer.
                    Box::pin(client.remove_queue(queue.handle.id())).await
                }
                Ok(()) | Err(QueueError::Refused(Refusal::Gone)) => Ok(()),
                Err(error) => Err(queue.explain(error)),
            }
        })
    }
}
