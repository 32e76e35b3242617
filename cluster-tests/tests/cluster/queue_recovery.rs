//! An operator forces the recovery of one queue that has lost its majority, while the cluster runs on.

use reqwest::Method;
use serde_json::{Value, json};
use warren_cluster_tests::{Cluster, Node, all, dead_letters_to, eventually, in_time, with_delay, with_ttl};

use crate::healing::replicas_then_others;

const HOUR_MS: u64 = 3_600_000;

/// Waits until `queue` is seen to have no majority, and returns the report of what a recovery would do.
async fn await_recoverable(node: &Node, queue: &str) -> Value {
    let api = node.api();
    let path = format!("cluster/{queue}/recover");
    eventually("the queue to be recoverable", async || api.call(Method::POST, &path, None).await.0 == 200).await;
    api.post(&path, json!({})).await
}

#[tokio::test]
async fn a_queue_goes_on_from_its_survivor_and_its_lost_replicas_never_return() {
    let mut cluster = Cluster::of(5).await;
    cluster.declare_on(0, "orders").await;
    let [first, second, survivor, bystander, _] = replicas_then_others(&cluster, "orders").await[..] else {
        unreachable!()
    };
    let client = cluster[bystander].client().await;
    client.bind("orders", "amq.fanout", "").await;
    client.send("orders", 0..100).await;
    let consumer = cluster[bystander].client().await;
    let mut inbox = consumer.consume("orders", 10).await;
    let held = inbox.take(10).await;
    cluster[bystander].await_replica_messages("orders", &cluster[survivor].name, 100).await;
    let (exit, refusal) = cluster[bystander].try_run("cluster recover-queue orders --accept-data-loss").await;
    assert!(exit.code() == Some(65) && refusal.contains("has a majority"), "{refusal}");

    // The survivor misses these, so the bystander's session is ahead of its log.
    cluster[survivor].kill().await;
    client.send("orders", 100..110).await;
    cluster[first].kill().await;
    cluster[second].kill().await;
    cluster[survivor].start().await;
    let waiting = client.publish("", "orders", 110).await.unwrap();

    await_recoverable(&cluster[bystander], "queues/%2F/orders").await;
    let (exit, report) = cluster[bystander].try_run("cluster recover-queue orders").await;
    let kept = format!("on {}, and holds 100 messages", cluster[survivor].name);
    assert!(exit.code() == Some(64) && report.contains(&kept) && report.contains("are lost"), "{report}");
    assert_eq!(cluster[bystander].replicas_of("orders").await.len(), 3);

    cluster[bystander].run("cluster recover-queue orders --accept-data-loss").await;
    assert!(in_time("the answer to a waiting publish", waiting).await.unwrap().is_nack());
    assert!(inbox.next().await.is_none(), "the consumer was not cancelled");
    // This ack is stale, and must settle nothing in the new queue.
    held[0].ack().await.unwrap();
    assert!(consumer.close().await.is_err(), "close-ok has followed an ack that did not count");
    client.send_with(("amq.fanout", ""), 111, lapin::BasicProperties::default()).await;

    // The lost replicas are a majority of the old group, and have the longer log.
    cluster[first].start().await;
    cluster[second].start().await;
    cluster[first].client().await.send("orders", 112..113).await;
    cluster[first].await_settled(5).await;
    assert_eq!(cluster[first].replicas_of("orders").await.len(), 3);
    cluster[survivor].kill().await;
    assert_eq!(cluster[second].client().await.drain("orders").await, [all(0..100), all(111..113)].concat());
}

#[tokio::test]
async fn a_queue_without_a_survivor_starts_empty_and_gets_the_dead_letters_that_waited_for_it() {
    let mut cluster = Cluster::start().await;
    cluster[2].client().await.declare_with("dead", &[("x-quorum-initial-group-size", 1.into())]).await;
    let client = cluster[0].client().await;
    let arguments = dead_letters_to("dead");
    client.declare_with("orders", &arguments).await;
    client.send("dead", 0..5).await;
    cluster[2].kill().await;
    for number in 5..10 {
        client.send_with(("", "orders"), number, with_ttl(0)).await;
    }
    let api = cluster[1].api();
    eventually("the dead letters to be routed", async || {
        let waiting = api.get("queues/%2F/orders/messages?state=waiting").await;
        waiting["items"][4]["waiting"]["target"] == "dead"
    })
    .await;

    let report = await_recoverable(&cluster[1], "queues/%2F/dead").await;
    assert_eq!([&report["survivor"], &report["lost_replicas"]], [&Value::Null, &json!(["n3"])]);
    let report = api.post("cluster/queues/%2F/dead/recover", json!({ "accept_data_loss": true })).await;
    assert_eq!(report["recovered"], true);
    for number in 10..15 {
        client.send_with(("", "orders"), number, with_ttl(0)).await;
    }
    cluster[2].start().await;
    let returned = cluster[2].client().await;
    eventually("all dead letters to arrive", async || returned.depth("dead").await >= 10).await;
    assert_eq!(returned.drain("dead").await, all(5..15));
}

#[tokio::test]
async fn a_delayed_exchange_keeps_its_messages_though_its_survivor_is_killed_in_the_recovery() {
    let mut cluster = Cluster::of(5).await;
    let client = cluster[0].client().await.with_body_bytes(1 << 20);
    client.declare_delayed_exchange("later").await;
    for number in 0..40 {
        client.send_with(("later", ""), number, with_delay(HOUR_MS)).await;
    }
    let status = cluster[0].await_settled(5).await;
    let holders: Vec<_> = (0..5).filter(|&node| status["nodes"][node]["replicas"] == 1).collect();
    // Only the leader is sure to have every message, and the declaring node leads.
    let [survivor @ 0, first, second] = holders[..] else { panic!("{status}") };
    cluster[first].kill().await;
    cluster[second].kill().await;

    assert_eq!(await_recoverable(&cluster[survivor], "exchanges/%2F/later").await["messages"], 40);
    cluster[survivor].run("cluster recover-queue later --delayed-exchange --accept-data-loss").await;
    cluster[survivor].kill().await;
    cluster[survivor].start().await;
    cluster[survivor].client().await.send_with(("later", ""), 40, with_delay(HOUR_MS)).await;
    let page = cluster[survivor].api().get("exchanges/%2F/later/messages?truncate=0&count=5").await;
    assert_eq!([&page["total_count"], &page["items"][0]["payload_bytes"]], [41, 1 << 20]);
}
