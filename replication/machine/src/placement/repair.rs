//! The moves that safety or the operator demands. They never wait for a node to prove itself.

use std::cmp::Reverse;

use super::ledger::{Ledger, Line};
use super::{Group, Health, Move, NodeMode, Order, Site, Sites};
use crate::NodeId;

/// Withdraws the moves that cannot end well, and begins up to `room` that grow a group, shrink it, or take it off a
/// node that is leaving, superseded or dead. The groups with the fewest replicas to spare come first.
pub fn repair(sites: &Sites, groups: &[Group], room: usize) -> Vec<Order> {
    let mut orders: Vec<_> = groups.iter().filter_map(|it| withdrawal(it, sites)).collect();
    let (mut ledger, seats) = Ledger::open(sites, groups);
    let nodes = sites.attainable(usize::MAX);

    let is_sound =
        |line: &Line| ledger.accounts[*line].site.stays() && ledger.accounts[*line].site.health < Health::Dead;
    let mut ailing: Vec<_> = (groups.iter().zip(&seats))
        .filter(|(group, seats)| seats.len() != group.size.min(nodes) || !seats.iter().all(is_sound))
        .filter(|(group, seats)| group.under_way.is_none() && ledger.has_quorum(seats))
        .collect();
    ailing.sort_by_cached_key(|(_, seats)| seats.iter().filter(|&&line| ledger.accounts[line].site.is_up()).count());

    let moves = ailing.into_iter().filter_map(|(group, seats)| {
        let goal = remedy(&ledger, seats, group.size.min(nodes)).filter(|goal| ledger.has_quorum(goal))?;
        Some(ledger.book(group, seats, &goal))
    });
    orders.extend(moves.take(room));
    orders
}

/// A new node that is only silent is waited for, since its copy may be nearly done. The way back leaves out the nodes
/// that are lost: the group may have struck one already, and would wait for ever to have it back.
fn withdrawal(group: &Group, sites: &Sites) -> Option<Order> {
    let Move { goal, newcomer } = group.under_way.as_ref()?;
    let is_lost = |node: &NodeId| {
        sites.0.get(node).is_none_or(|site| !site.is_up() && (!site.stays() || site.health == Health::Dead))
    };
    let is_awaited = |site: &Site| {
        site.standing.takes(goal, &group.nodes) && (site.health <= Health::Fresh || site.health == Health::Silent)
    };
    let is_going_back = newcomer.is_some() || *goal == group.nodes;
    let is_futile = match newcomer.filter(|new| goal.contains(new)) {
        Some(new) => !sites.0.get(&new).is_some_and(is_awaited),
        None => !sites.has_quorum(goal) || (is_going_back && goal.iter().any(is_lost)),
    };
    let left: Vec<_> = group.nodes.iter().copied().filter(|node| !is_lost(node)).collect();
    let back = if sites.has_quorum(&left) { left } else { group.nodes.clone() };
    (is_futile && back != *goal).then(|| group.order(back, true))
}

fn remedy(ledger: &Ledger, seats: &[Line], wanted: usize) -> Option<Vec<Line>> {
    let spare = |out| {
        let free = ledger.takers.iter().copied().filter(|line| !seats.contains(line));
        free.min_by_key(|&line| ledger.crowding(line, seats, out))
    };
    let worst = seats.iter().copied().max_by_key(|&line| {
        let (site, load) = (ledger.accounts[line].site, ledger.accounts[line].load);
        let trouble = (!site.stays(), site.health.max(Health::Short), site.standing);
        (trouble, ledger.crowding(line, seats, None), Reverse(line == seats[0]), load.replicas)
    })?;
    let site = ledger.accounts[worst].site;
    let (out, new) = if seats.len() > wanted {
        (Some(worst), None)
    } else if !site.stays() || site.health == Health::Dead {
        match spare(Some(worst)) {
            Some(spare) => (Some(worst), Some(spare)),
            // A drained node takes a replica only as a group grows. The lost one is then one too many.
            None if site.health >= Health::Dead => (None, Some(last_resort(ledger, seats)?)),
            None => return None,
        }
    } else {
        (None, Some(spare(None).or_else(|| last_resort(ledger, seats))?))
    };
    Some(ledger.swapped(seats, out, new))
}

/// A drained node for a group that is short of a replica, unless an active one may yet be ready for it.
fn last_resort(ledger: &Ledger, seats: &[Line]) -> Option<Line> {
    let site = |line: &Line| ledger.accounts[*line].site;
    let free = ledger.stayers.iter().copied().filter(|line| !seats.contains(line) && site(line).health < Health::Dead);
    free.clone().all(|line| site(&line).standing == NodeMode::Drained).then_some(())?;
    let ready = free.filter(|line| site(line).is_last_resort());
    ready.min_by_key(|&line| (ledger.crowding(line, seats, None), ledger.accounts[line].load.replicas))
}
