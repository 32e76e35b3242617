//! How clients reach a node, whatever protocol they speak: plain TCP, TLS, a proxy, or a private socket.
//!
//! A [`Listener`] accepts on all sockets of one protocol, and an [`Acceptor`] limits the connections and gives each a
//! task. Every step that a client could drag out runs in that task, in [`Incoming::establish`]: reading the PROXY
//! header (`proxy`) and the TLS handshake (`tls`, `certificate`). The result is a [`Stream`] of bytes, and a [`Peer`]
//! that describes the client's end. `private` has the Unix sockets in the data directory.

mod acceptor;
mod certificate;
mod peer;
mod private;
mod proxy;
mod stream;
mod tls;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

pub use self::acceptor::{Acceptor, ConnectionLimit, ConnectionPermit};
pub use self::certificate::Certificate;
pub use self::peer::{Peer, Tls};
use self::private::PrivateSocket;
pub use self::private::{AMQP_SOCKET, HTTP_SOCKET, SocketPath};
pub use self::proxy::Network;
pub use self::stream::Stream;
pub use self::tls::{Certificates, TlsFiles};

/// How many connections may wait to be accepted. When a node dies, all of its clients arrive at once.
const BACKLOG_CONNECTIONS_MAX: u32 = 4096;

/// How long to wait after a failed accept, which is most often a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

/// How long a client gets for its PROXY header and its TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// With TCP keepalive, a vanished client that has no heartbeats is detected after two minutes, and its deliveries are
/// requeued.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_mins(1)).with_interval(Duration::from_secs(10)).with_retries(6);

/// How many files and sockets this process may have open.
pub fn files_max() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|max| u32::try_from(max).ok()).unwrap_or(u32::MAX) as usize
}

/// This machine's host name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Binds a TCP port and listens on it.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restarted node must not wait for its old connections to time out.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG_CONNECTIONS_MAX)
}

/// The sockets on which one protocol is served.
#[derive(Default)]
pub struct Listener {
    sockets: Vec<ListenSocket>,
    proxies: Arc<[Network]>,
}

enum ListenSocket {
    Port(TcpListener, Option<Certificates>),
    Private(PrivateSocket),
}

impl Listener {
    /// A listener with no sockets yet. Connections from `proxies` may begin with a PROXY header.
    pub fn with_proxies(proxies: &[Network]) -> Self {
        Self { sockets: Vec::new(), proxies: proxies.into() }
    }

    /// Adds a TCP port, which uses TLS if `certificates` is given.
    pub fn add_port(&mut self, port: TcpListener, certificates: Option<Certificates>) {
        self.sockets.push(ListenSocket::Port(port, certificates));
    }

    /// Adds a Unix socket in the data directory. The caller must hold the directory's lock.
    pub fn add_private(&mut self, path: SocketPath) -> io::Result<()> {
        self.sockets.push(ListenSocket::Private(PrivateSocket::bind(path)?));
        Ok(())
    }

    /// The next connection. Errors are logged and retried. This is cancel safe.
    pub async fn accept(&mut self) -> Incoming {
        loop {
            match poll_fn(|cx| self.poll_accept(cx)).await {
                Ok(incoming) => return incoming,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Incoming>> {
        // A different socket is polled first each time, so that a busy one cannot starve the others.
        let step = self.sockets.len().min(1);
        self.sockets.rotate_left(step);
        let mut polls = self.sockets.iter().map(|socket| match socket {
            ListenSocket::Port(port, certificates) => port.poll_accept(cx).map_ok(|(socket, address)| {
                let from_proxy = self.proxies.iter().any(|proxy| proxy.contains(address.ip()));
                Accepted::Tcp { socket, address, from_proxy, tls: certificates.as_ref().map(Certificates::acceptor) }
            }),
            ListenSocket::Private(socket) => socket.poll_accept(cx).map_ok(Accepted::Private),
        });
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending).map_ok(Incoming)
    }
}

/// A connection that has been accepted, and from which nothing has been read.
pub struct Incoming(Accepted);

enum Accepted {
    Tcp { socket: TcpStream, address: SocketAddr, from_proxy: bool, tls: Option<TlsAcceptor> },
    Private(UnixStream),
}

impl Incoming {
    /// Reads the PROXY header and completes the TLS handshake, where they apply. Logs a failure, and returns `None`.
    pub async fn establish(self) -> Option<(Stream, Peer)> {
        let (socket, address, from_proxy, tls) = match self.0 {
            Accepted::Tcp { socket, address, from_proxy, tls } => (socket, address, from_proxy, tls),
            Accepted::Private(socket) => return Some((Stream::Private(socket), Peer::operator())),
        };
        // The future is boxed. Otherwise every connection's task would reserve memory for a TLS session for its whole
        // life.
        match timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake(socket, address, from_proxy, tls))).await {
            Ok(Ok(established)) => return Some(established),
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                warn!(peer = %address, %error, "refusing a connection");
            }
            // A load balancer's health check ends like this.
            Ok(Err(error)) => debug!(peer = %address, %error, "the client closed the connection before its handshake"),
            Err(_) => debug!(peer = %address, "dropping a client that stalled"),
        }
        None
    }
}

async fn handshake(
    mut socket: TcpStream,
    address: SocketAddr,
    from_proxy: bool,
    tls: Option<TlsAcceptor>,
) -> io::Result<(Stream, Peer)> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    let mut peer = Peer::direct(address, socket.local_addr()?);
    if from_proxy {
        peer = peer.proxied_client(proxy::take_header(&mut socket).await?);
    }
    let Some(tls) = tls else { return Ok((Stream::Plain(socket), peer)) };
    let stream = tls.accept(socket).await?;
    peer.tls = Some(Tls::of(stream.get_ref().1));
    Ok((Stream::Tls(Box::new(stream)), peer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_system_probes_a_silent_client() {
        let port = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let _client = TcpStream::connect(port.local_addr().unwrap()).await.unwrap();
        let mut listener = Listener::default();
        listener.add_port(port, None);
        let Some((Stream::Plain(socket), _)) = listener.accept().await.establish().await else { panic!("not plain") };
        let socket = SockRef::from(&socket);
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap(), Duration::from_mins(1));
    }
}
