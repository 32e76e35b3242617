//! A node is left without a majority.

use std::pin::pin;
use std::time::{Duration, Instant};

use lapin::options::QueueDeclareOptions;
use tokio::time::timeout;
use warren_cluster_tests::{Cluster, all, in_time, refusal};
use warren_replication::QUORUM_TIMEOUT;

use crate::temporary_queues::{kinds, listen};

#[tokio::test]
async fn a_minority_confirms_nothing_until_it_is_a_majority_again() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    let queues = ["led-by-the-survivor", "led-by-another"];
    for (leader, queue) in queues.into_iter().enumerate() {
        cluster.declare_on(leader, queue).await;
        client.send(queue, 0..10).await;
    }
    cluster[1].kill().await;
    cluster[2].kill().await;

    let mut first = pin!(client.begin_sending(queues[0], 10..11).await);
    let mut second = pin!(client.begin_sending(queues[1], 10..11).await);
    let either = futures_util::future::select(&mut first, &mut second);
    assert!(timeout(Duration::from_secs(5), either).await.is_err(), "one node of three confirmed a message");
    cluster[0].await_health(503).await;

    cluster[1].start().await;
    tokio::join!(first, second);
    for queue in queues {
        assert_eq!(cluster[1].client().await.drain(queue).await, all(0..11));
    }
}

#[tokio::test]
async fn without_a_quorum_consumers_are_cancelled_and_a_synchronous_method_fails_naming_the_missing_nodes() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, "orders").await;
    let getter = cluster[0].client().await;
    let declarer = cluster[0].client().await;
    getter.send("orders", 0..1).await;
    let listener = cluster[0].client().await;
    let [_, auto_delete] = kinds();
    let mut inbox = listen(&listener, auto_delete).await.unwrap();
    cluster[1].kill().await;
    cluster[2].kill().await;

    let began = Instant::now();
    let failure = |error: Option<lapin::Error>| (began.elapsed(), refusal(&error.expect("a minority said yes")).1);
    let failures = tokio::join!(async { failure(getter.try_get("orders").await.err()) }, async {
        failure(declarer.try_declare("new", QueueDeclareOptions::durable()).await.err())
    });

    for (waited, text) in <[_; 2]>::from(failures) {
        assert!(waited >= QUORUM_TIMEOUT, "gave up after {waited:?}: {text}");
        assert!(text.contains("n2") && text.contains("n3"), "{text}");
    }
    assert!(in_time("the consumer to be cancelled", inbox.next()).await.is_none());
}
