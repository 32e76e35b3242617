//! Nodes whose files go bad.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::{GROUP, Running, SIZES, TestCluster, TestMachine, eventually};
use crate::fs::FileSystem;
use crate::fs::names::segment_name;
use crate::group::{ReplicaPhase, scrub};
use crate::log::record::Location;
use crate::log::{BodyRead, GroupIndex, Reader};
use crate::testing::SimulatedDisk;
use crate::{Node, Settings};

/// A follower that is down, with twenty bodies under a checkpoint. One bit of the data that `choose` returns is
/// flipped.
async fn with_damage(choose: impl Fn(&GroupIndex) -> (Location, u32)) -> (TestCluster, usize) {
    let mut cluster = TestCluster::new().await;
    cluster.write(20, 0).await;
    cluster.checkpoint().await;
    let victim = (cluster.leader().await + 1) % 3;
    let (location, within) = cluster.running(victim).node.context().log.inspect(GROUP, choose).unwrap();
    cluster.cut_power(&[victim]);
    cluster.slots[victim].fs.flip_bit(&segment_name(location.segment), (location.offset + within) as usize * 8);
    (cluster, victim)
}

fn block_of_a_kept_body(stored: &GroupIndex) -> Location {
    stored.spans.find(stored.kept_in(&(6..20)).next().unwrap()).unwrap().location
}

fn the_checkpoint(stored: &GroupIndex) -> (Location, u32) {
    (stored.checkpoint.as_ref().unwrap().1, 3)
}

impl TestCluster {
    fn incarnation(&self, number: usize) -> u64 {
        self.running(number).node.context().log.inspect(GROUP, |stored| stored.replica.unwrap().incarnation).unwrap()
    }

    fn phase(&self, number: usize) -> ReplicaPhase {
        self.running(number).node.context().slot(GROUP).unwrap().phase()
    }

    /// Waits for a rebuild, and shows that the new replica counts: the group goes on with it and one other.
    async fn expect_rebuilt(&mut self, number: usize) {
        eventually("a rebuild", async || self.phase(number) == ReplicaPhase::Ready).await;
        assert!(self.incarnation(number) > 0);
        self.expect_whole(number).await;
        self.cut_power(&[(number + 1) % 3]);
        self.write(1, 0).await;
        self.expect_whole(number).await;
    }
}

#[tokio::test]
async fn a_bad_body_or_block_head_is_fetched_from_a_peer_when_it_is_read() {
    for within in [2, 200] {
        let (mut cluster, victim) = with_damage(|stored| (block_of_a_kept_body(stored), within)).await;
        cluster.start(&[victim]).await;
        cluster.expect_whole(victim).await;
        assert_eq!(cluster.incarnation(victim), 0);
    }
}

#[tokio::test]
async fn the_scrub_repairs_a_body_that_nobody_reads() {
    let (mut cluster, victim) = with_damage(|stored| (block_of_a_kept_body(stored), 200)).await;
    cluster.start(&[victim]).await;
    let context = cluster.running(victim).node.context();
    let damaged = async || {
        let found = Reader::new(context.log.clone(), GROUP).read(&(0..40).collect::<Vec<_>>()).await.unwrap();
        found.iter().filter(|found| matches!(found, BodyRead::Damaged(_))).count()
    };
    assert_eq!(damaged().await, 1);
    eventually("a link", async || context.peers.with_view(|view| view.members().all(|(_, member)| member.up))).await;
    scrub::scrub(&context.slot(GROUP).unwrap()).await;
    assert_eq!(damaged().await, 0);
}

#[tokio::test]
async fn a_replica_with_a_bad_checkpoint_is_rebuilt_under_a_new_id() {
    let (mut cluster, victim) = with_damage(the_checkpoint).await;
    cluster.start(&[victim]).await;
    cluster.expect_rebuilt(victim).await;
}

#[tokio::test]
async fn a_leader_in_which_the_scrub_finds_damage_is_replaced_and_rebuilt() {
    let mut cluster = TestCluster::new().await;
    cluster.write(20, 0).await;
    cluster.checkpoint().await;
    let leader = cluster.leader().await;
    let context = cluster.running(leader).node.context().clone();
    // Other data pushes the checkpoint out of the cache.
    let other = cluster.running(leader).node.open_local(crate::GroupId(8), Box::new(TestMachine::default()));
    assert!(other.lead().unwrap().propose(b"keep", vec![vec![0; SIZES.cache_bytes_max].into()]).await.await);
    context.log.flush().await.unwrap();
    let (location, _) = context.log.inspect(GROUP, the_checkpoint).unwrap();
    cluster.slots[leader].fs.flip_bit(&segment_name(location.segment), location.offset as usize * 8);
    scrub::scrub(&context.slot(GROUP).unwrap()).await;
    cluster.expect_rebuilt(leader).await;
}

