//! Links that break and come back.

use std::time::Duration;

use tokio::time::timeout;

use super::{GROUP, TestCluster, eventually};
use crate::{PeerMessage, View};

/// A node that sees a new link asks again for what it may have missed, and counts on getting the answer.
#[tokio::test]
async fn a_message_is_not_lost_once_its_receiver_has_seen_the_link_come_back() {
    let cluster = TestCluster::new().await;
    let sender = cluster.running(0);
    let receiver = cluster.running(1);
    let mut view = receiver.node.view();
    let count = |view: &View| view.member(cluster.id(0)).unwrap().links;
    cluster.await_links().await;
    cluster.cut(0, 1);
    eventually("the link to break", async || !sender.node.view().borrow().is_up(cluster.id(1))).await;
    let mut answered = count(&view.borrow());
    cluster.heal();
    let answer_each_link = async {
        loop {
            answered = count(&view.wait_for(|view| count(view) > answered).await.unwrap());
            sender.node.send(cluster.id(1), GROUP, PeerMessage::default());
        }
    };
    tokio::select! {
        () = answer_each_link => {}
        () = eventually("the message", async || !receiver.messages.lock().is_empty()) => {}
    }
}

/// As behind a firewall that rejects calls to the first node.
#[tokio::test]
async fn a_node_that_refuses_calls_has_exited_only_once_no_member_has_a_connection_from_it() {
    let cluster = TestCluster::new().await;
    cluster.await_links().await;
    let mut view = cluster.running(1).node.view();
    let first = |view: &View| view.member(cluster.id(0)).unwrap().clone();
    for (from, to) in [(1, 0), (2, 0), (0, 1)] {
        cluster.cut(from, to);
    }
    let timed_out = first(&view.wait_for(|view| first(view).is_timed_out()).await.unwrap());
    assert!(timed_out.absent && !timed_out.exited);

    cluster.cut(0, 2);
    eventually("the node to count as exited", async || first(&view.borrow()).exited).await;
    cluster.heal();
    eventually("the node to be back", async || !first(&view.borrow()).is_timed_out()).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_commits_nothing_and_what_it_wrote_is_overwritten() {
    let mut cluster = TestCluster::new().await;
    cluster.write(3, 0).await;
    let old = cluster.leader().await;
    cluster.isolate(old);
    let mut pending = cluster.propose(old, "never committed").await;
    cluster.without(old, async |cluster| cluster.write(3, 0).await).await;
    assert!(!matches!(timeout(Duration::ZERO, &mut pending).await, Ok(true)));
    cluster.heal();
    cluster.expect_whole(old).await;
}
