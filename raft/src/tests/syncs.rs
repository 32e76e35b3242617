//! Nothing counts before it is synced.

use std::pin::pin;
use std::time::Duration;

use openraft::raft::VoteRequest;
use tokio::time::timeout;

use super::{GROUP, TestCluster, TestMachine, eventually};
use crate::election;
use crate::group::types::{Term, Vote};

/// Long enough for an answer that should never come to show itself.
const SILENCE: Duration = Duration::from_secs(1);

impl TestCluster {
    /// Whether a future stays pending while a disk is stalled. The disk works again afterwards.
    async fn waits_for_disk(&self, number: usize, answer: impl Future) -> bool {
        let waits = timeout(SILENCE, answer).await.is_err();
        self.slots[number].fs.set_stalled(false);
        waits
    }
}

#[tokio::test]
async fn an_entry_counts_only_once_a_follower_has_synced_it_and_then_outlasts_its_leader() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let leader = cluster.leader().await;
    let witness = (leader + 1) % 3;
    let absent = (leader + 2) % 3;
    cluster.cut_power(&[absent]);
    cluster.slots[witness].fs.set_stalled(true);
    let mut commit = cluster.propose(leader, "synced").await;
    assert!(cluster.waits_for_disk(witness, &mut commit).await);
    assert!(commit.await);
    cluster.kept.push("synced".into());

    cluster.cut_power(&[leader, witness]);
    cluster.start(&[witness, absent]).await;
    cluster.expect_whole(absent).await;
}

#[tokio::test]
async fn a_vote_is_given_only_once_it_is_synced_and_is_not_given_again_after_a_power_cut() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    // A leader gives no vote.
    let leader = cluster.leader().await;
    let voter = (leader + 1) % 3;
    let other = (leader + 2) % 3;
    cluster.expect_whole(voter).await;
    let candidates = [leader, other].map(|number| cluster.replica_id(number));
    cluster.cut_power(&[leader, other]);
    let ask = async |cluster: &TestCluster, candidate| {
        let context = cluster.running(voter).node.context();
        let last = context.log.inspect(GROUP, |stored| stored.last_entry().map(Into::into)).unwrap();
        let vote_request = VoteRequest::new(Vote::new(Term(u64::MAX / 2), candidate), last);
        election::vote(&context.replica(GROUP).unwrap(), vote_request).await.unwrap().vote_granted
    };
    {
        cluster.slots[voter].fs.set_stalled(true);
        let mut vote_reply = pin!(ask(&cluster, candidates[0].max(candidates[1])));
        assert!(cluster.waits_for_disk(voter, &mut vote_reply).await);
        assert!(vote_reply.await);
    }
    cluster.cut_power(&[voter]);
    cluster.start(&[voter]).await;
    assert!(!ask(&cluster, candidates[0].min(candidates[1])).await);
}

#[tokio::test]
async fn writes_in_flight_to_a_tail_that_is_overwritten_count_for_nothing() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let old = cluster.leader().await;
    cluster.isolate(old);
    cluster.slots[old].fs.set_stalled(true);
    // These entries reach beyond all that the next leader will write.
    for _ in 0..20 {
        drop(cluster.propose(old, "overwritten").await);
    }
    let new = cluster
        .without(old, async |cluster| {
            cluster.write(1, 0).await;
            cluster.leader().await
        })
        .await;
    cluster.cut_power(&[3 - old - new]);
    cluster.heal();
    eventually("a link", async || cluster.running(new).node.view().borrow().is_up(cluster.id(old))).await;
    let mut commit = cluster.propose(new, "synced").await;
    assert!(cluster.waits_for_disk(old, &mut commit).await);
    assert!(commit.await);
    cluster.kept.push("synced".into());

    cluster.cut_power(&[old, new]);
    cluster.start(&[old, 3 - old - new]).await;
    cluster.expect_whole(old).await;
}

#[tokio::test]
async fn a_follower_that_is_unloaded_and_loaded_again_acknowledges_nothing_that_it_has_not_synced() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let leader = cluster.leader().await;
    let follower = (leader + 1) % 3;
    let absent = (leader + 2) % 3;
    let mut idle = None;
    eventually("the follower to be idle", async || {
        idle = cluster.running(follower).group.idle_state();
        idle.is_some()
    })
    .await;
    cluster.cut_power(&[absent]);
    cluster.slots[follower].fs.set_stalled(true);
    let mut commit = cluster.propose(leader, "synced").await;
    eventually("the entry to arrive", async || cluster.running(follower).group.idle_state().is_none()).await;

    let running = cluster.running(follower);
    let reload = async {
        assert!(!running.group.clone().unload(&idle.unwrap(), Vec::new()).await);
        running.node.open(GROUP, &[], Box::new(TestMachine::default())).await.unwrap()
    };
    let (_, waits) = tokio::join!(reload, cluster.waits_for_disk(follower, &mut commit));
    assert!(waits);
    assert!(commit.await);
}
