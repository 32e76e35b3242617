//! The HTTP listener.

mod health;

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::health::Phase;

/// Further connections wait, so that HTTP cannot take the file descriptors of clients and of the log.
const CONNECTIONS_MAX: usize = 512;
const BUFFER_BYTES_MAX: usize = 64 << 10;
/// How long a connection may take to come out with its next request.
const REQUEST_WAIT_MAX: Duration = Duration::from_secs(10);

/// Serves until the future is dropped, which closes its connections too.
pub(crate) async fn serve(mut listener: TcpListener, phase: watch::Receiver<Phase>) {
    let routes = Router::new().route("/health", get(health::check)).with_state(phase);
    let mut protocol = http1::Builder::new();
    protocol.timer(TokioTimer::new()).header_read_timeout(REQUEST_WAIT_MAX).max_buf_size(BUFFER_BYTES_MAX);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            // axum's `accept` waits out errors, such as a lack of file descriptors.
            (socket, _) = Listener::accept(&mut listener), if connections.len() < CONNECTIONS_MAX => {
                let service = TowerToHyperService::new(routes.clone());
                connections.spawn(protocol.serve_connection(TokioIo::new(socket), service));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}
