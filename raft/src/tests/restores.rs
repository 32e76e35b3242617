//! Nodes whose disks go back in time.

use std::time::Duration;

use tokio::time::timeout;
use warren_proto::peer::Request;

use super::{GROUP, Trio, eventually};
use crate::fs::FileSystem;
use crate::fs::simulated::SimulatedDisk;
use crate::log::GroupIndex;
use crate::{GroupId, Node};

/// Long enough for an election that should never be won to show itself.
const SILENCE: Duration = Duration::from_secs(2);

impl Trio {
    /// A snapshot of a disk whose node runs.
    fn back_up(&mut self, number: usize) -> SimulatedDisk {
        self.seats[number].fs.after_power_cut(&mut self.dice)
    }

    fn restore(&mut self, number: usize, backup: SimulatedDisk) {
        self.cut_power(&[number]);
        self.seats[number].fs = backup;
    }

    fn node(&self, number: usize) -> &Node {
        &self.running(number).node
    }

    /// Waits until each running node has heard how far the disks of all others have come, and has stored that.
    async fn exchange_watermarks(&self) {
        for core in self.all_running().map(|running| running.node.core()) {
            for link in core.peers.members().into_iter().filter_map(|node| core.peers.link(node)) {
                link.ask(Request::default()).await;
            }
            core.restores.store().await.unwrap();
        }
    }

    async fn await_verified(&self, number: usize) {
        eventually("verified replicas", async || !self.node(number).core().restores.is_verifying()).await;
    }

    /// Grants all restarts, until something has happened and no node has anything left to verify.
    async fn await_recovery(&mut self, has_happened: impl Fn(&Self) -> bool) {
        eventually("a recovery", async || {
            for number in 0..self.seats.len() {
                if self.node(number).core().restores.is_halted() {
                    self.grant_restart(number).await;
                }
            }
            has_happened(self) && self.all_running().all(|it| !it.node.core().restores.is_verifying())
        })
        .await;
    }

    /// Restarts a node that has asked for that, as the program does.
    async fn grant_restart(&mut self, number: usize) {
        let cause = timeout(Duration::from_mins(1), self.node(number).fatal().triggered()).await.unwrap();
        assert!(cause.wants_restart, "{cause}");
        self.cut_power(&[number]);
        self.start(&[number]).await;
    }
}

#[tokio::test]
async fn a_restored_node_helps_elect_nobody_who_lacks_what_it_once_acknowledged() {
    let mut trio = Trio::new().await;
    trio.write(3, 0).await;
    trio.await_links().await;
    let leader = trio.leader().await;
    let (restored, behind) = ((leader + 1) % 3, (leader + 2) % 3);
    let backup = trio.back_up(restored);
    let boot = trio.node(restored).boot();
    trio.node(restored).flush().await.unwrap();
    trio.exchange_watermarks().await;
    trio.cut_power(&[behind]);
    trio.write(3, 0).await;
    trio.cut_power(&[leader]);
    trio.restore(restored, backup);

    trio.start(&[behind]).await;
    trio.start(&[restored]).await;
    assert!(trio.node(restored).is_unverified(GROUP) && trio.node(restored).boot() > boot);
    trio.await_links().await;
    assert!(timeout(SILENCE, trio.leader()).await.is_err());

    trio.start(&[leader]).await;
    trio.await_verified(restored).await;
    trio.cut_power(&[leader]);
    trio.write(1, 0).await;
    trio.expect_whole(restored).await;
    trio.expect_whole(behind).await;
}

#[tokio::test]
async fn a_follower_that_lost_its_last_write_catches_up_without_a_rebuild_or_an_election() {
    let mut trio = Trio::new().await;
    trio.write(3, 0).await;
    let leader = trio.leader().await;
    let (follower, other) = ((leader + 1) % 3, (leader + 2) % 3);
    trio.expect_whole(other).await;
    trio.node(follower).flush().await.unwrap();
    let backup = trio.back_up(follower);
    trio.isolate(other);
    trio.without(other, async |trio| trio.write(1, 0).await).await;
    trio.heal();
    trio.restore(follower, backup);
    trio.start(&[follower]).await;
    assert!(trio.node(follower).is_unverified(GROUP));
    trio.await_verified(follower).await;
    trio.expect_whole(follower).await;
    assert_eq!(trio.replica_id(follower).incarnation, 0);
    assert!(trio.running(leader).proposer.as_ref().unwrap().is_current());
}

#[tokio::test]
async fn an_ordinary_power_cut_is_no_restore() {
    let mut trio = Trio::new().await;
    for number in [0, 1, 2, 0] {
        trio.write(3, 100).await;
        trio.await_links().await;
        trio.exchange_watermarks().await;
        trio.cut_power(&[number]);
        trio.start(&[number]).await;
        assert!(!trio.node(number).core().restores.has_seen_a_restore());
    }
}

