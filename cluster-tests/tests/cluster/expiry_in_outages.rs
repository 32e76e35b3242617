//! Queues that expire or auto-delete do not do so merely because the cluster was down.

use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use serde_json::json;
use tokio::time::{Instant, sleep};
use warren_cluster_tests::{Client, Cluster, Inbox, Node, all, eventually};

use crate::unloading::{self, await_unloaded};

const EXPIRES: Duration = Duration::from_secs(8);
const EXPIRES_MS: i32 = 8000;

/// Counts through the API, which does not count as a use of any queue.
async fn queue_count(node: &Node) -> usize {
    node.api().get("queues").await.as_array().unwrap().len()
}

/// One queue has `x-expires` as an argument, and the other from a policy.
async fn fill_expiring_queues(node: &Node) {
    node.api()
        .put("policies/%2F/brief", json!({ "pattern": "^ruled$", "definition": { "expires": EXPIRES_MS } }))
        .await;
    let client = node.client().await;
    client.declare_with("declared", &[("x-expires", EXPIRES_MS.into())]).await;
    client.declare("ruled").await;
    for queue in ["declared", "ruled"] {
        client.send(queue, 0..10).await;
    }
}

async fn expect_kept_and_then_expired(node: &Node) {
    for queue in ["declared", "ruled"] {
        assert_eq!(node.client().await.drain(queue).await, all(0..10), "{queue}");
    }
    eventually("the unused queues to expire", async || queue_count(node).await == 0).await;
}

#[tokio::test]
async fn unloaded_queues_do_not_expire_while_all_nodes_are_down() {
    let mut cluster = unloading::start().await;
    fill_expiring_queues(&cluster[0]).await;
    await_unloaded(&cluster.nodes).await;
    cluster.kill_all().await;
    sleep(EXPIRES).await;
    cluster.start_all().await;
    expect_kept_and_then_expired(&cluster[1]).await;
}

#[tokio::test]
async fn queues_do_not_expire_while_their_leader_has_no_majority() {
    let mut cluster = Cluster::start().await;
    fill_expiring_queues(&cluster[0]).await;
    cluster[1].kill().await;
    cluster[2].kill().await;
    sleep(EXPIRES).await;
    cluster[1].start().await;
    expect_kept_and_then_expired(&cluster[0]).await;
}

#[tokio::test]
async fn queues_do_not_expire_while_a_lone_node_is_frozen() {
    let mut cluster = Cluster::prepare_standalone().await;
    cluster.start_all().await;
    fill_expiring_queues(&cluster[0]).await;
    cluster[0].freeze();
    sleep(EXPIRES).await;
    cluster[0].thaw();
    expect_kept_and_then_expired(&cluster[0]).await;
}

#[tokio::test]
async fn unused_queues_expire_though_their_nodes_keep_restarting_in_turn() {
    let mut cluster = unloading::start().await;
    fill_expiring_queues(&cluster[0]).await;
    let began = Instant::now();
    for node in (0..3).cycle() {
        if queue_count(&cluster[node]).await == 0 {
            break;
        }
        assert!(began.elapsed() < 15 * EXPIRES, "the queues are still there");
        cluster[node].terminate().await;
        cluster[node].start().await;
        // A queue gets a second after each outage that its leader cannot rule out, so some leader has to last longer.
        sleep(Duration::from_secs(1)).await;
    }
}

async fn consume_from_auto_delete_queue(node: &Node) -> (Client, Inbox) {
    let client = node.client().await;
    client
        .try_declare("orders", QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() })
        .await
        .unwrap();
    let inbox = client.consume("orders", 1).await;
    (client, inbox)
}

async fn await_no_consumers(node: &Node) {
    eventually("the consumer to be gone", async || node.api().get("queues/%2F/orders").await["consumers"] == 0).await;
}

#[tokio::test]
async fn a_durable_auto_delete_queue_keeps_its_messages_in_whatever_order_all_nodes_go() {
    let mut cluster = Cluster::start().await;
    for (is_orderly, order) in [(true, [1, 0, 2]), (false, [1, 2, 0]), (true, [0, 2, 1]), (false, [2, 0, 1])] {
        let _consumer = consume_from_auto_delete_queue(&cluster[1]).await;
        cluster[0].client().await.send("orders", 0..10).await;
        for node in order {
            if is_orderly {
                cluster[node].terminate().await;
            } else {
                cluster[node].kill().await;
            }
            if node == 1 && order[0] == 1 {
                await_no_consumers(&cluster[0]).await;
            }
        }
        cluster.start_all().await;
        await_no_consumers(&cluster[0]).await;

        let client = cluster[2].client().await;
        let mut inbox = client.consume("orders", 0).await;
        let numbers: Vec<_> = inbox.take(10).await.iter().map(|received| received.number).collect();
        assert_eq!(numbers, all(0..10), "{order:?}");
        client.close().await.unwrap();
        eventually("the queue to go with its last consumer", async || queue_count(&cluster[0]).await == 0).await;
        eventually("all nodes to know", async || queue_count(&cluster[1]).await == 0).await;
    }
}

#[tokio::test]
async fn an_empty_durable_auto_delete_queue_goes_when_its_consumer_does_not_come_back() {
    let mut cluster = Cluster::start().await;
    let _consumer = consume_from_auto_delete_queue(&cluster[1]).await;
    cluster[1].terminate().await;
    assert_eq!(queue_count(&cluster[0]).await, 1);
    eventually("the queue to go", async || queue_count(&cluster[0]).await == 0).await;
}
