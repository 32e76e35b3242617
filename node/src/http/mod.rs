//! The HTTP listener: the management API, with RabbitMQ's paths and answers, and the health check.
//!
//! [`Server`] reads the requests of each connection. [`route`] finds a request's handler in [`api`], and has [`auth`]
//! check the caller by password or by the console's [`cookie`]. The handler gets a [`Call`], through which it reads the
//! [`body`] and the [`catalog`]. It answers with [`reply`], [`listing`] or an [`error`]. [`health`] and the
//! [`console`]'s files need no login.

mod api;
mod auth;
mod body;
mod catalog;
mod console;
mod cookie;
mod error;
mod health;
mod listing;
mod reply;
mod request;
mod route;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{self, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use self::auth::Role;
use self::error::Failure;
use self::reply::Reply;
use self::request::{Anonymous, Call};
use self::route::Route;
use crate::broker::{Broker, TokenKey};
use crate::config::LogLevel;
use crate::net::{self, Acceptor, Certificates, ConnectionLimit, ConnectionPermit, Listener, Peer};

/// The limit on connections that have logged in. With few file descriptors it is lower, to leave enough for AMQP
/// clients and the log.
const CONNECTIONS_MAX: usize = 512;
const FILES_PER_CONNECTION: usize = 8;
const BUFFER_BYTES_MAX: usize = 64 << 10;
/// How long a connection may take to send the headers of its next request.
const REQUEST_WAIT_MAX: Duration = Duration::from_secs(10);
/// How long a client may leave an answer unread.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client gets to close its end.
const LINGER_MAX: Duration = Duration::from_secs(10);

/// Whether a node is starting, serving or stopping.
pub(crate) enum Phase {
    /// The node is reading its log, or waiting for the other initial nodes.
    Starting,
    /// The node accepts clients.
    Serving(Broker),
    /// The node is closing its clients' connections and transferring its leaderships.
    Stopping,
}

/// What the API knows of the process that it runs in.
pub(crate) struct ProcessContext {
    /// `None` if the node has no TLS port.
    pub(crate) certificates: Option<Certificates>,
    /// Cancelled when an administrator asks the node to stop.
    pub(crate) stop: CancellationToken,
    /// Signs the console's login tokens.
    pub(crate) token_key: TokenKey,
    pub(crate) set_log_level: SetLogLevel,
}

/// Changes how much the process logs.
pub(crate) type SetLogLevel = Box<dyn Fn(LogLevel) + Send + Sync>;

/// The HTTP server. Clones share the same routes and state.
#[derive(Clone)]
pub(crate) struct Server(Router);

/// What all requests share.
struct ServerState {
    phase: watch::Receiver<Phase>,
    process: ProcessContext,
    bodies: body::BodyBudget,
}

impl Server {
    pub(crate) fn new(phase: watch::Receiver<Phase>, process: ProcessContext) -> Self {
        Self(route::router(api::routes()).with_state(Arc::new(ServerState {
            phase,
            process,
            bodies: body::BodyBudget::new(),
        })))
    }

    /// Serves until the future is dropped, which closes its connections too.
    pub(crate) async fn serve(self, listener: Listener) {
        let limit = ConnectionLimit::new(CONNECTIONS_MAX.min(net::files_max() / FILES_PER_CONNECTION));
        Acceptor::new(limit)
            .admit(listener, |incoming, permit| self.clone().serve_connection(incoming, permit.into()))
            .await;
    }

    /// Serves one connection to its end.
    async fn serve_connection(self, incoming: net::Incoming, permit: Arc<ConnectionPermit>) {
        let Some((socket, peer)) = incoming.establish().await else { return };
        let address = peer.address;
        let peer = Arc::new(peer);
        let service = service_fn(|mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(peer.clone());
            request.extensions_mut().insert(permit.clone());
            route::normalize(request.uri_mut());
            self.0.clone().oneshot(request)
        });
        let mut protocol = http1::Builder::new();
        protocol.timer(TokioTimer::new()).header_read_timeout(REQUEST_WAIT_MAX).max_buf_size(BUFFER_BYTES_MAX);
        let mut socket = pin!(with_write_timeout(socket, WRITE_TIMEOUT));
        match protocol.serve_connection(TokioIo::new(socket.as_mut()), service).await {
            // The client may still be sending a body that was refused. Closing now would reset the connection before
            // the client has read the error.
            Ok(()) => _ = timeout(LINGER_MAX, io::copy(&mut socket, &mut io::sink())).await,
            Err(error) => tracing::debug!(peer = %address, %error, "an HTTP connection broke"),
        }
    }
}

/// Makes a write fail if the client reads nothing for `limit`. That frees what the answer holds: a list, or messages.
fn with_write_timeout<S: AsyncWrite>(socket: S, limit: Duration) -> TimeoutWriter<S> {
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(limit));
    socket
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_write_that_nobody_reads_fails() {
        let (ours, _theirs) = duplex(1);
        let mut socket = pin!(with_write_timeout(ours, Duration::from_millis(1)));
        assert_eq!(socket.write_all(b"two").await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
