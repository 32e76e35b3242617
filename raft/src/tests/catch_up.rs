//! Replicas that have missed a purge, and so need a snapshot.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::{GROUP, Running, TestCluster, eventually};
use crate::ReplicaId;
use crate::group::snapshot::{self, SnapshotError};

impl TestCluster {
    /// Stops a follower, and has the others write and purge what it lacks.
    async fn leave_behind(&mut self, away: usize, rounds: usize) {
        self.cut_power(&[away]);
        for _ in 0..rounds {
            self.write_despite_leader_changes().await;
        }
        self.checkpoint().await;
    }

    /// Shows that a replica is fit to lead: it writes, and has every body.
    async fn expect_to_lead(&mut self, number: usize) {
        self.lead_from(number).await;
        self.write(1, 0).await;
        self.expect_whole(number).await;
    }

    /// Reads all that a replica has applied, as a consumer would, and tells whether that is all there is.
    async fn is_whole_so_far(&self, number: usize) -> bool {
        let Running { machine, group, .. } = self.running(number);
        let ids: Vec<_> = machine.kept.lock().keys().copied().collect();
        assert!(group.bodies().read(&ids).await.unwrap().iter().flatten().eq(&self.kept[..ids.len()]));
        ids.len() == self.kept.len()
    }
}

#[tokio::test]
async fn a_replica_catches_up_with_an_idle_group_whose_whole_log_is_purged_and_can_lead() {
    let mut cluster = TestCluster::new().await;
    let away = (cluster.leader().await + 1) % 3;
    cluster.leave_behind(away, 10).await;
    cluster.start(&[away]).await;
    cluster.expect_whole(away).await;
    cluster.expect_to_lead(away).await;
}

#[tokio::test]
async fn a_replica_catches_up_while_writes_and_purges_go_on_and_can_lead() {
    let mut cluster = TestCluster::new().await;
    let away = (cluster.leader().await + 1) % 3;
    cluster.leave_behind(away, 50).await;
    cluster.start(&[away]).await;
    // Every few rounds call for a checkpoint, and the writes never pause.
    let writes = async {
        while cluster.running(away).machine.kept.lock().len() + 2 < cluster.kept.len() || cluster.kept.len() < 80 {
            cluster.write(1, 100_000).await;
        }
    };
    timeout(Duration::from_mins(1), writes).await.expect("catching up ends");
    cluster.expect_to_lead(away).await;
}

#[tokio::test]
async fn an_old_leader_that_gets_a_snapshot_answers_its_pending_writes_and_can_lead_again() {
    let mut cluster = TestCluster::new().await;
    cluster.write(3, 0).await;
    let old = cluster.leader().await;
    cluster.isolate(old);
    let mut pending = Vec::new();
    // Some of these entries lie beyond the snapshot.
    for _ in 0..30 {
        pending.push(cluster.propose(old, "never committed").await);
    }
    cluster
        .without(old, async |cluster| {
            cluster.write(5, 0).await;
            cluster.checkpoint().await;
        })
        .await;
    cluster.heal();
    cluster.expect_whole(old).await;
    let answers = timeout(Duration::from_mins(1), join_all(pending)).await.expect("every write is answered");
    assert!(!answers.contains(&true));
    cluster.expect_to_lead(old).await;
}

#[tokio::test]
async fn a_transfer_is_finished_after_either_end_loses_power_at_any_write_or_sync_and_reads_go_on() {
    for sender_dies in [false, true] {
        let mut cluster = TestCluster::new().await;
        cluster.write(2, 0).await;
        for step in 0.. {
            let sender = cluster.leader().await;
            let receiver = (sender + 1) % 3;
            cluster.leave_behind(receiver, 2).await;
            cluster.isolate(receiver);
            cluster.start(&[receiver]).await;
            let fs = cluster.slots[receiver].fs.clone();
            let fatal_step = fs.steps() + step;
            if !sender_dies {
                fs.fail_from_step(fatal_step);
            }
            cluster.heal();
            let transfer = async {
                while fs.steps() < fatal_step {
                    if cluster.is_whole_so_far(receiver).await {
                        return true;
                    }
                    yield_now().await;
                }
                false
            };
            let has_ended = timeout(Duration::from_mins(1), transfer).await.expect("the transfer gets on");
            let victim = if sender_dies { sender } else { receiver };
            cluster.cut_power(&[victim]);
            cluster.start(&[victim]).await;
            cluster.expect_whole(receiver).await;
            if has_ended {
                assert!(step >= 2, "a snapshot was installed without a write and a sync");
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_snapshot_that_fails_says_why() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    cluster.await_links().await;
    let leader = cluster.leader().await;
    let follower = cluster.replica_id((leader + 1) % 3);
    let slot = cluster.running(leader).node.context().slot(GROUP).unwrap();
    let vote = slot.status.borrow().vote.unwrap();
    let outcome = snapshot::send(&slot, follower, vote).await;
    assert!(matches!(outcome, Err(SnapshotError::NoCheckpoint | SnapshotError::LinkDown)), "{outcome:?}");

    cluster.checkpoint().await;
    let unknown = ReplicaId { incarnation: 1, ..follower };
    let is_refused = async || matches!(snapshot::send(&slot, unknown, vote).await, Err(SnapshotError::EndedByPeer));
    eventually("the receiver to refuse", is_refused).await;
}
