//! A lapin connection whose messages are numbered, and helpers for their arguments and properties.

use std::ops::Range;

use futures_util::{StreamExt, future};
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicGetOptions, BasicPublishOptions, BasicQosOptions, BasicRejectOptions,
    ConfirmSelectOptions, ExchangeDeclareOptions, ExchangeDeleteOptions, QueueBindOptions, QueueDeclareOptions,
    QueueDeleteOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{
    Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, ErrorKind, Event,
    ExchangeKind, PublisherConfirm,
};

use crate::in_time;

/// The number of a message that is published last, so that its delivery shows that the queue holds nothing else.
pub(crate) const END_MARKER: u64 = u64::MAX;

/// One connection with one channel, in confirm mode. Methods that return no `Result` fail the test on an error.
pub struct Client {
    connection: Connection,
    channel: Channel,
    body_bytes: usize,
}

impl Client {
    /// Connects and logs in.
    pub async fn connect(url: &str) -> Self {
        expect("a connection", Self::try_connect(url)).await
    }

    /// Like [`Self::connect`], for a node that may be gone or may refuse.
    pub async fn try_connect(url: &str) -> lapin::Result<Self> {
        Self::over(Connection::connect(url, ConnectionProperties::default()).await?).await
    }

    /// A client on a connection that the test has made in its own way.
    pub async fn over(connection: Connection) -> lapin::Result<Self> {
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self { connection, channel, body_bytes: 64 })
    }

    /// Sets the size of the bodies that it publishes, a multiple of 8.
    #[must_use]
    pub fn with_body_bytes(self, body_bytes: usize) -> Self {
        Self { body_bytes, ..self }
    }

    /// For what this type has no shorthand for.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// The connection, for opening more channels.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Whether the broker has said that it holds this connection's publishes.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    /// Declares a durable queue.
    pub async fn declare(&self, queue: &str) {
        expect("queue.declare-ok", self.try_declare(queue, QueueDeclareOptions::durable())).await;
    }

    /// Declares a queue with any options. Returns how many messages are ready in it.
    pub async fn try_declare(&self, queue: &str, options: QueueDeclareOptions) -> lapin::Result<u32> {
        let declared = self.channel.queue_declare(queue.into(), options, FieldTable::default());
        Ok(in_time("an answer to queue.declare", declared).await?.message_count())
    }

    /// Declares a durable queue with arguments.
    pub async fn declare_with(&self, queue: &str, arguments: &[(&str, AMQPValue)]) {
        let declared = self.channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), table(arguments));
        expect("queue.declare-ok", declared).await;
    }

    /// Declares an exchange.
    pub async fn declare_exchange(&self, exchange: &str, kind: &str, arguments: &[(&str, AMQPValue)]) {
        let kind = ExchangeKind::Custom(kind.to_owned());
        let options = ExchangeDeclareOptions::default();
        expect("exchange.declare-ok", self.channel.exchange_declare(exchange.into(), kind, options, table(arguments)))
            .await;
    }

    /// Declares a delayed exchange that routes like a fanout. This client's node is its first leader.
    pub async fn declare_delayed_exchange(&self, exchange: &str) {
        self.declare_exchange(exchange, "x-delayed-message", &[("x-delayed-type", text("fanout"))]).await;
    }

    /// How many messages are ready in a queue.
    pub async fn depth(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        expect("queue.declare-ok", self.try_declare(queue, passive)).await
    }

    /// Deletes a queue.
    pub async fn delete(&self, queue: &str) {
        expect("queue.delete-ok", self.channel.queue_delete(queue.into(), QueueDeleteOptions::default())).await;
    }

    /// Deletes an exchange, if it exists.
    pub async fn delete_exchange(&self, exchange: &str) {
        expect("exchange.delete-ok", self.channel.exchange_delete(exchange.into(), ExchangeDeleteOptions::default()))
            .await;
    }

    /// Binds a queue to an exchange.
    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) {
        let options = QueueBindOptions::default();
        let arguments = FieldTable::default();
        let bound = self.channel.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments);
        expect("queue.bind-ok", bound).await;
    }

    /// Writes a mandatory message to the socket. Its body is its number, over and over.
    pub async fn publish(&self, exchange: &str, key: &str, number: u64) -> lapin::Result<PublisherConfirm> {
        self.publish_with((exchange, key), number, BasicProperties::default()).await
    }

    /// Like [`Self::publish`], with properties.
    pub async fn publish_with(
        &self,
        (exchange, key): (&str, &str),
        number: u64,
        properties: BasicProperties,
    ) -> lapin::Result<PublisherConfirm> {
        let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let body = number.to_be_bytes().repeat(self.body_bytes / size_of::<u64>());
        self.channel.basic_publish(exchange.into(), key.into(), options, &body, properties).await
    }

    /// Publishes one message to an exchange with a key, and waits until it is confirmed.
    pub async fn send_with(&self, to: (&str, &str), number: u64, properties: BasicProperties) {
        let confirm = expect("room to publish", self.publish_with(to, number, properties)).await;
        assert_eq!(expect("a confirm", confirm).await, Confirmation::Ack(None));
    }

    /// Writes messages for a queue to the socket. The future resolves when all of them are confirmed.
    pub async fn begin_sending(&self, queue: &str, numbers: Range<u64>) -> impl Future<Output = ()> + use<> {
        let mut confirms = Vec::new();
        for number in numbers {
            confirms.push(expect("room to publish", self.publish("", queue, number)).await);
        }
        async {
            for confirm in confirms {
                assert_eq!(expect("a confirm", confirm).await, Confirmation::Ack(None));
            }
        }
    }

    /// Publishes messages to a queue, and waits until all of them are confirmed.
    pub async fn send(&self, queue: &str, numbers: Range<u64>) {
        self.begin_sending(queue, numbers).await.await;
    }

    /// Gets the next message of a queue with `no-ack`. Returns whether there was one.
    pub async fn try_get(&self, queue: &str) -> lapin::Result<bool> {
        let fetched = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true });
        Ok(in_time("an answer to basic.get", fetched).await?.is_some())
    }

    /// Gets the next message of a queue, unacknowledged.
    pub async fn get(&self, queue: &str) -> Option<Received> {
        let fetched =
            expect("an answer to basic.get", self.channel.basic_get(queue.into(), BasicGetOptions::default()));
        fetched.await.map(|message| Received::checked(message.delivery))
    }

    /// Starts a consumer that may hold `prefetch` unacknowledged deliveries.
    pub async fn consume(&self, queue: &str, prefetch: u16) -> Inbox {
        expect("basic.consume-ok", self.try_consume(queue, prefetch)).await
    }

    /// Like [`Self::consume`], on a connection that may break or be refused.
    pub async fn try_consume(&self, queue: &str, prefetch: u16) -> lapin::Result<Inbox> {
        self.channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
        let options = BasicConsumeOptions::default();
        let arguments = FieldTable::default();
        self.channel.basic_consume(queue.into(), "".into(), options, arguments).await.map(Inbox)
    }

    /// Consumes all that is ready in a queue, and closes. Returns the numbers in the order of their delivery.
    pub async fn drain(self, queue: &str) -> Vec<u64> {
        let mut inbox = self.consume(queue, 100).await;
        self.mark_end(queue).await;
        let mut numbers = Vec::new();
        while let Some(received) = inbox.next_before_end().await {
            numbers.push(received.number);
        }
        self.close().await.expect("a clean close");
        numbers
    }

    pub(crate) async fn mark_end(&self, queue: &str) {
        let confirm = expect("room to publish", self.publish("", queue, END_MARKER)).await;
        assert_eq!(expect("a confirm", confirm).await, Confirmation::Ack(None));
    }

    /// Resolves with the next error that ends the connection or its channel, counting from this call.
    pub fn failure(&self) -> impl Future<Output = lapin::Error> {
        let errors = self
            .connection
            .events_listener()
            .filter_map(|event| future::ready(if let Event::Error(error) = event { Some(error) } else { None }));
        async { in_time("the connection to fail", Box::pin(errors).next()).await.expect("an error before the end") }
    }

    /// Closes cleanly, so that all acks are committed. Fails if the channel has had an error.
    pub async fn close(self) -> lapin::Result<()> {
        in_time("channel.close-ok", self.channel.close(200, "done".into())).await?;
        in_time("connection.close-ok", self.connection.close(200, "done".into())).await
    }
}

