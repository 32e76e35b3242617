//! How a group that is unloaded gets a leader.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use super::{TestCluster, TestMachine, eventually};
use crate::{Group, GroupId};

const IDLE: GroupId = GroupId(8);

/// Creates the group, unloaded, with the first node as its first leader.
async fn bootstrap(cluster: &TestCluster) {
    cluster.await_links().await;
    let initial_members: Vec<_> = cluster.all_running().map(|running| running.node.id()).collect();
    for running in cluster.all_running() {
        running.node.await_lease().await;
        assert!(running.node.bootstrap_unloaded(IDLE, &initial_members, Vec::new()));
    }
}

async fn load(cluster: &TestCluster, number: usize) -> Group {
    cluster.running(number).node.open(IDLE, &[], Box::new(TestMachine::default())).await.unwrap()
}

fn term(cluster: &TestCluster, number: usize) -> u64 {
    cluster.running(number).node.context().log.inspect(IDLE, |stored| stored.vote.unwrap().term).unwrap()
}

/// Has the first node campaign while no other replica is loaded to answer it. Tells whether it began a new term, which
/// it cannot have done after a pre-vote.
async fn campaigns_without_a_pre_vote(cluster: &TestCluster) -> (Group, bool) {
    let before = term(cluster, 0);
    let group = load(cluster, 0).await;
    let elections = || cluster.running(0).node.context().elections.load(Ordering::Relaxed);
    let first = elections();
    group.request_leader();
    eventually("a new term, or a second campaign", async || term(cluster, 0) > before || elections() > first + 1).await;
    (group, term(cluster, 0) > before)
}

#[tokio::test]
async fn an_unchanged_group_needs_no_pre_vote_but_still_needs_a_majority() {
    let mut cluster = TestCluster::new().await;
    // A busy machine can break a link at any time, and after that a pre-vote is right.
    let group = loop {
        cluster.leader().await;
        cluster.await_links().await;
        let mut view = cluster.running(0).node.view();
        view.mark_unchanged();
        // The scheduler hears of earlier changes later than this test does, and would take them for new ones.
        sleep(Duration::from_secs(1)).await;
        bootstrap(&cluster).await;
        let (group, has_resumed) = campaigns_without_a_pre_vote(&cluster).await;
        if has_resumed {
            break group;
        }
        assert!(view.has_changed().unwrap(), "it held a pre-vote, though nothing had changed");
        cluster = TestCluster::new().await;
    };
    assert!(group.lead().is_none());
    load(&cluster, 1).await;
    eventually("a leader", async || group.leader().is_some()).await;
}

#[tokio::test]
async fn a_node_that_has_lost_touch_with_another_holds_a_pre_vote() {
    let mut cluster = TestCluster::new().await;
    bootstrap(&cluster).await;
    let other = cluster.running(2).node.id();
    let view = cluster.running(0).node.view();
    cluster.cut_power(&[2]);
    eventually("a node to be missed", async || !view.borrow().is_up(other)).await;
    cluster.start(&[2]).await;
    cluster.await_links().await;
    assert!(!campaigns_without_a_pre_vote(&cluster).await.1);
}
