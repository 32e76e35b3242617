//! An AMQP client with one channel. Unlike real clients it starts no threads, and it uses none of Warren's framing.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{sleep, timeout};

use super::Clients;
use crate::checks::ConnectionId;
use crate::machine::system::now;

const CHANNEL: u16 = 1;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// The promised twenty seconds, and a margin for a slow clock.
const REPLY_TIMEOUT: Duration = Duration::from_secs(21);

/// Builds a method from its class, its name and the fields that differ from the default.
macro_rules! method {
    ($class:ident::$module:ident::$name:ident $({ $($field:ident: $value:expr),* })?) => {{
        use amq_protocol::protocol::{AMQPClass, $module};
        #[allow(unused_mut, reason = "some methods have no fields")]
        let mut method = $module::$name::default();
        $($(method.$field = $value.into();)*)?
        AMQPClass::$class($module::AMQPMethod::$name(method))
    }};
}
pub(super) use method;

/// The connection has ended. The history has already recorded that.
pub(super) struct Broken;

/// What the broker sends other than replies.
pub(super) enum Event {
    Confirm { tags: RangeInclusive<u64>, is_ack: bool },
    Return,
    Delivery(Delivery),
}

pub(super) struct Delivery {
    pub(super) tag: u64,
    pub(super) redelivered: bool,
    pub(super) body: Vec<u8>,
}

enum Incoming {
    Event(Event),
    Reply(AMQPClass),
    /// The answer to a get that has found a message.
    Fetched(Delivery),
}

pub(super) struct Connection {
    pub(super) id: ConnectionId,
    /// How many messages it has published.
    pub(super) published: u64,
    clients: Clients,
    stream: DuplexStream,
    input: BytesMut,
    /// The message being received: its method, its body size once the header has come, and the body so far.
    partial: Option<(basic::AMQPMethod, Option<u64>, Vec<u8>)>,
    /// Events that arrived while a reply was awaited.
    events: VecDeque<Event>,
}

impl Connection {
    /// Tries random nodes until a handshake succeeds.
    pub(super) async fn open(clients: &Clients) -> Self {
        loop {
            if let Some((id, stream)) = clients.client_network.connect() {
                let mut connection = Self {
                    id,
                    published: 0,
                    clients: clients.clone(),
                    stream,
                    input: BytesMut::new(),
                    partial: None,
                    events: VecDeque::new(),
                };
                if let Ok(Ok(())) = timeout(HANDSHAKE_TIMEOUT, connection.handshake()).await {
                    return connection;
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn handshake(&mut self) -> Result<(), Broken> {
        self.write(b"AMQP\0\0\x09\x01").await?;
        self.reply().await?;
        let capabilities = super::table([("consumer_cancel_notify", true.into())]);
        let properties = super::table([("capabilities", capabilities.into())]);
        let start = method!(Connection::connection::StartOk {
            client_properties: properties,
            mechanism: "PLAIN",
            response: "\0guest\0guest"
        });
        self.call(start).await?;
        self.send(method!(Connection::connection::TuneOk { channel_max: CHANNEL, frame_max: 131_072_u32 })).await?;
        self.call(method!(Connection::connection::Open { virtual_host: "/" })).await?;
        self.call(method!(Channel::channel::Open)).await.map(drop)
    }

    pub(super) async fn send(&mut self, method: AMQPClass) -> Result<(), Broken> {
        let channel = if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL };
        self.clients.client_network.record_sent(self.id, method.clone());
        self.write(&encode(&AMQPFrame::Method(channel, method))).await
    }

    pub(super) async fn publish(
        &mut self,
        publish: AMQPClass,
        properties: basic::AMQPProperties,
        body: Vec<u8>,
    ) -> Result<(), Broken> {
        let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties };
        self.published += 1;
        self.send(publish).await?;
        let mut frames = encode(&AMQPFrame::Header(CHANNEL, header));
        frames.extend(encode(&AMQPFrame::Body(CHANNEL, body)));
        self.write(&frames).await
    }

    /// Sends a method and waits for its reply with no timeout, since a method behind a publish or an ack may wait for
    /// any time.
    pub(super) async fn call(&mut self, method: AMQPClass) -> Result<AMQPClass, Broken> {
        self.send(method).await?;
        self.reply().await
    }

    /// Sends `basic.get`. It has no timeout, since it waits behind the acks of earlier gets.
    pub(super) async fn get(&mut self, queue: &str) -> Result<Option<Delivery>, Broken> {
        self.call(method!(Basic::basic::Get { queue: queue })).await?;
        Ok(if let Some(Event::Delivery(delivery)) = self.events.pop_back() { Some(delivery) } else { None })
    }

    /// Like [`Self::call`], but fails the run if neither a reply nor an error comes within [`REPLY_TIMEOUT`].
    pub(super) async fn call_in_time(&mut self, method: AMQPClass) -> Result<AMQPClass, Broken> {
        let what = method.clone();
        let began = now();
        let saturated_for = self.clients.client_network.watch_links();
        self.send(method).await?;
        if let Ok(reply) = timeout(REPLY_TIMEOUT, self.reply()).await {
            return reply;
        }
        let machine = self.id.machine;
        // The broker's timeouts do not run while its node is paused, or while a request waits behind bytes on a slow
        // link.
        let is_excused =
            self.clients.client_network.was_paused_since(machine, began) || saturated_for() > REPLY_TIMEOUT / 2;
        assert!(is_excused, "promise 9: n{machine} does not answer {what:?}");
        self.reply().await
    }

    /// Waits for the reply to a method that has been sent.
    pub(super) async fn reply(&mut self) -> Result<AMQPClass, Broken> {
        loop {
            match self.receive().await? {
                Incoming::Event(event) => self.events.push_back(event),
                Incoming::Reply(reply) => return Ok(reply),
                Incoming::Fetched(delivery) => {
                    self.events.push_back(Event::Delivery(delivery));
                    return Ok(method!(Basic::basic::GetOk));
                }
            }
        }
    }

    /// Whether a message was returned while a reply was awaited.
    pub(super) fn has_a_return(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Return))
    }