/// The deliveries of one consumer.
pub struct Inbox(Consumer);

impl Inbox {
    /// The next delivery, however long it takes, or `None` if the consumer has been cancelled or disconnected.
    pub async fn next(&mut self) -> Option<Received> {
        self.0.next().await?.ok().map(Received::checked)
    }

    /// The next delivery, unacknowledged. Fails the test if none comes.
    pub async fn take_one(&mut self) -> Received {
        in_time("a delivery", self.next()).await.expect("the consumer goes on")
    }

    /// The next `count` deliveries, unacknowledged.
    pub async fn take(&mut self, count: usize) -> Vec<Received> {
        let mut taken = Vec::new();
        while taken.len() < count {
            taken.push(self.take_one().await);
        }
        taken
    }

    /// Acknowledges the next delivery, and returns it unless it is the end marker.
    pub(crate) async fn next_before_end(&mut self) -> Option<Received> {
        let received = self.take_one().await;
        received.ack().await.expect("the consumer goes on");
        (received.number != END_MARKER).then_some(received)
    }
}

/// A delivery with an intact body.
#[derive(Debug)]
pub struct Received {
    /// The number that the message was published with.
    pub number: u64,
    /// Whether the delivery is flagged as perhaps seen before.
    pub redelivered: bool,
    acker: Acker,
}

