//! AMQP 0-9-1, as RabbitMQ speaks it.
//!
//! Each client has one task. The `handshake` logs the client in, by `sasl`. The `driver` then runs a
//! `connection`, which sorts frames into `channel`s. A channel's `assembler` turns frames into commands, which the
//! channel makes into operations of the broker's [`Connection`](crate::broker::Connection). The broker's events come
//! back the same way, and become frames. `error` has the reply codes.

mod assembler;
mod channel;
mod connection;
mod context;
mod error;
mod handshake;
mod sasl;

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::{Instrument, warn_span};

use self::connection::AmqpConnection;
use self::handshake::{Accepted, Handshake};
use super::driver::Driver;
use crate::broker::Broker;
use crate::net::{Acceptor, ConnectionPermit, Incoming, Listener, Peer, Stream};

/// How long clients get to close their connections when the node stops.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(2500);

/// Serves clients until `shutdown`, then closes their connections. It returns within 3 s of that.
pub async fn serve(listener: Listener, broker: Broker, shutdown: CancellationToken) {
    let mut clients = Acceptor::new(broker.capacity().connections.clone());
    let serve_one = |incoming, permit| serve_incoming(incoming, permit, broker.clone(), shutdown.child_token());
    shutdown.run_until_cancelled(clients.admit(listener, serve_one)).await;
    clients.shut_down(SHUTDOWN_TIMEOUT).await;
}

/// Serves one client that came through no listener, until it leaves or until `shutdown`.
pub async fn serve_stream(stream: Stream, peer: Peer, broker: Broker, shutdown: CancellationToken) {
    run_connection(Handshake::new(stream, peer, None), broker, shutdown).await;
}

async fn serve_incoming(incoming: Incoming, permit: ConnectionPermit, broker: Broker, shutdown: CancellationToken) {
    if let Some(Some((stream, peer))) = shutdown.run_until_cancelled(incoming.establish()).await {
        let span = warn_span!("amqp", %peer);
        run_connection(Handshake::new(stream, peer, Some(&permit)), broker, shutdown).instrument(span).await;
    }
}

async fn run_connection(handshake: Handshake<'_>, broker: Broker, shutdown: CancellationToken) {
    // Boxed, or the task would have room for a handshake for as long as it lives.
    let Some(Some(accepted)) = shutdown.run_until_cancelled(Box::pin(handshake.run(&broker))).await else { return };
    let mut driver = start_driver(accepted);
    driver.run(&shutdown).await;
    driver.into_stream().close().await;
}

fn start_driver(Accepted { stream, input, broker, tuning, capabilities }: Accepted) -> Driver<AmqpConnection> {
    Driver::new(stream, input, AmqpConnection::open(*broker, tuning, capabilities), tuning.heartbeat_timer())
}
