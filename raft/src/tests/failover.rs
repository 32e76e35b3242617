//! Nodes that stop, lose power, and come back.

use super::{Running, SIZES, TestCluster, eventually};

#[tokio::test]
async fn what_is_committed_outlasts_a_power_cut_on_all_nodes_with_any_one_lost() {
    let mut cluster = TestCluster::new().await;
    for lost in [0, 1, 2] {
        cluster.write(5, 100).await;
        cluster.cut_power(&[0, 1, 2]);
        cluster.start(&[(lost + 1) % 3, (lost + 2) % 3]).await;
        let leader = cluster.leader().await;
        cluster.expect_whole(leader).await;
        cluster.start(&[lost]).await;
    }
}

/// openraft's lease never lapses by itself here, so this test fails if the lease cannot be released.
#[tokio::test]
async fn a_lost_leader_is_replaced_and_returns_as_a_follower() {
    let mut cluster = TestCluster::new().await;
    cluster.write(3, 0).await;
    let old = cluster.leader().await;
    cluster.cut_power(&[old]);
    cluster.write(3, 0).await;
    let new = cluster.leader().await;
    cluster.start(&[old]).await;
    cluster.expect_whole(old).await;
    assert_eq!(cluster.running(old).group.leader(), Some(cluster.running(new).node.id()));
}

#[tokio::test]
async fn a_follower_that_missed_a_purge_gets_the_live_bodies_and_the_disk_comes_back() {
    let mut cluster = TestCluster::new().await;
    cluster.write(5, 1000).await;
    let leader = cluster.leader().await;
    let away = (leader + 1) % 3;
    cluster.cut_power(&[away]);
    cluster.write(100, 100_000).await;
    let fs = &cluster.slots[leader].fs;
    let pool = 8 * SIZES.segment_bytes as usize;
    eventually("a dead follower pinning nothing", async || fs.bytes_used() <= pool).await;
    cluster.start(&[away]).await;
    cluster.expect_whole(away).await;
    cluster.cut_power(&[away]);
    cluster.start(&[away]).await;
    cluster.expect_whole(away).await;
}

#[tokio::test]
async fn a_node_that_stops_has_transferred_its_leaderships() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let old = cluster.leader().await;
    let Running { node, group, .. } = cluster.running(old);
    node.stop().await;
    assert!(group.lead().is_none());
    cluster.slots[old].running = None;
    cluster.write(1, 0).await;
}
