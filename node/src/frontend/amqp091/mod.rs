//! AMQP 0-9-1, as RabbitMQ speaks it.
//!
//! Each client has one task. After the `handshake`, `socket` moves bytes, events and time in and out of a
//! `connection`, which makes the decisions together with its `channel`s and touches neither a socket nor a clock.

mod assembler;
mod blockage;
mod channel;
mod connection;
mod fault;
mod handshake;
mod link;
mod pulse;
mod sasl;
mod socket;

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, error, warn_span};

use self::handshake::Handshake;
use self::socket::Socket;
use crate::broker::Broker;
use crate::net::{Incoming, Listener, Peer, Stream};

/// How long clients get to take their leave when the node stops.
pub const SHUTDOWN_PATIENCE: Duration = Duration::from_millis(2500);

/// Serves clients until `shutdown`, then closes their connections. It returns within 3 s of that.
pub async fn serve(mut listener: Listener, broker: Broker, shutdown: CancellationToken) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            Some(ended) = clients.join_next() => {
                if let Err(error) = ended {
                    error!(%error, "a client's task failed");
                }
            }
            incoming = listener.accept() => {
                clients.spawn(receive(incoming, broker.clone(), shutdown.child_token()));
            }
        }
    }
    drop(listener);
    if timeout(SHUTDOWN_PATIENCE, async { while clients.join_next().await.is_some() {} }).await.is_err() {
        debug!(clients = clients.len(), "dropping clients that did not close in time");
        clients.shutdown().await;
    }
}

async fn receive(incoming: Incoming, broker: Broker, shutdown: CancellationToken) {
    if let Some(Some((stream, peer))) = shutdown.run_until_cancelled(incoming.establish()).await {
        let span = warn_span!("amqp", %peer);
        attend(stream, peer, broker, shutdown).instrument(span).await;
    }
}

/// Serves one client until it leaves, or until `shutdown`.
pub async fn attend(stream: Stream, peer: Peer, broker: Broker, shutdown: CancellationToken) {
    let Some(Some(greeted)) = shutdown.run_until_cancelled(Handshake::new(stream, peer).run(&broker)).await else {
        return;
    };
    let mut socket = Socket::new(greeted);
    if shutdown.run_until_cancelled(socket.run()).await.is_none() {
        socket.shut_down();
        socket.run().await;
    }
    socket.into_stream().close().await;
}
