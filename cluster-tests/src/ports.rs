//! Ports that belong to one test alone.

use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZero;
use std::thread;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::wait::POLL_INTERVAL;

/// Below the ports that systems give to outgoing connections, so none can take a dead node's port.
const FIRST_PORT: u16 = 27_100;
const NODES_MAX: u16 = 8;
/// One port for the lock, and three for each node.
const BLOCK_PORTS: u16 = 1 + 3 * NODES_MAX;
const BLOCKS_MAX: u16 = 8;
/// Long enough for every other test to go first.
const CLAIM_WAIT_MAX: Duration = Duration::from_mins(30);

/// A block of ports. There is one block for each core, which also limits how many clusters run at once.
pub struct Ports {
    first: u16,
    /// Listening on the first port is a lock that holds between processes, and that no crash leaves behind.
    _claim: TcpListener,
}

impl Ports {
    /// Waits for a block that is free.
    pub async fn claim() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let claim = async {
            loop {
                match (0..BLOCKS_MAX).take(cores).find_map(Self::try_claim) {
                    Some(ports) => return ports,
                    None => sleep(POLL_INTERVAL).await,
                }
            }
        };
        timeout(CLAIM_WAIT_MAX, claim).await.unwrap_or_else(|_| panic!("the ports from {FIRST_PORT} on stay taken"))
    }

    fn try_claim(block: u16) -> Option<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok();
        let first = FIRST_PORT + block * BLOCK_PORTS;
        let claim = bind(first)?;
        if (first + 1..first + BLOCK_PORTS).any(|port| bind(port).is_none()) {
            return None;
        }
        Some(Self { first, _claim: claim })
    }

    /// The AMQP port of a node, counting from 0. Those of successive nodes are adjacent, as are the others.
    pub fn amqp(&self, node: u16) -> u16 {
        assert!(node < NODES_MAX);
        self.first + 1 + node
    }

    /// The HTTP port of a node.
    pub fn http(&self, node: u16) -> u16 {
        self.amqp(node) + NODES_MAX
    }

    /// The port on which its peers reach a node.
    pub fn peer(&self, node: u16) -> u16 {
        self.http(node) + NODES_MAX
    }
}

/// A port on loopback, as `IP:PORT`.
pub fn address(port: u16) -> String {
    format!("{}:{port}", Ipv4Addr::LOCALHOST)
}
