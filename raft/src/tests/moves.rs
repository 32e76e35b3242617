//! Groups that change their members and their leaders.

use bytes::Bytes;
use openraft::EntryPayload;

use super::{GROUP, TestCluster, TestMachine, eventually};
use crate::group::MemberChangeGuard;
use crate::{NodeId, ReplicaId, TargetMembers};

impl TestCluster {
    pub(super) fn id(&self, number: usize) -> NodeId {
        self.running(number).node.id()
    }

    /// Tells every running node.
    fn set_target_members(&self, epoch: u64, nodes: &[NodeId]) {
        self.all_running()
            .for_each(|running| running.group.set_target_members(TargetMembers { epoch, nodes: nodes.to_vec() }));
    }

    async fn settle(&self, epoch: u64, numbers: &[usize]) {
        self.await_move(epoch, &numbers.iter().map(|&number| self.id(number)).collect::<Vec<_>>(), numbers).await;
    }

    /// Sets the group's target members to `nodes`, and waits until the replicas in the numbered slots have settled.
    pub(super) async fn await_move(&self, epoch: u64, nodes: &[NodeId], numbers: &[usize]) {
        self.set_target_members(epoch, nodes);
        for &number in numbers {
            eventually("the move to end", async || self.running(number).group.settled() == Some(epoch)).await;
            self.expect_whole(number).await;
        }
    }

    pub(super) fn replica_id(&self, number: usize) -> ReplicaId {
        self.running(number).node.context().replica(GROUP).unwrap().id
    }

    /// Commits a body to keep while the leader may change. A write that was in doubt is repeated only if it was lost.
    pub(super) async fn write_despite_leader_changes(&mut self) {
        let body = Bytes::from(format!("body {}", self.kept.len()).repeat(50));
        loop {
            let leader = self.leader().await;
            let running = self.slots[leader].running.as_mut().unwrap();
            if !running.proposer.as_mut().unwrap().propose(b"waste", Vec::new()).await.await {
                continue;
            }
            if running.machine.kept.lock().len() > self.kept.len() || self.propose(leader, body.clone()).await.await {
                return self.kept.push(body);
            }
        }
    }

    pub(super) async fn lead_from(&mut self, number: usize) {
        let transferee = self.id(number);
        eventually("a transfer of the leadership", async || {
            let leader = self.leader().await;
            self.running(leader).group.transfer_leadership(transferee).await;
            leader == number
        })
        .await;
    }
}

#[tokio::test]
async fn a_group_moves_off_its_leader_by_snapshot_shrinks_to_one_and_grows_again() {
    let mut cluster = TestCluster::new().await;
    cluster.write(20, 0).await;
    cluster.checkpoint().await;
    let spare = cluster.join().await;
    let leader = cluster.leader().await;

    cluster.settle(1, &[(leader + 1) % 3, (leader + 2) % 3, spare]).await;
    assert_ne!(cluster.leader().await, leader);
    cluster.write(5, 0).await;
    cluster.settle(2, &[spare]).await;
    cluster.write(5, 0).await;
    cluster.settle(3, &[0, 1, 2]).await;

    cluster.cut_power(&[spare]);
    cluster.write(5, 0).await;
    let leader = cluster.leader().await;
    let is_level = |member: &crate::MemberProgress| member.voter && member.lag == Some(0);
    eventually("no lag", async || {
        cluster.running(leader).group.replicas().iter().filter(|member| is_level(member)).count() == 3
    })
    .await;
}

#[tokio::test]
async fn a_node_that_returns_to_a_group_has_a_new_replica_id_whether_or_not_it_kept_its_replica() {
    let mut cluster = TestCluster::new().await;
    cluster.write(5, 0).await;
    let before = [1, 2].map(|number| cluster.replica_id(number));
    cluster.settle(1, &[0]).await;
    let running = cluster.slots[2].running.as_mut().unwrap();
    running.node.remove(GROUP).await;
    running.machine = TestMachine::default();
    running.group = running.node.open(GROUP, &[], Box::new(running.machine.clone())).await.unwrap();
    cluster.write(5, 0).await;

    cluster.settle(2, &[0, 1, 2]).await;

    assert!(cluster.replica_id(1) > before[0] && cluster.replica_id(2) > before[1]);
    cluster.cut_power(&[0]);
    cluster.write(1, 0).await;
}

#[tokio::test]
async fn a_move_outlasts_its_leader_and_is_called_off_when_its_target_dies() {
    let mut cluster = TestCluster::new().await;
    cluster.write(5, 0).await;
    let spare = cluster.join().await;
    let target = [cluster.id(0), cluster.id(1), cluster.id(spare)];
    cluster.lead_from(2).await;
    // The spare can ask to join, but can store nothing.
    cluster.slots[spare].fs.fail_from_step(0);
    cluster.set_target_members(1, &target);
    eventually("a learner", async || cluster.running(0).group.replicas().iter().any(|member| !member.voter)).await;
    cluster.cut_power(&[2, spare]);
    cluster.write(5, 0).await;
    assert_eq!(cluster.running(0).group.replicas().iter().filter(|member| member.voter).count(), 3);

    cluster.start(&[2]).await;
    cluster.settle(2, &[0, 1, 2]).await;

    cluster.start(&[spare]).await;
    cluster.lead_from(2).await;
    cluster.set_target_members(3, &target);
    eventually("a start", async || cluster.running(0).group.replicas().iter().any(|member| member.node == target[2]))
        .await;
    cluster.cut_power(&[2]);
    cluster.settle(3, &[0, 1, spare]).await;
}

