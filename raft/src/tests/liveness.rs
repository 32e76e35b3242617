//! Nodes whose main runtime does not run. These tests have one thread for all three nodes, and put it to sleep.

use std::thread;

use futures_util::FutureExt;

use super::{TestCluster, eventually};
use crate::lease::LEASE_DURATION;
use crate::peer::TICK;

#[tokio::test]
async fn a_busy_node_keeps_its_links_and_its_lease() {
    let cluster = TestCluster::new().await;
    cluster.await_links().await;
    eventually("leases", async || cluster.all_running().all(|running| running.node.has_lease())).await;
    let link = cluster.running(0).node.context().peers.link(cluster.id(1)).unwrap();
    thread::sleep(LEASE_DURATION + LEASE_DURATION / 4);
    assert!(cluster.all_running().all(|running| running.node.has_lease()));
    assert!(link.closed().now_or_never().is_none());
}

#[tokio::test]
async fn a_node_that_hangs_loses_its_links_and_is_back_when_it_runs_again() {
    let cluster = TestCluster::new().await;
    cluster.await_links().await;
    let link = cluster.running(0).node.context().peers.link(cluster.id(1)).unwrap();
    let watchdog = &cluster.running(1).node.context().peers.watchdog;
    while !watchdog.has_expired() {
        watchdog.tick();
    }
    // The other two would be taken to hang after a hundred ticks.
    let is_closed = (0..50).any(|_| {
        thread::sleep(TICK);
        link.closed().now_or_never().is_some()
    });
    assert!(is_closed);
    let is_linked = async || {
        let link = cluster.running(0).node.context().peers.link(cluster.id(1));
        link.is_some_and(|link| link.closed().now_or_never().is_none())
    };
    eventually("a new link", is_linked).await;
}
