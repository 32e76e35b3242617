//! An AMQP connection to the node that a [`Target`] names.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, net};

use anyhow::Context;
use async_compat::Compat;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use lapin::runtime::default_runtime;
use lapin::tcp::{AsyncTcpStream, OwnedTLSConfig};
use lapin::types::ShortString;
use lapin::uri::{AMQPAuthority, AMQPScheme, AMQPUri, AMQPUserInfo};
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use reqwest::Url;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{REPLY_SUCCESS, refusal};
use crate::cli::client::{Address, Api, Login, Target};
use crate::cli::exit::Exit;
use crate::net::{AMQP_SOCKET, SocketPath};

/// Where to connect.
#[derive(Debug, clap::Args)]
pub(super) struct Endpoint {
    /// The virtual host
    #[arg(short = 'p', long, default_value = "/", value_parser = super::name)]
    pub(super) vhost: ShortString,

    #[command(flatten)]
    target: Target,

    /// The AMQP port on the host of --url, with TLS if --url has it [default: ask the node]
    #[arg(long, value_name = "PORT")]
    amqp_port: Option<u16>,
}

/// One connection with one channel.
pub(super) struct AmqpClient {
    pub(super) api: Api,
    pub(super) channel: Channel,
    connection: Connection,
    timeout: Duration,
}

impl Endpoint {
    /// `purpose` is what operators see as the connection's name.
    pub(super) async fn open(&self, purpose: &str) -> anyhow::Result<AmqpClient> {
        let api = self.target.connect().await?;
        let timeout = self.target.timeout();
        let properties = ConnectionProperties::default().with_connection_name(purpose.into());
        let mut uri = AMQPUri { vhost: self.vhost.to_string(), ..AMQPUri::default() };
        let connection = match api.address() {
            address @ Address::Local { data_dir } => {
                let socket = SocketPath::of(data_dir, AMQP_SOCKET).and_then(|path| UnixStream::connect(&path));
                let socket = socket.map_err(|error| address.unreachable(&error))?;
                let dial = async move |_, _| Ok(AsyncTcpStream::Plain(Compat::new(as_tcp_stream(&socket)?)));
                within(timeout, Connection::connector(uri, default_runtime()?, dial, properties)).await?
            }
            Address::Remote { url, login: Login { user, password } } => {
                let secure = url.scheme() == "https";
                uri.scheme = if secure { AMQPScheme::AMQPS } else { AMQPScheme::AMQP };
                uri.authority = AMQPAuthority {
                    userinfo: AMQPUserInfo { username: user.clone(), password: password.clone() },
                    host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
                    port: self.port(&api, url).await?,
                };
                let cert_chain = self.target.ca_pem()?.or_else(|| secure.then(system_certificates));
                let tls = OwnedTLSConfig { identity: None, cert_chain };
                let port = uri.authority.port;
                let connecting = Connection::connect_uri_with_config(uri, properties, tls, default_runtime()?);
                within(timeout, connecting).await.with_context(|| format!("cannot log in on AMQP port {port}"))?
            }
        };
        let channel = within(timeout, connection.create_channel()).await?;
        Ok(AmqpClient { api, channel, connection, timeout })
    }

    async fn port(&self, api: &Api, url: &Url) -> anyhow::Result<u16> {
        if let Some(port) = self.amqp_port {
            return Ok(port);
        }
        let overview: Value =
            api.get(&["overview"]).await.context("cannot ask for the AMQP port, which --amqp-port would give")?;
        let protocol = if url.scheme() == "https" { "amqp/ssl" } else { "amqp" };
        let mut listeners = overview["listeners"].as_array().into_iter().flatten();
        let listener = listeners.find(|it| it["node"] == overview["node"] && it["protocol"] == protocol);
        listener.and_then(|listener| u16::try_from(listener["port"].as_u64()?).ok()).ok_or_else(|| {
            Exit::Unavailable.because(format_args!("the node shows this user no {protocol} listener; give --amqp-port"))
        })
    }
}

impl AmqpClient {
    /// Waits for the node's answer to `call`, until the user's timeout.
    pub(super) async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> anyhow::Result<T> {
        let result = within(self.timeout, call).await;
        if self.connection.status().blocked() {
            return result
                .context("publishers are blocked by a memory or disk alarm, which `warren ctl check_alarms` shows");
        }
        result
    }

    /// Closes the channel and the connection. When this returns, the node has committed the acks that were sent.
    pub(super) async fn close(self) -> anyhow::Result<()> {
        self.call(self.channel.close(REPLY_SUCCESS, "done".into())).await?;
        self.call(self.connection.close(REPLY_SUCCESS, "done".into())).await
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = lapin::Result<T>>) -> anyhow::Result<T> {
    let answer = timeout(limit, call).await.map_err(|_| Exit::TempFail.because("the node has not answered in time"))?;
    answer.map_err(|error| explain(&error))
}

pub(super) fn explain(error: &lapin::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::ProtocolError(error) => refusal(error.get_id(), error.get_message()),
        _ => Exit::Unavailable.because(error.to_string()),
    }
}

/// lapin accepts only a TCP stream, but does nothing with it that a Unix socket cannot do.
fn as_tcp_stream(socket: &UnixStream) -> io::Result<TcpStream> {
    socket.set_nonblocking(true)?;
    TcpStream::from_std(net::TcpStream::from(OwnedFd::from(socket.try_clone()?)))
}

/// The system's root certificates as PEM, which is how lapin takes them.
fn system_certificates() -> String {
    let pem = |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", BASE64_STANDARD.encode(der));
    rustls_native_certs::load_native_certs().certs.iter().map(pem).join("\n")
}
