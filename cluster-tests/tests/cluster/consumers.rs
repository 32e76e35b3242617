//! What becomes of consumers, and of what they hold, when a node fails.

use lapin::options::QueueDeclareOptions;
use warren_cluster_tests::{Client, Cluster, Inbox, Node, Received, all, eventually, in_time, refusal};

use crate::temporary_queues::{expect_routed, kinds, listen};

const QUEUE: &str = "shared";

fn seen(deliveries: &[Received]) -> Vec<(u64, bool)> {
    deliveries.iter().map(|received| (received.number, received.redelivered)).collect()
}

#[tokio::test]
async fn unacknowledged_deliveries_stay_with_their_consumer_through_the_leaders_death() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    let holder = cluster[1].client().await;
    holder.send(QUEUE, 0..10).await;
    let mut inbox = holder.consume(QUEUE, 3).await;
    let held = inbox.take(3).await;

    cluster[0].kill().await;

    assert_eq!(cluster[2].client().await.drain(QUEUE).await, all(3..10));
    for received in held {
        received.ack().await.unwrap();
    }
    holder.send(QUEUE, 10..11).await;
    assert_eq!(seen(&inbox.take(1).await), [(10, false)]);
    holder.close().await.unwrap();
    assert_eq!(cluster[2].client().await.drain(QUEUE).await, [10]);
}

/// The consumer's prefetch is used up, so no later delivery would reveal that these were lost.
#[tokio::test]
async fn deliveries_lost_on_a_broken_link_arrive_once_and_unflagged_with_or_without_an_election() {
    const WINDOW: u16 = 10;
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    let holder = cluster[1].client().await;
    let publisher = cluster[2].client().await;
    let mut inbox = holder.consume(QUEUE, WINDOW).await;
    let mut numbers = 0..0;
    for leader_dies in [false, false, true] {
        numbers = numbers.end..numbers.end + u64::from(WINDOW);
        cluster[1].freeze();
        cluster[0].await_reachable_nodes(2).await;
        publisher.send(QUEUE, numbers.clone()).await;
        if leader_dies {
            cluster[0].kill().await;
        }
        cluster[1].thaw();

        let window = inbox.take(WINDOW.into()).await;
        assert_eq!(seen(&window), numbers.clone().map(|number| (number, false)).collect::<Vec<_>>());
        for received in window {
            received.ack().await.unwrap();
        }
        assert_eq!(holder.depth(QUEUE).await, 0);
    }
    holder.close().await.unwrap();
    assert_eq!(publisher.drain(QUEUE).await, all(0..0));
}

/// An ack names a delivery and not a message, so on a replica with another order it would remove the wrong message.
#[tokio::test]
async fn what_closed_consumers_held_is_requeued_in_the_same_order_on_every_replica() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    let mut holders = Vec::new();
    for node in &cluster.nodes {
        let holder = node.client().await;
        let inbox = holder.consume(QUEUE, 100).await;
        holders.push((holder, inbox));
    }
    let successor = cluster[1].client().await;
    successor.send(QUEUE, 0..300).await;
    for (holder, mut inbox) in holders {
        inbox.take(100).await;
        holder.close().await.unwrap();
    }
    let mut inbox = successor.consume(QUEUE, 0).await;
    let requeued = inbox.take(300).await;
    assert!(seen(&requeued).into_iter().eq((0..300).map(|number| (number, true))));

    cluster[0].kill().await;
    for received in requeued.iter().step_by(2) {
        received.ack().await.unwrap();
    }
    successor.close().await.unwrap();
    assert!(cluster[2].client().await.drain(QUEUE).await.into_iter().eq((1..300).step_by(2)));
}

/// Clients of the second node: one holds three deliveries of a replicated queue, and two consume temporary queues.
async fn consumers_on_second_node(cluster: &Cluster) -> (Vec<(Client, Inbox)>, Vec<Received>) {
    cluster.declare_on(0, QUEUE).await;
    let holder = cluster[1].client().await;
    holder.send(QUEUE, 0..3).await;
    let mut inbox = holder.consume(QUEUE, 3).await;
    let held = inbox.take(3).await;
    assert_eq!(seen(&held), [(0, false), (1, false), (2, false)]);
    let mut consumers = vec![(holder, inbox)];
    consumers.extend(listeners(&cluster[1]).await);
    (consumers, held)
}

async fn listeners(node: &Node) -> Vec<(Client, Inbox)> {
    let mut listeners = Vec::new();
    for kind in kinds() {
        let client = node.client().await;
        let inbox = listen(&client, kind).await.unwrap();
        listeners.push((client, inbox));
    }
    listeners
}

/// Clients of the third node, which take over from those of the second.
struct Successors {
    holder: Client,
    listeners: Vec<(Client, Inbox)>,
}

impl Successors {
    async fn await_takeover(cluster: &Cluster) -> Self {
        let holder = cluster[2].client().await;
        assert_eq!(seen(&holder.consume(QUEUE, 3).await.take(3).await), [(0, true), (1, true), (2, true)]);
        for (queue, _) in kinds() {
            eventually("a temporary queue to end", async || {
                let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
                let found = cluster[0].client().await.try_declare(queue, passive).await;
                found.is_err_and(|error| refusal(&error).0 == 404)
            })
            .await;
        }
        Self { holder, listeners: listeners(&cluster[2]).await }
    }

    /// Checks that the second node, now back, has neither deleted their queues nor settled what they hold.
    async fn expect_undisturbed(mut self, cluster: &Cluster) {
        for ((queue, _), (_, inbox)) in kinds().into_iter().zip(&mut self.listeners) {
            expect_routed(cluster, queue, inbox).await;
        }
        self.holder.close().await.unwrap();
        let client = cluster[1].client().await;
        client.send(QUEUE, 3..6).await;
        assert_eq!(client.drain(QUEUE).await, all(0..6));
    }
}

#[tokio::test]
async fn a_dead_nodes_consumers_and_temporary_queues_end_and_its_return_spares_new_queues_of_those_names() {
    let mut cluster = Cluster::start().await;
    let _old_consumers = consumers_on_second_node(&cluster).await;
    cluster[1].kill().await;
    let successors = Successors::await_takeover(&cluster).await;
    cluster[1].start().await;
    successors.expect_undisturbed(&cluster).await;
}

#[tokio::test]
async fn a_restarted_nodes_consumers_and_temporary_queues_end() {
    let mut cluster = Cluster::start().await;
    let _old_consumers = consumers_on_second_node(&cluster).await;
    cluster[1].kill().await;
    cluster[1].start().await;
    Successors::await_takeover(&cluster).await.expect_undisturbed(&cluster).await;
}

#[tokio::test]
async fn a_frozen_nodes_consumers_are_told_of_their_end_and_their_late_acks_and_clean_ups_are_harmless() {
    let mut cluster = Cluster::start().await;
    let (consumers, held) = consumers_on_second_node(&cluster).await;
    cluster[1].freeze();
    let successors = Successors::await_takeover(&cluster).await;
    for received in held {
        received.ack().await.unwrap();
    }
    cluster[1].thaw();

    for (client, mut inbox) in consumers {
        let next = in_time("the consumer to be cancelled or disconnected", inbox.next()).await;
        assert!(next.is_none(), "{next:?}");
        let _ = client.close().await; // The client may have been disconnected.
    }
    successors.expect_undisturbed(&cluster).await;
}
