//! What becomes of consumers, and of what they hold, when a node fails.

use lapin::options::QueueDeclareOptions;
use warren_cluster_tests::{Client, Cluster, Inbox, Received, eventually, in_time, refusal};

use crate::all;

const SHARED: &str = "shared";
const EXCLUSIVE: &str = "exclusive";

fn seen(deliveries: &[Received]) -> Vec<(u64, bool)> {
    deliveries.iter().map(|received| (received.number, received.redelivered)).collect()
}

#[tokio::test]
async fn unacknowledged_deliveries_stay_with_their_consumer_through_the_leaders_death() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, SHARED).await;
    let holder = cluster[1].client().await;
    holder.send(SHARED, 0..10).await;
    let mut inbox = holder.consume(SHARED, 3).await;
    let held = inbox.take(3).await;

    cluster[0].kill().await;

    assert_eq!(cluster[2].client().await.drain(SHARED).await, all(3..10));
    for received in held {
        received.ack().await.unwrap();
    }
    holder.send(SHARED, 10..11).await;
    assert_eq!(seen(&inbox.take(1).await), [(10, false)]);
    holder.close().await.unwrap();
    assert_eq!(cluster[2].client().await.drain(SHARED).await, [10]);
}

/// Clients of the second node: one holds three deliveries of a shared queue, and one consumes an exclusive queue.
async fn doomed_consumers(cluster: &Cluster) -> [(Client, Inbox); 2] {
    cluster.declare_on(0, SHARED).await;
    let (holder, owner) = (cluster[1].client().await, cluster[1].client().await);
    holder.send(SHARED, 0..3).await;
    let mut held = holder.consume(SHARED, 3).await;
    assert_eq!(seen(&held.take(3).await), [(0, false), (1, false), (2, false)]);
    owner.try_declare(EXCLUSIVE, QueueDeclareOptions::exclusive()).await.unwrap();
    let replies = owner.consume(EXCLUSIVE, 1).await;
    [(holder, held), (owner, replies)]
}

async fn await_their_end(cluster: &Cluster) {
    let heir = cluster[2].client().await;
    let mut inbox = heir.consume(SHARED, 3).await;
    let requeued = inbox.take(3).await;
    assert_eq!(seen(&requeued), [(0, true), (1, true), (2, true)]);
    for received in requeued {
        received.ack().await.unwrap();
    }
    heir.close().await.unwrap();

    eventually("the exclusive queue to end", async || {
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        let error = cluster[0].client().await.try_declare(EXCLUSIVE, passive).await.unwrap_err();
        refusal(&error).0 == 404
    })
    .await;
}

#[tokio::test]
async fn a_dead_nodes_consumers_and_exclusive_queues_end() {
    let mut cluster = Cluster::start().await;
    let _consumers = doomed_consumers(&cluster).await;
    cluster[1].kill().await;
    await_their_end(&cluster).await;
}

#[tokio::test]
async fn a_restarted_nodes_consumers_and_exclusive_queues_end() {
    let mut cluster = Cluster::start().await;
    let _consumers = doomed_consumers(&cluster).await;
    cluster[1].kill().await;
    cluster[1].start().await;
    await_their_end(&cluster).await;
}

#[tokio::test]
async fn a_frozen_nodes_consumers_and_exclusive_queues_end_and_it_tells_them_when_it_thaws() {
    let mut cluster = Cluster::start().await;
    let consumers = doomed_consumers(&cluster).await;
    cluster[1].freeze();
    await_their_end(&cluster).await;
    cluster[1].thaw();

    for (_client, mut inbox) in consumers {
        let next = in_time("the consumer to be cancelled or disconnected", inbox.next()).await;
        assert!(next.is_none(), "{next:?}");
    }
    let client = cluster[1].client().await;
    client.send(SHARED, 3..6).await;
    assert_eq!(client.drain(SHARED).await, all(3..6));
}
