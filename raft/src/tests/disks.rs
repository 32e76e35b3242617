//! Disks that fill up or stall, and transfers that break.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::timeout;

use super::{DISK_FREE_MIN, GROUP, SIZES, TestCluster, TestMachine, eventually, lone_node_on};
use crate::fs::FileSystem;
use crate::testing::SimulatedDisk;
use crate::{Alarm, GroupId, Node};

impl TestCluster {
    pub(super) fn leave_free(&self, number: usize, bytes: u64) {
        let fs = &self.slots[number].fs;
        fs.set_capacity(Some(fs.bytes_used() + usize::try_from(bytes).unwrap()));
    }

    async fn await_alarm(&self, number: usize, alarm: Option<Alarm>) {
        eventually("the alarm to change", async || *self.running(number).node.alarm().borrow() == alarm).await;
    }

    async fn await_other_leader(&self, old: usize) {
        let replaced = async || [1, 2].iter().any(|next| self.running((old + next) % 3).group.lead().is_some());
        eventually("a new leader", replaced).await;
    }
}

#[tokio::test]
async fn a_leader_whose_disk_stalls_is_replaced_and_then_blocks_nobody() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let old = cluster.leader().await;
    cluster.slots[old].fs.set_stalled(true);
    cluster.write(1, 0).await;
    cluster.await_other_leader(old).await;
    // The old leader cannot store the new vote, so it still believes that it leads.
    cluster.without(old, async |cluster| cluster.write(30, 100_000).await).await;
    cluster.slots[old].fs.set_stalled(false);
    cluster.expect_whole(old).await;
}

#[tokio::test]
async fn one_full_node_gives_up_leading_holds_no_publisher_and_catches_up_when_it_has_room() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let full = cluster.leader().await;
    cluster.leave_free(full, 0);
    cluster.await_other_leader(full).await;
    eventually("it to follow", async || cluster.running(full).group.lead().is_none()).await;
    cluster.write(50, 100_000).await;
    assert!((0..3).all(|number| cluster.running(number).node.alarm().borrow().is_none()));
    cluster.slots[full].fs.set_capacity(None);
    cluster.expect_whole(full).await;
}

#[tokio::test]
async fn a_node_at_its_reserve_gives_up_leading_to_others_that_are_low_but_have_room() {
    let mut cluster = TestCluster::new().await;
    cluster.write(1, 0).await;
    let smallest = cluster.leader().await;
    for number in 0..3 {
        cluster.leave_free(number, if number == smallest { 0 } else { DISK_FREE_MIN / 2 });
    }
    cluster.await_other_leader(smallest).await;
    eventually("it to follow", async || cluster.running(smallest).group.lead().is_none()).await;
    cluster.write(8, 100_000).await;
    let log = &cluster.running(smallest).node.context().log;
    assert!(log.free_bytes() >= 2 * u64::from(SIZES.segment_bytes));
}

#[tokio::test]
async fn the_alarm_is_raised_while_most_nodes_are_low_and_they_restart_on_full_disks() {
    let mut cluster = TestCluster::new().await;
    cluster.write(3, 0).await;
    for number in 0..3 {
        let fs = &cluster.slots[number].fs;
        eventually("spares", async || fs.list().unwrap().contains(&crate::fs::names::segment_name(4))).await;
        cluster.leave_free(number, 0);
    }
    cluster.await_alarm(0, Some(Alarm::Disk)).await;
    cluster.cut_power(&[0, 1, 2]);
    cluster.start(&[0, 1, 2]).await;
    cluster.write(3, 0).await;
    cluster.await_alarm(0, Some(Alarm::Disk)).await;
    cluster.leave_free(1, 2 * DISK_FREE_MIN);
    cluster.leave_free(2, 2 * DISK_FREE_MIN);
    cluster.await_alarm(0, None).await;
}

#[tokio::test]
async fn a_start_on_a_disk_without_room_or_spares_waits_for_room() {
    let fs = SimulatedDisk::default();
    fs.set_capacity(Some(0));
    let mut starting = Box::pin(lone_node_on(&fs));
    assert!(timeout(Duration::from_millis(200), &mut starting).await.is_err());
    fs.set_capacity(None);
    assert!(starting.await.stored_groups().is_empty());
}

