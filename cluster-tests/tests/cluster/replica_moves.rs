//! Replicas and leaders move because nodes come and go, or because the operator says so.

use futures_util::{StreamExt, stream};
use lapin::options::QueueDeclareOptions;
use reqwest::Method;
use serde_json::{Value, json};
use warren_cluster_tests::{Cluster, Load, Node, all, eventually, text, with_delay};

const CRITICAL: &str = "health/checks/node-is-quorum-critical";

fn column(status: &Value, field: &str) -> Vec<u64> {
    status["nodes"].as_array().unwrap().iter().map(|node| node[field].as_u64().unwrap()).collect()
}

/// Declares `q0`, `q1` and so on, and puts the messages `0..messages` into each.
async fn fill(node: &Node, queues: usize, messages: u64) {
    let clients = stream::iter(0..8).for_each_concurrent(None, async |first| {
        let client = node.client().await;
        for queue in (first..queues).step_by(8).map(|number| format!("q{number}")) {
            client.declare(&queue).await;
            client.send(&queue, 0..messages).await;
        }
    });
    clients.await;
}

async fn assert_filled(node: &Node, queues: usize, messages: u32) {
    let client = node.client().await;
    for queue in (0..queues).map(|number| format!("q{number}")) {
        assert_eq!(client.depth(&queue).await, messages, "{queue}");
    }
}

#[tokio::test]
async fn a_hundred_queues_spread_evenly_from_three_nodes_to_five() {
    let mut cluster = Cluster::start().await;
    fill(&cluster[0], 99, 1).await;
    cluster.declare_on(0, "busy").await;
    assert_eq!(column(&cluster[0].await_settled(3).await, "leaders"), [100, 0, 0]);
    let load = Load::start("busy", &cluster[1], &cluster[2]).await;

    for new in [cluster.add(), cluster.add()] {
        cluster[new].start().await;
    }
    let status = cluster[4].await_settled(5).await;
    for (field, share) in [("replicas", 60), ("leaders", 20)] {
        assert!(column(&status, field).iter().all(|count| count.abs_diff(share) <= share / 10), "{status:#}");
    }
    assert_eq!(load.finish(&cluster[3]).await.check_undisturbed(), Ok(()));
    assert_filled(&cluster[4], 99, 1).await;
}

#[tokio::test]
async fn new_queues_follow_their_locators_and_spread_over_zones() {
    let mut cluster = Cluster::prepare_of(4).await;
    for (node, zone) in cluster.nodes.iter_mut().zip(["a", "a", "b", "c"]) {
        node.command.args(["--zone", zone]);
    }
    cluster.start_all().await;
    cluster[0].await_status("all zones", |status| (0..4).all(|node| status["nodes"][node]["zone"].is_string())).await;
    let client = cluster[0].client().await;
    let policy = json!({ "pattern": "^by-policy", "definition": { "queue-leader-locator": "balanced" } });
    cluster[0].api().put("policies/%2F/spread", policy).await;

    client.declare("local").await;
    assert_eq!(column(&cluster[0].await_settled(4).await, "replicas"), [1, 0, 1, 1]);
    client.declare("by-policy").await;
    client.declare_with("new-name", &[("x-queue-leader-locator", text("balanced"))]).await;
    client.declare_with("old-name", &[("x-queue-master-locator", text("min-masters"))]).await;
    let status = cluster[0].await_settled(4).await;
    assert_eq!((column(&status, "leaders"), &column(&status, "replicas")[2..]), (vec![1; 4], &[4, 4][..]));
}

#[tokio::test]
async fn a_node_removes_itself_while_clients_of_nodes_without_a_replica_carry_on() {
    let mut cluster = Cluster::of(4).await;
    let client = cluster[0].client().await;
    let bystander = cluster[1].client().await;
    client.declare_with("single", &[("x-quorum-initial-group-size", 1.into())]).await;
    client.declare("due").await;
    client.declare_delayed_exchange("later").await;
    client.bind("due", "later", "").await;
    client.send_with(("later", ""), 7, with_delay(4000)).await;
    let exclusive = QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::default() };
    client.try_declare("private", exclusive).await.unwrap();
    let load = Load::start("single", &cluster[1], &cluster[2]).await;
    assert_eq!(cluster[3].replicas_of("single").await, ["n1"]);

    assert_eq!(cluster[0].run("cluster remove .").await, "Removed: n1.\n");
    assert_eq!(cluster[0].process().ended().await.code(), Some(78));
    assert_eq!(cluster[0].spawn().ended().await.code(), Some(78));
    load.progress().await;
    assert_eq!(load.finish(&cluster[3]).await.check_undisturbed(), Ok(()));
    assert_eq!(bystander.consume("due", 1).await.take_one().await.number, 7);
    assert_eq!(column(&cluster[1].await_settled(3).await, "replicas").iter().sum::<u64>(), 1 + 3 + 3);
    let api = cluster[1].api();
    eventually("the exclusive queue to go", async || api.call(Method::GET, "queues/%2F/private", None).await.0 == 404)
        .await;
}

