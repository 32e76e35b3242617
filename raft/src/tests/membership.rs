//! Nodes that join, move and are removed.

use super::{TestCluster, eventually, new_port};
use crate::fs::FileSystem;
use crate::testing::SimulatedDisk;
use crate::{REMOVED_FILE, StartError, View};

impl TestCluster {
    async fn await_views(&self, what: &str, holds: impl Fn(&View) -> bool) {
        eventually(what, async || self.all_running().all(|running| holds(&running.node.view().borrow()))).await;
    }

    async fn await_leases(&self) {
        eventually("leases", async || self.all_running().all(|running| running.node.has_lease())).await;
    }

    pub(super) async fn root_leader(&self) -> usize {
        let leads = |slot: &super::TestSlot| slot.running.as_ref().is_some_and(|running| running.root.lead().is_some());
        let mut leader = None;
        eventually("a leader of the root group", async || {
            leader = self.slots.iter().position(leads);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// Commits an entry to the root group, and waits until every node has applied it or lost its lease.
    async fn await_applied_everywhere(&self) -> u64 {
        let leader = self.running(self.root_leader().await);
        assert!(leader.root.lead().unwrap().propose(b"change", Vec::new()).await.await);
        let index = leader.node.context().lease.borrow().applied().unwrap();
        leader.node.await_applied_everywhere(index).await;
        index
    }
}

#[tokio::test]
async fn five_of_six_vote_and_a_change_reaches_all_that_hold_a_lease() {
    let mut cluster = TestCluster::new().await;
    let joiners = [[0], [1], [2]].map(|peers| cluster.add(&peers));
    cluster.start(&joiners).await;
    cluster.await_links().await;
    cluster.await_views("five voters", |view| view.members().count() == 6 && view.voters().count() == 5).await;
    cluster.await_leases().await;

    let index = cluster.await_applied_everywhere().await;

    for node in cluster.all_running().map(|running| &running.node) {
        assert!(!node.has_lease() || node.context().lease.borrow().has_applied(index));
    }
    cluster.cut_power(&[0, 1]);
    cluster.await_applied_everywhere().await;
}

#[tokio::test]
async fn members_find_each_other_when_all_but_one_listed_address_have_changed_hands() {
    let mut cluster = TestCluster::new().await;
    let extras = [cluster.join().await, cluster.join().await];
    cluster.cut_power(&[0, 1, 2, extras[0], extras[1]]);
    let first = std::mem::replace(&mut cluster.slots[0].port, new_port());
    let second = std::mem::replace(&mut cluster.slots[1].port, first);
    cluster.slots[extras[0]].port = second;
    for number in [2, extras[1]] {
        cluster.slots[number].port = new_port();
    }
    cluster.slots.iter_mut().for_each(|slot| slot.peers = vec![0]);

    cluster.start(&[0, 1, 2, extras[0], extras[1]]).await;

    cluster.await_links().await;
    // The links came up one by one, so the group may still be moving to the node that was best connected meanwhile.
    cluster.write_despite_leader_changes().await;
}

#[tokio::test]
async fn a_wiped_node_succeeds_its_old_self_which_is_turned_away_once_removed() {
    let mut cluster = TestCluster::new().await;
    cluster.await_links().await;
    let old = cluster.id(2);
    cluster.cut_power(&[2]);
    let old_disk = std::mem::take(&mut cluster.slots[2].fs);
    cluster.start(&[2]).await;
    let new = cluster.id(2);
    let has_succeeded = |view: &View| view.successor_of(old) == Some(new) && view.voters().all(|voter| voter != old);
    cluster.await_views("the succession", has_succeeded).await;

    assert!(cluster.running(2).node.remove_node(old).await);

    let old_node = cluster.add(&[0]);
    cluster.slots[old_node].fs = old_disk;
    let running = cluster.try_start(old_node).await.unwrap();
    assert_eq!(running.node.fatal().triggered().await.to_string(), StartError::Removed.to_string());
    assert!(!running.node.has_lease() && cluster.slots[old_node].fs.list().unwrap().contains(&REMOVED_FILE.to_owned()));
    drop(running);
    assert!(matches!(cluster.try_start(old_node).await, Err(StartError::Removed)));
    cluster.await_views("three voters", |view| view.members().count() == 3 && view.voters().count() == 3).await;
}

#[tokio::test]
async fn a_node_with_the_name_of_one_that_runs_is_refused() {
    let mut cluster = TestCluster::new().await;
    let duplicate = cluster.add(&[0]);
    cluster.slots[duplicate].name = "n1".to_owned();
    assert!(matches!(cluster.try_start(duplicate).await, Err(StartError::NameTaken(name)) if name == "n1"));
    assert_eq!(cluster.running(0).node.view().borrow().members().count(), 3);
}

#[tokio::test]
async fn a_learner_votes_before_one_of_three_voters_is_removed() {
    let mut cluster = TestCluster::new().await;
    let learner = cluster.join().await;
    cluster.await_links().await;
    let leader = cluster.running(cluster.root_leader().await).node.context();
    let voters = || leader.peers.with_view(|view| view.voters().collect::<Vec<_>>());
    let leaving = voters().into_iter().find(|&voter| voter != leader.id).unwrap();

    crate::membership::remove_as_leader(leader, leaving).await.unwrap();

    assert!(voters().len() == 3 && voters().contains(&cluster.id(learner)), "{:?}", voters());
}

#[tokio::test]
async fn the_leader_can_be_removed_but_nobody_without_a_quorum() {
    let mut cluster = TestCluster::new().await;
    cluster.await_links().await;
    let leader = cluster.root_leader().await;
    let pending = (leader + 1) % 3;
    let other = (leader + 2) % 3;

    assert!(cluster.running(pending).node.remove_node(cluster.id(leader)).await);

    eventually("it to hear", async || cluster.running(leader).node.is_removed()).await;
    cluster.cut_power(&[leader]);
    cluster.await_applied_everywhere().await;
    let last = cluster.root_leader().await;
    let gone = cluster.root_leader().await ^ pending ^ other;
    let id = cluster.id(gone);
    cluster.cut_power(&[gone]);
    cluster.await_views("it to be missed", |view| !view.is_up(id)).await;
    assert!(crate::membership::remove_as_leader(cluster.running(last).node.context(), id).await.is_err());
}

#[tokio::test]
async fn initial_members_that_are_all_wiped_hear_from_the_members_that_they_do_not_list() {
    let mut cluster = TestCluster::new().await;
    let extra = cluster.join().await;
    cluster.cut_power(&[0, 1, 2]);
    cluster.slots[..3].iter_mut().for_each(|slot| slot.fs = SimulatedDisk::default());

    let starts = futures_util::future::join_all([0, 1, 2].map(|number| cluster.try_start(number)));

    assert!(
        tokio::time::timeout(std::time::Duration::from_secs(3), starts).await.is_err(),
        "they bootstrapped a cluster"
    );
    assert_eq!(cluster.running(extra).node.view().borrow().members().count(), 4);
}

#[tokio::test]
async fn a_node_that_stops_transfers_the_root_group_and_holds_up_no_change() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    cluster.await_links().await;
    cluster.await_applied_everywhere().await;
    cluster.await_leases().await;
    let leader = cluster.root_leader().await;
    let stopping = cluster.slots[leader].running.take().unwrap();

    stopping.node.stop().await;

    assert!(!stopping.node.has_lease());
    let id = stopping.node.id();
    let mut others = cluster.all_running();
    assert!(
        cluster.all_running().all(|running| running.node.context().peers.grants_left().any(|grant| grant == (id.0, 0)))
    );
    assert!(others.any(|running| running.root.leader() == Some(running.node.id())));
}
