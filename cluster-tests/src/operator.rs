//! What an operator sees and does, through one node.

use std::process::ExitStatus;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use tokio::time::sleep;

use crate::{Node, Process, eventually, in_time, warren};

/// The pause between two polls. Each makes every node look at every group, which would slow the work that is awaited.
const STATUS_PAUSE: Duration = Duration::from_millis(75);

impl Node {
    /// Starts a `warren` command that talks to this node. `arguments` is split at spaces.
    pub fn spawn_command(&self, arguments: &str) -> Process {
        Process::spawn(arguments, warren().args(arguments.split(' ')).arg("--data-dir").arg(&self.data_dir))
    }

    /// Runs such a command. Returns its exit status and its output.
    pub async fn try_run(&self, arguments: &str) -> (ExitStatus, String) {
        let mut process = self.spawn_command(arguments);
        (process.ended().await, process.output())
    }

    /// Runs such a command, which must succeed. Returns its output.
    pub async fn run(&self, arguments: &str) -> String {
        let (status, output) = self.try_run(arguments).await;
        assert!(status.success(), "`warren {arguments}` ended with {status}: {output}");
        output
    }

    /// Waits until the cluster's status meets a condition, and returns that status.
    pub async fn await_status(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let api = self.api();
        let mut status = PrintOnPanic(Value::Null);
        eventually(what, async || {
            status.0 = api.get("cluster").await;
            let is_met = condition(&status.0);
            if !is_met {
                sleep(STATUS_PAUSE).await;
            }
            is_met
        })
        .await;
        status.0.take()
    }

    /// Waits until the cluster has this many nodes and is settled.
    pub async fn await_settled(&self, nodes: usize) -> Value {
        let is_settled =
            |status: &Value| status["settled"] == true && status["nodes"].as_array().map(Vec::len) == Some(nodes);
        self.await_status(&format!("{nodes} nodes to settle"), is_settled).await
    }

    /// The value of one series of its metrics. Unlike the status, this waits for no other node.
    pub async fn metric(&self, series: &str) -> u64 {
        let response = in_time("metrics", self.api().anonymous(Method::GET, "/metrics").send()).await;
        let page = response.expect("the node answers").text().await.expect("the whole answer");
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().expect("a whole number")
    }

    /// Waits until the node has links to exactly this many nodes, counting itself.
    pub async fn await_reachable_nodes(&self, nodes: u64) {
        let what = format!("{} to reach {nodes} nodes", self.name);
        eventually(&what, async || self.metric("warren_nodes_reachable").await == nodes).await;
    }

    /// Waits until this node's status of a queue shows `messages` in the replica on the node called `replica`.
    pub async fn await_replica_messages(&self, queue: &str, replica: &str, messages: u64) {
        let api = self.api();
        eventually(&format!("{replica} to hold {messages} messages"), async || {
            let status = api.get(&format!("cluster/queues/%2F/{queue}")).await;
            let replicas = status["replicas"].as_array().expect("a list of replicas");
            replicas.iter().any(|it| it["node"] == replica && it["messages"] == messages)
        })
        .await;
    }

    /// The names of the nodes that a queue's replicas are on, with the preferred leader first.
    pub async fn replicas_of(&self, queue: &str) -> Vec<String> {
        let status = self.api().get(&format!("cluster/queues/%2F/{queue}")).await;
        let replicas = status["replicas"].as_array().expect("a list of replicas");
        replicas.iter().map(|replica| replica["node"].as_str().expect("a name").to_owned()).collect()
    }
}

/// The last status, which is printed if the test fails while it waits.
struct PrintOnPanic(Value);

impl Drop for PrintOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the last status: {}", self.0);
        }
    }
}
