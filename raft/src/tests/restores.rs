//! Nodes that are restored from older copies of their disks.

use std::time::Duration;

use tokio::time::timeout;
use warren_proto::peer::Request;

use super::{GROUP, TestCluster, eventually};
use crate::fs::FileSystem;
use crate::log::GroupIndex;
use crate::testing::SimulatedDisk;
use crate::{GroupId, Node};

/// Long enough for an election that should never be won to show itself.
const SILENCE: Duration = Duration::from_secs(2);

impl TestCluster {
    /// A snapshot of a disk whose node runs.
    fn back_up(&mut self, number: usize) -> SimulatedDisk {
        self.slots[number].fs.after_power_cut(&mut self.rng)
    }

    fn restore(&mut self, number: usize, backup: SimulatedDisk) {
        self.cut_power(&[number]);
        self.slots[number].fs = backup;
    }

    fn node(&self, number: usize) -> &Node {
        &self.running(number).node
    }

    /// Waits until each running node has heard how far the disks of all others have come, and has stored that.
    async fn exchange_watermarks(&self) {
        for context in self.all_running().map(|running| running.node.context()) {
            for link in context.peers.members().into_iter().filter_map(|node| context.peers.link(node)) {
                link.call(Request::default()).await;
            }
            context.restores.store().await.unwrap();
        }
    }

    async fn await_verified(&self, number: usize) {
        eventually("verified replicas", async || !self.node(number).context().restores.is_verifying()).await;
    }

    /// Grants all restarts, until something has happened and no node has anything left to verify.
    async fn await_recovery(&mut self, has_happened: impl Fn(&Self) -> bool) {
        eventually("a recovery", async || {
            for number in 0..self.slots.len() {
                if self.node(number).context().restores.is_halted() {
                    self.grant_restart(number).await;
                }
            }
            has_happened(self) && self.all_running().all(|running| !running.node.context().restores.is_verifying())
        })
        .await;
    }

    /// Starts a restored node, and returns once it runs as one that knows of the restore. A starting node waits only
    /// half a second for its peers' hellos. On a busy machine they come later, and the node then asks for a restart.
    async fn start_restored(&mut self, number: usize) {
        self.start(&[number]).await;
        let restores = self.node(number).context().restores.clone();
        eventually("news of the restore", async || restores.is_halted() || restores.has_seen_a_restore()).await;
        if restores.is_halted() {
            self.grant_restart(number).await;
        }
    }

    /// Restarts a node that has asked for a restart, as the program does.
    async fn grant_restart(&mut self, number: usize) {
        let cause = timeout(Duration::from_mins(1), self.node(number).fatal().triggered()).await.unwrap();
        assert!(cause.wants_restart, "{cause}");
        self.cut_power(&[number]);
        self.start(&[number]).await;
    }
}

#[tokio::test]
async fn a_restored_node_helps_elect_nobody_who_lacks_what_it_once_acknowledged() {
    let mut cluster = TestCluster::new().await;
    cluster.write(3, 0).await;
    cluster.await_links().await;
    let leader = cluster.leader().await;
    let restored = (leader + 1) % 3;
    let behind = (leader + 2) % 3;
    let backup = cluster.back_up(restored);
    let boot = cluster.node(restored).boot();
    cluster.node(restored).flush().await.unwrap();
    cluster.exchange_watermarks().await;
    cluster.cut_power(&[behind]);
    cluster.write(3, 0).await;
    cluster.cut_power(&[leader]);
    cluster.restore(restored, backup);

    cluster.start(&[behind]).await;
    cluster.start_restored(restored).await;
    assert!(cluster.node(restored).is_unverified(GROUP) && cluster.node(restored).boot() > boot);
    cluster.await_links().await;
    assert!(timeout(SILENCE, cluster.leader()).await.is_err());

    cluster.start(&[leader]).await;
    cluster.await_verified(restored).await;
    cluster.cut_power(&[leader]);
    cluster.write(1, 0).await;
    cluster.expect_whole(restored).await;
    cluster.expect_whole(behind).await;
}

#[tokio::test]
async fn a_follower_that_lost_its_last_write_catches_up_without_a_rebuild_or_an_election() {
    let mut cluster = TestCluster::new().await;
    cluster.write(3, 0).await;
    let leader = cluster.leader().await;
    let follower = (leader + 1) % 3;
    let other = (leader + 2) % 3;
    cluster.expect_whole(other).await;
    cluster.node(follower).flush().await.unwrap();
    let backup = cluster.back_up(follower);
    cluster.isolate(other);
    cluster.without(other, async |cluster| cluster.write(1, 0).await).await;
    cluster.heal();
    // A leader that reaches neither follower becomes unfit, and a restored replica that misses a voter is rebuilt.
    cluster.expect_whole(other).await;
    cluster.await_links().await;
    cluster.restore(follower, backup);
    cluster.start_restored(follower).await;
    assert!(cluster.node(follower).is_unverified(GROUP));
    cluster.await_verified(follower).await;
    cluster.expect_whole(follower).await;
    assert_eq!(cluster.replica_id(follower).incarnation, 0);
    assert!(cluster.running(leader).proposer.as_ref().unwrap().is_current());
}

#[tokio::test]
async fn an_ordinary_power_cut_is_no_restore() {
    let mut cluster = TestCluster::new().await;
    for number in [0, 1, 2, 0] {
        cluster.write(3, 100).await;
        cluster.await_links().await;
        cluster.exchange_watermarks().await;
        cluster.cut_power(&[number]);
        cluster.start(&[number]).await;
        assert!(!cluster.node(number).context().restores.has_seen_a_restore());
    }
}