impl Received {
    fn checked(delivery: Delivery) -> Self {
        let (words, rest) = delivery.data.as_chunks();
        let intact = !words.is_empty() && rest.is_empty() && words.iter().all(|word| *word == words[0]);
        assert!(intact, "a body of {} bytes is corrupt", delivery.data.len());
        Self { number: u64::from_be_bytes(words[0]), redelivered: delivery.redelivered, acker: delivery.acker }
    }

    /// Acknowledges the delivery.
    pub async fn ack(&self) -> lapin::Result<()> {
        self.acker.ack(BasicAckOptions::default()).await.map(drop)
    }

    /// Rejects the delivery without requeueing it.
    pub async fn reject(&self) -> lapin::Result<()> {
        self.acker.reject(BasicRejectOptions { requeue: false }).await.map(drop)
    }
}

/// The numbers of a range, to compare with what a queue has delivered.
pub fn all(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

/// The arguments of a queue whose dead letters go straight to `queue`.
pub fn dead_letters_to(queue: &str) -> [(&'static str, AMQPValue); 2] {
    [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(queue))]
}

/// The value of an argument or a header.
pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// The properties of a message that expires.
pub fn with_ttl(ms: u64) -> BasicProperties {
    BasicProperties::default().with_expiration(ms.to_string().into())
}

/// The properties of a message that a delayed exchange keeps.
pub fn with_delay(ms: u64) -> BasicProperties {
    with_header("x-delay", ms.cast_signed().into())
}

/// The properties of a message with one header.
pub fn with_header(name: &str, value: AMQPValue) -> BasicProperties {
    BasicProperties::default().with_headers(table(&[(name, value)]))
}

/// A table of arguments or headers.
pub fn table(fields: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert((*name).into(), value.clone());
    }
    table
}

/// The reply code and text with which the broker closed a channel or a connection. Any other error fails the test.
pub fn refusal(error: &lapin::Error) -> (u16, String) {
    match error.kind() {
        ErrorKind::ProtocolError(error) => (error.get_id(), error.get_message().to_string()),
        _ => panic!("the broker gave no reason: {error}"),
    }
}

async fn expect<T>(what: &str, step: impl Future<Output = lapin::Result<T>>) -> T {
    in_time(what, step).await.unwrap_or_else(|error| panic!("instead of {what}: {error}"))
}
