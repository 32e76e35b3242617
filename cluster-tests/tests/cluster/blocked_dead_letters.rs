//! Dead letters that cannot leave count towards their queue's length limit, and a purge removes them.

use lapin::options::QueuePurgeOptions;
use lapin::types::AMQPValue;
use warren_cluster_tests::{Client, Cluster, Node, all, dead_letters_to, eventually, text};

const LIMIT: i32 = 3;

async fn declare_limited(client: &Client, queue: &str, more: &[(&str, AMQPValue)]) {
    client.declare_with(queue, &[&[("x-max-length", LIMIT.into())], more].concat()).await;
}

async fn is_acked(client: &Client, queue: &str) -> bool {
    client.publish("", queue, 0).await.unwrap().await.unwrap().is_ack()
}

async fn waiting(node: &Node, queue: &str) -> usize {
    let page = node.api().get(&format!("queues/%2F/{queue}/messages?state=waiting")).await;
    page["items"].as_array().unwrap().len()
}

#[tokio::test]
async fn drop_head_keeps_the_latest_dead_letters_for_a_missing_exchange_and_loses_none_once_it_exists() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    client.declare("dead").await;
    client.bind("dead", "amq.fanout", "").await;
    declare_limited(&client, "q", &[("x-dead-letter-exchange", text("dlx"))]).await;
    client.send("q", 0..100).await;
    client.declare_exchange("dlx", "fanout", &[("alternate-exchange", text("amq.fanout"))]).await;
    client.send("q", 100..200).await;
    eventually("the dead letters", async || client.depth("dead").await == 103).await;
    assert_eq!(client.drain("dead").await, all(94..197));
}

#[tokio::test]
async fn a_queue_refuses_until_it_is_purged_whatever_its_dead_letters_wait_for() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    let alone = ("x-quorum-initial-group-size", 1.into());
    client.declare_with("full", &[("x-max-length", 0.into()), ("x-overflow", text("reject-publish"))]).await;
    cluster[2].client().await.declare_with("down", &[alone]).await;
    declare_limited(&client, "to-full", &dead_letters_to("full")).await;
    declare_limited(&client, "to-down", &dead_letters_to("down")).await;
    let [exchange, key] = dead_letters_to("nowhere");
    declare_limited(&client, "unbound", &[exchange, key, ("x-dead-letter-strategy", text("at-least-once"))]).await;
    cluster[2].kill().await;

    for queue in ["to-full", "to-down", "unbound"] {
        eventually("a refusal", async || !is_acked(&client, queue).await).await;
        client.channel().queue_purge(queue.into(), QueuePurgeOptions::default()).await.unwrap();
        assert_eq!(waiting(&cluster[1], queue).await, 0, "{queue}");
        assert!(is_acked(&client, queue).await, "{queue}");
    }
}

#[tokio::test]
async fn queues_that_are_full_of_dead_letters_for_each_other_do_not_wait_for_ever() {
    let cluster = Cluster::of(1).await;
    let client = cluster[0].client().await;
    let mut inboxes = Vec::new();
    let mut held = Vec::new();
    for (queue, other) in [("left", "right"), ("right", "left")] {
        let [exchange, key] = dead_letters_to(other);
        declare_limited(&client, queue, &[exchange, key, ("x-overflow", text("reject-publish"))]).await;
        let mut inbox = client.consume(queue, 10).await;
        client.send(queue, 0..13).await;
        held.extend(inbox.take(10).await);
        inboxes.push(inbox);
    }
    for received in held {
        received.reject().await.unwrap();
    }
    let receive_all = async |mut inbox: warren_cluster_tests::Inbox| {
        for _ in 0..13 {
            inbox.take_one().await.ack().await.unwrap();
        }
    };
    futures_util::future::join_all(inboxes.into_iter().map(receive_all)).await;
}
