//! Groups that have nothing more to do.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{GROUP, SIZES, TestCluster, TestMachine, eventually, lone_node};
use crate::group::housekeeping::housekeeping_round;
use crate::log::GroupIndex;
use crate::log::record::Change;
use crate::{Block, GroupId};

/// Longer than the log waits before its last manifest.
const QUIET: Duration = Duration::from_secs(4);

#[tokio::test]
async fn a_group_that_goes_idle_during_a_checkpoint_keeps_only_its_old_body_and_then_writes_nothing() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let leader = cluster.leader().await;
    let machines: Vec<_> = cluster.all_running().map(|running| running.machine.clone()).collect();
    let mut waste = async |rounds| {
        let proposer = cluster.slots[leader].running.as_mut().unwrap().proposer.as_mut().unwrap();
        for _ in 0..rounds {
            assert!(proposer.propose(b"waste", vec![vec![0; 100_000].into()]).await.await);
        }
    };
    // All that follows the start of the checkpoints is written before they end.
    let holds = join_all(machines.iter().map(|machine| machine.encoder.lock())).await;
    waste(10).await;
    eventually("checkpoints", async || machines.iter().all(|machine| machine.was_frozen.load(Ordering::Relaxed))).await;
    waste(40).await;
    drop(holds);

    let pool = 8 * SIZES.segment_bytes as usize;
    eventually("the disks to come back", async || cluster.slots.iter().all(|slot| slot.fs.bytes_used() <= pool)).await;
    let steps = || cluster.slots.iter().map(|slot| slot.fs.steps()).sum::<u64>();
    eventually("the writes to end", async || {
        let before = steps();
        sleep(QUIET).await;
        steps() == before
    })
    .await;
    for number in 0..3 {
        cluster.expect_whole(number).await;
    }
}

#[tokio::test]
async fn the_bodies_of_a_broken_snapshot_keep_a_replica_loaded_only_until_entries_have_come_as_far() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let follower = (cluster.leader().await + 1) % 3;
    eventually("it to be idle", async || cluster.running(follower).group.idle_state().is_some()).await;

    let log = &cluster.running(follower).node.context().log;
    let index = log.inspect(GROUP, GroupIndex::last_entry).flatten().unwrap().index + 1;
    let block = Block::entry(1000, &[], vec!["staged".into()]);
    log.add(GROUP, Change::Stage { index, ids: block.ids() }, block.bytes());
    assert!(cluster.running(follower).group.idle_state().is_none());
    cluster.write(1, 0).await;
    eventually("it to be idle again", async || cluster.running(follower).group.idle_state().is_some()).await;
}

/// A message that is requeued in a loop makes such entries.
#[tokio::test]
async fn entries_without_bodies_are_purged_too() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let leader = cluster.leader().await;
    let proposer = cluster.slots[leader].running.as_mut().unwrap().proposer.as_mut().unwrap();
    for _ in 0..200 {
        assert!(proposer.propose(b"requeue", Vec::new()).await.await);
    }
    let is_short =
        |running: &super::Running| running.node.context().log.inspect(GROUP, |log| log.entries.len()).unwrap() < 100;
    eventually("a purge", async || cluster.all_running().all(is_short)).await;
}

#[tokio::test]
async fn housekeeping_visits_only_the_groups_that_have_changed() {
    // The node is not served, so the only rounds of housekeeping are this test's.
    let node = lone_node().await;
    let context = node.context();
    let mut groups = Vec::new();
    for id in (1..=50).map(GroupId) {
        groups.push(node.open(id, &[node.id()], Box::new(TestMachine::default())).await.unwrap());
    }
    for group in &groups {
        group.request_leader();
    }
    eventually("leaders", async || groups.iter().all(|group| group.lead().is_some())).await;
    eventually("a round with no work", async || housekeeping_round(context).await == 0).await;

    assert!(groups[0].lead().unwrap().propose(b"waste", vec![vec![0; 100_000].into()]).await.await);
    let is_purged = async || {
        assert!(housekeeping_round(context).await <= 1);
        context.log.inspect(GroupId(1), |stored| stored.entries.is_empty()).unwrap()
    };
    eventually("a checkpoint and a purge", is_purged).await;
    eventually("a round with no work", async || housekeeping_round(context).await == 0).await;
}
