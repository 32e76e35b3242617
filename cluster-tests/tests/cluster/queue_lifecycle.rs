//! Queues are declared and deleted while nodes are away.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};
use serde_json::{Value, json};
use warren_cluster_tests::{Client, Cluster, Node, all, eventually, in_time, text};
use warren_raft::{Disk, SalvageReader};

const QUEUE: &str = "orders";

/// Restarts a node until its disk has exactly this many replicas of queues, deleted ones included.
async fn await_stored(node: &mut Node, queues: usize) {
    eventually("old replicas to be deleted", async || {
        assert!(node.terminate().await.success());
        let groups = SalvageReader::open(Arc::new(Disk::lock(&node.data_dir).unwrap())).unwrap().groups();
        node.start().await;
        groups.len() == 1 + queues
    })
    .await;
}

#[tokio::test]
async fn a_replica_that_missed_its_queues_deletion_adds_nothing_to_a_new_queue_of_that_name_and_is_removed() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(2, QUEUE).await;
    let client = cluster[0].client().await;
    // One entry for each message makes this log longer than that of the new queue will be.
    for number in 0..30 {
        client.send(QUEUE, number..number + 1).await;
    }
    cluster[2].kill().await;
    assert_eq!(cluster[1].client().await.drain(QUEUE).await, all(0..30));
    client.delete(QUEUE).await;
    client.declare(QUEUE).await;
    client.send(QUEUE, 100..110).await;

    cluster[2].start().await;
    cluster.transfer_leadership_to(2, QUEUE).await;
    assert_eq!(client.drain(QUEUE).await, all(100..110));
    await_stored(&mut cluster[2], 1).await;
}

#[tokio::test]
async fn a_replica_that_missed_its_queues_declaration_leads_it_by_the_same_arguments_and_policy() {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    let api = cluster[0].api();
    let limit = async |length: u32| {
        api.put("policies/%2F/p", json!({ "pattern": QUEUE, "definition": { "max-length": length } })).await;
    };
    cluster[2].kill().await;
    client.declare("dead").await;
    client.bind("dead", "amq.fanout", "").await;
    limit(2).await;
    client.declare_with(QUEUE, &[("x-dead-letter-exchange", text("amq.fanout"))]).await;
    client.send(QUEUE, 0..4).await;
    // A replica that began with this limit would drop less as it replays the log.
    limit(4).await;

    cluster[2].start().await;
    cluster.transfer_leadership_to(2, QUEUE).await;
    assert_eq!(client.depth(QUEUE).await, 2);
    client.send(QUEUE, 4..7).await;
    eventually("the dead letters", async || client.depth("dead").await >= 3).await;
    api.delete("policies/%2F/p").await;
    assert_eq!(cluster[2].client().await.drain(QUEUE).await, all(3..7));
    assert_eq!(client.drain("dead").await, all(0..3));
}

/// What a client was last told of a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LastKnown {
    InDoubt,
    HoldsAMessage,
    Deleted,
}

/// Clients that declare queues, publish to them and delete most, on whichever node lets them in.
#[derive(Default)]
struct Churn {
    queues: RefCell<BTreeMap<String, LastKnown>>,
    is_ending: Cell<bool>,
}

impl Churn {
    const CLIENTS: usize = 6;

    async fn run(&self, urls: &[String]) {
        let run_client = async |first| {
            for url in urls.iter().cycle().skip(first).take_while(|_| !self.is_ending.get()) {
                let Ok(client) = Client::try_connect(url).await else { continue };
                while !self.is_ending.get() && in_time("a queue's life", self.use_one_queue(&client)).await.is_ok() {}
            }
        };
        join_all((0..Self::CLIENTS).map(run_client)).await;
    }

