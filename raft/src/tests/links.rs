//! Links that break and come back.

use std::time::Duration;

use tokio::time::timeout;

use super::{GROUP, Trio, eventually};
use crate::{Note, View};

/// A node that sees a new link asks again for what it may have missed, and counts on getting the answer.
#[tokio::test]
async fn a_note_is_not_lost_once_its_receiver_has_seen_the_link_come_back() {
    let trio = Trio::new().await;
    let (sender, receiver) = (trio.running(0), trio.running(1));
    let mut view = receiver.node.view();
    let count = |view: &View| view.member(trio.id(0)).unwrap().links;
    trio.await_links().await;
    trio.cut(0, 1);
    eventually("the link to break", async || !sender.node.view().borrow().is_up(trio.id(1))).await;
    let mut answered = count(&view.borrow());
    trio.heal();
    let answer_each_link = async {
        loop {
            answered = count(&view.wait_for(|view| count(view) > answered).await.unwrap());
            sender.node.send(trio.id(1), GROUP, Note::default());
        }
    };
    tokio::select! {
        () = answer_each_link => {}
        () = eventually("the note", async || !receiver.notes.lock().is_empty()) => {}
    }
}

/// As behind a firewall that rejects calls to the first node.
#[tokio::test]
async fn a_node_that_refuses_calls_has_exited_only_once_no_member_has_a_connection_from_it() {
    let trio = Trio::new().await;
    trio.await_links().await;
    let mut view = trio.running(1).node.view();
    let first = |view: &View| view.member(trio.id(0)).unwrap().clone();
    for (from, to) in [(1, 0), (2, 0), (0, 1)] {
        trio.cut(from, to);
    }
    let given_up = first(&view.wait_for(|view| first(view).is_given_up()).await.unwrap());
    assert!(given_up.absent && !given_up.exited);

    trio.cut(0, 2);
    eventually("the node to count as exited", async || first(&view.borrow()).exited).await;
    trio.heal();
    eventually("the node to be back", async || !first(&view.borrow()).is_given_up()).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_commits_nothing_and_what_it_wrote_is_overwritten() {
    let mut trio = Trio::new().await;
    trio.write(3, 0).await;
    let old = trio.leader().await;
    trio.isolate(old);
    let mut pending = trio.propose(old, "never committed").await;
    trio.without(old, async |trio| trio.write(3, 0).await).await;
    assert!(!matches!(timeout(Duration::ZERO, &mut pending).await, Ok(true)));
    trio.heal();
    trio.expect_whole(old).await;
}