#[tokio::test]
async fn a_node_that_hears_of_its_restore_only_once_it_runs_asks_to_be_restarted() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    let backup = trio.back_up(2);
    trio.write(3, 0).await;
    trio.expect_whole(2).await;
    trio.await_links().await;
    trio.exchange_watermarks().await;
    trio.restore(2, backup);
    trio.isolate(2);
    trio.start(&[2]).await;
    assert!(!trio.node(2).is_unverified(GROUP));
    trio.heal();
    trio.grant_restart(2).await;
    trio.await_verified(2).await;
    trio.expect_whole(2).await;
}

#[tokio::test]
async fn copies_of_different_ages_carry_on_from_the_newest() {
    let mut trio = Trio::new().await;
    let mut backups = Vec::new();
    for number in 0..3 {
        trio.write(2, 0).await;
        trio.expect_whole(number).await;
        trio.await_links().await;
        trio.exchange_watermarks().await;
        trio.node(number).flush().await.unwrap();
        backups.push(trio.back_up(number));
    }
    trio.write(2, 0).await;
    trio.kept.truncate(6);
    for (number, backup) in backups.into_iter().enumerate() {
        trio.restore(number, backup);
    }
    trio.start(&[2]).await;
    trio.start(&[0, 1]).await;
    trio.write(1, 0).await;
    for number in 0..3 {
        trio.await_verified(number).await;
        trio.expect_whole(number).await;
    }
}

/// Two nodes go back to the same moment and serve, while the third, which has more, is down.
async fn fork() -> Trio {
    let mut trio = Trio::new().await;
    trio.write(2, 0).await;
    trio.checkpoint().await;
    trio.cut_power(&[0, 1, 2]);
    let backups = [0, 1].map(|number| trio.back_up(number));
    trio.start(&[0, 1, 2]).await;
    trio.write(5, 0).await;
    trio.expect_whole(2).await;
    let mut proposer = trio.running(trio.root_leader().await).root.lead().unwrap();
    assert!(proposer.propose(b"keep", vec!["lost".into()]).await.await);
    drop(proposer);
    let is_committed = |stored: &GroupIndex| stored.entries.len() > 2 && stored.committed == stored.last_entry();
    eventually("a commit", async || trio.node(2).core().log.inspect(GroupId::ROOT, is_committed).unwrap()).await;
    trio.node(2).flush().await.unwrap();
    trio.cut_power(&[2]);
    trio.kept.truncate(2);
    for (number, backup) in backups.into_iter().enumerate() {
        trio.restore(number, backup);
    }
    trio.start(&[0, 1]).await;
    trio.write(3, 1).await;
    trio
}

#[tokio::test]
async fn what_a_restored_majority_has_committed_outranks_a_newer_copy_that_comes_late() {
    for is_purged in [false, true] {
        let mut trio = fork().await;
        if is_purged {
            trio.checkpoint().await;
        }
        trio.start(&[2]).await;
        let is_rebuilt = |trio: &Trio| trio.seats[2].fs.list().unwrap().iter().any(|it| it.starts_with("diverged-"));
        trio.await_recovery(is_rebuilt).await;
        trio.write(1, 0).await;
        for number in 0..3 {
            trio.expect_whole(number).await;
        }
    }
}

/// Its copy makes it the only voter, so nothing but the others can keep it from going on alone.
#[tokio::test]
async fn a_copy_from_before_the_cluster_grew_overrules_nobody() {
    for is_cut_off in [false, true] {
        let mut trio = Trio::of(1).await;
        trio.write(1, 0).await;
        let backup = trio.back_up(0);
        let all = [0, trio.join().await, trio.join().await];
        trio.await_move(1, &all.map(|number| trio.id(number)), &all).await;
        eventually("three voters", async || trio.node(1).view().borrow().voters().count() == 3).await;
        trio.write(2, 0).await;
        trio.exchange_watermarks().await;
        trio.restore(0, backup);
        trio.write(2, 0).await;
        trio.root_leader().await;
        if is_cut_off {
            trio.isolate(0);
            trio.start(&[0]).await;
            eventually("a lead of its own", async || trio.running(0).root.lead().is_some()).await;
            trio.heal();
        } else {
            trio.start(&[0]).await;
            assert!(trio.node(0).is_unverified(GROUP));
        }
        trio.await_recovery(|trio| trio.node(0).core().restores.has_seen_a_restore()).await;
        for number in all {
            trio.expect_whole(number).await;
        }
    }
}

#[tokio::test]
async fn a_node_that_was_down_tells_of_a_restore_that_it_has_only_heard_of() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    trio.cut_power(&[1]);
    let backup = trio.back_up(0);
    trio.write(3, 0).await;
    trio.exchange_watermarks().await;
    trio.restore(0, backup);
    trio.start(&[1]).await;
    trio.cut(0, 2);
    trio.cut(2, 0);
    trio.start(&[0]).await;
    assert!(trio.node(0).is_unverified(GROUP));
}
