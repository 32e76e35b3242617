//! Nodes lose their disks or are gone for good, and the cluster rebuilds their replicas.

use std::pin::pin;
use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;
use warren_cluster_tests::{Cluster, Load, Node, Process, all, eventually, warren};

/// Long enough for a false confirm to arrive.
const NO_CONFIRM_WAIT: Duration = Duration::from_secs(2);

async fn quickly_healing_cluster(nodes: u16) -> Cluster {
    Cluster::with_args(nodes, &["--heal-after-seconds", "2"]).await
}

/// Whether a node that is stopped has a replica of a queue on its disk.
async fn has_stored(node: &Node, queue: &str) -> bool {
    let mut check = Process::spawn("check", warren().arg("check").arg(&node.data_dir));
    assert!(check.ended().await.success(), "{}", check.output());
    check.output().contains(queue)
}

fn index_of(name: &str) -> usize {
    name[1..].parse::<usize>().unwrap() - 1
}

/// The indexes of the nodes with a replica of a queue, leader first, and then those of the others.
pub(crate) async fn replicas_then_others(cluster: &Cluster, queue: &str) -> Vec<usize> {
    let holders: Vec<_> = cluster[0].replicas_of(queue).await.iter().map(|name| index_of(name)).collect();
    holders.iter().copied().chain((0..cluster.nodes.len()).filter(|node| !holders.contains(node))).collect()
}

#[tokio::test]
async fn a_wiped_node_replaces_its_old_identity_and_gets_every_message() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(2, "busy").await;
    cluster.declare_on(0, "kept").await;
    cluster[0].client().await.send("kept", 0..500).await;
    let load = Load::start("busy", &cluster[0], &cluster[1]).await;
    let old = cluster[0].await_settled(3).await["nodes"][2]["id"].clone();

    cluster[2].wipe().await;
    cluster[2].start().await;
    assert_ne!(cluster[2].await_settled(3).await["nodes"][2]["id"], old);
    load.progress().await;
    assert_eq!(load.finish(&cluster[2]).await.check_undisturbed(), Ok(()));
    assert_eq!(cluster.drain_the_last_nodes_copy("kept", 500).await, all(0..501));
}

#[tokio::test]
async fn a_wiped_node_does_not_stand_in_for_the_only_other_replica_that_is_up_to_date() {
    let mut cluster = Cluster::of(5).await;
    cluster.declare_on(0, "orders").await;
    let [current, wiped, stale, bystander, _] = replicas_then_others(&cluster, "orders").await[..] else {
        unreachable!()
    };
    let client = cluster[bystander].client().await;
    cluster[stale].kill().await;
    client.send("orders", 0..100).await;
    cluster[current].kill().await;
    cluster[stale].start().await;
    cluster[wiped].wipe().await;
    cluster[wiped].start().await;

    let is_superseded = |node: &Value| node["state"] == "superseded" && node["standing"] == "leaving";
    let has_noticed = |status: &Value| status["nodes"].as_array().unwrap().iter().any(is_superseded);
    let status = cluster[bystander].await_status("the old identity to be noticed", has_noticed).await;
    assert!(status["queues"]["unavailable"] == 1 && status["queues"]["moving"] == 0, "{status}");
    let mut confirm = pin!(client.begin_sending("orders", 100..101).await);
    assert!(timeout(NO_CONFIRM_WAIT, &mut confirm).await.is_err(), "an empty replica and a stale one made a majority");

    cluster[current].start().await;
    confirm.await;
    cluster[bystander].await_settled(5).await;
    cluster[current].kill().await;
    assert_eq!(cluster[wiped].client().await.drain("orders").await, all(0..101));
}

#[tokio::test]
async fn a_dead_nodes_replicas_are_rebuilt_on_a_spare_and_it_cleans_up_when_it_returns() {
    let mut cluster = quickly_healing_cluster(4).await;
    cluster.declare_on(0, "orders").await;
    let [dead, second, third, spare] = replicas_then_others(&cluster, "orders").await[..] else { unreachable!() };
    cluster[spare].client().await.send("orders", 0..500).await;

    cluster[dead].kill().await;
    let is_healed = |status: &Value| status["settled"] == true && status["nodes"][dead]["replicas"] == 0;
    assert_eq!(cluster[spare].await_status("the healing", is_healed).await["nodes"][dead]["state"], "dead");
    assert!(has_stored(&cluster[dead], "orders").await);
    eventually("the old replica to be deleted", async || {
        cluster[dead].start().await;
        assert!(cluster[dead].terminate().await.success());
        !has_stored(&cluster[dead], "orders").await
    })
    .await;

    // Only the spare gets the last message, so the drain reads the spare's replica.
    cluster[dead].start().await;
    cluster[third].kill().await;
    cluster[spare].client().await.send("orders", 500..501).await;
    cluster[third].start().await;
    cluster[second].kill().await;
    assert_eq!(cluster[dead].client().await.drain("orders").await, all(0..501));
}

#[tokio::test]
async fn with_two_of_five_lost_groups_of_five_carry_on_and_a_group_of_three_waits() {
    let mut cluster = quickly_healing_cluster(5).await;
    let client = cluster[0].client().await;
    client.declare("three").await;
    client.declare_with("five", &[("x-quorum-initial-group-size", 5.into())]).await;
    let [first, second, survivor, publisher, consumer] = replicas_then_others(&cluster, "three").await[..] else {
        unreachable!()
    };
    let client = cluster[publisher].client().await;
    client.send("three", 0..100).await;
    let load = Load::start("five", &cluster[publisher], &cluster[consumer]).await;

    cluster[first].kill().await;
    cluster[second].kill().await;
    let are_dead = |status: &Value| [first, second].iter().all(|&node| status["nodes"][node]["state"] == "dead");
    let status = cluster[survivor].await_status("the grace period to end", are_dead).await;
    assert_eq!(status["queues"]["unavailable"], 1, "{status}");
    let mut confirm = pin!(client.begin_sending("three", 100..101).await);
    assert!(timeout(NO_CONFIRM_WAIT, &mut confirm).await.is_err(), "one replica of three confirmed a message");
    load.progress().await;
    let (exit, refusal) = cluster[survivor].try_run("cluster remove n1").await;
    assert!(exit.code() == Some(65) && refusal.contains("would lose queue 'three'"), "{refusal}");

    cluster[second].start().await;
    confirm.await;
    assert_eq!(load.finish(&cluster[survivor]).await.check_undisturbed(), Ok(()));
    assert_eq!(client.drain("three").await, all(0..101));
}

#[tokio::test]
async fn an_initial_replica_that_hears_of_a_queue_only_after_it_has_moved_joins_the_same_group() {
    let mut cluster = Cluster::start().await;
    cluster[2].kill().await;
    cluster[0].await_status("n3 to be missed", |status| status["nodes"][2]["state"] == "down").await;
    cluster.declare_on(0, "orders").await;
    cluster[0].client().await.send("orders", 0..100).await;
    let new = cluster.add();
    cluster[new].start().await;
    cluster[1].run("cluster remove n1").await;
    assert_eq!(cluster[0].process().ended().await.code(), Some(78));

    cluster[2].start().await;
    cluster[2].await_settled(3).await;
    cluster[1].kill().await;
    assert_eq!(cluster[2].client().await.drain("orders").await, all(0..100));
}
