//! A node comes back, and catches up by log or by snapshot.

use std::time::Duration;

use tokio::time::sleep;
use warren_cluster_tests::{Cluster, all, eventually, text, with_header};

const QUEUE: &str = "orders";
const SNAPSHOT_LINE: &str = "installed a snapshot";

/// A cluster whose first node leads the queue, and whose last node died with messages 0 to 9 in its copy.
async fn cluster_with_a_dead_replica() -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    cluster[1].freeze();
    cluster[0].client().await.send(QUEUE, 0..10).await;
    cluster[1].thaw();
    cluster[2].kill().await;
    cluster[2].command.env("WARREN_LOG_LEVEL", "debug");
    cluster
}

#[tokio::test]
async fn a_node_that_missed_little_catches_up_by_log() {
    let mut cluster = cluster_with_a_dead_replica().await;
    cluster[0].client().await.send(QUEUE, 10..20).await;
    cluster[2].start().await;

    assert_eq!(cluster.drain_the_last_nodes_copy(QUEUE, 20).await, all(0..21));
    assert!(!cluster[2].process().output().contains(SNAPSHOT_LINE));
}

#[tokio::test]
async fn a_node_that_missed_much_catches_up_by_snapshot() {
    let mut cluster = cluster_with_a_dead_replica().await;
    let publisher = cluster[0].client().await.with_body_bytes(16 << 10);
    publisher.send(QUEUE, 10..300).await;
    assert_eq!(cluster[1].client().await.drain(QUEUE).await, all(0..300));
    publisher.send(QUEUE, 300..500).await;
    // The others cut their logs on a timer, and nothing outside shows when they have.
    sleep(Duration::from_secs(6)).await;
    cluster[2].start().await;
    cluster[2].process().await_output(SNAPSHOT_LINE).await;

    assert_eq!(cluster.drain_the_last_nodes_copy(QUEUE, 500).await, all(300..501));
}

#[tokio::test]
async fn a_node_that_leads_from_a_snapshot_knows_every_session_key_and_unacknowledged_delivery() {
    let mut cluster = Cluster::prepare().await;
    for node in &mut cluster.nodes {
        node.command.env("WARREN_LOG_LEVEL", "debug");
    }
    cluster.start_all().await;
    let arguments = [("x-message-deduplication", true.into()), ("x-cache-size", 10.into())];
    cluster[0].client().await.declare_with(QUEUE, &arguments).await;
    cluster[2].kill().await;
    let client = cluster[1].client().await;
    let keyed = with_header("x-deduplication-header", text("key"));
    client.send_with(("", QUEUE), 0, keyed.clone()).await;
    client.send(QUEUE, 1..4).await;
    let mut inbox = client.consume(QUEUE, 2).await;
    let held = inbox.take(2).await;

    // The log up to one checkpoint is purged before the next is taken. Duplicates grow the log, but not the queue.
    let padder = cluster[0].client().await.with_body_bytes(1 << 20);
    eventually("two checkpoints", async || {
        padder.send_with(("", QUEUE), 0, keyed.clone()).await;
        cluster[0].process().output().matches("took a checkpoint group=1").count() >= 2
    })
    .await;
    cluster[2].start().await;
    cluster[2].process().await_output(&format!("{SNAPSHOT_LINE} group=1")).await;
    cluster.transfer_leadership_to(2, QUEUE).await;

    client.send_with(("", QUEUE), 0, keyed).await;
    client.send(QUEUE, 4..5).await;
    held[1].ack().await.unwrap();
    let next = inbox.take_one().await;
    assert_eq!((next.number, next.redelivered), (2, false));
    client.close().await.unwrap();
    assert_eq!(padder.drain(QUEUE).await, [0, 2, 3, 4]);
}
