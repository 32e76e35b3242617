//! A commit whose queues have changed since its messages were published.

use lapin::options::{BasicPublishOptions, BasicQosOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel};
use warren_cluster_tests::{Client, Cluster, all, in_time};

/// A channel in transaction mode.
pub(crate) async fn transaction(client: &Client) -> Channel {
    let channel = client.connection().create_channel().await.unwrap();
    channel.tx_select().await.unwrap();
    channel
}

/// Publishes a mandatory message, and waits until it has been routed.
async fn publish(channel: &Channel, exchange: &str, key: &str, number: u64) {
    let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
    let body = number.to_be_bytes();
    channel.basic_publish(exchange.into(), key.into(), options, &body, BasicProperties::default()).await.unwrap();
    channel.basic_qos(0, BasicQosOptions::default()).await.unwrap();
}

/// Commits, and returns the numbers of the messages that came back.
async fn commit(channel: &Channel) -> Vec<u64> {
    in_time("tx.commit-ok", channel.tx_commit()).await.unwrap();
    let returned = channel.wait_for_confirms().await.unwrap();
    returned.iter().map(|it| u64::from_be_bytes(it.delivery.data[..].try_into().unwrap())).collect()
}

/// Declares queues on the first node, and binds each to `amq.fanout`. Returns the client that did so.
async fn declare_bound(cluster: &Cluster, queues: [&str; 2]) -> Client {
    let admin = cluster[0].client().await;
    for queue in queues {
        admin.declare(queue).await;
        admin.bind(queue, "amq.fanout", "").await;
    }
    admin
}

#[tokio::test]
async fn a_commit_returns_the_mandatory_messages_that_have_lost_all_of_their_queues() {
    let cluster = Cluster::start().await;
    let admin = declare_bound(&cluster, ["deleted", "kept"]).await;
    let client = cluster[1].client().await;
    let channel = transaction(&client).await;
    publish(&channel, "", "deleted", 0).await;
    publish(&channel, "amq.fanout", "", 1).await;
    publish(&channel, "", "nowhere", 2).await;
    admin.delete("deleted").await;

    assert_eq!(commit(&channel).await, [0, 2]);
    assert_eq!(admin.drain("kept").await, [1]);
}

#[tokio::test]
async fn a_commit_reaches_a_queue_that_was_deleted_and_declared_again_in_order_and_once() {
    let cluster = Cluster::start().await;
    let admin = declare_bound(&cluster, ["renewed", "kept"]).await;
    let client = cluster[1].client().await;
    let channel = transaction(&client).await;
    publish(&channel, "", "renewed", 0).await;
    publish(&channel, "amq.fanout", "", 1).await;
    admin.delete("renewed").await;
    admin.declare("renewed").await;
    admin.bind("renewed", "amq.fanout", "").await;
    publish(&channel, "", "renewed", 2).await;

    assert_eq!(commit(&channel).await, all(0..0));
    assert_eq!(admin.drain("renewed").await, all(0..3));
    assert_eq!(cluster[2].client().await.drain("kept").await, [1]);
}

#[tokio::test]
async fn a_commit_returns_a_mandatory_message_whose_queue_ends_while_the_commit_waits_for_it() {
    let mut cluster = Cluster::start().await;
    let owner = cluster[0].client().await;
    owner.try_declare("inbox", QueueDeclareOptions::exclusive()).await.unwrap();
    let client = cluster[1].client().await;
    let channel = transaction(&client).await;
    publish(&channel, "", "inbox", 0).await;
    cluster[0].freeze();

    let kill = async {
        cluster[1].await_reachable_nodes(2).await;
        cluster[0].kill().await;
    };
    let (returned, ()) = tokio::join!(commit(&channel), kill);
    assert_eq!(returned, [0]);
}
