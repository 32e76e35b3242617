//! From a new socket to an open connection: protocol header, login, tuning and virtual host.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{debug, warn};
use warren_machine::{Table, Value};
use warren_proto::amqp091::protocol::AMQPClass;
use warren_proto::amqp091::protocol::connection::{self, AMQPMethod};
use warren_proto::amqp091::types::{AMQPValue, FieldTable};
use warren_proto::amqp091::{self, Frame, FrameKind, FrameWriter, Method, MethodId};

use super::error::{AmqpError, Failure};
use super::sasl;
use crate::broker::{Broker, Client, Connection, LimitedResource, User, table_from_amqp091};
use crate::frontend::heartbeat::HeartbeatTimer;
use crate::net::{ConnectionPermit, Peer, Stream};
use crate::observe::Profile;
use crate::rabbitmq;

/// How long a client gets from connecting to naming its virtual host.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a client that is turned away gets to read why.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(3);

/// The largest frame that a client may send before it has logged in.
const LOGIN_FRAME_MAX: u32 = 8192;

const FRAME_MIN: u32 = 4096;
const PROPOSAL: connection::Tune = connection::Tune { channel_max: 2047, frame_max: 128 << 10, heartbeat: 60 };

const INFORMATION: &str = concat!(
    "This is Warren ",
    env!("CARGO_PKG_VERSION"),
    ", which is compatible with RabbitMQ. Licensed under ",
    env!("CARGO_PKG_LICENSE")
);

const SERVER_CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// The limits that a client and the server have agreed on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub(super) channel_max: u16,
    pub(super) frame_max: u32,
    /// Zero if there are no heartbeats.
    heartbeat: Duration,
}

impl Tuning {
    /// Heartbeats go out twice an interval, and a client may miss two.
    pub(super) fn heartbeat_timer(self) -> HeartbeatTimer {
        if self.heartbeat.is_zero() {
            HeartbeatTimer::new(None, None)
        } else {
            HeartbeatTimer::new(Some(self.heartbeat / 2), Some(2 * self.heartbeat))
        }
    }
}

/// What a client has said about itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capabilities {
    /// The client understands a `basic.cancel` from the server.
    pub(super) cancel_notify: bool,
    /// The client understands `connection.blocked`.
    pub(super) blocked_notify: bool,
}

impl Capabilities {
    fn of(start_ok: &StartOk) -> Self {
        Self {
            cancel_notify: has_capability(start_ok, "consumer_cancel_notify"),
            blocked_notify: has_capability(start_ok, "connection.blocked"),
        }
    }
}

/// A client's `connection.start-ok`.
struct StartOk {
    client_properties: Table,
    mechanism: String,
    response: Vec<u8>,
}

/// A method of the handshake.
enum Received {
    StartOk(StartOk),
    Other(AMQPMethod),
}

/// A client that has been let in. It has yet to be sent `connection.open-ok`.
pub(super) struct Accepted {
    pub(super) stream: Stream,
    /// What the client has sent behind its `connection.open`.
    pub(super) input: BytesMut,
    /// Boxed, or the client's task would have room for it twice.
    pub(super) broker: Box<Connection>,
    pub(super) tuning: Tuning,
    pub(super) capabilities: Capabilities,
}

/// Why a client does not get in.
enum Rejection {
    /// The client has left, or its socket has failed.
    Gone(io::Error),
    Stalled,
    OtherProtocol([u8; 8]),
    /// The client is told why.
    Refused(Failure),
    /// The client is not told why, since it has not said that it would understand that.
    Dropped(Failure),
}

impl From<io::Error> for Rejection {
    fn from(error: io::Error) -> Self {
        Self::Gone(error)
    }
}

fn refused(failure: impl Into<Failure>) -> Rejection {
    Rejection::Refused(failure.into())
}

pub(super) struct Handshake<'a> {
    stream: Stream,
    peer: Peer,
    permit: Option<&'a ConnectionPermit>,
    input: BytesMut,
    out: FrameWriter,
}

impl<'a> Handshake<'a> {
    pub(super) fn new(stream: Stream, peer: Peer, permit: Option<&'a ConnectionPermit>) -> Self {
        Self { stream, peer, permit, input: BytesMut::with_capacity(1024), out: FrameWriter::new(FRAME_MIN) }
    }

    pub(super) async fn run(mut self, broker: &Broker) -> Option<Accepted> {
        match self.admit(broker).await {
            Ok((connection, tuning, capabilities)) => {
                let broker = Box::new(connection);
                Some(Accepted { stream: self.stream, input: self.input, broker, tuning, capabilities })
            }
            Err(rejection) => {
                // However this ends, all that is left to do is to close the socket.
                let _ = timeout(REFUSAL_TIMEOUT, self.reject(rejection)).await;
                self.stream.close().await;
                None
            }
        }
    }

