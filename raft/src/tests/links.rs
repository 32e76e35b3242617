//! Links that break and come back.

use std::time::Duration;

use tokio::time::timeout;

use super::{GROUP, Trio, eventually};
use crate::Note;

/// A node that sees a new link asks again for what it may have missed, and counts on getting the answer.
#[tokio::test]
async fn a_note_is_not_lost_once_its_receiver_has_seen_the_link_come_back() {
    let trio = Trio::new().await;
    let (sender, receiver) = (trio.running(0), trio.running(1));
    let mut view = receiver.node.view();
    for _ in 0..8 {
        trio.await_links().await;
        trio.isolate(0);
        let are_apart = |[one, other]: [usize; 2]| !trio.running(one).node.view().borrow().is_up(trio.id(other));
        eventually("the links to break", async || are_apart([0, 1]) && are_apart([1, 0])).await;
        let count = |view: &crate::View| view.member(trio.id(0)).unwrap().links;
        let mut answered = count(&view.borrow());
        trio.heal();
        let before = receiver.notes.lock().len();
        let answer_each_link = async {
            loop {
                answered = count(&view.wait_for(|view| count(view) > answered).await.unwrap());
                sender.node.send(trio.id(1), GROUP, Note::default());
            }
        };
        tokio::select! {
            () = answer_each_link => {}
            () = eventually("the note", async || receiver.notes.lock().len() > before) => {}
        }
    }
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
