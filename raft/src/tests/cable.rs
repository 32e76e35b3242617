//! Loopback connections that can be cut.

use std::io;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::Trio;
use crate::peer::{Network, Socket};

const BUFFER_BYTES: usize = 256 << 10;

/// One node's network. Every connection has a caller, so it is enough to cut those that it dials.
pub(super) struct Cable {
    pub(super) listener: TcpListener,
    /// The address of the node that is cut off from all others.
    pub(super) isolated: watch::Receiver<Option<SocketAddr>>,
}

impl Network for Cable {
    fn address(&self) -> io::Result<SocketAddr> {
        self.listener.address()
    }

    fn answer(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        self.listener.answer()
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let (ends, mut isolated) = ([self.address()?, address], self.isolated.clone());
            let (mut socket, (near, mut far)) = (self.listener.dial(address).await?, duplex(BUFFER_BYTES));
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = isolated.wait_for(|node| node.is_some_and(|node| ends.contains(&node))) => {}
                    _ = copy_bidirectional(&mut socket, &mut far) => {}
                }
            });
            Ok(Box::new(near) as Box<dyn Socket>)
        })
    }

    fn resolve<'a>(&'a self, peer: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        self.listener.resolve(peer)
    }
}

impl Socket for DuplexStream {
    fn remote(&self) -> Option<SocketAddr> {
        None
    }
}

impl Trio {
    /// Cuts one node off. Nothing that it sends from now on arrives.
    pub(super) fn isolate(&self, number: usize) {
        self.isolated.send_replace(self.seats[number].port.local_addr().ok());
    }

    pub(super) fn heal(&self) {
        self.isolated.send_replace(None);
    }
}