    async fn admit(&mut self, broker: &Broker) -> Result<(Connection, Tuning, Capabilities), Rejection> {
        let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
        let (user, tuning, start_ok) =
            timeout_at(deadline, self.negotiate(broker)).await.or(Err(Rejection::Stalled))??;
        let (id, vhost) = match timeout_at(deadline, self.receive()).await.or(Err(Rejection::Stalled))?? {
            (id, Received::Other(AMQPMethod::Open(open))) => (id, open.virtual_host),
            (id, _) => return Err(refused(AmqpError::UnexpectedMethod("opening").at(id))),
        };
        // The operator must be able to look at a node that is full.
        if let Some(Err(max)) = self.permit.map(ConnectionPermit::mark_logged_in)
            && !self.peer.is_operator()
        {
            return Err(refused(AmqpError::TooManyConnections(max).at(id)));
        }
        let refuse = |error| refused(AmqpError::from(error).at(id));
        let client = broker.connect(user, vhost.as_str()).await.map_err(refuse)?;
        // Only now is the catalog sure to be current, and the password may have changed. Checking the same password
        // again costs no hash.
        log_in(broker, &start_ok, &self.peer).await?;
        let profile = self.profile(&client, tuning, &start_ok);
        let (registration, within_limits) = client
            .acquire_within_limits(LimitedResource::Connection, || broker.observer().register(client.id(), profile));
        if let Some(within_limits) = within_limits {
            within_limits.await.map_err(refuse)?;
        }
        // A review of permissions that began before the registration has missed this connection.
        client.review().map_err(refuse)?;
        Ok((Connection::new(client, registration), tuning, Capabilities::of(&start_ok)))
    }

    fn profile(&self, client: &Client, tuning: Tuning, start_ok: &StartOk) -> Profile {
        Profile {
            user: client.user().name().to_owned(),
            vhost: client.vhost().to_owned(),
            protocol: "AMQP 0-9-1".to_owned(),
            peer: self.peer.address,
            local: self.peer.local,
            tls: self.peer.tls.clone().map(Into::into),
            mechanism: start_ok.mechanism.clone(),
            client_properties: start_ok.client_properties.clone(),
            heartbeat: tuning.heartbeat,
            frame_max: tuning.frame_max,
            channel_max: tuning.channel_max,
        }
    }

    async fn negotiate(&mut self, broker: &Broker) -> Result<(User, Tuning, StartOk), Rejection> {
        let mut header = [0; 8];
        self.stream.read_exact(&mut header).await?;
        if !amqp091::is_supported_header(header) {
            return Err(Rejection::OtherProtocol(header));
        }

        self.send(AMQPMethod::Start(start(&broker.cluster_name(), &self.peer))).await?;
        let start_ok = match self.receive().await? {
            (_, Received::StartOk(start_ok)) => start_ok,
            (id, _) => return Err(refused(AmqpError::UnexpectedMethod("starting").at(id))),
        };
        let user = log_in(broker, &start_ok, &self.peer).await?;

        self.send(AMQPMethod::Tune(PROPOSAL)).await?;
        match self.receive().await? {
            (id, Received::Other(AMQPMethod::TuneOk(tune_ok))) => {
                let tuning = agree(&tune_ok).map_err(|error| refused(error.at(id)))?;
                Ok((user, tuning, start_ok))
            }
            (id, _) => Err(refused(AmqpError::UnexpectedMethod("tuning").at(id))),
        }
    }

    async fn reject(&mut self, rejection: Rejection) -> Result<(), Rejection> {
        match rejection {
            Rejection::Gone(error) => debug!(%error, "the client left during the handshake"),
            Rejection::Stalled => warn!("dropping a client that stalled in the handshake"),
            Rejection::Dropped(failure) => debug!(reason = ?failure.text(), "dropping a client"),
            Rejection::OtherProtocol(header) => {
                warn!(header = %header.escape_ascii(), "the client does not speak AMQP 0-9-1");
                self.stream.write_all(&amqp091::PROTOCOL_HEADER).await?;
            }
            Rejection::Refused(failure) => {
                if !matches!(failure.error, AmqpError::LoginRefused(_) | AmqpError::LoginUnchecked(_)) {
                    warn!(reason = ?failure.text(), "refusing a client");
                }
                failure.write(&mut self.out, 0);
                self.flush().await?;
                while !matches!(self.receive().await?, (_, Received::Other(AMQPMethod::CloseOk(_)))) {}
            }
        }
        Ok(())
    }

    async fn send(&mut self, method: AMQPMethod) -> io::Result<()> {
        self.out.method(0, &AMQPClass::Connection(method));
        self.flush().await
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all_buf(self.out.buffer()).await?;
        self.stream.flush().await
    }

