//! The planner's working copy of the loads. Each planned move is counted at once, so that the next takes it into
//! account.

use std::collections::BTreeMap;

use super::{Group, Health, Load, MemberState, MemberStates, NodeMode, Order};
use crate::NodeId;

static GONE: MemberState = MemberState { zone: String::new(), mode: NodeMode::Removed, health: Health::Superseded };

/// A node's index in [`LoadTable::rows`]. It is faster to look up than a [`NodeId`].
pub(super) type NodeIndex = usize;

pub(super) struct NodeRow<'a> {
    node: NodeId,
    /// The first node of the same zone.
    zone: NodeIndex,
    pub(super) state: &'a MemberState,
    pub(super) load: Load,
}

pub(super) struct LoadTable<'a> {
    pub(super) rows: Vec<NodeRow<'a>>,
    /// The nodes that may be given replicas, those with the fewest first.
    pub(super) open_nodes: Vec<NodeIndex>,
    /// The nodes that will remain members.
    pub(super) remaining_nodes: Vec<NodeIndex>,
    pub(super) has_zones: bool,
}

impl<'a> LoadTable<'a> {
    /// Counts every group at its target members. Also returns those members for each group.
    pub(super) fn new(states: &'a MemberStates, groups: &[Group]) -> (Self, Vec<Vec<NodeIndex>>) {
        let mut rows = Vec::new();
        let mut indexes = BTreeMap::new();
        let mut zones = BTreeMap::new();
        let mut index_of = |node: NodeId| {
            *indexes.entry(node).or_insert_with(|| {
                let state = states.0.get(&node).unwrap_or(&GONE);
                let index = rows.len();
                let zone = *zones.entry(&state.zone).or_insert(index);
                rows.push(NodeRow { node, zone, state, load: Load::default() });
                index
            })
        };
        let open_nodes =
            states.0.iter().filter(|(_, state)| state.is_open()).map(|(&node, _)| index_of(node)).collect();
        let remaining_nodes =
            states.0.iter().filter(|(_, state)| state.remains_member()).map(|(&node, _)| index_of(node)).collect();
        let members: Vec<Vec<_>> =
            groups.iter().map(|group| group.destination().iter().map(|&node| index_of(node)).collect()).collect();
        let mut table = Self { rows, open_nodes, remaining_nodes, has_zones: zones.len() > 1 };
        for members in &members {
            table.count(members, |count| count + 1);
        }
        table.sort_open_nodes();
        (table, members)
    }

    /// Counts a group as moved from `members` to `goal`, and returns the order for that move.
    pub(super) fn record_move(&mut self, group: &Group, members: &[NodeIndex], goal: &[NodeIndex]) -> Order {
        self.count(members, |count| count - 1);
        self.count(goal, |count| count + 1);
        self.sort_open_nodes();
        group.order(goal.iter().map(|&index| self.rows[index].node).collect(), false)
    }

    fn count(&mut self, members: &[NodeIndex], change: fn(usize) -> usize) {
        for &index in members {
            self.rows[index].load.replicas = change(self.rows[index].load.replicas);
        }
        self.rows[members[0]].load.leaders = change(self.rows[members[0]].load.leaders);
    }

    fn sort_open_nodes(&mut self) {
        self.open_nodes.sort_by_key(|&index| self.rows[index].load.replicas);
    }

    pub(super) fn has_quorum(&self, members: &[NodeIndex]) -> bool {
        2 * members.iter().filter(|&&index| self.rows[index].state.is_up()).count() > members.len()
    }

    /// How many of `members`, other than `without`, are in the zone of `index`.
    pub(super) fn replicas_in_zone(
        &self,
        index: NodeIndex,
        members: &[NodeIndex],
        without: Option<NodeIndex>,
    ) -> usize {
        let zone = self.rows[index].zone;
        members.iter().filter(|&&member| Some(member) != without && self.rows[member].zone == zone).count()
    }

    /// `members` without `out` and with `new`. If `out` is the preferred leader, the node with the fewest leaders
    /// succeeds it.
    pub(super) fn swapped(
        &self,
        members: &[NodeIndex],
        out: Option<NodeIndex>,
        new: Option<NodeIndex>,
    ) -> Vec<NodeIndex> {
        let mut goal: Vec<_> = members.iter().copied().filter(|&index| Some(index) != out).chain(new).collect();
        if out == Some(members[0]) {
            let rank = |row: &NodeRow| (!row.state.is_open(), row.load.leaders);
            let successor = (0..goal.len()).min_by_key(|&place| rank(&self.rows[goal[place]]));
            goal.swap(0, successor.expect("a group keeps a replica"));
        }
        goal
    }
}