    /// Waits for the next event. Cancel safe.
    pub(super) async fn event(&mut self) -> Result<Event, Broken> {
        match self.events.pop_front() {
            Some(event) => Ok(event),
            None => match self.receive().await? {
                Incoming::Event(event) => Ok(event),
                Incoming::Reply(reply) => panic!("nobody asked for {reply:?}"),
                Incoming::Fetched(_) => panic!("nobody asked for a message"),
            },
        }
    }

    async fn receive(&mut self) -> Result<Incoming, Broken> {
        use basic::AMQPMethod::{Ack, Cancel, Deliver, GetOk, Nack, Return};
        let confirm = |tag, multiple, is_ack| {
            Ok(Incoming::Event(Event::Confirm { tags: if multiple { 0..=tag } else { tag..=tag }, is_ack }))
        };
        loop {
            match (self.frame().await?, &mut self.partial) {
                (AMQPFrame::Method(_, method), None) => match method {
                    AMQPClass::Basic(Ack(ack)) => return confirm(ack.delivery_tag, ack.multiple, true),
                    AMQPClass::Basic(Nack(nack)) => return confirm(nack.delivery_tag, nack.multiple, false),
                    AMQPClass::Basic(method @ (Deliver(_) | GetOk(_) | Return(_))) => {
                        self.partial = Some((method, None, Vec::new()));
                    }
                    AMQPClass::Basic(Cancel(_))
                    | AMQPClass::Channel(channel::AMQPMethod::Close(_))
                    | AMQPClass::Connection(connection::AMQPMethod::Close(_)) => {
                        return Err(self.fail(&format!("{method:?}")));
                    }
                    reply => return Ok(Incoming::Reply(reply)),
                },
                (AMQPFrame::Header(_, header), Some((_, size @ None, _))) => *size = Some(header.body_size),
                (AMQPFrame::Body(_, bytes), Some((_, Some(_), body))) => body.extend(bytes),
                (frame, _) => panic!("{frame:?} is out of place"),
            }
            match self.partial.take_if(|(_, size, body)| *size == Some(body.len() as u64)) {
                Some((Deliver(basic::Deliver { delivery_tag: tag, redelivered, .. }), _, body)) => {
                    return Ok(Incoming::Event(Event::Delivery(Delivery { tag, redelivered, body })));
                }
                Some((GetOk(basic::GetOk { delivery_tag: tag, redelivered, .. }), _, body)) => {
                    return Ok(Incoming::Fetched(Delivery { tag, redelivered, body }));
                }
                Some(_) => return Ok(Incoming::Event(Event::Return)),
                None => {}
            }
        }
    }

    async fn frame(&mut self) -> Result<AMQPFrame, Broken> {
        loop {
            match parse_frame(&self.input[..]) {
                Ok((rest, frame)) => {
                    self.input.advance(self.input.len() - rest.len());
                    return Ok(frame);
                }
                Err(error) => assert!(error.is_incomplete(), "the broker has sent a malformed frame: {error}"),
            }
            self.input.reserve(4096);
            if !matches!(self.stream.read_buf(&mut self.input).await, Ok(1..)) {
                return Err(self.fail("the socket is closed"));
            }
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        self.stream.write_all(bytes).await.map_err(|_| self.fail("the socket is closed"))
    }

    fn fail(&self, how: &str) -> Broken {
        tracing::debug!("connection {} to n{} ends: {how}", self.id.number, self.id.machine);
        self.clients.history.lock().closed_by_broker(self.id, how);
        Broken
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.clients.client_network.forget(self.id);
    }
}

fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).expect("the frame is valid").write
}