    /// The next method, unless the client gives up.
    async fn receive(&mut self) -> Result<(MethodId, Received), Rejection> {
        loop {
            match take_method(&mut self.input).map_err(refused)? {
                Some((_, Received::Other(AMQPMethod::Close(_)))) => {
                    self.send(AMQPMethod::CloseOk(connection::CloseOk {})).await?;
                    return Err(Rejection::Gone(io::ErrorKind::ConnectionAborted.into()));
                }
                Some(method) => return Ok(method),
                None if self.stream.read_buf(&mut self.input).await? > 0 => {}
                None => return Err(Rejection::Gone(io::ErrorKind::UnexpectedEof.into())),
            }
        }
    }
}

async fn log_in(broker: &Broker, start_ok: &StartOk, peer: &Peer) -> Result<User, Rejection> {
    let login = sasl::log_in(broker, &start_ok.mechanism, &start_ok.response, peer);
    login.await.map_err(|error| match error {
        AmqpError::LoginRefused(_) if !has_capability(start_ok, "authentication_failure_close") => {
            Rejection::Dropped(error.into())
        }
        error => refused(error),
    })
}

/// Takes the next method off `input`, if all of it is there. Until it is open, a connection has no channels.
fn take_method(input: &mut BytesMut) -> Result<Option<(MethodId, Received)>, Failure> {
    let mut rest = &input[..];
    let mut method = None;
    while method.is_none()
        && let Some(Frame { kind, channel, payload }) = Frame::split_off(&mut rest, LOGIN_FRAME_MAX)?
    {
        method = match (kind, channel) {
            (FrameKind::Heartbeat, 0) => None,
            (FrameKind::Method, 0) => match Method::parse(payload)? {
                (id, Method::WithTable(AMQPClass::Connection(AMQPMethod::StartOk(method)), properties)) => {
                    let start_ok = StartOk {
                        client_properties: table_from_amqp091(properties),
                        mechanism: method.mechanism.into(),
                        response: method.response.as_bytes().to_vec(),
                    };
                    Some((id, Received::StartOk(start_ok)))
                }
                (id, Method::Other(AMQPClass::Connection(method))) => Some((id, Received::Other(method))),
                (id, _) => return Err(AmqpError::UnexpectedMethod("starting").at(id)),
            },
            _ => return Err(AmqpError::WrongChannel { kind: kind as u8, channel }.into()),
        };
    }
    input.advance(input.len() - rest.len());
    Ok(method)
}

fn start(cluster_name: &str, peer: &Peer) -> connection::Start {
    fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
        BTreeMap::from(fields.map(|(name, value)| (name.into(), value))).into()
    }
    let text = |text: &str| AMQPValue::LongString(text.into());
    let server_properties = table([
        (
            "capabilities",
            AMQPValue::FieldTable(table(SERVER_CAPABILITIES.map(|name| (name, AMQPValue::Boolean(true))))),
        ),
        ("cluster_name", text(cluster_name)),
        ("copyright", text("Copyright (c) The Warren contributors")),
        ("information", text(INFORMATION)),
        ("platform", text("Rust")),
        // Clients switch features on by these two.
        ("product", text("RabbitMQ")),
        ("version", text(rabbitmq::VERSION)),
        ("warren_version", text(env!("CARGO_PKG_VERSION"))),
    ]);
    let (mechanisms, locales) = (sasl::mechanisms(peer).into(), "en_US".into());
    connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
}

fn has_capability(start_ok: &StartOk, name: &str) -> bool {
    let Some(Value::Table(capabilities)) = start_ok.client_properties.get("capabilities") else { return false };
    capabilities.get(name) == Some(&Value::Bool(true))
}

/// A client may lower the limits that were proposed, but neither raise nor lift them. The heartbeat is its own choice.
fn agree(tune_ok: &connection::TuneOk) -> Result<Tuning, AmqpError> {
    let &connection::TuneOk { channel_max, frame_max, heartbeat } = tune_ok;
    let limits = [
        ("channel_max", channel_max.into(), 1, PROPOSAL.channel_max.into()),
        ("frame_max", frame_max, FRAME_MIN, PROPOSAL.frame_max),
    ];
    for (field, value, min, max) in limits {
        if !(min..=max).contains(&value) {
            return Err(AmqpError::Tuning { field, value, min, max });
        }
    }
    Ok(Tuning { channel_max, frame_max, heartbeat: Duration::from_secs(heartbeat.into()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_may_only_lower_the_proposed_limits() {
        let cases = [
            (2047, 131_072, true),
            (1, 4096, true),
            (0, 131_072, false),
            (2048, 131_072, false),
            (2047, 0, false),
            (2047, 4095, false),
            (2047, 131_073, false),
        ];
        for (channel_max, frame_max, expected) in cases {
            let tuning = connection::TuneOk { channel_max, frame_max, heartbeat: 600 };
            assert_eq!(agree(&tuning).is_ok(), expected, "{tuning:?}");
        }
    }
}
