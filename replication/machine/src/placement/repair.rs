//! The moves that safety or an operator demands. Unlike a rebalance, they do not wait for a node to be steady.

use std::cmp::Reverse;

use super::load_table::{LoadTable, NodeIndex};
use super::{Group, Health, Move, NodeMode, Order, Site, Sites};
use crate::NodeId;

/// Withdraws the moves that cannot finish. Then plans up to `room` moves that grow a group, shrink it, or take it off a
/// node that is leaving, superseded or dead. The groups with the fewest replicas that are up come first.
pub fn repair(sites: &Sites, groups: &[Group], room: usize) -> Vec<Order> {
    let mut orders: Vec<_> = groups.iter().filter_map(|it| withdrawal(it, sites)).collect();
    let (mut table, members) = LoadTable::new(sites, groups);
    let nodes = sites.attainable(usize::MAX);

    let is_healthy =
        |index: &NodeIndex| table.rows[*index].site.stays() && table.rows[*index].site.health < Health::Dead;
    let mut to_repair: Vec<_> = (groups.iter().zip(&members))
        .filter(|(group, members)| members.len() != group.size.min(nodes) || !members.iter().all(is_healthy))
        .filter(|(group, members)| group.under_way.is_none() && table.has_quorum(members))
        .collect();
    to_repair
        .sort_by_cached_key(|(_, members)| members.iter().filter(|&&index| table.rows[index].site.is_up()).count());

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
fn withdrawal(group: &Group, sites: &Sites) -> Option<Order> {
    let Move { goal, newcomer } = group.under_way.as_ref()?;
    let is_lost = |node: &NodeId| {
        sites.0.get(node).is_none_or(|site| !site.is_up() && (!site.stays() || site.health == Health::Dead))
    };
    let is_awaited = |site: &Site| {
        site.standing.takes(goal, &group.nodes) && (site.health <= Health::Fresh || site.health == Health::Silent)
    };
    let is_going_back = newcomer.is_some() || *goal == group.nodes;
    let cannot_finish = match newcomer.filter(|new| goal.contains(new)) {
        Some(new) => !sites.0.get(&new).is_some_and(is_awaited),
        None => !sites.has_quorum(goal) || (is_going_back && goal.iter().any(is_lost)),
    };
    let left: Vec<_> = group.nodes.iter().copied().filter(|node| !is_lost(node)).collect();
    let back = if sites.has_quorum(&left) { left } else { group.nodes.clone() };
    if cannot_finish && back != *goal { Some(group.order(back, true)) } else { None }
}

/// The members after one step towards `wanted` healthy replicas, if a step is possible.
fn repair_goal(table: &LoadTable, members: &[NodeIndex], wanted: usize) -> Option<Vec<NodeIndex>> {
    let spare = |out| {
        let free = table.open_nodes.iter().copied().filter(|index| !members.contains(index));
        free.min_by_key(|&index| table.replicas_in_zone(index, members, out))
    };
    let worst = members.iter().copied().max_by_key(|&index| {
        let site = table.rows[index].site;
        let load = table.rows[index].load;
        let trouble = (!site.stays(), site.health.max(Health::Short), site.standing);
        (trouble, table.replicas_in_zone(index, members, None), Reverse(index == members[0]), load.replicas)
    })?;
    let site = table.rows[worst].site;
    let (out, new) = if members.len() > wanted {
        (Some(worst), None)
    } else if !site.stays() || site.health == Health::Dead {
        match spare(Some(worst)) {
            Some(spare) => (Some(worst), Some(spare)),
            // A drained node takes a replica only when a group grows. The next move then removes the lost member.
            None if site.health >= Health::Dead => (None, Some(last_resort(table, members)?)),
            None => return None,
        }
    } else {
        (None, Some(spare(None).or_else(|| last_resort(table, members))?))
    };
    Some(table.swapped(members, out, new))
}

/// A drained node for a group that lacks a replica, unless an active node may yet become able to take it.
fn last_resort(table: &LoadTable, members: &[NodeIndex]) -> Option<NodeIndex> {
    let site = |index: &NodeIndex| table.rows[*index].site;
    let free = table
        .remaining_nodes
        .iter()
        .copied()
        .filter(|index| !members.contains(index) && site(index).health < Health::Dead);
    if free.clone().any(|index| site(&index).standing != NodeMode::Drained) {
        return None;
    }
    let ready = free.filter(|index| site(index).is_last_resort());
    ready.min_by_key(|&index| (table.replicas_in_zone(index, members, None), table.rows[index].load.replicas))
}
