//! A client's subscription to a queue, or to its direct replies.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ok};
use warren_machine::catalog::CONSUMER_TIMEOUT;
use warren_machine::queue::{Refusal, Subscription, Timeout};
use warren_machine::{ConsumerId, DeliveryId, Table};
use warren_replication::{Conflict, Delivery, Mailbox, QueueError, ReplyInbox};

use crate::broker::topology::arguments::Arguments;
use crate::broker::{Client, Error, Message, Queue, replies};

/// How long a delivery may take to follow the news that its queue has made it.
const DELIVERY_LAG: Duration = Duration::from_millis(250);

/// Resolves when a change to a consumer is committed.
pub type Pending = BoxFuture<'static, Result<(), Error>>;

/// What a queue has made of a new consumer that it has not refused for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscribed {
    /// It has taken the consumer.
    Yes,
    /// Other consumers were in the way, and have ended since. Drop this one, and subscribe anew.
    TryAgain,
}

/// A consumer that a client asks for.
#[derive(Clone, Debug)]
pub struct ConsumerSpec {
    /// How many unsettled deliveries it may hold; 0 means any number.
    pub prefetch: u32,
    /// Whether it must be the queue's only consumer.
    pub exclusive: bool,
    /// Whether its deliveries are settled for it as they are passed on.
    pub auto_settle: bool,
    /// All of them, known or not.
    pub arguments: Table,
}

/// A subscription. Its deliveries come to the mailbox that it was started with.
pub struct Consumer(Source);

enum Source {
    Queue { subscription: warren_replication::Consumer, queue: Queue, client: Client },
    Replies(ReplyInbox),
}

impl Client {
    /// Starts a consumer. The future tells whether the queue took it; events may come sooner. If consumers on a node
    /// that is out of reach are in the way, it waits until that node answers or is given up.
    pub fn subscribe(
        &self,
        queue: Queue,
        spec: &ConsumerSpec,
        mailbox: &Mailbox,
    ) -> Result<(Consumer, BoxFuture<'static, Result<Subscribed, Error>>), Error> {
        // The permission may have gone since the queue was found, when there was no consumer to review.
        self.review_reading(&queue.subject)?;
        let arguments = Arguments { table: &spec.arguments, subject: &queue.subject };
        arguments.refuse_streams(&["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"])?;
        let priority = arguments.integer("x-priority")?.unwrap_or_default();
        let timeout = match arguments.amount(CONSUMER_TIMEOUT, 1..=i64::MAX)? {
            _ if spec.auto_settle => Timeout::Never,
            own => own.map_or(Timeout::OfQueue, Timeout::AfterMs),
        };
        let subscription = Subscription { prefetch: spec.prefetch, exclusive: spec.exclusive, priority, timeout };
        let (subscription, answer) = queue.handle.subscribe(subscription, mailbox);
        let consumer = Consumer(Source::Queue { subscription, queue: queue.clone(), client: self.clone() });
        let exclusive = spec.exclusive;
        let subscribed = async move {
            let Err(error) = answer.await else { return Ok(Subscribed::Yes) };
            let has_conflict = matches!(error, QueueError::Refused(Refusal::ExclusiveUse));
            if has_conflict && queue.handle.await_conflict(exclusive).await? == Conflict::Over {
                return Ok(Subscribed::TryAgain);
            }
            Err(queue.explain(error))
        };
        Ok((consumer, subscribed.boxed()))
    }

    /// Starts a consumer of direct replies. They need no settling.
    pub fn await_replies(&self, mailbox: &Mailbox) -> Consumer {
        Consumer(Source::Replies(self.cluster().open_reply_inbox(mailbox)))
    }
}

impl Consumer {
    /// How events name it.
    pub fn id(&self) -> ConsumerId {
        match &self.0 {
            Source::Queue { subscription, .. } => subscription.id(),
            Source::Replies(replies) => replies.id(),
        }
    }

    /// Where its deliveries come from, unless they are direct replies.
    pub fn queue(&self) -> Option<&Queue> {
        match &self.0 {
            Source::Queue { queue, .. } => Some(queue),
            Source::Replies(_) => None,
        }
    }

    /// Fails if its user may no longer read its queue.
    pub fn review(&self) -> Result<(), Error> {
        match &self.0 {
            Source::Queue { queue, client, .. } => client.review_reading(&queue.subject),
            Source::Replies(_) => Ok(()),
        }
    }

    /// A copy of a request, whose direct replies will come to this consumer.
    pub fn address_request(&self, request: &Message) -> Result<Message, Error> {
        match &self.0 {
            Source::Queue { .. } => Err(Error::NoReplyConsumer),
            Source::Replies(replies) => replies::with_address(request, replies.address()),
        }
    }

    /// Reports that a delivery is going to the client, which earns the consumer more.
    pub fn mark_sent(&mut self, delivery: &Delivery) {
        match &mut self.0 {
            Source::Queue { subscription, .. } => subscription.mark_sent(delivery),
            Source::Replies(replies) => replies.mark_sent(delivery),
        }
    }

    /// Has its queue take back the deliveries that were not passed on, and send no more until [`Self::resume`]. The
    /// future yields the id up to which those that still arrive are void. Direct replies cannot go back.
    pub fn pause(&mut self) -> Option<BoxFuture<'static, DeliveryId>> {
        let Source::Queue { subscription, .. } = &mut self.0 else { return None };
        Some(subscription.pause().boxed())
    }

    /// Ends a pause. The future resolves when a delivery should have come, if its queue had one.
    pub fn resume(&mut self) -> Option<BoxFuture<'static, ()>> {
        let Source::Queue { subscription, .. } = &mut self.0 else { return None };
        Some(subscription.resume().then(|()| tokio::time::sleep(DELIVERY_LAG)).boxed())
    }

    /// Changes how many unsettled deliveries it may hold; 0 means any number.
    pub fn set_prefetch(&self, prefetch: u32) {
        if let Source::Queue { subscription, .. } = &self.0 {
            subscription.set_prefetch(prefetch);
        }
    }

    /// Stops deliveries now. Those passed on stay held until they are settled.
    pub fn cancel(self) -> Pending {
        self.end(warren_replication::Consumer::cancel)
    }

    /// Stops deliveries now, and requeues all that it holds.
    pub fn close(self) -> Pending {
        self.end(warren_replication::Consumer::close)
    }

    /// If this was the last consumer of an auto-delete queue, the future also waits for the queue to go.
    fn end<Ended>(self, how: fn(warren_replication::Consumer) -> Ended) -> Pending
    where
        Ended: Future<Output = Result<(), QueueError>> + Send + 'static,
    {
        let Source::Queue { subscription, queue, client } = self.0 else { return ok(()).boxed() };
        if queue.auto_delete {
            client.release_claim(queue.handle.id());
        }
        let ended = how(subscription);
        Box::pin(async move {
            match ended.await {
                Err(QueueError::Refused(Refusal::Gone)) if queue.auto_delete => client.remove(queue.handle.id()).await,
                Ok(()) | Err(QueueError::Refused(Refusal::Gone)) => Ok(()),
                Err(error) => Err(queue.explain(error)),
            }
        })
    }
}
