//! Nothing counts before it is synced.

use std::pin::pin;
use std::time::Duration;

use openraft::raft::VoteRequest;
use tokio::time::timeout;

use super::{GROUP, Journal, Trio, eventually};
use crate::election;
use crate::group::types::{Term, Vote};

/// Long enough for an answer that should never come to show itself.
const SILENCE: Duration = Duration::from_secs(1);

impl Trio {
    /// Whether a future stays pending while a disk is stalled. The disk works again afterwards.
    async fn waits_for_disk(&self, number: usize, answer: impl Future) -> bool {
        let waits = timeout(SILENCE, answer).await.is_err();
        self.seats[number].fs.set_stalled(false);
        waits
    }
}

#[tokio::test]
async fn an_entry_counts_only_once_a_follower_has_synced_it_and_then_outlasts_its_leader() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    let leader = trio.leader().await;
    let (witness, absent) = ((leader + 1) % 3, (leader + 2) % 3);
    trio.cut_power(&[absent]);
    trio.seats[witness].fs.set_stalled(true);
    let mut commit = trio.propose(leader, "synced").await;
    assert!(trio.waits_for_disk(witness, &mut commit).await);
    assert!(commit.await);
    trio.kept.push("synced".into());

    trio.cut_power(&[leader, witness]);
    trio.start(&[witness, absent]).await;
    trio.expect_whole(absent).await;
}

#[tokio::test]
async fn a_vote_is_given_only_once_it_is_synced_and_is_not_given_again_after_a_power_cut() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    // A leader gives no vote.
    let leader = trio.leader().await;
    let (voter, other) = ((leader + 1) % 3, (leader + 2) % 3);
    trio.expect_whole(voter).await;
    let candidates = [leader, other].map(|number| trio.replica_id(number));
    trio.cut_power(&[leader, other]);
    let ask = async |trio: &Trio, candidate| {
        let core = trio.running(voter).node.core();
        let last = core.log.inspect(GROUP, |stored| stored.last_entry().map(Into::into)).unwrap();
        let candidacy = VoteRequest::new(Vote::new(Term(u64::MAX / 2), candidate), last);
        election::vote(&core.replica(GROUP).unwrap(), candidacy).await.unwrap().vote_granted
    };
    {
        trio.seats[voter].fs.set_stalled(true);
        let mut ballot = pin!(ask(&trio, candidates[0].max(candidates[1])));
        assert!(trio.waits_for_disk(voter, &mut ballot).await);
        assert!(ballot.await);
    }
    trio.cut_power(&[voter]);
    trio.start(&[voter]).await;
    assert!(!ask(&trio, candidates[0].min(candidates[1])).await);
}

#[tokio::test]
async fn writes_in_flight_to_a_tail_that_is_overwritten_count_for_nothing() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    let old = trio.leader().await;
    trio.isolate(old);
    trio.seats[old].fs.set_stalled(true);
    // They reach beyond all that the next leader will write.
    for _ in 0..20 {
        drop(trio.propose(old, "overwritten").await);
    }
    let new = trio
        .without(old, async |trio| {
            trio.write(1, 0).await;
            trio.leader().await
        })
        .await;
    trio.cut_power(&[3 - old - new]);
    trio.heal();
    eventually("a link", async || trio.running(new).node.view().borrow().is_up(trio.id(old))).await;
    let mut commit = trio.propose(new, "synced").await;
    assert!(trio.waits_for_disk(old, &mut commit).await);
    assert!(commit.await);
    trio.kept.push("synced".into());

    trio.cut_power(&[old, new]);
    trio.start(&[old, 3 - old - new]).await;
    trio.expect_whole(old).await;
}

#[tokio::test]
async fn a_follower_that_is_unloaded_and_loaded_again_acknowledges_nothing_that_it_has_not_synced() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    let leader = trio.leader().await;
    let (follower, absent) = ((leader + 1) % 3, (leader + 2) % 3);
    let mut rest = None;
    eventually("a rest", async || {
        rest = trio.running(follower).group.idle_state();
        rest.is_some()
    })
    .await;
    trio.cut_power(&[absent]);
    trio.seats[follower].fs.set_stalled(true);
    let mut commit = trio.propose(leader, "synced").await;
    eventually("the entry to arrive", async || trio.running(follower).group.idle_state().is_none()).await;

    let running = trio.running(follower);
    let reload = async {
        assert!(!running.group.clone().unload(&rest.unwrap(), Vec::new()).await);
        running.node.open(GROUP, &[], Box::new(Journal::default())).await.unwrap()
    };
    let (_, waits) = tokio::join!(reload, trio.waits_for_disk(follower, &mut commit));
    assert!(waits);
    assert!(commit.await);
}
