//! Nodes that start from an older copy of their data directory.

use std::path::PathBuf;
use std::process::Command;

use futures_util::future::join_all;
use serde_json::Value;
use warren_cluster_tests::{Cluster, Node, all};

const QUEUE: &str = "orders";
const RESTORED: &str = "is older than it should be";
const RECOVERED: &str = "has recovered what the data directory had lost";

/// Copies the directory of a node that is stopped or frozen.
fn back_up(node: &Node) -> PathBuf {
    let copy = node.data_dir.with_extension("copy");
    let status = Command::new("cp").args(["--archive", "--sparse=always"]).args([&node.data_dir, &copy]).status();
    assert!(status.unwrap().success());
    copy
}

async fn restore(node: &mut Node, copy: PathBuf) {
    node.wipe().await;
    std::fs::rename(copy, &node.data_dir).unwrap();
}

/// Messages 0 to 199 are confirmed. The last node is down, and its directory has only the first hundred.
async fn cluster_with_a_restored_node() -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    cluster[0].client().await.send(QUEUE, 0..100).await;
    cluster[2].terminate().await;
    let copy = back_up(&cluster[2]);
    cluster[2].start().await;
    cluster[2].client().await.send(QUEUE, 100..200).await;
    cluster[0].await_settled(3).await;
    restore(&mut cluster[2], copy).await;
    cluster[0].await_reachable_nodes(2).await;
    cluster
}

fn is_safe_to_stop(status: &Value, node: usize) -> bool {
    status["nodes"][node]["safe_to_stop"] == true
}

#[tokio::test]
async fn what_a_restored_node_confirms_is_in_the_queue_and_no_node_is_safe_to_stop_before_it_has_caught_up() {
    let mut cluster = cluster_with_a_restored_node().await;
    cluster[2].spawn();
    cluster[0].await_status("n2 to be safe to stop", |status| is_safe_to_stop(status, 1)).await;
    cluster[1].kill().await;
    cluster[2].await_health(200).await;
    cluster[2].client().await.send(QUEUE, 200..203).await;
    assert_eq!(cluster[0].client().await.drain(QUEUE).await, all(0..203));
    assert!(cluster[2].process().output().contains(RESTORED));
}

#[tokio::test]
async fn a_restored_node_waits_for_the_other_replicas_and_is_not_healthy_meanwhile() {
    let mut cluster = cluster_with_a_restored_node().await;
    cluster[0].terminate().await;
    cluster[2].spawn().await_output(RESTORED).await;
    let is_named = |status: &Value| status["notes"].to_string().contains("n3 is making up for data that it has lost");
    let status = cluster[1].await_status("the restore to show", is_named).await;
    assert!(!is_safe_to_stop(&status, 1) && status["settled"] == false);
    assert_eq!(cluster[2].health().await, Some(503));

    cluster[0].start().await;
    cluster[2].process().await_output(RECOVERED).await;
    assert_eq!(cluster.drain_the_last_nodes_copy(QUEUE, 200).await, all(0..201));
}

#[tokio::test]
async fn a_node_that_is_told_of_its_restore_only_later_restarts_in_place() {
    let mut cluster = cluster_with_a_restored_node().await;
    for other in [0, 1] {
        cluster[other].terminate().await;
    }
    cluster[2].spawn().await_output("ready").await;
    for other in [0, 1] {
        cluster[other].spawn();
    }
    for line in ["restarting", RECOVERED] {
        cluster[2].process().await_output(line).await;
    }
    cluster.await_healthy().await;
    cluster[2].client().await.send(QUEUE, 200..201).await;
    assert_eq!(cluster[2].client().await.drain(QUEUE).await, all(0..201));
}

#[tokio::test]
async fn a_restored_node_regains_the_idle_queues_that_were_declared_or_used_since_its_copy() {
    let mut cluster = Cluster::prepare().await;
    for node in &mut cluster.nodes {
        node.command.env("WARREN_UNLOAD_AFTER_SECONDS", "0");
    }
    cluster.start_all().await;
    let queues: Vec<_> = (0..40).map(|number| format!("q{number}")).collect();
    let client = cluster[0].client().await;
    for queue in &queues[..20] {
        client.declare(queue).await;
    }
    cluster[2].freeze();
    let copy = back_up(&cluster[2]);
    cluster[2].thaw();
    for queue in &queues[10..] {
        client.declare(queue).await;
        client.send(queue, 0..1).await;
    }
    cluster[0].await_settled(3).await;
    restore(&mut cluster[2], copy).await;
    cluster[2].spawn().await_output(RECOVERED).await;
    cluster[1].await_settled(3).await;
    cluster[0].kill().await;
    let client = cluster[2].client().await;
    let mut depths = Vec::new();
    for queue in &queues {
        depths.push(client.depth(queue).await);
    }
    assert_eq!(depths, [[0; 10].as_slice(), &[1; 30]].concat());
}

#[tokio::test]
async fn copies_of_different_ages_serve_all_that_the_newest_has() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    let mut copies = Vec::new();
    for (node, first) in [(0, 0), (1, 10), (2, 20)] {
        cluster[node].client().await.send(QUEUE, first..first + 10).await;
        cluster[node].await_settled(3).await;
        cluster[node].terminate().await;
        copies.push(back_up(&cluster[node]));
        cluster[node].start().await;
    }
    cluster[2].client().await.send(QUEUE, 90..99).await;
    join_all(cluster.nodes.iter_mut().map(Node::kill)).await;
    for (node, copy) in cluster.nodes.iter_mut().zip(copies) {
        restore(node, copy).await;
    }
    cluster.start_all().await;
    for (node, number) in [(0, 30), (1, 31), (2, 32)] {
        cluster[node].client().await.send(QUEUE, number..number + 1).await;
    }
    assert_eq!(cluster[0].client().await.drain(QUEUE).await, all(0..33));
}

#[tokio::test]
async fn a_newer_copy_that_comes_after_the_others_have_served_is_set_aside_with_its_queues() {
    let mut cluster = Cluster::start().await;
    cluster.declare_on(0, QUEUE).await;
    cluster[0].client().await.send(QUEUE, 0..10).await;
    join_all(cluster.nodes.iter_mut().map(Node::kill)).await;
    let copies = [0, 1].map(|node| back_up(&cluster[node]));
    cluster.start_all().await;
    // This queue gets the same id as the one that is declared after the restore.
    cluster.declare_on(2, "forgotten").await;
    cluster[2].client().await.send("forgotten", 90..99).await;
    cluster[2].await_settled(3).await;
    cluster[2].terminate().await;
    for (node, copy) in cluster.nodes.iter_mut().zip(copies) {
        restore(node, copy).await;
    }
    join_all(cluster.nodes[..2].iter_mut().map(Node::start)).await;
    cluster.declare_on(0, "new").await;
    cluster[0].client().await.send(QUEUE, 10..20).await;

    cluster[2].spawn().await_output("the log is moved to diverged-").await;
    cluster.await_healthy().await;
    cluster[2].await_settled(3).await;
    assert_eq!(cluster[2].client().await.depth("new").await, 0);
    assert_eq!(cluster.drain_the_last_nodes_copy(QUEUE, 20).await, all(0..21));
}
