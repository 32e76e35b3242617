//! Links that have more to carry than they can, and followers that cannot take it.

use bytes::Bytes;
use futures_util::FutureExt;
use warren_proto::peer::{Request, request};

use super::{GROUP, TestCluster, TestMachine, eventually};
use crate::{GroupId, Member, PeerMessage};

const MIB: usize = 1 << 20;

impl TestCluster {
    async fn slow() -> Self {
        let mut cluster = Self::new().await;
        cluster.write(1, 0).await;
        cluster.await_links().await;
        cluster.traffic.lock().bytes_per_s = Some(2 << 20);
        cluster
    }

    /// Waits until `to` has had all that `from` has queued for it in the group.
    async fn flush_link(&self, from: usize, to: usize, group: GroupId) {
        let link = self.running(from).node.context().peers.link(self.id(to)).unwrap();
        let kind = Some(request::Kind::AwaitIndex(0));
        link.call(Request { group: group.0, kind, ..Request::default() }).await.unwrap();
    }
}

fn message(name: &'static str, bytes: usize) -> PeerMessage {
    PeerMessage { head: name.into(), bodies: vec![vec![0; bytes].into()] }
}

#[tokio::test]
async fn a_small_message_passes_a_large_one_in_transit_unless_both_are_of_one_group() {
    let cluster = TestCluster::slow().await;
    let sender = &cluster.running(0).node;
    let messages = &cluster.running(1).messages;
    let before = cluster.bytes_sent_to(1);
    sender.send(cluster.id(1), GroupId(1), message("large", 4 * MIB));
    eventually("the large message to be begun", async || cluster.bytes_sent_to(1) > before + MIB / 8).await;
    sender.send(cluster.id(1), GroupId(1), message("of its group", 10));
    sender.send(cluster.id(1), GroupId(2), message("of another", 10));
    eventually("all messages", async || messages.lock().len() == 3).await;
    assert!(*messages.lock() == [message("of another", 10), message("large", 4 * MIB), message("of its group", 10)]);
}

#[tokio::test]
async fn a_large_entry_is_sent_once_and_all_nodes_know_meanwhile_that_it_is_in_transit() {
    let mut cluster = TestCluster::slow().await;
    let leader = cluster.leader().await;
    let follower = (leader + 1) % 3;
    let body = Bytes::from(vec![7; 4 * MIB]);
    let before = cluster.bytes_sent_to(follower);
    let commit = cluster.propose(leader, body.clone()).await;
    cluster.kept.push(body);
    let told =
        |group| cluster.all_running().filter(|running| running.node.is_in_transit(cluster.id(leader), group)).count();
    eventually("news of the transit", async || told(GROUP) == 3).await;
    assert_eq!(told(GroupId(1)), 0);
    assert!(commit.await);
    cluster.expect_whole(follower).await;
    eventually("the end of the transit", async || told(GROUP) == 0).await;
    assert!(cluster.bytes_sent_to(follower) - before < 5 * MIB);
}

#[tokio::test]
async fn what_waits_for_a_follower_is_bounded_for_all_groups_together() {
    let cluster = TestCluster::new().await;
    cluster.await_links().await;
    let initial_members = [0, 1, 2].map(|number| cluster.id(number));
    let mut groups = Vec::new();
    for id in (100..132).map(GroupId) {
        let mut replicas = Vec::new();
        let machine = TestMachine::default();
        for (number, machine) in
            [TestMachine::default(), TestMachine::default(), machine.clone()].into_iter().enumerate()
        {
            replicas.push(cluster.running(number).node.open(id, &initial_members, Box::new(machine)).await.unwrap());
        }
        groups.push((id, replicas.swap_remove(0), machine));
    }
    for (id, group, _) in &groups {
        let first_leads = async || {
            for other in [1, 2].map(|number| cluster.running(number).node.group(*id).unwrap()) {
                other.transfer_leadership(cluster.id(0)).await;
            }
            group.request_leader();
            group.lead().is_some()
        };
        eventually("the first node to lead", first_leads).await;
    }

    cluster.slots[2].fs.set_stalled(true);
    let before = cluster.bytes_sent_to(2);
    let mut commits = Vec::new();
    for (_, group, _) in &groups {
        commits.push(group.lead().unwrap().propose(b"keep", vec![vec![0; MIB / 2].into()]).await);
    }
    assert!(futures_util::future::join_all(commits).await.into_iter().all(|is_committed| is_committed));
    for &(id, ..) in &groups {
        cluster.flush_link(0, 2, id).await;
    }
    assert!(cluster.bytes_sent_to(2) - before < 9 * MIB);

    cluster.slots[2].fs.set_stalled(false);
    eventually("catching up", async || groups.iter().all(|(.., machine)| machine.kept.lock().len() == 1)).await;
}

#[tokio::test]
async fn a_follower_whose_disk_is_full_is_sent_no_bodies_until_it_has_room() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let leader = cluster.leader().await;
    let full = (leader + 1) % 3;
    cluster.leave_free(full, 0);
    let view = cluster.running(leader).node.view();
    eventually("the alarm", async || view.borrow().member(cluster.id(full)).is_some_and(Member::is_out_of_disk)).await;
    let before = cluster.bytes_sent_to(full);
    let body = Bytes::from(vec![7; MIB]);
    assert!(cluster.propose(leader, body.clone()).await.await);
    cluster.kept.push(body);
    let replica = cluster.running(leader).node.context().replica(GROUP).unwrap();
    for _ in 0..20 {
        replica.resume(replica.voters()).await;
        cluster.flush_link(leader, full, GROUP).await;
    }
    assert!(cluster.bytes_sent_to(full) - before < MIB);
    cluster.slots[full].fs.set_capacity(None);
    cluster.expect_whole(full).await;
}

#[tokio::test]
async fn bodies_for_messages_wait_only_behind_those_of_their_size_for_the_same_node() {
    let cluster = TestCluster::new().await;
    let permit = |to, bytes| cluster.running(0).node.permit_for_message(cluster.id(to), GROUP, bytes).now_or_never();
    let mut held: Vec<_> = std::iter::from_fn(|| permit(1, 16 * MIB)).collect();
    assert_eq!(held.len(), 2);
    assert!(permit(1, 100).is_some() && permit(0, 16 * MIB).is_some() && permit(2, 16 * MIB).is_some());
    held.pop();
    assert!(permit(1, 16 * MIB).is_some());
}
