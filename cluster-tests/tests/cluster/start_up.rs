//! How a node starts, and what it says when it cannot.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::sleep;
use warren_cluster_tests::{Cluster, Node, Ports, Process, all, in_time, refusal, warren};

/// The one line with which a process fails.
async fn error_output(process: &mut Process) -> String {
    assert_eq!(process.ended().await.code(), Some(1));
    let output = process.output();
    assert_eq!(output.lines().count(), 1, "{output}");
    output
}

#[tokio::test]
async fn a_node_alone_keeps_confirmed_messages_through_a_kill() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    let mut node = Node::new(0, &ports, data.path());
    node.start().await;
    let client = node.client().await;
    client.declare("orders").await;
    client.send("orders", 0..100).await;

    node.kill().await;
    node.start().await;

    assert_eq!(node.client().await.drain("orders").await, all(0..100));
}

#[tokio::test]
async fn initial_members_start_in_any_order_and_wait_for_each_other() {
    let mut cluster = Cluster::prepare().await;
    for member in [2, 0] {
        cluster[member].spawn();
        cluster[member].await_health(503).await;
    }
    sleep(Duration::from_secs(2)).await;
    let health = [cluster[2].health().await, cluster[0].health().await];
    assert_eq!(health, [Some(503); 2], "two of three nodes have bootstrapped a cluster");
    assert!(cluster[2].terminate().await.success());

    cluster[1].spawn();
    cluster[2].spawn();
    cluster.await_healthy().await;

    cluster.declare_on(0, "orders").await;
    cluster[1].client().await.send("orders", 0..10).await;
    assert_eq!(cluster[2].client().await.drain("orders").await, all(0..10));
}

#[tokio::test]
async fn a_healthy_cluster_logs_nothing_per_message() {
    let mut cluster = Cluster::start().await;
    let before: Vec<_> = cluster.nodes.iter_mut().map(|node| node.process().output().len()).collect();
    cluster.declare_on(0, "orders").await;
    cluster[1].client().await.send("orders", 0..1000).await;
    assert_eq!(cluster[2].client().await.drain("orders").await, all(0..1000));

    for (node, before) in cluster.nodes.iter_mut().zip(before) {
        let log = node.process().output().split_off(before);
        assert!(!log.contains("ERROR") && log.lines().count() < 10, "{log}");
    }
}

#[tokio::test]
async fn a_taken_port_is_named_in_one_line() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    let taken = [ports.amqp(0), ports.http(1), ports.peer(2)];
    for (index, port) in (0..).zip(taken) {
        let _squatter = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let mut node = Node::new(index, &ports, data.path());
        let own = format!("127.0.0.1:{}", ports.peer(index));
        node.command.args(["--cluster", &own, "--peers", &own]).env("WARREN_CLUSTER_SECRET", "x".repeat(24));

        let line = error_output(node.spawn()).await;
        assert!(line.contains(&format!("127.0.0.1:{port}")) && line.contains("in use"), "{line}");
    }
}

#[tokio::test]
async fn a_data_directory_in_use_is_named_in_one_line() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    let [mut first, mut second] = [0, 1].map(|index| Node::new(index, &ports, data.path()));
    first.start().await;

    let line = error_output(second.spawn()).await;
    assert!(line.contains(data.path().to_str().unwrap()) && line.contains("in use"), "{line}");
    assert_eq!(first.health().await, Some(200));
}

#[tokio::test]
async fn a_short_secret_is_refused_in_one_line() {
    let mut cluster = Cluster::prepare().await;
    cluster[0].command.env("WARREN_CLUSTER_SECRET", "hunter2");
    let line = error_output(cluster[0].spawn()).await;
    assert!(line.contains("secret") && line.contains("24") && !line.contains("hunter2"), "{line}");
}

#[tokio::test]
async fn a_node_with_the_wrong_secret_says_so_once_and_is_kept_out() {
    let wrong = "not-what-the-other-nodes-were-given";
    let mut cluster = Cluster::start().await;
    cluster[2].kill().await;
    cluster[2].command.env("WARREN_CLUSTER_SECRET", wrong);
    cluster[2].spawn().await_output("secret").await;

    cluster.declare_on(0, "orders").await;
    cluster[1].client().await.send("orders", 0..10).await;
    // Time for the node to try again, and to repeat its log line if it would.
    sleep(Duration::from_secs(3)).await;

    assert_eq!(cluster[2].health().await, Some(503));
    let log = cluster[2].process().output();
    assert_eq!(log.lines().filter(|line| line.contains("secret")).count(), 1, "{log}");
    assert!(cluster.nodes.iter_mut().all(|node| !node.process().output().contains(wrong)));
}

#[tokio::test]
async fn help_does_not_show_the_secret() {
    let mut help = Process::spawn("help", warren().args(["serve", "--help"]).env("WARREN_CLUSTER_SECRET", "hunter2"));
    assert!(help.ended().await.success());
    assert!(help.output().contains("WARREN_CLUSTER_SECRET") && !help.output().contains("hunter2"));
}

#[tokio::test]
async fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let ports = Ports::claim().await;
    let data = TempDir::new().unwrap();
    let file = data.path().join("warren.toml");
    fs::write(&file, "body-bytes-max = 1024\nlog-level = 'error'\n").unwrap();
    let mut node = Node::new(0, &ports, &data.path().join("node"));
    node.command.env("WARREN_CONFIG", file).env("WARREN_LOG_LEVEL", "info");
    node.command.env("WARREN_AMQP", format!("127.0.0.1:{}", ports.amqp(1)));
    node.start().await;

    let client = node.client().await.with_body_bytes(2048);
    let confirm = client.publish("amq.fanout", "", 0).await.unwrap();
    let (code, text) = refusal(&in_time("a refusal", confirm).await.unwrap_err());
    assert!(code == 406 && text.contains("1024"), "{code} {text}");
    assert!(node.terminate().await.success());
    assert!(node.process().output().contains("INFO"));
}
