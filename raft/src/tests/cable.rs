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
    pub(super) cuts: watch::Receiver<Cuts>,
}

/// The connections that are cut, by the addresses of the node that calls and of the one that is called.
pub(super) type Cuts = Vec<[SocketAddr; 2]>;

impl Network for Cable {
    fn address(&self) -> io::Result<SocketAddr> {
        self.listener.address()
    }

    fn answer(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        self.listener.answer()
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let (ends, mut cuts) = ([self.address()?, address], self.cuts.clone());
            if cuts.borrow().contains(&ends) {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let (mut socket, (near, mut far)) = (self.listener.dial(address).await?, duplex(BUFFER_BYTES));
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = cuts.wait_for(|cuts| cuts.contains(&ends)) => {}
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
    /// Cuts the connections that one node has made to another, and refuses its new ones.
    pub(super) fn cut(&self, from: usize, to: usize) {
        let ends = [from, to].map(|number| self.seats[number].port.local_addr().unwrap());
        self.cuts.send_modify(|cuts| cuts.push(ends));
    }

    /// Cuts one node off. Nothing that it sends from now on arrives.
    pub(super) fn isolate(&self, number: usize) {
        for other in (0..self.seats.len()).filter(|&other| other != number) {
            self.cut(number, other);
            self.cut(other, number);
        }
    }

    pub(super) fn heal(&self) {
        self.cuts.send_modify(Cuts::clear);
    }
}
