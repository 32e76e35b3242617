//! The planner's working copy of the loads, which counts each move as made. Nodes go by number, for speed.

use std::collections::BTreeMap;

use super::{Group, Health, Load, NodeMode, Order, Site, Sites};
use crate::NodeId;

static GONE: Site = Site { zone: String::new(), standing: NodeMode::Removed, health: Health::Superseded };

/// A place in the ledger.
pub(super) type Line = usize;

pub(super) struct Account<'a> {
    node: NodeId,
    zone: Line,
    pub(super) site: &'a Site,
    pub(super) load: Load,
}

pub(super) struct Ledger<'a> {
    pub(super) accounts: Vec<Account<'a>>,
    /// The nodes that take replicas, those with the fewest first.
    pub(super) takers: Vec<Line>,
    /// The nodes that will remain members.
    pub(super) stayers: Vec<Line>,
    pub(super) has_zones: bool,
}

impl<'a> Ledger<'a> {
    /// Also gives the lines of each group's destination.
    pub(super) fn open(sites: &'a Sites, groups: &[Group]) -> (Self, Vec<Vec<Line>>) {
        let (mut accounts, mut lines, mut zones) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        let mut line_of = |node: NodeId| {
            *lines.entry(node).or_insert_with(|| {
                let (site, line) = (sites.0.get(&node).unwrap_or(&GONE), accounts.len());
                let zone = *zones.entry(&site.zone).or_insert(line);
                accounts.push(Account { node, zone, site, load: Load::default() });
                line
            })
        };
        let takers = sites.0.iter().filter(|(_, site)| site.is_open()).map(|(&node, _)| line_of(node)).collect();
        let stayers = sites.0.iter().filter(|(_, site)| site.stays()).map(|(&node, _)| line_of(node)).collect();
        let seats: Vec<Vec<_>> =
            groups.iter().map(|group| group.destination().iter().map(|&node| line_of(node)).collect()).collect();
        let mut ledger = Self { accounts, takers, stayers, has_zones: zones.len() > 1 };
        for seats in &seats {
            ledger.count(seats, |count| count + 1);
        }
        ledger.sort_takers();
        (ledger, seats)
    }

    /// Counts a group as moved from `seats` to `goal`.
    pub(super) fn book(&mut self, group: &Group, seats: &[Line], goal: &[Line]) -> Order {
        self.count(seats, |count| count - 1);
        self.count(goal, |count| count + 1);
        self.sort_takers();
        group.order(goal.iter().map(|&line| self.accounts[line].node).collect(), false)
    }

    fn count(&mut self, seats: &[Line], change: fn(usize) -> usize) {
        for &line in seats {
            self.accounts[line].load.replicas = change(self.accounts[line].load.replicas);
        }
        self.accounts[seats[0]].load.leaders = change(self.accounts[seats[0]].load.leaders);
    }

    fn sort_takers(&mut self) {
        self.takers.sort_by_key(|&line| self.accounts[line].load.replicas);
    }

    pub(super) fn has_quorum(&self, seats: &[Line]) -> bool {
        2 * seats.iter().filter(|&&line| self.accounts[line].site.is_up()).count() > seats.len()
    }

    /// How many of `seats`, other than `without`, are in the zone of `line`.
    pub(super) fn crowding(&self, line: Line, seats: &[Line], without: Option<Line>) -> usize {
        let zone = self.accounts[line].zone;
        seats.iter().filter(|&&seat| Some(seat) != without && self.accounts[seat].zone == zone).count()
    }

    /// `seats` with one node taken out and one put in. If the leader is taken out, the node that leads least follows.
    pub(super) fn swapped(&self, seats: &[Line], out: Option<Line>, new: Option<Line>) -> Vec<Line> {
        let mut goal: Vec<_> = seats.iter().copied().filter(|&line| Some(line) != out).chain(new).collect();
        if out == Some(seats[0]) {
            let rank = |account: &Account| (!account.site.is_open(), account.load.leaders);
            let heir = (0..goal.len()).min_by_key(|&place| rank(&self.accounts[goal[place]]));
            goal.swap(0, heir.expect("a group keeps a replica"));
        }
        goal
    }
}
