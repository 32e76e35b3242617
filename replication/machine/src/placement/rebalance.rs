//! The moves that only spread the load. Each shifts a replica or a leader to a node that has at least two fewer, or a
//! replica to a zone that has fewer of its group. So no move is undone by a later one.

use std::cmp::Reverse;

use super::load_table::{LoadTable, NodeIndex};
use super::{Group, MemberStates, NodeMode, Order};
use crate::QueueId;

/// Plans up to `room` moves among the queues up to `last`. Later queues count towards the loads, but are not moved.
/// Replicas are balanced before leaders, so that no leader has to move twice.
pub fn rebalance(states: &MemberStates, groups: &[Group], last: QueueId, room: usize) -> Vec<Order> {
    let (mut table, members) = LoadTable::new(states, groups);
    let mut pass = |shift: fn(&LoadTable, &[NodeIndex]) -> Option<Vec<NodeIndex>>| -> Vec<Order> {
        let movable = groups.iter().zip(&members).filter(|(group, _)| group.id <= last && group.under_way.is_none());
        let orders = movable.filter_map(|(group, members)| {
            let goal = shift(&table, members).filter(|_| table.has_quorum(members))?;
            Some(table.record_move(group, members, &goal))
        });
        orders.take(room).collect()
    };
    let orders = pass(shift_replica);
    if orders.is_empty() && !groups.iter().any(|group| group.is_moving(states)) { pass(shift_leader) } else { orders }
}

/// Moves one replica to a zone that has fewer of the group's replicas, or else to a node with fewer replicas in a zone
/// that is no worse.
fn shift_replica(table: &LoadTable, members: &[NodeIndex]) -> Option<Vec<NodeIndex>> {
    let replicas = |index: NodeIndex| table.rows[index].load.replicas;
    let may_give = |index: &NodeIndex| {
        let state = table.rows[*index].state;
        state.mode == NodeMode::Active && state.is_up()
    };
    let shifts = members.iter().copied().filter(may_give).filter_map(|out| {
        let before = table.replicas_in_zone(out, members, Some(out));
        let has_fewer = |index: NodeIndex| replicas(index) + 2 <= replicas(out);
        let could_spread = before > 0 && table.has_zones;
        let candidates = table.open_nodes.iter().copied().take_while(|&index| could_spread || has_fewer(index));
        let new = candidates.filter(|index| !members.contains(index)).find(|&index| {
            let after = table.replicas_in_zone(index, members, Some(out));
            after < before || (after == before && has_fewer(index))
        })?;
        Some((out, new))
    });
    let (out, new) = shifts.min_by_key(|&(out, _)| Reverse(replicas(out)))?;
    Some(table.swapped(members, Some(out), Some(new)))
}

/// Makes a member with fewer leaders the preferred leader. A drained node stays preferred, so that it has its share
/// again once it is active.
fn shift_leader(table: &LoadTable, members: &[NodeIndex]) -> Option<Vec<NodeIndex>> {
    let row = |place: usize| &table.rows[members[place]];
    let successors = (1..members.len()).filter(|&place| row(place).state.is_open());
    let successor = successors.min_by_key(|&place| row(place).load.leaders)?;
    let is_fairer = row(successor).load.leaders + 2 <= row(0).load.leaders;
    if !is_fairer || row(0).state.mode != NodeMode::Active {
        return None;
    }
    let mut goal = members.to_vec();
    goal.swap(0, successor);
    Some(goal)
}
