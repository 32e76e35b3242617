//! Groups that change their members and their leaders.

use bytes::Bytes;
use openraft::EntryPayload;

use super::{GROUP, Journal, Trio, eventually};
use crate::group::Charge;
use crate::{NodeId, ReplicaId, TargetMembers};

impl Trio {
    pub(super) fn id(&self, number: usize) -> NodeId {
        self.running(number).node.id()
    }

    /// Tells every running node.
    fn set_target_members(&self, epoch: u64, nodes: &[NodeId]) {
        self.all_running().for_each(|it| it.group.set_target_members(TargetMembers { epoch, nodes: nodes.to_vec() }));
    }

    async fn settle(&self, epoch: u64, numbers: &[usize]) {
        self.await_move(epoch, &numbers.iter().map(|&number| self.id(number)).collect::<Vec<_>>(), numbers).await;
    }

    /// Aims the group at `nodes`, and waits until the replicas in the numbered seats are there.
    pub(super) async fn await_move(&self, epoch: u64, nodes: &[NodeId], numbers: &[usize]) {
        self.set_target_members(epoch, nodes);
        for &number in numbers {
            eventually("the move to end", async || self.running(number).group.settled() == Some(epoch)).await;
            self.expect_whole(number).await;
        }
    }

    pub(super) fn replica_id(&self, number: usize) -> ReplicaId {
        self.running(number).node.core().replica(GROUP).unwrap().id
    }

    /// Commits a body to keep while the lead may change hands, which leaves a write in doubt until the next.
    pub(super) async fn write_through_hand_overs(&mut self) {
        let body = Bytes::from(format!("body {}", self.kept.len()).repeat(50));
        loop {
            let leader = self.leader().await;
            let running = self.seats[leader].running.as_mut().unwrap();
            if !running.proposer.as_mut().unwrap().propose(b"waste", Vec::new()).await.await {
                continue;
            }
            if running.journal.kept.lock().len() > self.kept.len() || self.propose(leader, body.clone()).await.await {
                return self.kept.push(body);
            }
        }
    }

    pub(super) async fn lead_from(&mut self, number: usize) {
        let heir = self.id(number);
        eventually("a hand-over", async || {
            let leader = self.leader().await;
            self.running(leader).group.transfer_leadership(heir).await;
            leader == number
        })
        .await;
    }
}

#[tokio::test]
async fn a_group_moves_off_its_leader_by_snapshot_shrinks_to_one_and_grows_again() {
    let mut trio = Trio::new().await;
    trio.write(20, 0).await;
    trio.checkpoint().await;
    let (spare, leader) = (trio.join().await, trio.leader().await);

    trio.settle(1, &[(leader + 1) % 3, (leader + 2) % 3, spare]).await;
    assert_ne!(trio.leader().await, leader);
    trio.write(5, 0).await;
    trio.settle(2, &[spare]).await;
    trio.write(5, 0).await;
    trio.settle(3, &[0, 1, 2]).await;

    trio.cut_power(&[spare]);
    trio.write(5, 0).await;
    let leader = trio.leader().await;
    let is_level = |it: &crate::MemberProgress| it.voter && it.lag == Some(0);
    eventually("no lag", async || trio.running(leader).group.replicas().iter().filter(|it| is_level(it)).count() == 3)
        .await;
}

#[tokio::test]
async fn a_node_that_returns_to_a_group_has_a_new_name_whether_or_not_it_kept_its_replica() {
    let mut trio = Trio::new().await;
    trio.write(5, 0).await;
    let before = [1, 2].map(|number| trio.replica_id(number));
    trio.settle(1, &[0]).await;
    let running = trio.seats[2].running.as_mut().unwrap();
    running.node.remove(GROUP).await;
    running.journal = Journal::default();
    running.group = running.node.open(GROUP, &[], Box::new(running.journal.clone())).await.unwrap();
    trio.write(5, 0).await;

    trio.settle(2, &[0, 1, 2]).await;

    assert!(trio.replica_id(1) > before[0] && trio.replica_id(2) > before[1]);
    trio.cut_power(&[0]);
    trio.write(1, 0).await;
}

#[tokio::test]
async fn a_move_outlasts_its_leader_and_is_called_off_when_its_target_dies() {
    let mut trio = Trio::new().await;
    trio.write(5, 0).await;
    let spare = trio.join().await;
    let target = [trio.id(0), trio.id(1), trio.id(spare)];
    trio.lead_from(2).await;
    // The spare can ask to be taken in, but can store nothing.
    trio.seats[spare].fs.fail_from_step(0);
    trio.set_target_members(1, &target);
    eventually("a learner", async || trio.running(0).group.replicas().iter().any(|it| !it.voter)).await;
    trio.cut_power(&[2, spare]);
    trio.write(5, 0).await;
    assert_eq!(trio.running(0).group.replicas().iter().filter(|it| it.voter).count(), 3);

    trio.start(&[2]).await;
    trio.settle(2, &[0, 1, 2]).await;

    trio.start(&[spare]).await;
    trio.lead_from(2).await;
    trio.set_target_members(3, &target);
    eventually("a start", async || trio.running(0).group.replicas().iter().any(|it| it.node == target[2])).await;
    trio.cut_power(&[2]);
    trio.settle(3, &[0, 1, spare]).await;
}

