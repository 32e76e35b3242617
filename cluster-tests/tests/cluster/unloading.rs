//! Idle queues are unloaded from memory, and clients cannot tell.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use warren_cluster_tests::{Cluster, Node, all, dead_letters_to, eventually, with_delay, with_ttl};

/// Three nodes that unload a queue as soon as it is idle.
pub(crate) async fn start() -> Cluster {
    Cluster::with_args(3, &["--unload-after-seconds", "0"]).await
}

pub(crate) async fn await_unloaded(nodes: &[Node]) {
    for node in nodes {
        eventually("all queues to be unloaded", async || node.metric("warren_replicas_loaded").await == 0).await;
    }
}

/// Waits for a depth as the API shows it, which loads no queue.
async fn await_depth(node: &Node, queue: &str, depth: u64) {
    let shown = async || node.api().get(&format!("queues/%2F/{queue}")).await["messages"] == depth;
    eventually(&format!("{queue} to hold {depth}"), shown).await;
}

async fn await_total(node: &Node, total: u64) {
    let shown = async || node.api().get("overview").await["queue_totals"]["messages"] == total;
    eventually(&format!("the cluster to hold {total}"), shown).await;
}

#[tokio::test]
async fn an_unloaded_queue_is_counted_through_a_failure_and_a_restart_and_then_delivers() {
    let mut cluster = start().await;
    let client = cluster[0].client().await;
    client.declare("orders").await;
    assert_eq!(cluster[0].metric("warren_replicas_loaded").await, 0);
    for batch in [0..5, 5..10] {
        client.send("orders", batch).await;
        await_unloaded(&cluster.nodes).await;
    }
    await_total(&cluster[1], 10).await;

    // Nobody waits for a summary to be synced, and a node that has lost one loads that queue as it starts.
    sleep(Duration::from_secs(1)).await;
    cluster[0].kill().await;
    await_total(&cluster[1], 10).await;
    assert_eq!(cluster[2].api().get("queues/%2F/orders").await["state"], "running");
    for node in &mut cluster.nodes[1..] {
        assert_eq!(node.metric("warren_replicas_loaded").await, 0);
        node.terminate().await;
    }
    cluster.start_all().await;
    await_depth(&cluster[0], "orders", 10).await;
    await_total(&cluster[2], 10).await;
    assert_eq!(cluster[2].metric("warren_replicas_loaded").await, 0);
    assert_eq!(cluster[2].client().await.drain("orders").await, all(0..10));
}

#[tokio::test]
async fn a_node_that_was_away_is_brought_up_to_date_though_nobody_uses_the_queue() {
    let mut cluster = start().await;
    cluster.declare_on(0, "orders").await;
    cluster[2].kill().await;
    cluster[0].client().await.send("orders", 0..10).await;
    await_unloaded(&cluster.nodes[..2]).await;

    // The node that led during the publishes is gone, so its follower must know that the third replica is behind.
    cluster[0].kill().await;
    cluster[2].start().await;
    cluster[2].await_replica_messages("orders", &cluster[2].name, 10).await;
}

#[tokio::test]
async fn deadlines_are_kept_while_unloaded() {
    const WAIT_MS: u64 = 8000;
    let cluster = start().await;
    let client = cluster[0].client().await;
    client.declare("done").await;
    let dead_letters = dead_letters_to("done");
    client.declare_with("brief", &dead_letters).await;
    client.declare_with("unused", &[("x-expires", i64::try_from(WAIT_MS).unwrap().into())]).await;
    client.declare_delayed_exchange("later").await;
    client.bind("done", "later", "done").await;
    let began = Instant::now();
    client.send_with(("", "brief"), 0, with_ttl(WAIT_MS)).await;
    client.send_with(("later", "done"), 1, with_delay(WAIT_MS)).await;

    await_depth(&cluster[1], "done", 2).await;
    assert!(began.elapsed() >= Duration::from_millis(WAIT_MS));
    eventually("the unused queue to go", async || cluster[1].api().get("queues").await.as_array().unwrap().len() == 2)
        .await;
}

#[tokio::test]
async fn policies_browsing_and_deletion_reach_an_unloaded_queue() {
    let cluster = start().await;
    let client = cluster[0].client().await;
    let api = cluster[1].api();
    for queue in ["full", "empty"] {
        client.declare(queue).await;
    }
    client.send("full", 0..5).await;
    await_unloaded(&cluster.nodes).await;
    api.put("policies/%2F/short", json!({ "pattern": "", "definition": { "max-length": 3 } })).await;
    await_depth(&cluster[2], "full", 3).await;
    client.send("empty", 0..5).await;
    assert_eq!(client.depth("empty").await, 3);

    await_unloaded(&cluster.nodes).await;
    assert_eq!(api.get("queues/%2F/full/messages").await["total_count"], 3);
    await_unloaded(&cluster.nodes).await;
    api.delete("queues/%2F/full").await;
    await_total(&cluster[0], 3).await;
    assert_eq!(cluster[2].metric("warren_replicas").await, 1);
}
