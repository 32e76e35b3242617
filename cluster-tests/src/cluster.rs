//! Three nodes that know of each other.

use std::ops::{Index, IndexMut};

use tempfile::TempDir;

use crate::ports::address;
use crate::{Node, Ports};

const SECRET: &str = "shared-by-the-nodes-of-one-test";

/// Indexed from 0. Dropping it ends the nodes, then deletes their data, then frees their ports.
pub struct Cluster {
    /// `n1`, `n2` and `n3`.
    pub nodes: [Node; 3],
    _data: TempDir,
    /// It has room for more nodes, and for more listeners.
    pub ports: Ports,
}

impl Cluster {
    /// A cluster whose nodes all serve.
    pub async fn start() -> Self {
        let mut cluster = Self::prepare().await;
        cluster.start_all().await;
        cluster
    }

    /// A cluster whose nodes have never been started.
    pub async fn prepare() -> Self {
        let ports = Ports::claim().await;
        let data = TempDir::new().expect("a directory for the data");
        let peers = [0, 1, 2].map(|index| address(ports.peer(index))).join(",");
        let nodes = [0, 1, 2].map(|index| {
            let mut node = Node::new(index, &ports, &data.path().join(index.to_string()));
            node.command.args(["--cluster", &address(ports.peer(index)), "--peers", &peers]);
            node.command.env("WARREN_CLUSTER_SECRET", SECRET);
            node
        });
        Self { nodes, _data: data, ports }
    }

    /// Starts all nodes at once, and waits until they serve.
    pub async fn start_all(&mut self) {
        for node in &mut self.nodes {
            node.spawn();
        }
        self.await_healthy().await;
    }

    /// Waits until every node serves.
    pub async fn await_healthy(&mut self) {
        for node in &mut self.nodes {
            node.await_health(200).await;
        }
    }

    /// Declares a queue on a node, which makes that node its first leader.
    pub async fn declare_on(&self, leader: usize, queue: &str) {
        self[leader].client().await.declare(queue).await;
    }

    /// Publishes `last`, which only the first and the last node get, and kills the first. That leaves the last node as
    /// the only one that can lead, so what is drained is its copy.
    pub async fn drain_the_last_nodes_copy(&mut self, queue: &str, last: u64) -> Vec<u64> {
        self[1].kill().await;
        self[0].client().await.send(queue, last..last + 1).await;
        self[0].kill().await;
        self[1].start().await;
        self[2].client().await.drain(queue).await
    }

    /// The indexes of the two nodes other than this one.
    pub fn others(node: usize) -> [usize; 2] {
        [(node + 1) % 3, (node + 2) % 3]
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}
