//! What a queue of the type `quorum` does without further arguments, on every replica.

use lapin::BasicProperties;
use serde_json::json;
use warren_cluster_tests::{Cluster, text};

const QUEUE: &str = "tasks";

#[tokio::test]
async fn priorities_hold_through_a_failover_and_a_restart() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare_with(QUEUE, &[("x-queue-type", text("quorum"))]).await;
    let with_priority = |priority| BasicProperties::default().with_priority(priority);
    for (number, properties) in
        (0..).zip([with_priority(1), BasicProperties::default(), with_priority(9), with_priority(4)])
    {
        client.send_with(("", QUEUE), number, properties).await;
    }
    cluster.kill_all().await;
    cluster.start_all().await;
    cluster[0].kill().await;
    assert_eq!(cluster[1].client().await.drain(QUEUE).await, [2, 1, 3, 0]);
}

#[tokio::test]
async fn a_message_that_is_always_requeued_lets_the_others_pass_and_is_kept() {
    let mut cluster = Cluster::start().await;
    let client = cluster[1].client().await;
    cluster[0].client().await.declare_with(QUEUE, &[("x-queue-type", text("quorum"))]).await;
    client.send(QUEUE, 0..3).await;
    let api = cluster[2].api();
    for _ in 0..21 {
        api.post("queues/%2F/tasks/get", json!({ "count": 1, "ackmode": "reject_requeue_true" })).await;
    }
    cluster[0].kill().await;
    assert_eq!(client.drain(QUEUE).await, [1, 2, 0]);
}
