//! Nodes are killed, frozen and stopped while messages flow.

use std::time::Duration;

use tokio::time::sleep;
use warren_cluster_tests::{Cluster, Load, Node, all, refusal};

/// A load for each role that the victim can have: leader or follower, with the clients or without.
struct Traffic {
    bystanders: Vec<Load>,
    victims: Vec<Load>,
}

impl Traffic {
    async fn around(victim: usize, cluster: &Cluster) -> Self {
        let [first, second] = Cluster::others(victim);
        let mut bystanders = Vec::new();
        let mut victims = Vec::new();
        for leader in [victim, first] {
            for (loads, publisher, consumer) in [(&mut bystanders, first, second), (&mut victims, victim, victim)] {
                let queue = format!("victim-{victim}-leader-{leader}-publisher-{publisher}");
                cluster.declare_on(leader, &queue).await;
                loads.push(Load::start(&queue, &cluster[publisher], &cluster[consumer]).await);
            }
        }
        Self { bystanders, victims }
    }

    async fn bystanders_progress(&self) {
        for load in &self.bystanders {
            load.progress().await;
        }
    }

    async fn check(self, cluster: &Cluster) {
        self.bystanders_progress().await;
        for load in self.bystanders {
            assert_eq!(load.finish(&cluster[0]).await.check_undisturbed(), Ok(()));
        }
        for load in self.victims {
            assert_eq!(load.finish(&cluster[0]).await.check(), Ok(()));
        }
    }
}

#[tokio::test]
async fn killing_any_node_loses_nothing_and_other_nodes_clients_do_not_notice() {
    let mut cluster = Cluster::start().await;
    for victim in 0..3 {
        let traffic = Traffic::around(victim, &cluster).await;
        cluster[victim].kill().await;
        traffic.bystanders_progress().await;
        cluster[victim].start().await;
        traffic.check(&cluster).await;
    }
}

#[tokio::test]
async fn freezing_any_node_loses_nothing_and_other_nodes_clients_do_not_notice() {
    let mut cluster = Cluster::start().await;
    for victim in 0..3 {
        let traffic = Traffic::around(victim, &cluster).await;
        cluster[victim].freeze();
        traffic.bystanders_progress().await;
        cluster[victim].thaw();
        traffic.check(&cluster).await;
    }
}

#[tokio::test]
async fn sigterm_closes_a_nodes_clients_with_320_and_the_others_carry_on() {
    let mut cluster = Cluster::start().await;
    let traffic = Traffic::around(2, &cluster).await;
    let client = cluster[2].client().await;
    let failure = client.failure();

    assert!(cluster[2].terminate().await.success());
    assert_eq!(refusal(&failure.await).0, 320);
    traffic.check(&cluster).await;
}

#[tokio::test]
async fn killing_all_nodes_at_once_loses_nothing_confirmed() {
    let mut cluster = Cluster::start().await;
    for queue in ["flowing", "backlog"] {
        cluster.declare_on(0, queue).await;
    }
    cluster[1].client().await.send("backlog", 0..500).await;
    let load = Load::start("flowing", &cluster[1], &cluster[2]).await;

    // Freeze all first, so that no node sees another die.
    cluster.nodes.iter_mut().for_each(Node::freeze);
    cluster.kill_all().await;
    cluster.start_all().await;

    assert_eq!(load.finish(&cluster[0]).await.check(), Ok(()));
    assert_eq!(cluster[2].client().await.drain("backlog").await, all(0..500));
}

#[tokio::test]
async fn stopping_all_nodes_keeps_bindings_and_messages_and_forgets_what_was_acknowledged() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare("orders").await;
    client.bind("orders", "amq.topic", "order.#").await;
    client.send("orders", 0..50).await;
    assert_eq!(client.drain("orders").await, all(0..50));
    cluster[1].client().await.send("orders", 50..100).await;

    cluster.terminate_all().await;
    cluster.start_all().await;

    let client = cluster[2].client().await;
    client.publish("amq.topic", "order.paid", 100).await.unwrap();
    assert_eq!(client.drain("orders").await, all(50..101));
}

#[tokio::test]
async fn publishes_pending_on_a_node_frozen_for_15_seconds_are_stored_and_confirmed_once() {
    let mut cluster = Cluster::start().await;
    let queues = ["led-by-the-frozen-node", "led-by-another"];
    let client = cluster[0].client().await;
    for (leader, queue) in queues.into_iter().enumerate() {
        cluster.declare_on(leader, queue).await;
        client.send(queue, 0..100).await;
    }

    // With its peers frozen for a moment, the node forwards these and gets no answer before it is frozen itself.
    let mut pending = Vec::new();
    cluster.nodes[1..].iter_mut().for_each(Node::freeze);
    for queue in queues {
        pending.push(client.begin_sending(queue, 100..200).await);
    }
    sleep(Duration::from_millis(200)).await;
    cluster[0].freeze();
    cluster.nodes[1..].iter_mut().for_each(Node::thaw);
    // These publishes wait in the frozen node's socket.
    for queue in queues {
        pending.push(client.begin_sending(queue, 200..300).await);
    }
    sleep(Duration::from_secs(15)).await;
    cluster[0].thaw();

    for confirms in pending {
        confirms.await;
    }
    client.close().await.unwrap();
    for queue in queues {
        assert_eq!(cluster[2].client().await.drain(queue).await, all(0..300));
    }
}
