//! Nodes that join, move and are removed.

use super::{Trio, eventually, new_port};
use crate::fs::FileSystem;
use crate::fs::simulated::SimulatedDisk;
use crate::{REMOVED_FILE, StartError, View};

impl Trio {
    async fn await_views(&self, what: &str, holds: impl Fn(&View) -> bool) {
        eventually(what, async || self.all_running().all(|it| holds(&it.node.view().borrow()))).await;
    }

    async fn await_leases(&self) {
        eventually("leases", async || self.all_running().all(|it| it.node.has_lease())).await;
    }

    pub(super) async fn root_leader(&self) -> usize {
        let leads = |seat: &super::Seat| seat.running.as_ref().is_some_and(|it| it.root.lead().is_some());
        let mut leader = None;
        eventually("a leader of the root group", async || {
            leader = self.seats.iter().position(leads);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// Commits an entry to the root group, and spreads it.
    async fn await_applied_everywhere(&self) -> u64 {
        let leader = self.running(self.root_leader().await);
        assert!(leader.root.lead().unwrap().propose(b"change", Vec::new()).await.await);
        let index = leader.node.core().lease.borrow().applied().unwrap();
        leader.node.await_applied_everywhere(index).await;
        index
    }
}

#[tokio::test]
async fn five_of_six_vote_and_a_change_reaches_all_that_hold_a_lease() {
    let mut trio = Trio::new().await;
    let joiners = [[0], [1], [2]].map(|peers| trio.add(&peers));
    trio.start(&joiners).await;
    trio.await_links().await;
    trio.await_views("five voters", |view| view.members().count() == 6 && view.voters().count() == 5).await;
    trio.await_leases().await;

    let index = trio.await_applied_everywhere().await;

    for node in trio.all_running().map(|it| &it.node) {
        assert!(!node.has_lease() || node.core().lease.borrow().has_applied(index));
    }
    trio.cut_power(&[0, 1]);
    trio.await_applied_everywhere().await;
}

#[tokio::test]
async fn members_find_each_other_when_all_but_one_listed_address_have_changed_hands() {
    let mut trio = Trio::new().await;
    let extras = [trio.join().await, trio.join().await];
    trio.cut_power(&[0, 1, 2, extras[0], extras[1]]);
    let first = std::mem::replace(&mut trio.seats[0].port, new_port());
    let second = std::mem::replace(&mut trio.seats[1].port, first);
    trio.seats[extras[0]].port = second;
    for number in [2, extras[1]] {
        trio.seats[number].port = new_port();
    }
    trio.seats.iter_mut().for_each(|seat| seat.peers = vec![0]);

    trio.start(&[0, 1, 2, extras[0], extras[1]]).await;

    trio.await_links().await;
    trio.write(1, 0).await;
}

#[tokio::test]
async fn a_wiped_node_succeeds_its_old_self_which_is_turned_away_once_removed() {
    let mut trio = Trio::new().await;
    trio.await_links().await;
    let old = trio.id(2);
    trio.cut_power(&[2]);
    let old_disk = std::mem::take(&mut trio.seats[2].fs);
    trio.start(&[2]).await;
    let new = trio.id(2);
    let has_succeeded = |view: &View| view.successor_of(old) == Some(new) && view.voters().all(|voter| voter != old);
    trio.await_views("the succession", has_succeeded).await;

    assert!(trio.running(2).node.remove_node(old).await);

    let ghost = trio.add(&[0]);
    trio.seats[ghost].fs = old_disk;
    let running = trio.try_start(ghost).await.unwrap();
    assert_eq!(running.node.fatal().triggered().await.to_string(), StartError::Removed.to_string());
    assert!(!running.node.has_lease() && trio.seats[ghost].fs.list().unwrap().contains(&REMOVED_FILE.to_owned()));
    drop(running);
    assert!(matches!(trio.try_start(ghost).await, Err(StartError::Removed)));
    trio.await_views("three voters", |view| view.members().count() == 3 && view.voters().count() == 3).await;
}

#[tokio::test]
async fn a_node_with_the_name_of_one_that_runs_is_refused() {
    let mut trio = Trio::new().await;
    let twin = trio.add(&[0]);
    trio.seats[twin].name = "n1".to_owned();
    assert!(matches!(trio.try_start(twin).await, Err(StartError::NameTaken(name)) if name == "n1"));
    assert_eq!(trio.running(0).node.view().borrow().members().count(), 3);
}

#[tokio::test]
async fn the_leader_can_be_removed_but_nobody_without_a_quorum() {
    let mut trio = Trio::new().await;
    trio.await_links().await;
    let leader = trio.root_leader().await;
    let (asker, other) = ((leader + 1) % 3, (leader + 2) % 3);

    assert!(trio.running(asker).node.remove_node(trio.id(leader)).await);

    eventually("it to hear", async || trio.running(leader).node.is_removed()).await;
    trio.cut_power(&[leader]);
    trio.await_applied_everywhere().await;
    let (last, gone) = (trio.root_leader().await, trio.root_leader().await ^ asker ^ other);
    let id = trio.id(gone);
    trio.cut_power(&[gone]);
    trio.await_views("it to be missed", |view| !view.is_up(id)).await;
    assert_eq!(crate::roster::strike(trio.running(last).node.core(), id).await, None);
}

#[tokio::test]
async fn founders_that_are_all_wiped_hear_from_the_members_that_they_do_not_list() {
    let mut trio = Trio::new().await;
    let extra = trio.join().await;
    trio.cut_power(&[0, 1, 2]);
    trio.seats[..3].iter_mut().for_each(|seat| seat.fs = SimulatedDisk::default());

    let starts = futures_util::future::join_all([0, 1, 2].map(|number| trio.try_start(number)));

    assert!(tokio::time::timeout(std::time::Duration::from_secs(3), starts).await.is_err(), "they founded a cluster");
    assert_eq!(trio.running(extra).node.view().borrow().members().count(), 4);
}

#[tokio::test]
async fn a_node_that_stops_hands_the_root_group_over_and_holds_up_no_change() {
    let mut trio = Trio::new().await;
    trio.write(1, 0).await;
    trio.await_links().await;
    trio.await_applied_everywhere().await;
    trio.await_leases().await;
    let leader = trio.root_leader().await;
    let stopping = trio.seats[leader].running.take().unwrap();

    stopping.node.stop().await;

    assert!(!stopping.node.has_lease());
    let (id, mut others) = (stopping.node.id(), trio.all_running());
    assert!(trio.all_running().all(|it| it.node.core().peers.grants_left().any(|grant| grant == (id.0, 0))));
    assert!(others.any(|it| it.root.leader() == Some(it.node.id())));
}
