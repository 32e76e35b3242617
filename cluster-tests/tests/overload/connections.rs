//! Very many connections, all at once, and more than a node can take.

use std::process::Command;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;
use warren_cluster_tests::{Cluster, Load, Node, all, eventually};

use crate::raw_client::{RawClient, message};
use crate::usage::UsageMonitor;
use crate::{MIB, allow_open_files, assert_undisturbed, bystanders, standalone_node};

/// The memory that a node budgets for each connection.
const CONNECTION_BYTES: u64 = 32 << 10;

#[tokio::test]
async fn ten_thousand_connections_take_little_memory_and_leave_nothing_behind() {
    allow_open_files();
    let cluster = standalone_node(|_| ()).await;
    let node = &cluster[0];
    let usage = UsageMonitor::of(node).await;
    node.client().await.declare("orders").await;

    let mut clients: Vec<_> =
        stream::iter(0..10_000).map(|_| RawClient::open(node)).buffer_unordered(100).collect().await;
    assert_undisturbed(bystanders(node).await, node).await;
    for (raw, number) in clients.iter_mut().step_by(100).zip(0..) {
        raw.select_confirms().await;
        raw.write(&message("orders", number, 64)).await;
        raw.await_confirm().await;
    }
    usage.assert_never_grew_by(10_000 * CONNECTION_BYTES);

    drop(clients);
    assert_eq!(node.client().await.drain("orders").await, all(0..100));
    usage.await_release().await;
}

#[tokio::test]
async fn all_clients_of_a_dead_node_get_into_another_at_once() {
    const CLIENTS: u64 = 1000;
    async fn connect_and_work(node: &Node, number: u64) -> RawClient {
        let mut raw = RawClient::try_open(node, "app", 60).await.unwrap();
        raw.select_confirms().await;
        raw.write(&message("orders", number, 64)).await;
        raw.await_confirm().await;
        raw.consume("news").await;
        raw
    }
    allow_open_files();
    let mut cluster = Cluster::start().await;
    // This password has a slow hash, unlike that of `guest`.
    cluster[1].api().put("users/app", json!({ "password": "app", "tags": "" })).await;
    cluster[1].api().permit_all("%2F", "app").await;
    for queue in ["orders", "news", "bystanders"] {
        cluster.declare_on(0, queue).await;
    }
    let bystanders = Load::start("bystanders", &cluster[1], &cluster[2]).await;
    let usage = UsageMonitor::of(&cluster[1]).await;
    let on_dead_node = join_all((0..CLIENTS).map(|number| connect_and_work(&cluster[0], number))).await;

    cluster[0].kill().await;
    drop(on_dead_node);
    let reconnected = join_all((CLIENTS..2 * CLIENTS).map(|number| connect_and_work(&cluster[1], number))).await;
    // Beside the connections, there are two hashes of 19 MiB.
    usage.assert_never_grew_by(CLIENTS * CONNECTION_BYTES + 64 * MIB);

    drop(reconnected);
    let mut stored = cluster[2].client().await.drain("orders").await;
    stored.sort_unstable();
    assert_eq!(stored, all(0..2 * CLIENTS));
    assert_undisturbed(bystanders, &cluster[2]).await;
    usage.await_release().await;
}

#[tokio::test]
async fn a_node_refuses_clients_before_it_runs_out_of_files_and_sockets_without_a_login_keep_nobody_out() {
    allow_open_files();
    let cluster = standalone_node(|node| {
        let mut limited = Command::new("prlimit");
        limited.arg("--nofile=300").arg(node.command.get_program()).args(node.command.get_args());
        limited.env_clear().envs(node.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        node.command = limited;
    })
    .await;
    let node = &cluster[0];
    let first = node.client().await.with_body_bytes(1 << 20);
    first.declare("orders").await;
    let mut others = join_all((1..200).map(|_| RawClient::open(node))).await;
    assert_eq!(RawClient::try_open(node, "guest", 0).await.err(), Some(530));
    assert_eq!(node.api().call(Method::GET, "health/checks/below-node-connection-limit", None).await.0, 503);

    // With these there would be no file left for the log's next segments.
    let _without_login = join_all((0..120).map(|_| RawClient::dial(node.amqp_port))).await;
    first.send("orders", 0..70).await;
    others.pop();
    eventually("the free connection to be given out", async || RawClient::try_open(node, "guest", 0).await.is_ok())
        .await;
    assert_eq!(first.depth("orders").await, 70);
}
