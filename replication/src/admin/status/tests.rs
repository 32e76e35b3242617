use std::fmt::Write;

use expect_test::{Expect, expect};
use warren_machine::NodeId;
use warren_machine::catalog::{Catalog, Command, PlacementChange};
use warren_machine::placement::{Group, Health, MemberState, MemberStates};
use warren_raft::{Member, NodeCondition};

use super::*;
use crate::admin::leader_reports::LeaderReport;
use crate::ids::to_raft_id;

/// Five nodes that all vote in the catalog, and two queues, on 1, 2 and 3 and on 3, 4 and 5.
fn sample() -> StatusInput {
    let all = || (1..=5).map(NodeId);
    let group = |id, nodes: Vec<_>| Group { id: QueueId(id), size: nodes.len(), nodes, epoch: 0, under_way: None };
    let groups = [group(0, all().collect()), group(1, all().take(3).collect()), group(2, all().skip(2).collect())];
    let lead = |it: &Group| {
        (it.id, LeaderReport { leader: it.nodes[0], current: it.nodes.clone(), ..LeaderReport::default() })
    };
    let mut catalog = Catalog::default();
    catalog.apply(Command::Place(PlacementChange::MarkAvailable(all().collect())), &mut Vec::new()).unwrap();
    StatusInput {
        here: NodeId(1),
        version: warren_machine::Version::LATEST,
        is_removed: false,
        members: all().map(|node| (node, Member { name: format!("n{}", node.0), ..Member::default() })).collect(),
        states: MemberStates(all().map(|node| (node, MemberState::default())).collect()),
        conditions: all().map(|node| (node, NodeCondition::default())).collect(),
        node_table: catalog.node_table().clone(),
        leads: groups.iter().map(lead).collect(),
        catalog: groups[0].clone(),
        groups: groups[1..].to_vec(),
    }
}

fn check(change: impl FnOnce(&mut StatusInput), expected: &Expect) {
    let mut input = sample();
    change(&mut input);
    input.conditions.retain(|&node, _| input.states.is_up(node));
    let status = input.status(&|id| if id.0 == 0 { "the catalog".to_owned() } else { format!("q{}", id.0) });
    let mut text = format!("settled: {}\n", status.settled);
    status.notes.iter().for_each(|note| writeln!(text, "{note}").unwrap());
    for node in status.nodes.iter().filter(|node| !node.safe_to_stop) {
        writeln!(text, "{}: {}", node.name, node.reason.as_ref().unwrap()).unwrap();
    }
    expected.assert_eq(&text);
}

fn state(input: &mut StatusInput, node: u64) -> &mut MemberState {
    input.states.0.get_mut(&NodeId(node)).unwrap()
}

#[test]
fn any_node_of_a_whole_cluster_is_safe_to_stop() {
    check(
        |_| {},
        &expect![[r"
            settled: true
        "]],
    );
}

#[test]
fn a_replica_that_is_behind_is_no_better_than_one_that_is_down() {
    check(
        |input| state(input, 2).health = Health::Silent,
        &expect![[r"
            settled: false
            n2 is down.
            Under-replicated: q1.
            n1: without it, q1 would have no majority that is up to date
            n3: without it, q1 would have no majority that is up to date
        "]],
    );
    check(
        |input| input.leads.get_mut(&QueueId(1)).unwrap().current.retain(|node| node.0 != 2),
        &expect![[r"
            settled: false
            Under-replicated: q1.
            n1: without it, q1 would have no majority that is up to date
            n3: without it, q1 would have no majority that is up to date
        "]],
    );
}

#[test]
fn with_two_nodes_lost_it_tells_what_waits_and_what_is_at_risk() {
    check(
        |input| (state(input, 4).health, state(input, 5).health) = (Health::Dead, Health::Absent),
        &expect![[r"
            settled: false
            n4 counts as dead, and has 1 replica left to rebuild.
            n5 is down.
            Unavailable until more nodes return: q2.
            n1: without it, the catalog would have no majority that is up to date
            n2: without it, the catalog would have no majority that is up to date
            n3: without it, the catalog and q2 would have no majority that is up to date
            n4: without it, q2 would have no majority that is up to date
            n5: without it, q2 would have no majority that is up to date
        "]],
    );
}

#[test]
fn it_is_not_settled_while_a_drained_node_leads() {
    check(
        |input| state(input, 3).mode = NodeMode::Drained,
        &expect![[r"
            settled: false
            n3 is drained.
            1 leader will move once the right node is steady.
        "]],
    );
}

#[test]
fn an_alarm_is_named() {
    check(
        |input| input.members.get_mut(&NodeId(2)).unwrap().alarm = Some(warren_raft::Alarm::Disk),
        &expect![[r"
            settled: true
            n2 is low on disk.
        "]],
    );
}

fn condition(input: &mut StatusInput, node: u64) -> &mut NodeCondition {
    input.conditions.get_mut(&NodeId(node)).unwrap()
}

#[test]
fn a_node_that_has_lost_data_is_not_counted_on_whatever_its_leaders_remember() {
    check(
        |input| condition(input, 2).recovering = true,
        &expect![[r"
            settled: false
            n2 is making up for data that it has lost, and is not counted on.
            Under-replicated: q1.
            n1: without it, q1 would have no majority that is up to date
            n3: without it, q1 would have no majority that is up to date
        "]],
    );
}

#[test]
fn a_replica_that_is_behind_is_needed_if_it_makes_the_majority() {
    let change = |input: &mut StatusInput| {
        state(input, 2).health = Health::Silent;
        input.leads.get_mut(&QueueId(1)).unwrap().current = vec![NodeId(1)];
    };
    check(
        change,
        &expect![[r"
            settled: false
            n2 is down.
            Under-replicated: q1.
            n1: without it, q1 would have no majority that is up to date
            n2: without it, q1 would have no majority that is up to date
            n3: without it, q1 would have no majority that is up to date
        "]],
    );
}

#[test]
fn a_node_is_needed_if_the_others_cannot_reach_each_other() {
    check(
        |input| condition(input, 2).unreached = vec![to_raft_id(NodeId(3))],
        &expect![[r"
            settled: false
            n2 cannot reach n3.
            n1: without it, q1 would have no majority that is up to date
        "]],
    );
}

#[test]
fn a_node_that_is_cut_off_calls_none_safe_to_stop() {
    let mut input = sample();
    for node in 2..=5 {
        state(&mut input, node).health = Health::Silent;
    }
    input.conditions.retain(|&node, _| node == input.here);
    assert!(input.status(&|_| String::new()).nodes.iter().all(|node| !node.safe_to_stop));
}
