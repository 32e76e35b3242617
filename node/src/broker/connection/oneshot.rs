//! Publishing and getting for an HTTP request, whose client has no socket here and may be gone at any moment.
//!
//! Each request drives a [`Connection`] of its own with one channel. Its output is always empty, since HTTP takes
//! one message at a time.

use std::future::poll_fn;
use std::mem;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::timeout;
use warren_machine::queue::Settlement;

use super::shared::Purpose;
use super::{
    Answer, ChannelEvent, ChannelId, Connection, Delivery, DeliveryRef, Event, InputSizes, PublishId, PublishOptions,
    PublishOutcome,
};
use crate::broker::{Client, Error, Message};

/// The one channel of a connection that serves an HTTP request.
pub(super) const CHANNEL: ChannelId = ChannelId(1);

/// How finely the time is counted for which a publish is held.
const TICK_PERIOD: Duration = Duration::from_millis(250);

impl Connection {
    /// An unlisted connection, with [`CHANNEL`] open.
    pub(super) async fn for_request(client: &Client, purpose: Purpose) -> Result<Self, Error> {
        let mut connection = Self::unlisted(client.clone(), purpose);
        connection.open_channel(CHANNEL);
        connection.next_answer().await?;
        Ok(connection)
    }

    /// Runs passes until one has events for the channel, and returns those. To drop the future loses none.
    pub(super) async fn next_events(&mut self) -> Result<Vec<ChannelEvent>, Error> {
        poll_fn(|cx| {
            let mut output = BytesMut::new();
            self.begin_pass(cx, &mut output).expect("no operator sends commands to an unlisted connection");
            let mut events = Vec::new();
            while let Poll::Ready(event) = self.poll_event(cx, 0) {
                match event {
                    Event::Channel(_, ChannelEvent::Failed(_, error)) => return Poll::Ready(Err(error)),
                    Event::Channel(_, event) => events.push(event),
                    Event::Blocked(_) | Event::Unblocked => {}
                }
            }
            self.end_pass(cx, InputSizes::default(), &mut output);
            if events.is_empty() { Poll::Pending } else { Poll::Ready(Ok(events)) }
        })
        .await
    }

    /// Waits for the answer to a request, on a channel that has no other events to tell of.
    pub(super) async fn next_answer(&mut self) -> Result<Answer, Error> {
        loop {
            for event in self.next_events().await? {
                if let ChannelEvent::Answered(answer) = event {
                    return Ok(answer);
                }
            }
        }
    }
}

impl Client {
    /// Publishes one message, and waits for its confirm.
    pub async fn publish(&self, message: Message) -> Result<PublishOutcome, Error> {
        let mut connection = Connection::for_request(self, Purpose::Request).await?;
        // The caller is told if the message is unroutable, so that counts as a return.
        let options = PublishOptions { confirm: Some(PublishId(1)), mandatory: true, wants_direct_reply: false };
        connection.publish(CHANNEL, message, options);
        // A confirm is waited for without a limit. A request behind it times out, and can tell which nodes are missing.
        connection.flush(CHANNEL);
        loop {
            let Ok(events) = timeout(TICK_PERIOD, connection.next_events()).await else {
                // A tick fails only for the node's budgets or for exclusive queues, and this connection has neither.
                let _ = connection.tick(TICK_PERIOD, 0);
                continue;
            };
            for event in events? {
                if let ChannelEvent::Confirmed(batch) = event {
                    return Ok(batch.outcomes[0].1);
                }
            }
        }
    }

    /// Begins to take messages from a queue. It fails unless the queue exists and the client may read it.
    pub async fn begin_gets(&self, queue: &str) -> Result<GetBatch, Error> {
        self.queue(queue).await?;
        let connection = Connection::for_request(self, Purpose::Request).await?;
        Ok(GetBatch { connection, queue: queue.to_owned(), unsettled: Vec::new() })
    }
}

/// Messages taken from a queue, which are settled together. If it is dropped instead, they all go back.
pub struct GetBatch {
    connection: Connection,
    queue: String,
    unsettled: Vec<DeliveryRef>,
}

impl GetBatch {
    /// Takes one more message, if the client still may, and tells how many more are ready. The batch keeps only its id.
    pub async fn take(&mut self) -> Result<Option<(Delivery, u64)>, Error> {
        self.connection.get(CHANNEL, self.queue.clone(), false);
        let Answer::Got { mut delivery, remaining } = self.connection.next_answer().await? else { return Ok(None) };
        self.unsettled.extend(delivery.unsettled.take());
        Ok(Some((delivery, remaining)))
    }

    /// Settles all messages, and resolves when the queue has committed that. Once the future has been polled, the
    /// settlement takes effect even if the future is dropped or fails.
    pub async fn settle(mut self, how: Settlement) -> Result<(), Error> {
        for delivery in mem::take(&mut self.unsettled) {
            self.connection.settle(CHANNEL, delivery, how);
        }
        self.connection.flush(CHANNEL);
        self.connection.next_answer().await.map(drop)
    }
}

impl Drop for GetBatch {
    fn drop(&mut self) {
        self.connection.requeue(CHANNEL, mem::take(&mut self.unsettled));
    }
}
