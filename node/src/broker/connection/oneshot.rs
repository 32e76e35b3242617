//! Publishing and getting for a client that keeps no connection, and may be gone at any moment.

use std::future::poll_fn;
use std::mem;
use std::task::Poll;

use futures_util::TryFutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use warren_machine::DeliveryId;
use warren_machine::queue::Settlement;
use warren_replication::{Event, Fetched, QUORUM_TIMEOUT};

use crate::broker::{
    Client, Envelope, Error, Message, PublishOutcome, Queue, QueueBatcher, Router, Routing, Via, Window,
};
use crate::observe::{Activity, Measure};

/// What has become of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// All of its queues have it safe.
    Routed,
    /// Nothing matches it, or all of its queues were deleted before they took it.
    Unroutable,
    /// At least one of its queues was too full.
    Refused,
}

/// One message that has been routed.
struct Publishing {
    batcher: QueueBatcher,
    window: Window,
    events: mpsc::UnboundedReceiver<Event>,
    /// Of the copies that have been confirmed so far.
    fate: Option<PublishOutcome>,
}

impl Publishing {
    /// Fails once no copy has moved for too long.
    async fn hand_over_all(&mut self, client: &Client) -> Result<(), Error> {
        while self.batcher.copies_left() > 0 {
            let (copies_left, mut obstacle) = (self.batcher.copies_left(), None);
            let progress = poll_fn(|cx| {
                while let Poll::Ready(Some(event)) = self.events.poll_recv(cx) {
                    self.note(event);
                }
                obstacle = self.batcher.resume(&mut self.window, cx);
                self.batcher.submit(&self.window);
                if self.batcher.copies_left() < copies_left { Poll::Ready(()) } else { Poll::Pending }
            });
            if let (None, Some(obstacle)) = (client.cluster().await_turn(progress).await, obstacle) {
                return Err(obstacle.to_error(client));
            }
        }
        Ok(())
    }

    async fn outcome(mut self) -> Published {
        while !self.batcher.is_idle()
            && let Some(event) = self.events.recv().await
        {
            self.note(event);
        }
        match self.fate {
            None | Some(PublishOutcome::Safe) => Published::Routed,
            Some(PublishOutcome::QueueGone) => Published::Unroutable,
            Some(PublishOutcome::Refused) => Published::Refused,
        }
    }

    fn note(&mut self, event: Event) {
        if let Event::Confirmed { ticket, refused, queue_gone } = event {
            let fates = self.batcher.confirmed(&mut self.window, ticket, refused, queue_gone).map(|(_, fate)| fate);
            self.fate = fates.chain(self.fate).reduce(PublishOutcome::and);
        }
    }
}

impl Client {
    /// Publishes one message, and waits for its confirm.
    pub async fn publish(&self, message: &Message) -> Result<Published, Error> {
        let (mailbox, events) = mpsc::unbounded_channel();
        let (mut batcher, mut window) = (QueueBatcher::new(0), Window::new(mailbox));
        let mut deadline = Instant::now() + QUORUM_TIMEOUT;
        loop {
            let routing = match self.admit_publishes() {
                Ok(catalog) => {
                    let routing =
                        batcher.publish(Router { client: self, catalog: &catalog }, &mut window, message, Some(0))?;
                    if self.is_traced(&catalog) && !matches!(routing, Routing::Held(_)) {
                        self.trace_publish(&catalog, Via::ERRAND, message);
                    }
                    routing
                }
                Err(obstacle) => Routing::Held(obstacle),
            };
            match routing {
                Routing::Copies(copies) => break self.count_publish(message, Some(copies))?,
                Routing::Unroutable => return self.count_publish(message, None).map(|()| Published::Unroutable),
                Routing::Held(obstacle) => {
                    let lifted = timeout_at(deadline, obstacle.clone().lifted(self.clone())).await;
                    if obstacle.is_easing(self) {
                        deadline = Instant::now() + QUORUM_TIMEOUT;
                    } else if lifted.is_err() {
                        return Err(obstacle.to_error(self));
                    }
                }
            }
        }
        let mut publishing = Publishing { batcher, window, events, fate: None };
        publishing.hand_over_all(self).await?;
        // Confirms wait for ever. The flush does not, and it can tell who is missing.
        let committed = publishing.batcher.flush(&publishing.window);
        tokio::select! {
            outcome = publishing.outcome() => Ok(outcome),
            Err(error) = committed => Err(error),
        }
    }

    /// Begins a loan of messages from a queue. It is empty so far.
    pub async fn borrow_from(&self, queue: &str) -> Result<GetBatch, Error> {
        Ok(GetBatch { client: self.clone(), queue: self.queue(queue).await?, deliveries: Vec::new() })
    }

    fn count_errand(&self, measure: Measure, count: usize) {
        let mut activity = Activity::default();
        activity.tally[measure] = count as u64;
        self.broker().observer().report(self.vhost(), activity);
    }

    /// An unroutable message has no copies, and counts as returned, since its publisher is told.
    fn count_publish(&self, message: &Message, copies: Option<usize>) -> Result<(), Error> {
        let mut activity = Activity::default();
        activity.published(Envelope::open(&message.bytes)?.exchange, copies.unwrap_or_default());
        activity.tally[Measure::Returned] = copies.is_none().into();
        self.broker().observer().report(self.vhost(), activity);
        Ok(())
    }
}

/// Messages taken from a queue, which are settled together. If it is dropped instead, they all go back.
pub struct GetBatch {
    client: Client,
    queue: Queue,
    deliveries: Vec<DeliveryId>,
}

impl GetBatch {
    /// Where the messages are from.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Takes one more message, if the client still may. Only its id is kept.
    pub async fn take(&mut self) -> Result<Option<Fetched>, Error> {
        self.client.review_reading(&self.queue.subject)?;
        let Some(fetched) = self.queue.get().await? else {
            self.client.count_errand(Measure::FetchedNothing, 1);
            return Ok(None);
        };
        self.deliveries.push(fetched.delivery.id);
        self.client.count_errand(Measure::Fetched, 1);
        self.client.count_errand(Measure::Redelivered, fetched.delivery.returns.is_flagged().into());
        let catalog = self.client.cluster().last_known_catalog();
        if self.client.is_traced(&catalog) {
            self.client.trace_delivery(&catalog, Via::ERRAND, self.queue.handle().id(), &fetched.delivery);
        }
        Ok(Some(fetched))
    }

    /// Takes effect even if the future is dropped or fails. It resolves when the queue has committed it.
    pub fn settle(mut self, how: Settlement) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        if how == Settlement::Accept {
            self.client.count_errand(Measure::Acked, self.deliveries.len());
        }
        self.give_up(how);
        self.queue.handle().flush().err_into()
    }

    fn give_up(&mut self, how: Settlement) {
        self.queue.handle().settle(&mem::take(&mut self.deliveries), how);
    }
}

impl Drop for GetBatch {
    fn drop(&mut self) {
        self.give_up(Settlement::Requeue);
    }
}