#[tokio::test]
async fn members_that_leave_and_return_while_their_leader_is_cut_off_lose_nothing() {
    let mut trio = Trio::new().await;
    trio.join().await;
    for (epoch, goal) in (1..).zip([[0, 1, 3], [1, 2, 3], [0, 2, 3], [0, 1, 2]]) {
        trio.write(2, 0).await;
        let leader = trio.leader().await;
        trio.set_target_members(epoch, &goal.map(|number| trio.id(number)));
        let has_grown = || trio.running(leader).group.replicas().len() > 3;
        let has_ended = || trio.running(goal[0]).group.settled() == Some(epoch);
        eventually("the move to begin", async || has_grown() || has_ended()).await;
        trio.isolate(leader);
        trio.without(leader, Trio::write_through_hand_overs).await;
        trio.heal();
        trio.settle(epoch, &goal).await;
        // As a node does once the move is reported.
        let left = trio.seats[6 - goal.iter().sum::<usize>()].running.as_mut().unwrap();
        left.node.remove(GROUP).await;
        left.journal = Journal::default();
        left.group = left.node.open(GROUP, &[], Box::new(left.journal.clone())).await.unwrap();
    }
}

/// It has the longest log, and the others are no majority of the old voters without it.
#[tokio::test]
async fn a_voter_that_alone_has_heard_of_its_demotion_keeps_its_group_going() {
    let mut trio = Trio::new().await;
    let demoted = trio.join().await;
    trio.settle(1, &[0, 1, 2, demoted]).await;
    trio.lead_from(0).await;
    trio.write(1, 0).await;
    let (leader, id) = (trio.running(0).node.core().replica(GROUP).unwrap(), trio.replica_id(demoted));
    let next = Charge::take(&leader).await.unwrap().members.with_learner(id);
    trio.cut_power(&[1, 2]);
    let voters = || trio.running(demoted).node.core().replica(GROUP).unwrap().voters();
    tokio::select! {
        _ = leader.raft.append_membership(next.into(), EntryPayload::Blank, []) => panic!("the change was answered"),
        () = eventually("the demotion to arrive", async || !voters().contains(&id)) => {}
    }
    trio.cut_power(&[0]);
    trio.start(&[1, 2]).await;
    trio.write_through_hand_overs().await;
    trio.expect_whole(demoted).await;
}

#[tokio::test]
async fn a_leader_that_has_missed_an_aim_does_not_undo_it() {
    let mut trio = Trio::new().await;
    let spare = trio.join().await;
    trio.settle(1, &[0, 1, spare]).await;
    trio.cut_power(&[0]);
    trio.start(&[0]).await;
    trio.lead_from(0).await;

    // It goes by the founders, and so does the one that has left, which asks to be taken back.
    trio.running(2).node.remove(GROUP).await;
    let founders = [0, 1, 2].map(|number| trio.id(number));
    let returned = trio.running(2).node.open(GROUP, &[], Box::new(Journal::default())).await.unwrap();
    let rejoin = warren_proto::peer::Rejoin { incarnation: trio.replica_id(2).incarnation, blank: true };
    let leader = trio.running(0).node.core().replica(GROUP).unwrap();
    assert_eq!(crate::group::admit(&leader, founders[2], rejoin).await, None);

    trio.write(5, 0).await;
    assert!(returned.replicas().is_empty());
    trio.settle(1, &[0, 1, spare]).await;
}

#[tokio::test]
async fn a_leadership_goes_to_the_named_node_and_the_group_recovers_if_that_never_takes_it() {
    let mut trio = Trio::new().await;
    for heir in [0, 1, 2] {
        trio.lead_from(heir).await;
        trio.write(1, 0).await;
        assert!(trio.running(heir).node.led().contains(&GROUP));
    }
    trio.expect_whole(0).await;
    let heir = trio.running(0).node.core().replica(GROUP).unwrap();
    let leader = trio.running(2).node.core().replica(GROUP).unwrap();
    eventually("the heir to be level", async || leader.followers().contains(&(heir.id, leader.last_index()))).await;
    heir.close().await;

    assert!(!trio.running(2).group.transfer_leadership(trio.id(0)).await);

    trio.seats[2].running.as_mut().unwrap().proposer = None;
    trio.write(1, 0).await;
}
