//! A client's subscription to a queue.

use warren_machine::queue::{Refusal, Subscription};
use warren_machine::{ConsumerId, Table};
use warren_replication::{Delivery, Mailbox, QueueError, QueueHandle};

use super::{Client, Error, Queue, arguments};

/// A subscription. Its deliveries come to the mailbox that it was started with.
pub struct Consumer {
    subscription: warren_replication::Consumer,
    queue: Queue,
    client: Client,
}

impl Client {
    /// Starts a consumer. The future tells whether the queue took it; events may come sooner.
    pub fn subscribe(
        &self,
        queue: Queue,
        subscription: Subscription,
        arguments: &Table,
        mailbox: &Mailbox,
    ) -> Result<(Consumer, impl Future<Output = Result<(), Error>> + Send + use<>), Error> {
        arguments::CONSUMER.check(arguments, &queue.subject)?;
        let (subscription, answer) = queue.handle.subscribe(subscription, mailbox);
        let consumer = Consumer { subscription, queue: queue.clone(), client: self.clone() };
        Ok((consumer, async move { answer.await.map_err(|error| queue.explain(error)) }))
    }
}

impl Consumer {
    /// How events name it.
    pub fn id(&self) -> ConsumerId {
        self.subscription.id()
    }

    /// What its deliveries are settled with.
    pub fn queue(&self) -> &QueueHandle {
        &self.queue.handle
    }

    /// Reports that a delivery is going to the client, which earns the consumer more.
    pub fn passed_on(&mut self, delivery: &Delivery) {
        self.subscription.passed_on(delivery);
    }

    /// Changes how many unsettled deliveries it may hold; 0 means any number.
    pub fn set_prefetch(&self, prefetch: u32) {
        self.subscription.set_prefetch(prefetch);
    }

    /// Stops deliveries now. Those passed on stay held until they are settled.
    pub fn cancel(self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.end(warren_replication::Consumer::cancel)
    }

    /// Stops deliveries now, and requeues all that it holds.
    pub fn close(self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.end(warren_replication::Consumer::close)
    }

    /// For a consumer that the cluster has ended: whether that is because its queue was deleted.
    pub async fn outlived_its_queue(self) -> bool {
        let id = self.queue.handle.id();
        let deleted = self.client.cluster().catalog().is_some_and(|catalog| catalog.queue_by_id(id).is_none());
        deleted || self.queue.handle.has_quorum() && matches!(self.client.count(id).await, Ok(None))
    }

    /// If this was the last consumer of an auto-delete queue, the future also waits for the queue to go.
    fn end<Ended>(
        self,
        how: fn(warren_replication::Consumer) -> Ended,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<Ended>
    where
        Ended: Future<Output = Result<(), QueueError>> + Send,
    {
        let Self { subscription, queue, client } = self;
        if queue.auto_delete {
            client.waive(queue.handle.id());
        }
        let ended = how(subscription);
        async move {
            match ended.await {
                Err(QueueError::Refused(Refusal::Gone)) if queue.auto_delete => client.remove(queue.handle.id()).await,
                Ok(()) | Err(QueueError::Refused(Refusal::Gone)) => Ok(()),
                Err(error) => Err(queue.explain(error)),
            }
        }
    }
}
