//! Nodes that stop, lose power, and come back.

use super::{Running, SIZES, Trio, eventually};

#[tokio::test]
async fn what_is_committed_outlasts_a_power_cut_on_all_nodes_with_any_one_lost() {
    let mut trio = Trio::new().await;
    for lost in [0, 1, 2] {
        trio.write(5, 100).await;
        trio.cut_power(&[0, 1, 2]);
        trio.start(&[(lost + 1) % 3, (lost + 2) % 3]).await;
        let leader = trio.leader().await;
        trio.expect_whole(leader).await;
        trio.start(&[lost]).await;
    }
}

/// openraft's lease never lapses by itself here, so this fails if it cannot be released.
#[tokio::test]
async fn a_lost_leader_is_replaced_and_returns_as_a_follower() {
    let mut trio = Trio::new().await;
    trio.write(3, 0).await;
    let old = trio.leader().await;
    trio.cut_power(&[old]);
    trio.write(3, 0).await;
    let new = trio.leader().await;
    trio.start(&[old]).await;
    trio.expect_whole(old).await;
    assert_eq!(trio.running(old).group.leader(), Some(trio.running(new).node.id()));
}

#[tokio::test]
async fn a_follower_that_missed_a_purge_gets_the_live_bodies_and_the_disk_comes_back() {
    let mut trio = Trio::new().await;
    trio.write(5, 1000).await;
    let leader = trio.leader().await;
    let away = (leader + 1) % 3;
    trio.cut_power(&[away]);
    trio.write(100, 100_000).await;
    let (fs, pool) = (&trio.seats[leader].fs, 8 * SIZES.segment_bytes as usize);
    eventually("a dead follower pinning nothing", async || fs.bytes_used() <= pool).await;
    trio.start(&[away]).await;
    trio.expect_whole(away).await;
    trio.cut_power(&[away]);
    trio.start(&[away]).await;
    trio.expect_whole(away).await;
}

#[tokio::test]
async fn a_node_that_stops_has_handed_its_groups_over() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    let old = trio.leader().await;
    let Running { node, group, .. } = trio.running(old);
    node.stop().await;
    assert!(group.lead().is_none());
    trio.seats[old].running = None;
    trio.write(1, 0).await;
}