#[tokio::test]
async fn a_drained_node_leads_nothing_and_the_status_tells_when_another_may_be_stopped() {
    let mut cluster = Cluster::start().await;
    fill(&cluster[0], 5, 1).await;
    cluster.declare_on(0, "busy").await;
    let load = Load::start("busy", &cluster[1], &cluster[2]).await;
    cluster[0].await_settled(3).await;

    assert_eq!(cluster[1].run("cluster drain n1").await, "n1 is drained and leads nothing. It is safe to stop.\n");
    assert_eq!(cluster[0].health().await, Some(503));
    cluster.declare_on(0, "late").await;
    let status = cluster[0].await_settled(3).await;
    assert_eq!((column(&status, "replicas"), column(&status, "leaders")[0]), (vec![7; 3], 0));
    cluster[0].client().await.delete("late").await;
    assert_eq!(cluster[1].api().call(Method::GET, CRITICAL, None).await.0, 200);

    assert!(cluster[0].terminate().await.success());
    cluster[1].await_status("n1 to be missed", |status| status["queues"]["under_replicated"] == 6).await;
    let output = cluster[1].run("cluster status").await;
    let expected =
        ["n1 is down.", "Under-replicated: queue 'q", "and 3 more.", "Do not stop n2: without it, the catalog"];
    assert!(expected.iter().all(|part| output.contains(part)), "{output}");
    assert!(cluster[1].run("queue status busy").await.contains("under-replicated: 2 of 3"));
    let (code, answer) = cluster[1].api().call(Method::GET, CRITICAL, None).await;
    assert_eq!((code, answer["queues"].as_array().unwrap().len()), (503, 6));

    cluster[0].spawn();
    cluster[0].run("ctl await_startup -t 30").await;
    assert_eq!(cluster[0].health().await, Some(503), "it is still drained");
    cluster[1].run("cluster undrain n1").await;
    cluster[0].await_health(200).await;
    let status = serde_json::from_str(&cluster[1].run("cluster status --wait --formatter json").await).unwrap();
    assert_eq!(column(&status, "leaders"), [6, 0, 0]);
    let status = serde_json::from_str(&cluster[1].run("cluster rebalance --formatter json").await).unwrap();
    assert_eq!(column(&status, "leaders"), [2, 2, 2]);
    assert_eq!(load.finish(&cluster[0]).await.check_undisturbed(), Ok(()));
}

/// Five nodes with more queues than can move at once, all led by the first. The last has the clients, and no faults.
struct LoadedCluster {
    cluster: Cluster,
    load: Load,
}

impl LoadedCluster {
    const QUEUES: usize = 40;

    async fn start() -> Self {
        let cluster = Cluster::of(5).await;
        fill(&cluster[0], Self::QUEUES, 3).await;
        cluster.declare_on(0, "busy").await;
        cluster[4].await_settled(5).await;
        Self { load: Load::start("busy", &cluster[4], &cluster[4]).await, cluster }
    }

    /// Starts moves with a request, and kills a node as soon as they show in this field of the nodes' status.
    async fn kill_midway(&mut self, victim: usize, field: &str, (method, path, body): (Method, &str, Value)) {
        let api = self.cluster[4].api();
        let before = column(&api.get("cluster").await, field);
        let begin = async { assert!(api.call(method, path, Some(body)).await.0 < 300) };
        let has_begun = |status: &Value| status["queues"]["moving"] != 0 || column(status, field) != before;
        tokio::join!(begin, self.cluster[4].await_status("the moves to begin", has_begun));
        self.cluster[victim].kill().await;
        self.load.progress().await;
    }

    /// Waits for all replicas, but not for leadership to return to the preferred leaders.
    async fn await_replicated(&self, replicas: u64) {
        let is_replicated = |status: &Value| {
            let queues = &status["queues"];
            let total: u64 = column(status, "replicas").iter().sum();
            let is_led = queues["total"] == column(status, "leaders").iter().sum::<u64>();
            is_led && queues["total"] == total / replicas && queues["under_replicated"] == 0 && queues["moving"] == 0
        };
        self.cluster[4].await_status("every replica", is_replicated).await;
    }

    async fn finish(self, queues: usize) {
        assert_eq!(self.load.finish(&self.cluster[4]).await.check_undisturbed(), Ok(()));
        assert_filled(&self.cluster[4], queues, 3).await;
        assert_eq!(self.cluster[4].client().await.drain("q0").await, all(0..3));
    }
}

fn request_about(node: &str, path: &'static str) -> (Method, &'static str, Value) {
    (Method::POST, path, json!({ "nodes": [node] }))
}

#[tokio::test]
async fn kills_while_groups_grow_and_shrink_lose_nothing() {
    let mut loaded = LoadedCluster::start().await;
    // First the leader of every queue, then nodes that are gaining or losing replicas.
    for (size, victim) in [(5, 0), (3, 0), (5, 1), (3, 2)] {
        let policy = json!({ "pattern": ".", "apply-to": "queues", "definition": { "target-group-size": size } });
        loaded.kill_midway(victim, "replicas", (Method::PUT, "policies/%2F/size", policy)).await;
        loaded.cluster[victim].start().await;
        loaded.await_replicated(size).await;
    }
    loaded.finish(LoadedCluster::QUEUES).await;
}

#[tokio::test]
async fn kills_and_deletes_while_leaders_and_replicas_are_replaced_lose_nothing() {
    let mut loaded = LoadedCluster::start().await;
    loaded.kill_midway(0, "leaders", request_about("n1", "cluster/drain")).await;
    loaded.cluster[4].run("cluster undrain n1").await;
    loaded.cluster[0].start().await;
    loaded.await_replicated(3).await;

    // A node that is gaining replicas stays down until its moves have been withdrawn.
    loaded.kill_midway(1, "replicas", request_about("n1", "cluster/remove")).await;
    let client = loaded.cluster[4].client().await;
    for queue in (20..30).map(|number| format!("q{number}")) {
        client.delete(&queue).await;
    }
    loaded.cluster[4].await_status("n1 to be gone", |status| column(status, "replicas").len() == 4).await;
    loaded.cluster[1].start().await;
    loaded.await_replicated(3).await;

    // The node that is losing replicas dies, and never returns.
    loaded.kill_midway(2, "replicas", request_about("n3", "cluster/remove")).await;
    assert_eq!(column(&loaded.cluster[4].await_settled(3).await, "replicas"), [31; 3]);
    loaded.finish(20).await;
}
