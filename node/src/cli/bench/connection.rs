//! An AMQP connection with one channel. It has no heartbeats, as it is never idle for long.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use amq_protocol::auth::Credentials;
use amq_protocol::uri::{AMQPUri, AMQPUserInfo, SASLMechanism};
use anyhow::{Context, ensure};
use bytes::{Buf, BytesMut};
use itertools::Itertools;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{poll_read_buf, poll_write_buf};
use warren_proto::amqp091::protocol::connection::{self, AMQPMethod};
use warren_proto::amqp091::protocol::{AMQPClass, channel};
use warren_proto::amqp091::types::{AMQPValue, FieldTable};
use warren_proto::amqp091::{Frame, FrameWriter, MethodId, PROTOCOL_HEADER};

use super::incoming::{Incoming, protocol_error};
use crate::cli::exit::Exit;
use crate::cli::messages::REPLY_SUCCESS;

pub(super) const CHANNEL: u16 = 1;

const FRAME_MIN: u32 = 4096;
const FRAME_MAX: u32 = 128 << 10;
const READ_BYTES: usize = 128 << 10;

const CAPABILITIES: [&str; 3] = ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Connection {
    /// The node's host and port.
    pub(super) node: String,
    /// The product and version that the broker reports.
    pub(super) broker: String,
    pub(super) frame_max: u32,
    /// Frames that are written here are sent by [`Self::transfer`].
    pub(super) output: FrameWriter,
    input: BytesMut,
    stream: Box<dyn Stream>,
    timeout: Duration,
}

impl Connection {
    pub(super) async fn open(
        stream: Box<dyn Stream>,
        node: String,
        uri: &AMQPUri,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let input = BytesMut::new();
        let output = FrameWriter::new(FRAME_MAX);
        let mut connection = Self { node, broker: String::new(), frame_max: FRAME_MAX, output, input, stream, timeout };
        connection.log_in(uri).await.with_context(|| format!("cannot log in on {}", connection.node))?;
        Ok(connection)
    }

    async fn log_in(&mut self, uri: &AMQPUri) -> anyhow::Result<()> {
        self.output.buffer().extend_from_slice(&PROTOCOL_HEADER);
        let AMQPClass::Connection(AMQPMethod::Start(start)) = self.answer().await? else {
            return Err(protocol_error("no connection.start"));
        };
        let claim = |name| start.server_properties.inner().get(name)?.as_long_string();
        self.broker = match claim("warren_version") {
            Some(version) => format!("Warren {version}"),
            None => ["product", "version"].into_iter().filter_map(claim).join(" "),
        };

        self.output.method(0, &AMQPClass::Connection(AMQPMethod::StartOk(hello(&uri.authority.userinfo))));
        let AMQPClass::Connection(AMQPMethod::Tune(offer)) = self.answer().await? else {
            return Err(protocol_error("no connection.tune"));
        };
        // An offer of 0 sets no limit.
        self.frame_max = if offer.frame_max == 0 { FRAME_MAX } else { offer.frame_max.min(FRAME_MAX) };
        ensure!(self.frame_max >= FRAME_MIN, protocol_error("too small a frame_max"));
        let tuning = connection::TuneOk { channel_max: CHANNEL, frame_max: self.frame_max, heartbeat: 0 };
        self.output.method(0, &AMQPClass::Connection(AMQPMethod::TuneOk(tuning)));

        let open = connection::Open { virtual_host: uri.vhost.as_str().into() };
        self.output.method(0, &AMQPClass::Connection(AMQPMethod::Open(open)));
        self.answer().await?;
        self.call(&AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await
    }

    /// Sends a method on the channel, and waits until the broker has carried it out.
    pub(super) async fn call(&mut self, method: &AMQPClass) -> anyhow::Result<()> {
        self.output.method(CHANNEL, method);
        self.answer().await.map(drop)
    }

    /// Closes the channel and the connection. When this returns, the broker has read all that was sent.
    pub(super) async fn close(&mut self) -> anyhow::Result<()> {
        for channel in [CHANNEL, 0] {
            self.output.close(channel, REPLY_SUCCESS, "done", MethodId::NONE);
            self.answer().await?;
        }
        Ok(())
    }

    /// Waits for the answer to a synchronous method, and ignores other frames.
    async fn answer(&mut self) -> anyhow::Result<AMQPClass> {
        within(self.timeout, async {
            let mut answer = None;
            loop {
                self.receive(|incoming| {
                    if let Incoming::Answer(method) = incoming {
                        answer = Some(*method);
                    }
                    Ok(())
                })?;
                match answer.take() {
                    Some(answer) => return Ok(answer),
                    None => self.transfer().await?,
                }
            }
        })
        .await
    }

    /// Passes each complete frame that has been read to `take`.
    pub(super) fn receive(&mut self, mut take: impl FnMut(Incoming<'_>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut rest = &self.input[..];
        while let Some(frame) = Frame::split_off(&mut rest, FRAME_MAX).map_err(protocol_error)? {
            take(Incoming::decode(frame)?)?;
        }
        self.input.advance(self.input.len() - rest.len());
        Ok(())
    }

    /// Writes and reads at the same time, until either has made progress. This is cancel safe.
    pub(super) async fn transfer(&mut self) -> anyhow::Result<()> {
        self.input.reserve(READ_BYTES);
        let transferred = poll_fn(|cx| {
            let written = self.poll_write(cx);
            // Reading goes first, because a broker's `connection.close` explains more than a failed write.
            match poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input)? {
                Poll::Ready(0) => Poll::Ready(Err(io::Error::other("the other side has closed it"))),
                Poll::Ready(_) => Poll::Ready(Ok(())),
                Poll::Pending => written,
            }
        });
        transferred.await.map_err(|error| Exit::Unavailable.because(format_args!("the connection is lost: {error}")))
    }

    fn poll_write(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        if self.output.pending_bytes() > 0 {
            return poll_write_buf(Pin::new(&mut self.stream), cx, self.output.buffer()).map_ok(drop);
        }
        // TLS buffers what the socket had no room for.
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        Poll::Pending
    }
}

pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let late = |_| Exit::TempFail.because(format_args!("there was no answer within {limit:?}"));
    tokio::time::timeout(limit, call).await.map_err(late)?
}

fn hello(user: &AMQPUserInfo) -> connection::StartOk {
    let capabilities = BTreeMap::from(CAPABILITIES.map(|name| (name.into(), AMQPValue::Boolean(true))));
    let mut client_properties = FieldTable::default();
    client_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities.into()));
    client_properties.insert("connection_name".into(), AMQPValue::LongString("warren bench".into()));
    let response = Credentials::from(user.clone()).sasl_auth_string(SASLMechanism::Plain);
    connection::StartOk { client_properties, mechanism: "PLAIN".into(), response, locale: "en_US".into() }
}