    async fn use_one_queue(&self, client: &Client) -> lapin::Result<()> {
        let number = self.queues.borrow().len();
        let queue = format!("q{number}");
        let record = |last_known| self.queues.borrow_mut().insert(queue.clone(), last_known);
        record(LastKnown::InDoubt);
        client.try_declare(&queue, QueueDeclareOptions::durable()).await?;
        assert!(client.publish("", &queue, 0).await?.await?.is_ack());
        if number.is_multiple_of(8) {
            record(LastKnown::HoldsAMessage);
        } else {
            client.channel().queue_delete(queue.as_str().into(), QueueDeleteOptions::default()).await?;
            record(LastKnown::Deleted);
        }
        Ok(())
    }

    async fn progress(&self) {
        let goal = self.queues.borrow().len() + 3 * Self::CLIENTS;
        eventually("more queues", async || self.queues.borrow().len() >= goal).await;
    }
}

#[tokio::test]
async fn queues_that_come_and_go_while_each_node_restarts_are_either_whole_or_gone() {
    let mut cluster = Cluster::start().await;
    let churn = Churn::default();
    let urls: Vec<_> = cluster.nodes.iter().map(Node::url).collect();
    tokio::join!(churn.run(&urls), async {
        for (number, node) in cluster.nodes.iter_mut().enumerate() {
            churn.progress().await;
            if number == 1 {
                assert!(node.terminate().await.success());
            } else {
                node.kill().await;
            }
            node.start().await;
        }
        churn.progress().await;
        churn.is_ending.set(true);
    });

    let listed = cluster[0].api().get("queues?columns=name").await;
    for (queue, last_known) in churn.queues.take() {
        let exists = listed.as_array().unwrap().iter().any(|it| it["name"] == queue);
        assert!(
            last_known == LastKnown::InDoubt || exists == (last_known == LastKnown::HoldsAMessage),
            "{queue} is not {last_known:?}"
        );
        if exists {
            let found = cluster[0].client().await.drain(&queue).await;
            assert!(found == [0] || (last_known == LastKnown::InDoubt && found.is_empty()), "{queue} has {found:?}");
            cluster[1].client().await.delete(&queue).await;
        }
    }
    for node in &cluster.nodes {
        eventually("all replicas to go", async || node.metric("warren_replicas").await == 0).await;
    }
}

/// Deletes two queues that live on the last node alone while that is down. One has dead letters to hand off.
async fn cluster_with_deleted_queues_on_a_dead_node() -> Cluster {
    let mut cluster = Cluster::start().await;
    let client = cluster[2].client().await;
    let alone = ("x-quorum-initial-group-size", 1.into());
    client.declare_with(QUEUE, std::slice::from_ref(&alone)).await;
    client.declare_with("with-dead-letters", &[alone, ("x-dead-letter-exchange", text("amq.fanout"))]).await;
    client.send(QUEUE, 0..3).await;
    cluster[2].kill().await;
    for node in &cluster.nodes[..2] {
        node.await_reachable_nodes(2).await;
    }
    let client = cluster[0].client().await;
    for queue in [QUEUE, "with-dead-letters"] {
        client.delete(queue).await;
    }
    cluster
}

#[tokio::test]
async fn a_queue_without_a_quorum_can_be_deleted_and_declared_anew_and_its_node_removed() {
    let cluster = cluster_with_deleted_queues_on_a_dead_node().await;
    let client = cluster[1].client().await;
    client.declare(QUEUE).await;
    client.send(QUEUE, 3..6).await;
    assert_eq!(cluster[0].run("cluster remove n3").await, "Removed: n3.\n");
    assert_eq!(client.drain(QUEUE).await, all(3..6));
}

#[tokio::test]
async fn a_deleted_queue_whose_replicas_are_wiped_keeps_no_old_member_in_the_cluster() {
    let mut cluster = cluster_with_deleted_queues_on_a_dead_node().await;
    cluster[2].wipe().await;
    cluster[2].start().await;
    let is_clean = |it: &Value| it["queues"]["total"] == 0 && it["nodes"].as_array().map(Vec::len) == Some(3);
    cluster[2].await_status("the old member to go", is_clean).await;
}
