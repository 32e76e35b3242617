//! The moves that safety or an operator demands. Unlike a rebalance, they do not wait for a node to be steady.

use std::cmp::Reverse;

use super::load_table::{LoadTable, NodeIndex};
use super::{Group, Health, MemberState, MemberStates, Move, NodeMode, Order};
use crate::NodeId;

/// Withdraws the moves that cannot finish. Then plans up to `room` moves that grow a group, shrink it, or take it off a
/// node that is leaving, superseded or dead. The groups with the fewest replicas that are up come first.
pub fn repair(states: &MemberStates, groups: &[Group], room: usize) -> Vec<Order> {
    let mut orders: Vec<_> = groups.iter().filter_map(|it| withdrawal(it, states)).collect();
    let (mut table, members) = LoadTable::new(states, groups);
    let nodes = states.possible_size(usize::MAX);

    let is_healthy =
        |index: &NodeIndex| table.rows[*index].state.remains_member() && table.rows[*index].state.health < Health::Dead;
    let mut to_repair: Vec<_> = (groups.iter().zip(&members))
        .filter(|(group, members)| members.len() != group.size.min(nodes) || !members.iter().all(is_healthy))
        .filter(|(group, members)| group.under_way.is_none() && table.has_quorum(members))
        .collect();
    to_repair
        .sort_by_cached_key(|(_, members)| members.iter().filter(|&&index| table.rows[index].state.is_up()).count());

    let moves = to_repair.into_iter().filter_map(|(group, members)| {
        let goal = repair_goal(&table, members, group.size.min(nodes)).filter(|goal| table.has_quorum(goal))?;
        Some(table.record_move(group, members, &goal))
    });
    orders.extend(moves.take(room));
    orders
}

/// The order that withdraws a group's move, if the move cannot finish.
///
/// A new node that is only silent is waited for, since its copy may be nearly done. The order leaves out the members
/// that are lost: the group may have removed one already, and would wait for ever to add it again.
fn withdrawal(group: &Group, states: &MemberStates) -> Option<Order> {
    let Move { goal, new_node } = group.under_way.as_ref()?;
    let is_lost = |node: &NodeId| {
        states
            .0
            .get(node)
            .is_none_or(|state| !state.is_up() && (!state.remains_member() || state.health == Health::Dead))
    };
    let is_awaited = |state: &MemberState| {
        state.mode.takes(goal, &group.nodes) && (state.health <= Health::Fresh || state.health == Health::Silent)
    };
    let is_going_back = new_node.is_some() || *goal == group.nodes;
    let cannot_finish = match new_node.filter(|new| goal.contains(new)) {
        Some(new) => !states.0.get(&new).is_some_and(is_awaited),
        None => !states.has_quorum(goal) || (is_going_back && goal.iter().any(is_lost)),
    };
    let left: Vec<_> = group.nodes.iter().copied().filter(|node| !is_lost(node)).collect();
    let back = if states.has_quorum(&left) { left } else { group.nodes.clone() };
    if cannot_finish && back != *goal { Some(group.order(back, true)) } else { None }
}

/// The members after one step towards `wanted` healthy replicas, if a step is possible.
fn repair_goal(table: &LoadTable, members: &[NodeIndex], wanted: usize) -> Option<Vec<NodeIndex>> {
    let spare = |out| {
        let free = table.open_nodes.iter().copied().filter(|index| !members.contains(index));
        free.min_by_key(|&index| table.replicas_in_zone(index, members, out))
    };
    let worst = members.iter().copied().max_by_key(|&index| {
        let state = table.rows[index].state;
        let load = table.rows[index].load;
        let unfitness = (!state.remains_member(), state.health.max(Health::Short), state.mode);
        (unfitness, table.replicas_in_zone(index, members, None), Reverse(index == members[0]), load.replicas)
    })?;
    let state = table.rows[worst].state;
    let (out, new) = if members.len() > wanted {
        (Some(worst), None)
    } else if !state.remains_member() || state.health == Health::Dead {
        match spare(Some(worst)) {
            Some(spare) => (Some(worst), Some(spare)),
            // A drained node takes a replica only when a group grows. The next move then removes the lost member.
            None if state.health >= Health::Dead => (None, Some(last_resort(table, members)?)),
            None => return None,
        }
    } else {
        (None, Some(spare(None).or_else(|| last_resort(table, members))?))
    };
    Some(table.swapped(members, out, new))
}

/// A drained node for a group that lacks a replica, unless an active node may yet become able to take it.
fn last_resort(table: &LoadTable, members: &[NodeIndex]) -> Option<NodeIndex> {
    let state = |index: &NodeIndex| table.rows[*index].state;
    let free = table
        .remaining_nodes
        .iter()
        .copied()
        .filter(|index| !members.contains(index) && state(index).health < Health::Dead);
    if free.clone().any(|index| state(&index).mode != NodeMode::Drained) {
        return None;
    }
    let ready = free.filter(|index| state(index).is_last_resort());
    ready.min_by_key(|&index| (table.replicas_in_zone(index, members, None), table.rows[index].load.replicas))
}
