//! Replicas that have missed a purge, and so need a snapshot.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::{Running, Trio};

impl Trio {
    /// Stops a follower, and has the others write and purge what it lacks.
    async fn leave_behind(&mut self, away: usize, rounds: usize) {
        self.cut_power(&[away]);
        for _ in 0..rounds {
            self.write_through_hand_overs().await;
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
        let Running { journal, group, .. } = self.running(number);
        let ids: Vec<_> = journal.kept.lock().keys().copied().collect();
        assert!(group.bodies().read(&ids).await.unwrap().iter().flatten().eq(&self.kept[..ids.len()]));
        ids.len() == self.kept.len()
    }
}

#[tokio::test]
async fn a_replica_catches_up_with_an_idle_group_whose_whole_log_is_purged_and_can_lead() {
    let mut trio = Trio::new().await;
    let away = (trio.leader().await + 1) % 3;
    trio.leave_behind(away, 10).await;
    trio.start(&[away]).await;
    trio.expect_whole(away).await;
    trio.expect_to_lead(away).await;
}

#[tokio::test]
async fn a_replica_catches_up_while_writes_and_purges_go_on_and_can_lead() {
    let mut trio = Trio::new().await;
    let away = (trio.leader().await + 1) % 3;
    trio.leave_behind(away, 50).await;
    trio.start(&[away]).await;
    // Every few rounds call for a checkpoint, and the writes never pause.
    let writes = async {
        while trio.running(away).journal.kept.lock().len() + 2 < trio.kept.len() || trio.kept.len() < 80 {
            trio.write(1, 100_000).await;
        }
    };
    timeout(Duration::from_mins(1), writes).await.expect("catching up ends");
    trio.expect_to_lead(away).await;
}

#[tokio::test]
async fn an_old_leader_that_gets_a_snapshot_answers_its_pending_writes_and_can_lead_again() {
    let mut trio = Trio::new().await;
    trio.write(3, 0).await;
    let old = trio.leader().await;
    trio.isolate(old);
    let mut pending = Vec::new();
    // Some are beyond the snapshot.
    for _ in 0..30 {
        pending.push(trio.propose(old, "never committed").await);
    }
    trio.without(old, async |trio| {
        trio.write(5, 0).await;
        trio.checkpoint().await;
    })
    .await;
    trio.heal();
    trio.expect_whole(old).await;
    let answers = timeout(Duration::from_mins(1), join_all(pending)).await.expect("every write is answered");
    assert!(!answers.contains(&true));
    trio.expect_to_lead(old).await;
}

#[tokio::test]
async fn a_transfer_is_finished_after_either_end_loses_power_at_any_write_or_sync_and_reads_go_on() {
    for sender_dies in [false, true] {
        let mut trio = Trio::new().await;
        trio.write(2, 0).await;
        for step in 0.. {
            let sender = trio.leader().await;
            let receiver = (sender + 1) % 3;
            trio.leave_behind(receiver, 2).await;
            trio.isolate(receiver);
            trio.start(&[receiver]).await;
            let fs = trio.seats[receiver].fs.clone();
            let fatal_step = fs.steps() + step;
            if !sender_dies {
                fs.fail_from_step(fatal_step);
            }
            trio.heal();
            let transfer = async {
                while fs.steps() < fatal_step {
                    if trio.is_whole_so_far(receiver).await {
                        return true;
                    }
                    yield_now().await;
                }
                false
            };
            let has_ended = timeout(Duration::from_mins(1), transfer).await.expect("the transfer gets on");
            let victim = if sender_dies { sender } else { receiver };
            trio.cut_power(&[victim]);
            trio.start(&[victim]).await;
            trio.expect_whole(receiver).await;
            if has_ended {
                assert!(step >= 2, "a snapshot was installed without a write and a sync");
                break;
            }
        }
    }
}
