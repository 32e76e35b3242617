//! Publishes and dead letters for an exclusive queue whose node is silent for a while.

use std::pin::pin;

use futures_util::FutureExt;
use lapin::Confirmation;
use lapin::options::QueueDeclareOptions;
use warren_cluster_tests::{Client, Cluster, all, eventually, in_time, text};

const QUEUE: &str = "inbox";
/// A few of these fill what a node keeps in flight for one queue.
const BODY_BYTES: usize = 1 << 20;

/// The owner of an exclusive queue on the second node, which the first has found to be silent.
async fn stalled_owner(cluster: &mut Cluster) -> Client {
    let owner = cluster[1].client().await;
    owner.try_declare(QUEUE, QueueDeclareOptions::exclusive()).await.unwrap();
    cluster[0].client().await.send(QUEUE, 0..1).await;
    cluster[1].freeze();
    cluster[0].await_reachable_nodes(2).await;
    owner
}

#[tokio::test]
async fn a_stall_costs_an_exclusive_queue_nothing_and_no_publish_is_confirmed_before_the_queue_has_it() {
    let mut cluster = Cluster::start().await;
    let publisher = cluster[0].client().await.with_body_bytes(BODY_BYTES);
    let owner = stalled_owner(&mut cluster).await;

    let mut first = pin!(publisher.begin_sending(QUEUE, 1..2).await);
    // The node has handled that publish when it answers a later method of the same channel.
    publisher.channel().basic_qos(0, lapin::options::BasicQosOptions::default()).await.unwrap();
    assert!(first.as_mut().now_or_never().is_none(), "a message that only its own node has was confirmed");
    let rest = publisher.begin_sending(QUEUE, 2..8).await;
    eventually("the window to fill", async || {
        let channels = cluster[0].api().get("channels").await;
        channels.as_array().unwrap().iter().any(|channel| channel["messages_unconfirmed"].as_u64() >= Some(4))
    })
    .await;
    cluster[1].thaw();

    tokio::join!(first, rest);
    assert_eq!(owner.drain(QUEUE).await, all(0..8));
}

#[tokio::test]
async fn dead_letters_wait_for_a_stalled_exclusive_queue() {
    let mut cluster = Cluster::start().await;
    let publisher = cluster[0].client().await.with_body_bytes(5 * BODY_BYTES);
    let arguments =
        [("x-message-ttl", 0.into()), ("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(QUEUE))];
    publisher.declare_with("source", &arguments).await;
    let owner = stalled_owner(&mut cluster).await;
    publisher.send("source", 1..3).await;
    cluster[1].thaw();

    let received = owner.consume(QUEUE, 0).await.take(3).await;
    assert!(received.iter().map(|it| it.number).eq(0..3));
}

#[tokio::test]
async fn publishers_go_on_once_the_silent_node_times_out_and_get_their_mandatory_messages_back() {
    let mut cluster = Cluster::start().await;
    let publisher = cluster[0].client().await.with_body_bytes(BODY_BYTES);
    let _owner = stalled_owner(&mut cluster).await;

    let mut confirms = Vec::new();
    for number in 1..8 {
        confirms.push(publisher.publish("", QUEUE, number).await.unwrap());
    }
    for confirm in confirms {
        let confirmation = in_time("a confirm", confirm).await.unwrap();
        assert!(matches!(confirmation, Confirmation::Ack(Some(_))), "a message was not returned");
    }
}
