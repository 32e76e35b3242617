//! Loopback connections that can be cut or slowed down.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, copy, duplex, split};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::TestCluster;
use crate::{Network, Socket};

const BUFFER_BYTES: usize = 256 << 10;

/// One node's network. Every connection has a caller, so it is enough to cut those that it dials.
pub(super) struct TestNetwork {
    pub(super) listener: TcpListener,
    pub(super) cuts: watch::Receiver<Cuts>,
    pub(super) traffic: Arc<Mutex<Traffic>>,
}

/// What callers send.
#[derive(Default)]
pub(super) struct Traffic {
    /// The rate of each connection.
    pub(super) bytes_per_s: Option<u32>,
    /// By the address that is called.
    carried_bytes: HashMap<SocketAddr, usize>,
}

/// The connections that are cut, by the addresses of the node that calls and of the one that is called.
pub(super) type Cuts = Vec<[SocketAddr; 2]>;

impl Network for TestNetwork {
    fn address(&self) -> io::Result<SocketAddr> {
        self.listener.address()
    }

    fn answer(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        self.listener.answer()
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let ends = [self.address()?, address];
            let mut cuts = self.cuts.clone();
            if cuts.borrow().contains(&ends) {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let socket = self.listener.dial(address).await?;
            let (near, far) = duplex(BUFFER_BYTES);
            let (from_caller, mut to_caller) = split(far);
            let (mut from_peer, to_peer) = split(socket);
            let forth = carry(from_caller, to_peer, address, self.traffic.clone());
            let back = async move {
                copy(&mut from_peer, &mut to_caller).await?;
                to_caller.shutdown().await
            };
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = cuts.wait_for(|cuts| cuts.contains(&ends)) => {}
                    _ = async { tokio::try_join!(forth, back) } => {}
                }
            });
            Ok(Box::new(near) as Box<dyn Socket>)
        })
    }

    fn resolve<'a>(&'a self, peer: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        self.listener.resolve(peer)
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    address: SocketAddr,
    traffic: Arc<Mutex<Traffic>>,
) -> io::Result<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        let bytes = from.read(&mut buffer).await?;
        if bytes == 0 {
            return to.shutdown().await;
        }
        let bytes_per_s = traffic.lock().bytes_per_s;
        if let Some(bytes_per_s) = bytes_per_s {
            tokio::time::sleep(Duration::from_secs(bytes as u64) / bytes_per_s).await;
        }
        *traffic.lock().carried_bytes.entry(address).or_default() += bytes;
        to.write_all(&buffer[..bytes]).await?;
    }
}

impl Socket for DuplexStream {
    fn remote(&self) -> Option<SocketAddr> {
        None
    }
}

impl TestCluster {
    /// Cuts the connections that one node has made to another, and refuses its new ones.
    pub(super) fn cut(&self, from: usize, to: usize) {
        let ends = [from, to].map(|number| self.slots[number].port.local_addr().unwrap());
        self.cuts.send_modify(|cuts| cuts.push(ends));
    }

    /// Cuts one node off. Nothing that it sends from now on arrives.
    pub(super) fn isolate(&self, number: usize) {
        for other in (0..self.slots.len()).filter(|&other| other != number) {
            self.cut(number, other);
            self.cut(other, number);
        }
    }

    /// How much the others have sent to a node on the connections that they have made.
    pub(super) fn bytes_sent_to(&self, number: usize) -> usize {
        let address = self.slots[number].port.local_addr().unwrap();
        self.traffic.lock().carried_bytes.get(&address).copied().unwrap_or_default()
    }

    pub(super) fn heal(&self) {
        self.cuts.send_modify(Cuts::clear);
    }
}