#[tokio::test]
async fn members_that_leave_and_return_while_their_leader_is_cut_off_lose_nothing() {
    let mut cluster = TestCluster::new().await;
    cluster.join().await;
    for (epoch, goal) in (1..).zip([[0, 1, 3], [1, 2, 3], [0, 2, 3], [0, 1, 2]]) {
        cluster.write(2, 0).await;
        let leader = cluster.leader().await;
        cluster.set_target_members(epoch, &goal.map(|number| cluster.id(number)));
        let has_grown = || cluster.running(leader).group.replicas().len() > 3;
        let has_ended = || cluster.running(goal[0]).group.settled() == Some(epoch);
        eventually("the move to begin", async || has_grown() || has_ended()).await;
        cluster.isolate(leader);
        cluster.without(leader, TestCluster::write_despite_leader_changes).await;
        cluster.heal();
        cluster.settle(epoch, &goal).await;
        // The node that has left removes its replica, as it would once the move is reported.
        let left = cluster.slots[6 - goal.iter().sum::<usize>()].running.as_mut().unwrap();
        left.node.remove(GROUP).await;
        left.machine = TestMachine::default();
        left.group = left.node.open(GROUP, &[], Box::new(left.machine.clone())).await.unwrap();
    }
}

/// The demoted voter has the longest log, and the others are no majority of the old voters without it.
#[tokio::test]
async fn a_voter_that_alone_has_heard_of_its_demotion_keeps_its_group_going() {
    let mut cluster = TestCluster::new().await;
    let demoted = cluster.join().await;
    cluster.settle(1, &[0, 1, 2, demoted]).await;
    cluster.lead_from(0).await;
    cluster.write(1, 0).await;
    let leader = cluster.running(0).node.context().replica(GROUP).unwrap();
    let id = cluster.replica_id(demoted);
    let next = MemberChangeGuard::take(&leader).await.unwrap().members.with_learner(id);
    cluster.cut_power(&[1, 2]);
    let voters = || cluster.running(demoted).node.context().replica(GROUP).unwrap().voters();
    tokio::select! {
        _ = leader.raft.append_membership(next.into(), EntryPayload::Blank, []) => panic!("the change was answered"),
        () = eventually("the demotion to arrive", async || !voters().contains(&id)) => {}
    }
    cluster.cut_power(&[0]);
    cluster.start(&[1, 2]).await;
    cluster.write_despite_leader_changes().await;
    cluster.expect_whole(demoted).await;
}

#[tokio::test]
async fn a_leader_that_has_missed_new_target_members_does_not_undo_the_move() {
    let mut cluster = TestCluster::new().await;
    let spare = cluster.join().await;
    cluster.settle(1, &[0, 1, spare]).await;
    cluster.cut_power(&[0]);
    cluster.start(&[0]).await;
    cluster.lead_from(0).await;

    // The restarted leader's target is the initial members. So is that of the node that has left, which asks to rejoin.
    cluster.running(2).node.remove(GROUP).await;
    let initial_members = [0, 1, 2].map(|number| cluster.id(number));
    let returned = cluster.running(2).node.open(GROUP, &[], Box::new(TestMachine::default())).await.unwrap();
    let rejoin = warren_proto::peer::Rejoin { incarnation: cluster.replica_id(2).incarnation, blank: true };
    let leader = cluster.running(0).node.context().replica(GROUP).unwrap();
    assert_eq!(crate::group::answer_rejoin(&leader, initial_members[2], rejoin).await, None);

    cluster.write(5, 0).await;
    assert!(returned.replicas().is_empty());
    cluster.settle(1, &[0, 1, spare]).await;
}

#[tokio::test]
async fn a_leadership_goes_to_the_named_node_and_the_group_recovers_if_that_never_takes_it() {
    let mut cluster = TestCluster::new().await;
    for transferee in [0, 1, 2] {
        cluster.lead_from(transferee).await;
        cluster.write(1, 0).await;
        assert!(cluster.running(transferee).node.led().contains(&GROUP));
    }
    cluster.expect_whole(0).await;
    let transferee = cluster.running(0).node.context().replica(GROUP).unwrap();
    let leader = cluster.running(2).node.context().replica(GROUP).unwrap();
    eventually("the transferee to be level", async || {
        leader.followers().contains(&(transferee.id, leader.last_index()))
    })
    .await;
    transferee.close().await;

    assert!(!cluster.running(2).group.transfer_leadership(cluster.id(0)).await);

    cluster.slots[2].running.as_mut().unwrap().proposer = None;
    cluster.write(1, 0).await;
}