#[tokio::test]
async fn a_node_that_hears_of_its_restore_only_once_it_runs_asks_to_be_restarted() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let backup = cluster.back_up(2);
    cluster.write(3, 0).await;
    cluster.expect_whole(2).await;
    cluster.await_links().await;
    cluster.exchange_watermarks().await;
    cluster.restore(2, backup);
    cluster.isolate(2);
    cluster.start(&[2]).await;
    assert!(!cluster.node(2).is_unverified(GROUP));
    cluster.heal();
    cluster.grant_restart(2).await;
    cluster.await_verified(2).await;
    cluster.expect_whole(2).await;
}

#[tokio::test]
async fn copies_of_different_ages_carry_on_from_the_newest() {
    let mut cluster = TestCluster::new().await;
    let mut backups = Vec::new();
    for number in 0..3 {
        cluster.write(2, 0).await;
        cluster.expect_whole(number).await;
        cluster.await_links().await;
        cluster.exchange_watermarks().await;
        cluster.node(number).flush().await.unwrap();
        backups.push(cluster.back_up(number));
    }
    cluster.write(2, 0).await;
    cluster.kept.truncate(6);
    for (number, backup) in backups.into_iter().enumerate() {
        cluster.restore(number, backup);
    }
    cluster.start(&[2]).await;
    cluster.start(&[0, 1]).await;
    cluster.write(1, 0).await;
    for number in 0..3 {
        cluster.await_verified(number).await;
        cluster.expect_whole(number).await;
    }
}

/// Two nodes go back to the same moment and serve, while the third, which has more, is down.
async fn fork() -> TestCluster {
    let mut cluster = TestCluster::new().await;
    cluster.write(2, 0).await;
    cluster.checkpoint().await;
    cluster.cut_power(&[0, 1, 2]);
    let backups = [0, 1].map(|number| cluster.back_up(number));
    cluster.start(&[0, 1, 2]).await;
    cluster.write(5, 0).await;
    cluster.expect_whole(2).await;
    let mut proposer = cluster.running(cluster.root_leader().await).root.lead().unwrap();
    assert!(proposer.propose(b"keep", vec!["lost".into()]).await.await);
    drop(proposer);
    let is_committed = |stored: &GroupIndex| stored.entries.len() > 2 && stored.committed == stored.last_entry();
    eventually("a commit", async || cluster.node(2).context().log.inspect(GroupId::ROOT, is_committed).unwrap()).await;
    cluster.node(2).flush().await.unwrap();
    cluster.cut_power(&[2]);
    cluster.kept.truncate(2);
    for (number, backup) in backups.into_iter().enumerate() {
        cluster.restore(number, backup);
    }
    cluster.start(&[0, 1]).await;
    cluster.write(3, 1).await;
    cluster
}

#[tokio::test]
async fn what_a_restored_majority_has_committed_outranks_a_newer_copy_that_comes_late() {
    for is_purged in [false, true] {
        let mut cluster = fork().await;
        if is_purged {
            cluster.checkpoint().await;
        }
        cluster.start(&[2]).await;
        let is_rebuilt = |cluster: &TestCluster| {
            cluster.slots[2].fs.list().unwrap().iter().any(|name| name.starts_with("diverged-"))
        };
        cluster.await_recovery(is_rebuilt).await;
        cluster.write(1, 0).await;
        for number in 0..3 {
            cluster.expect_whole(number).await;
        }
    }
}

/// The copy makes its node the only voter, so only the other nodes can keep it from going on alone.
#[tokio::test]
async fn a_copy_from_before_the_cluster_grew_overrules_nobody() {
    for is_cut_off in [false, true] {
        let mut cluster = TestCluster::of(1).await;
        cluster.write(1, 0).await;
        let backup = cluster.back_up(0);
        let all = [0, cluster.join().await, cluster.join().await];
        cluster.await_move(1, &all.map(|number| cluster.id(number)), &all).await;
        eventually("three voters", async || cluster.node(1).view().borrow().voters().count() == 3).await;
        cluster.write(2, 0).await;
        cluster.exchange_watermarks().await;
        cluster.restore(0, backup);
        cluster.write(2, 0).await;
        cluster.root_leader().await;
        if is_cut_off {
            cluster.isolate(0);
            cluster.start(&[0]).await;
            eventually("a lead of its own", async || cluster.running(0).root.lead().is_some()).await;
            cluster.heal();
        } else {
            cluster.start(&[0]).await;
            assert!(cluster.node(0).is_unverified(GROUP));
        }
        cluster.await_recovery(|cluster| cluster.node(0).context().restores.has_seen_a_restore()).await;
        for number in all {
            cluster.expect_whole(number).await;
        }
    }
}

#[tokio::test]
async fn a_node_that_was_down_tells_of_a_restore_that_it_has_only_heard_of() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    cluster.cut_power(&[1]);
    let backup = cluster.back_up(0);
    cluster.write(3, 0).await;
    cluster.exchange_watermarks().await;
    cluster.restore(0, backup);
    cluster.start(&[1]).await;
    cluster.cut(0, 2);
    cluster.cut(2, 0);
    cluster.start_restored(0).await;
    assert!(cluster.node(0).is_unverified(GROUP));
}
