//! Accepts the connections of other nodes, and serves each on the runtime that its purpose calls for.

use std::future::ready;
use std::io;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use warren_proto::peer::peer_server::PeerServer;

use super::service::Service;
use super::tls::Purpose;
use super::transport::{CONNECT_LIMIT, KEEP_ALIVE, MESSAGE_BYTES_MAX, WINDOW_BYTES};
use super::{TICK, Transport};
use crate::Socket;
use crate::tasks::Tasks;

/// The most connections that may be in their TLS handshake at once.
const HANDSHAKES_MAX: usize = 256;
const HTTP2_FRAME_BYTES: u32 = 1 << 20;

type Connection = TlsStream<Box<dyn Socket>>;

pub(super) fn start(transport: &Arc<Transport>, tasks: &Tasks) {
    let (for_pings, ping_connections) = mpsc::channel(HANDSHAKES_MAX);
    let keep_others = move |connection: Connection| {
        if Purpose::of(&connection) == Purpose::Other {
            return ready(Some(connection));
        }
        let _ = for_pings.try_send(connection); // If the channel is full, the caller dials again.
        ready(None)
    };
    let others = connections(transport.clone()).filter_map(keep_others).boxed();
    tasks.spawn(serve(transport.clone(), others, tasks.clone()));

    let take_over = |mut connection: Connection| {
        let moved = connection.get_mut().0.move_to_current_runtime();
        ready(moved.ok().map(|()| connection))
    };
    let ping_connections = ReceiverStream::new(ping_connections).filter_map(take_over).boxed();
    tasks.spawn_on(serve(transport.clone(), ping_connections, tasks.clone()), &transport.ping_runtime);
}

/// The incoming connections whose callers have proved that they know the secret.
fn connections(transport: Arc<Transport>) -> BoxStream<'static, Connection> {
    let keys = transport.keys.clone();
    let handshake = move |socket| {
        let keys = keys.clone();
        async move { timeout(CONNECT_LIMIT, keys.accept(socket)).await.ok()?.ok() }
    };
    stream::repeat(transport).then(accept).map(handshake).buffer_unordered(HANDSHAKES_MAX).filter_map(ready).boxed()
}

async fn accept(transport: Arc<Transport>) -> Box<dyn Socket> {
    loop {
        match transport.network.answer().await {
            Ok(socket) => return socket,
            Err(error) => transport.warn_once(&format!("cannot accept a peer: {error}")),
        }
        sleep(TICK).await;
    }
}

async fn serve(transport: Arc<Transport>, connections: BoxStream<'static, Connection>, tasks: Tasks) {
    let service = PeerServer::new(Service(transport)).max_decoding_message_size(MESSAGE_BYTES_MAX);
    let server = Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(HTTP2_FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEP_ALIVE));
    let connections = connections.map(io::Result::Ok);
    if let Err(error) = server.serve_with_incoming_shutdown(service, connections, tasks.ended()).await {
        tracing::error!("cannot serve peers: {error}");
    }
}
