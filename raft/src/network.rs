//! The network between nodes, behind a trait so that a simulation can delay and cut it.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tonic::transport::server::Connected;

/// rustls alone would read 4 KiB with each system call.
const READ_BYTES: usize = 128 << 10;

/// Where a node listens, and how it calls others. A [`TcpListener`] is the real one.
pub trait Network: Send + Sync + 'static {
    /// The address that this node listens on.
    fn address(&self) -> io::Result<SocketAddr>;
    /// Accepts the next connection.
    fn answer(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>>;
    /// Connects to `address`.
    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>>;
    /// The addresses that `host:port` stands for.
    fn resolve<'a>(&'a self, peer: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;
}

/// One end of a connection.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {
    /// The address of the other end, unless the connection has closed.
    fn remote(&self) -> Option<SocketAddr>;

    /// Registers the socket with the current tokio runtime from now on, if it is a real socket.
    fn move_to_current_runtime(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connected for Box<dyn Socket> {
    type ConnectInfo = Option<SocketAddr>;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.remote()
    }
}

impl Network for TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn answer(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async { without_delay(self.accept().await?.0) })
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move { without_delay(TcpStream::connect(address).await?) })
    }

    fn resolve<'a>(&'a self, peer: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(lookup_host(peer).await?.collect()) })
    }
}

impl Socket for BufReader<TcpStream> {
    fn remote(&self) -> Option<SocketAddr> {
        self.get_ref().peer_addr().ok()
    }

    fn move_to_current_runtime(&mut self) -> io::Result<()> {
        let copy = self.get_ref().as_fd().try_clone_to_owned()?;
        *self.get_mut() = TcpStream::from_std(copy.into())?;
        Ok(())
    }
}

fn without_delay(socket: TcpStream) -> io::Result<Box<dyn Socket>> {
    socket.set_nodelay(true)?;
    Ok(Box::new(BufReader::with_capacity(READ_BYTES, socket)))
}
