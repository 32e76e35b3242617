//! A binding that one node has acknowledged is in force on all.

use lapin::Confirmation;
use warren_cluster_tests::{Cluster, all, in_time};

#[tokio::test]
async fn after_bind_ok_on_one_node_every_node_routes_by_the_binding() {
    let cluster = Cluster::start().await;
    let clients = [cluster[0].client().await, cluster[1].client().await, cluster[2].client().await];
    clients[0].declare("orders").await;

    for number in 0..90 {
        let binder = &clients[number % 3];
        let publisher = &clients[number / 3 % 3];
        let key = number.to_string();
        binder.bind("orders", "amq.direct", &key).await;
        let confirm = publisher.publish("amq.direct", &key, number as u64).await.unwrap();
        assert_eq!(in_time("a confirm", confirm).await.unwrap(), Confirmation::Ack(None));
    }
    assert_eq!(cluster[0].client().await.drain("orders").await, all(0..90));
}

#[tokio::test]
async fn a_node_that_was_frozen_during_a_bind_routes_by_it_from_its_first_publish() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, "orders").await;
    for (number, frozen) in (0..).zip(0..3) {
        let key = number.to_string();
        let publisher = cluster[frozen].client().await;
        let binder = cluster[Cluster::others(frozen)[0]].client().await;
        cluster.await_healthy().await;

        cluster[frozen].freeze();
        binder.bind("orders", "amq.direct", &key).await;
        let confirm = publisher.publish("amq.direct", &key, number).await.unwrap();
        cluster[frozen].thaw();

        assert_eq!(in_time("a confirm", confirm).await.unwrap(), Confirmation::Ack(None));
    }
    assert_eq!(cluster[0].client().await.drain("orders").await, all(0..3));
}
