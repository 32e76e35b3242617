//! Publishes, or their confirms, are lost between a node and a leader.

use std::time::Duration;

use tokio::time::sleep;
use warren_cluster_tests::{Cluster, Load, all, eventually};

const QUEUE: &str = "orders";

/// The queue has one replica, so its leader stays the same.
#[tokio::test]
async fn what_is_lost_on_a_broken_link_is_sent_again_without_an_election() {
    let mut cluster = Cluster::start().await;
    cluster[0].client().await.declare_with(QUEUE, &[("x-quorum-initial-group-size", 1.into())]).await;
    let load = Load::start(QUEUE, &cluster[1], &cluster[2]).await;
    let declarer = cluster[1].client().await;
    declarer.declare_with("quiet", &[("x-quorum-initial-group-size", 1.into())]).await;
    let publisher = cluster[2].client().await;
    publisher.send("quiet", 0..1).await;

    for (frozen, numbers) in [(0, 1..2), (1, 2..3)] {
        cluster[frozen].freeze();
        cluster[2].await_reachable_nodes(2).await;
        // No later publish follows that could reveal a gap.
        let confirmed = publisher.begin_sending("quiet", numbers).await;
        cluster[frozen].thaw();
        confirmed.await;
        load.progress().await;
    }
    assert_eq!(load.finish(&cluster[0]).await.check_undisturbed(), Ok(()));
    assert_eq!(publisher.drain("quiet").await, all(0..3));
}

#[tokio::test]
async fn a_nodes_first_publish_to_a_queue_is_confirmed_though_the_leader_dies_meanwhile() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    let client = cluster[1].client().await;
    cluster[0].freeze();
    let confirmed = client.begin_sending(QUEUE, 0..1).await;
    let routed = async || cluster[1].metric("rabbitmq_global_messages_routed_total").await == 1;
    eventually("the publish to set out", routed).await;
    cluster[0].kill().await;
    confirmed.await;
    assert_eq!(client.drain(QUEUE).await, [0]);
}

#[tokio::test]
async fn a_publish_whose_leader_dies_between_commit_and_reply_is_stored_and_confirmed_once() {
    let mut cluster = Cluster::start().await;
    let publisher = cluster[1].client().await;
    let observer = cluster[0].client().await;
    let mut attempts = (0..10).map(|attempt| format!("{QUEUE}-{attempt}"));
    // Nothing shows when the publish has left its node, so the set-up is repeated if that node was frozen too soon.
    let (queue, confirmed) = loop {
        let queue = attempts.next().expect("a publish that is committed and not confirmed");
        observer.declare(&queue).await;
        publisher.send(&queue, 0..1).await;
        cluster[2].freeze();
        cluster[0].freeze();
        let confirmed = publisher.begin_sending(&queue, 1..2).await;
        sleep(Duration::from_millis(200)).await;
        cluster[1].freeze();
        // The leader has the publish, and cannot commit it before it has dropped the link for the reply.
        cluster[0].thaw();
        cluster[0].await_reachable_nodes(1).await;
        cluster[2].thaw();
        if observer.depth(&queue).await == 2 {
            break (queue, confirmed);
        }
        cluster[1].thaw();
        confirmed.await;
    };
    cluster[0].kill().await;
    cluster[1].thaw();
    confirmed.await;
    assert_eq!(publisher.drain(&queue).await, [0, 1]);
}
