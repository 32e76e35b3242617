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
mod socket;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, error, warn, warn_span};

use self::handshake::Handshake;
use self::socket::Socket;
use crate::broker::Broker;

/// How long clients get to take their leave when the node stops.
const SHUTDOWN_PATIENCE: Duration = Duration::from_millis(2500);

/// How long to wait after a failed accept, which is most often a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

/// Serves clients until `shutdown`, then closes their connections. It returns within 3 s of that.
pub async fn serve(listener: TcpListener, broker: Broker, shutdown: CancellationToken) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            Some(ended) = clients.join_next() => {
                if let Err(error) = ended {
                    error!(%error, "a client's task failed");
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let client = attend(stream, peer, broker.clone(), shutdown.child_token());
                    clients.spawn(client.instrument(warn_span!("amqp", %peer)));
                }
                Err(error) => {
                    warn!(%error, "cannot accept an AMQP connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    if timeout(SHUTDOWN_PATIENCE, async { while clients.join_next().await.is_some() {} }).await.is_err() {
        debug!(clients = clients.len(), "dropping clients that did not close in time");
        clients.shutdown().await;
    }
}

async fn attend(stream: TcpStream, peer: SocketAddr, broker: Broker, shutdown: CancellationToken) {
    if let Err(error) = stream.set_nodelay(true) {
        return debug!(%error, "the client left at once");
    }
    let Some(Some(greeted)) = shutdown.run_until_cancelled(Handshake::new(stream, peer).run(&broker)).await else {
        return;
    };
    let mut socket = Socket::new(greeted);
    if shutdown.run_until_cancelled(socket.run()).await.is_none() {
        socket.shut_down();
        socket.run().await;
    }
}
