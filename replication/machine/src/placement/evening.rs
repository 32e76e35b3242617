//! The moves that only spread the work. Each shifts one unit to a node that has at least two fewer, so none is undone.

use std::cmp::Reverse;

use super::ledger::{Ledger, Line};
use super::{Group, NodeMode, Order, Sites};
use crate::QueueId;

/// Up to `room` moves among the queues up to `last`: later ones count, but stay where their locators put them.
/// Replicas are evened out first, so that no leader has to move twice.
pub fn rebalance(sites: &Sites, groups: &[Group], last: QueueId, room: usize) -> Vec<Order> {
    let (mut ledger, seats) = Ledger::open(sites, groups);
    let mut pass = |shift: fn(&Ledger, &[Line]) -> Option<Vec<Line>>| -> Vec<Order> {
        let movable = groups.iter().zip(&seats).filter(|(group, _)| group.id <= last && group.under_way.is_none());
        let orders = movable.filter_map(|(group, seats)| {
            let goal = shift(&ledger, seats).filter(|_| ledger.has_quorum(seats))?;
            Some(ledger.book(group, seats, &goal))
        });
        orders.take(room).collect()
    };
    let orders = pass(shift_replica);
    if orders.is_empty() && !groups.iter().any(|group| group.is_moving(sites)) { pass(shift_leader) } else { orders }
}

/// To a zone that has fewer of the group's replicas, or else to a node with fewer in a zone that is no worse.
fn shift_replica(ledger: &Ledger, seats: &[Line]) -> Option<Vec<Line>> {
    let replicas = |line: Line| ledger.accounts[line].load.replicas;
    let may_give = |line: &Line| {
        let site = ledger.accounts[*line].site;
        site.standing == NodeMode::Active && site.is_up()
    };
    let shifts = seats.iter().copied().filter(may_give).filter_map(|out| {
        let before = ledger.crowding(out, seats, Some(out));
        let is_lighter = |line: Line| replicas(line) + 2 <= replicas(out);
        let could_spread = before > 0 && ledger.has_zones;
        let candidates = ledger.takers.iter().copied().take_while(|&line| could_spread || is_lighter(line));
        let new = candidates.filter(|line| !seats.contains(line)).find(|&line| {
            let after = ledger.crowding(line, seats, Some(out));
            after < before || (after == before && is_lighter(line))
        })?;
        Some((out, new))
    });
    let (out, new) = shifts.min_by_key(|&(out, _)| Reverse(replicas(out)))?;
    Some(ledger.swapped(seats, Some(out), Some(new)))
}

/// A drained node keeps its claims, so that it has its share again once it is back.
fn shift_leader(ledger: &Ledger, seats: &[Line]) -> Option<Vec<Line>> {
    let account = |place: usize| &ledger.accounts[seats[place]];
    let heirs = (1..seats.len()).filter(|&place| account(place).site.is_open());
    let heir = heirs.min_by_key(|&place| account(place).load.leaders)?;
    let is_fairer = account(heir).load.leaders + 2 <= account(0).load.leaders;
    (is_fairer && account(0).site.standing == NodeMode::Active).then(|| {
        let mut goal = seats.to_vec();
        goal.swap(0, heir);
        goal
    })
}
