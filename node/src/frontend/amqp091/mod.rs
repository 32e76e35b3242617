//! AMQP 0-9-1, as RabbitMQ speaks it.
//!
//! Each client has one task. After the `handshake`, `socket` moves bytes, events and time in and out of a
//! `connection`, which makes the decisions together with its `channel`s and touches neither a socket nor a clock.

mod assembler;
mod blocked;
mod channel;
mod connection;
mod context;
mod error;
mod handshake;
mod heartbeat;
mod output_limit;
mod sasl;
mod socket;

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::{Instrument, warn_span};

use self::handshake::Handshake;
use self::socket::Socket;
use crate::broker::Broker;
use crate::net::{Acceptor, ConnectionPermit, Incoming, Listener, Peer, Stream};

/// How long clients get to take their leave when the node stops.
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(2500);

/// Serves clients until `shutdown`, then closes their connections. It returns within 3 s of that.
pub async fn serve(listener: Listener, broker: Broker, shutdown: CancellationToken) {
    let mut clients = Acceptor::new(broker.capacity().connections.clone());
    let receive = |incoming, place| receive(incoming, place, broker.clone(), shutdown.child_token());
    shutdown.run_until_cancelled(clients.admit(listener, receive)).await;
    clients.shut_down(SHUTDOWN_TIMEOUT).await;
}

async fn receive(incoming: Incoming, place: ConnectionPermit, broker: Broker, shutdown: CancellationToken) {
    if let Some(Some((stream, peer))) = shutdown.run_until_cancelled(incoming.establish()).await {
        let span = warn_span!("amqp", %peer);
        converse(Handshake::new(stream, peer, Some(&place)), broker, shutdown).instrument(span).await;
    }
}

/// Serves one client that came through no listener, until it leaves or until `shutdown`.
pub async fn attend(stream: Stream, peer: Peer, broker: Broker, shutdown: CancellationToken) {
    converse(Handshake::new(stream, peer, None), broker, shutdown).await;
}

async fn converse(handshake: Handshake<'_>, broker: Broker, shutdown: CancellationToken) {
    // Boxed, or the task would have room for a handshake for as long as it lives.
    let Some(Some(greeted)) = shutdown.run_until_cancelled(Box::pin(handshake.run(&broker))).await else { return };
    let mut socket = Socket::new(greeted);
    if shutdown.run_until_cancelled(socket.run()).await.is_none() {
        socket.shut_down();
        socket.run().await;
    }
    socket.into_stream().close().await;
}
