//! The nodes of one test, with their ports and their data.

use std::ops::{Index, IndexMut};

use serde_json::json;
use tempfile::TempDir;

use crate::{Node, Ports, eventually};

/// Indexed from 0. Dropping it ends the nodes, then deletes their data, then frees their ports.
pub struct Cluster {
    /// `n1`, `n2` and so on.
    pub nodes: Vec<Node>,
    /// How many nodes bootstrap the cluster. Every node that [`Self::add`] makes lists those as its peers.
    initial_members: u16,
    data: TempDir,
    /// The test's block of ports, which has room for more nodes and more listeners.
    pub ports: Ports,
}

impl Cluster {
    /// Three nodes that all serve.
    pub async fn start() -> Self {
        Self::of(3).await
    }

    /// This many nodes, which all serve.
    pub async fn of(initial_members: u16) -> Self {
        let mut cluster = Self::prepare_of(initial_members).await;
        cluster.start_all().await;
        cluster
    }

    /// This many nodes, which all serve. Each is started with these further arguments.
    pub async fn with_args(initial_members: u16, args: &[&str]) -> Self {
        let mut cluster = Self::prepare_of(initial_members).await;
        for node in &mut cluster.nodes {
            node.command.args(args);
        }
        cluster.start_all().await;
        cluster
    }

    /// One node that has no peers and no cluster port, and has never been started.
    pub async fn prepare_standalone() -> Self {
        let mut cluster = Self::prepare_of(0).await;
        cluster.add_alone();
        cluster
    }

    /// Three nodes that have never been started.
    pub async fn prepare() -> Self {
        Self::prepare_of(3).await
    }

    /// This many nodes, which have never been started.
    pub async fn prepare_of(initial_members: u16) -> Self {
        let ports = Ports::claim().await;
        let data = TempDir::new().expect("a directory for the data");
        let mut cluster = Self { nodes: Vec::new(), initial_members, data, ports };
        for _ in 0..initial_members {
            cluster.add();
        }
        cluster
    }

    /// Adds a node that lists the initial members as its peers, and returns its index. It is not started.
    pub fn add(&mut self) -> usize {
        self.add_with_peers(&(0..self.initial_members).map(|index| self.ports.peer(index)).collect::<Vec<_>>())
    }

    /// Adds a node that lists these ports as its peers, and returns its index. It is not started.
    pub fn add_with_peers(&mut self, peers: &[u16]) -> usize {
        let index = self.add_alone();
        let own = self.ports.peer(u16::try_from(index).expect("a few nodes"));
        self[index].set_peering(own, peers);
        index
    }

    /// Adds a standalone node, and returns its index. It is not started.
    pub fn add_alone(&mut self) -> usize {
        let index = self.nodes.len();
        let data_dir = self.data.path().join(index.to_string());
        self.nodes.push(Node::new(u16::try_from(index).expect("a few nodes"), &self.ports, &data_dir));
        index
    }

    /// Starts all nodes at once, and waits until they serve.
    pub async fn start_all(&mut self) {
        for node in &mut self.nodes {
            node.spawn();
        }
        self.await_healthy().await;
    }

    /// Kills the nodes with SIGKILL, one after the other.
    pub async fn kill_all(&mut self) {
        for node in &mut self.nodes {
            node.kill().await;
        }
    }

    /// Stops the nodes with SIGTERM, one after the other. Each must exit with success.
    pub async fn terminate_all(&mut self) {
        for node in &mut self.nodes {
            assert!(node.terminate().await.success(), "{} has not stopped cleanly", node.name);
        }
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

    /// Drains the two other nodes, and waits until this one leads a queue.
    pub async fn transfer_leadership_to(&self, leader: usize, queue: &str) {
        let api = self[leader].api();
        let others = Self::others(leader).map(|other| &self[other].name);
        api.post("cluster/drain", json!({ "nodes": others })).await;
        eventually(&format!("{} to lead {queue}", self[leader].name), async || {
            let status = api.get(&format!("cluster/queues/%2F/{queue}")).await;
            let mut replicas = status["replicas"].as_array().into_iter().flatten();
            replicas.any(|replica| replica["node"] == self[leader].name && replica["state"] == "leader")
        })
        .await;
    }

    /// Drains a queue from the third node's replica, to show what that replica holds.
    ///
    /// It publishes `last` while the second node is down, and then kills the first. Only the third can then be elected.
    pub async fn drain_the_last_nodes_copy(&mut self, queue: &str, last: u64) -> Vec<u64> {
        self[1].kill().await;
        self[0].client().await.send(queue, last..last + 1).await;
        self[0].kill().await;
        self[1].start().await;
        self[2].client().await.drain(queue).await
    }

    /// The indexes of the two nodes other than this one, in a cluster of three.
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