#[tokio::test]
async fn a_damaged_replica_helps_elect_nobody_and_keeps_its_data_until_the_others_have_a_quorum() {
    let (mut cluster, victim) = with_damage(the_checkpoint).await;
    let healthy = (victim + 1) % 3;
    let away = (victim + 2) % 3;
    cluster.cut_power(&[healthy, away]);
    cluster.start(&[victim, healthy]).await;
    cluster.running(healthy).group.request_leader();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert!(cluster.running(healthy).group.lead().is_none());
    assert_eq!((cluster.phase(victim), cluster.incarnation(victim)), (ReplicaPhase::NeedsRebuild, 0));
    cluster.start(&[away]).await;
    cluster.expect_rebuilt(victim).await;
}

#[tokio::test]
async fn a_log_with_a_missing_file_is_set_aside_and_deleted_once_the_others_hold_everything() {
    let (mut cluster, victim) = with_damage(the_checkpoint).await;
    let fs = cluster.slots[victim].fs.clone();
    fs.remove(&segment_name(1)).unwrap();
    let is_set_aside = || fs.list().unwrap().iter().any(|name| name.starts_with("damaged-"));
    cluster.start(&[victim]).await;
    assert!(is_set_aside());
    cluster.expect_rebuilt(victim).await;
    eventually("the old log to go", async || !is_set_aside()).await;
}

#[tokio::test]
async fn a_log_with_a_short_file_is_rebuilt_and_takes_nothing_from_the_others() {
    let mut cluster = TestCluster::new().await;
    cluster.write(20, 0).await;
    let leader = cluster.leader().await;
    let (_, entry) = cluster
        .running(leader)
        .node
        .context()
        .log
        .inspect(GROUP, |stored| stored.entries[stored.entries.len() / 2].clone())
        .unwrap();
    cluster.cut_power(&[leader]);
    cluster.slots[leader].fs.tamper(&segment_name(entry.segment), |bytes| bytes.truncate(entry.offset as usize));
    cluster.start(&[leader]).await;
    cluster.expect_rebuilt(leader).await;
}

#[tokio::test]
async fn a_node_with_no_peers_names_the_damage_and_changes_nothing() {
    let fs = SimulatedDisk::default();
    let start = async |fs: &SimulatedDisk| {
        let settings = Settings {
            name: "alone".to_owned(),
            zone: None,
            fs: Arc::new(fs.clone()),
            peering: None,
            disk_free_bytes_min: 0,
            memory_bytes_max: None,
        };
        Node::start_with(settings, SIZES).await
    };
    let node = start(&fs).await.unwrap();
    node.open(GROUP, &[node.id()], Box::new(TestMachine::default())).await.unwrap();
    node.flush().await.unwrap();
    node.flush().await.unwrap();
    let fs = fs.after_power_cut(&mut StdRng::seed_from_u64(0));
    fs.flip_bit(&segment_name(1), 5);
    let steps = fs.steps();
    let error = start(&fs).await.err().unwrap().to_string();
    let expected = "damaged data: the frame at byte 0 of 0000000001.log is unreadable, and later ones follow it. \
                    Nothing has been deleted; `warren check` can salvage what is intact";
    assert_eq!((error.as_str(), fs.steps()), (expected, steps));
}

#[tokio::test]
async fn losing_all_the_last_frames_of_a_log_that_was_closed_is_not_taken_for_a_torn_write() {
    let mut cluster = TestCluster::new().await;
    cluster.write(3, 0).await;
    let victim = (cluster.leader().await + 1) % 3;
    cluster.expect_whole(victim).await;
    let Running { node, .. } = cluster.slots[victim].running.take().unwrap();
    let (_, last) = node.context().log.inspect(GROUP, |stored| stored.entries.back().cloned()).unwrap().unwrap();
    node.stop().await;
    cluster.slots[victim]
        .fs
        .tamper(&segment_name(last.segment), |bytes| bytes[last.offset as usize / 4096 * 4096..].fill(0));
    cluster.start(&[victim]).await;
    cluster.expect_rebuilt(victim).await;
}