#[tokio::test]
async fn a_failed_write_under_hundreds_of_groups_commits_nothing_and_stops_the_node_and_all_come_back() {
    let open_all = async |node: &Node| {
        let mut groups = Vec::new();
        for id in (1..=200).map(GroupId) {
            let machine = TestMachine::default();
            groups.push((node.open(id, &[node.id()], Box::new(machine.clone())).await.unwrap(), machine));
        }
        node.serve(super::Inbox::default());
        eventually("leaders", async || groups.iter().all(|(group, _)| group.lead().is_some())).await;
        groups
    };
    let propose_to_all = async |groups: &[(crate::Group, TestMachine)], command: &[u8]| {
        let mut commits = Vec::new();
        for (group, _) in groups {
            commits.push(group.lead().unwrap().propose(command, vec!["body".into()]).await);
        }
        commits
    };
    let fs = SimulatedDisk::default();
    let node = lone_node_on(&fs).await;
    let groups = open_all(&node).await;
    assert!(!join_all(propose_to_all(&groups, b"keep").await).await.contains(&false));

    fs.set_stalled(true);
    let unwritten = propose_to_all(&groups, b"waste").await;
    fs.fail_from_step(0);
    fs.set_stalled(false);
    timeout(Duration::from_mins(1), node.fatal().triggered()).await.expect("the node stops");
    assert!(unwritten.into_iter().all(|commit| commit.now_or_never() != Some(true)));
    drop((node, groups));

    let node = lone_node_on(&fs.after_power_cut(&mut StdRng::seed_from_u64(1))).await;
    let groups = open_all(&node).await;
    assert!(!join_all(propose_to_all(&groups, b"keep").await).await.contains(&false));
    assert!(groups.iter().all(|(_, machine)| machine.kept.lock().len() == 2));
}

#[tokio::test]
async fn a_transfer_that_loses_either_end_goes_on_from_where_it_was() {
    for sender_dies in [false, true] {
        let mut cluster = TestCluster::new().await;
        let leader = cluster.leader().await;
        let away = (leader + 1) % 3;
        cluster.cut_power(&[away]);
        let proposer = cluster.slots[leader].running.as_mut().unwrap().proposer.as_mut().unwrap();
        for number in 0..120 {
            cluster.kept.push(vec![number; 100_000].into());
            assert!(proposer.propose(b"keep", cluster.kept[usize::from(number)..].to_vec()).await.await);
        }
        cluster.checkpoint().await;
        cluster.start(&[away]).await;
        let staged = |cluster: &TestCluster| {
            cluster.running(away).node.context().log.inspect(GROUP, |stored| stored.staged.clone()).unwrap()
        };
        let first = loop {
            match staged(&cluster).first() {
                Some(first) => break first.clone(),
                None => tokio::task::yield_now().await,
            }
        };
        // Hold the transfer here, with its first block on the disk.
        cluster.running(away).node.flush().await.unwrap();
        cluster.slots[away].fs.set_stalled(true);
        let dead = if sender_dies { leader } else { away };
        cluster.slots[dead].fs.fail_from_step(0);
        cluster.slots[away].fs.set_stalled(false);
        cluster.cut_power(&[dead]);
        cluster.start(&[dead]).await;
        cluster.expect_whole(away).await;
        let now = cluster
            .running(away)
            .node
            .context()
            .log
            .inspect(GROUP, |stored| stored.spans.find(first.ids.start))
            .unwrap();
        assert_eq!(now.unwrap().location, first.location, "the first block was not sent again");
    }
}

#[tokio::test]
async fn a_node_that_is_low_on_disk_leads_if_only_it_has_all_the_entries() {
    let mut cluster = TestCluster::new().await;
    let low = cluster.leader().await;
    let behind = (low + 1) % 3;
    let lost = (low + 2) % 3;
    cluster.cut_power(&[behind]);
    cluster.write(3, 0).await;
    cluster.leave_free(low, 0);
    cluster.cut_power(&[low, lost]);
    cluster.start(&[low, behind]).await;
    cluster.expect_whole(behind).await;
}

#[tokio::test]
async fn a_local_group_keeps_its_bodies_on_disk_and_gives_the_rest_back() {
    let mut cluster = TestCluster::new().await;
    let id = GroupId(8);
    let machine = TestMachine::default();
    let group = cluster.running(0).node.open_local(id, Box::new(machine.clone()));
    let mut proposer = group.lead().unwrap();
    for number in 0..100 {
        let command: &[u8] = if number % 10 == 0 { b"keep" } else { b"waste" };
        assert!(proposer.propose(command, vec![vec![number; 50_000].into()]).await.await);
    }
    cluster.running(0).node.flush().await.unwrap();
    let fs = &cluster.slots[0].fs;
    let bound = 2 * 500_000 + 7 * SIZES.segment_bytes as usize;
    eventually("the disk to come back", async || fs.bytes_used() <= bound).await;
    let before = fs.bytes_read();
    let kept = group.bodies().read(&(0..100).step_by(10).collect::<Vec<_>>()).await.unwrap();
    assert!(kept.iter().flatten().map(|body| body[0]).eq((0..100).step_by(10)));
    assert!(fs.bytes_read() - before >= 400_000, "they came from the disk");

    cluster.cut_power(&[0]);
    cluster.start(&[0]).await;
    assert!(!cluster.running(0).node.stored_groups().contains(&id));
}
