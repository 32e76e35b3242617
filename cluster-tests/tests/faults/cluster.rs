//! A cluster on its own network, into which faults can be injected.

use std::env;
use std::process::Command;

use reqwest::Method;
use rustix::process::Signal;
use tempfile::TempDir;
use warren_cluster_tests::{Api, Client, Process, eventually, warren};

use crate::fault::{Fault, Kind};
use crate::network::{self, Network, PEER_PORT, address};

/// Dropping it ends the nodes, then deletes their data, then takes the network apart.
pub(crate) struct Cluster {
    processes: Vec<NodeProcess>,
    _data: TempDir,
    _network: Network,
}

struct NodeProcess {
    name: String,
    command: Command,
    process: Process,
}

impl Cluster {
    pub(crate) async fn start(nodes: usize) -> Self {
        let network = Network::new(nodes);
        let data = TempDir::new().expect("a directory for the data");
        let peers: Vec<_> = (0..nodes).map(|node| format!("{}:{PEER_PORT}", address(node))).collect();
        let node_process = |node: usize| {
            let name = format!("n{}", node + 1);
            let ip = address(node);
            let mut command = network.enter(node);
            command
                .arg(warren().get_program())
                .args(["serve", "--supervised", "--name", &name, "--loopback-users", "nobody"])
                .args(["--amqp", &format!("{ip}:5672"), "--http", &format!("{ip}:15672")])
                .args(["--cluster", &peers[node], "--peers", &peers.join(",")])
                .arg("--data-dir")
                .arg(data.path().join(&name))
                .env_clear()
                .envs(env::var_os("PATH").map(|path| ("PATH", path)))
                .env("WARREN_CLUSTER_SECRET", "shared-by-the-nodes-of-one-test");
            NodeProcess { process: Process::spawn(&name, &mut command), name, command }
        };
        let mut cluster = Self { processes: (0..nodes).map(node_process).collect(), _data: data, _network: network };
        cluster.await_health().await;
        cluster
    }

    pub(crate) fn nodes(&self) -> usize {
        self.processes.len()
    }

    pub(crate) async fn inject(&mut self, fault: &Fault) {
        network::set_rules(&fault.rules());
        for &node in fault.stopped() {
            let node_process = &mut self.processes[node];
            if fault.kind == Kind::Kill {
                node_process.expect_running();
                node_process.process.signal(Signal::KILL);
                node_process.process.ended().await;
            } else {
                node_process.process.signal(Signal::STOP);
            }
        }
    }

    pub(crate) fn end(&mut self, fault: &Fault) {
        network::set_rules(&[]);
        for &node in fault.stopped() {
            let node_process = &mut self.processes[node];
            if fault.kind == Kind::Kill {
                node_process.process = Process::spawn(&node_process.name, &mut node_process.command);
            } else {
                node_process.process.signal(Signal::CONT);
            }
        }
    }

    /// Waits until every node serves, and sees every other.
    pub(crate) async fn await_health(&mut self) {
        let nodes = self.nodes();
        for (node, node_process) in self.processes.iter_mut().enumerate() {
            let api = api(node);
            eventually(&format!("{} to serve, and to see all others", node_process.name), async || {
                node_process.expect_running();
                let health = api.anonymous(Method::GET, "/health").send().await;
                health.is_ok_and(|health| health.status().is_success()) && count_running(&api).await == nodes
            })
            .await;
        }
    }
}

impl NodeProcess {
    fn expect_running(&mut self) {
        assert!(self.process.is_running(), "{} has ended by itself", self.name);
        assert!(!self.process.output().contains("panicked"), "{} has panicked", self.name);
    }
}

async fn count_running(api: &Api) -> usize {
    let (_, nodes) = api.call(Method::GET, "nodes", None).await;
    nodes.as_array().into_iter().flatten().filter(|node| node["running"] == true).count()
}

pub(crate) fn url(node: usize) -> String {
    format!("amqp://guest:guest@{}:5672", address(node))
}

pub(crate) async fn client(node: usize) -> Client {
    Client::connect(&url(node)).await
}

pub(crate) fn api(node: usize) -> Api {
    Api::new(&format!("{}:15672", address(node)), "guest", "guest")
}

/// A queue, and the nodes that hold it.
pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) replicas: Vec<usize>,
}

impl Queue {
    /// Declares a queue through a client of `node`, which makes that node its first leader.
    pub(crate) async fn declare(name: String, node: usize, client: &Client) -> Self {
        client.declare(&name).await;
        let shown = api(node).get(&format!("queues/%2F/{name}")).await;
        let index = |name: &serde_json::Value| Some(name.as_str()?.rsplit_once('n')?.1.parse::<usize>().ok()? - 1);
        let replicas: Vec<_> = shown["members"].as_array().into_iter().flatten().filter_map(index).collect();
        assert_eq!(replicas.len(), 3, "{shown}");
        Self { name, replicas }
    }
}
