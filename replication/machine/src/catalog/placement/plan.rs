//! Decides which placement changes the catalog's leader proposes next.

use super::{NodeTable, PlacementChange};
use crate::NodeId;
use crate::placement::{self, Group, Health, MemberState, MemberStates, NodeMode};

/// How many replicas may be moving at once in the whole cluster.
const MOVES_MAX: usize = 32;

impl NodeTable {
    /// The changes to propose next. Changes in the nodes' health are recorded first. Repairs come next, and a rebalance
    /// goes on only when there are none.
    pub fn next_changes(&self, states: &MemberStates, groups: &[Group]) -> Vec<PlacementChange> {
        let node_changes = self.node_changes(states);
        if !node_changes.is_empty() {
            return node_changes;
        }
        let moving = groups.iter().filter(|group| group.is_moving(states)).count();
        let room = MOVES_MAX.saturating_sub(moving);
        let mut orders = placement::repair(states, groups, room);
        let rebalance = self.current_rebalance().filter(|_| orders.is_empty() && states.are_stable());
        if let Some((_, last)) = rebalance {
            orders = placement::rebalance(states, groups, last, room);
        }
        let is_idle = orders.is_empty() && moving == 0;
        let finished = rebalance.filter(|_| is_idle).map(|(number, _)| PlacementChange::EndRebalance(number));
        orders.into_iter().map(PlacementChange::Order).chain(finished).chain(removal(states, groups, is_idle)).collect()
    }

    /// Records the nodes that have died, joined, come back or been replaced.
    fn node_changes(&self, states: &MemberStates) -> Vec<PlacementChange> {
        if self.balanced.is_empty() && self.dead.is_empty() {
            return vec![PlacementChange::MarkAvailable(nodes(states, |_, _| true))];
        }
        let dead = nodes(states, |node, state| state.health == Health::Dead && !self.is_dead(node));
        let mut changes: Vec<_> = dead.into_iter().map(PlacementChange::DeclareDead).collect();

        let new = nodes(states, |node, state| self.awaits_rebalance(node, state) && state.health == Health::Steady);
        if !new.is_empty() {
            changes.push(PlacementChange::MarkAvailable(new));
        }
        let superseded = nodes(states, |_, state| state.health == Health::Superseded && state.mode < NodeMode::Leaving);
        if !superseded.is_empty() {
            changes.push(PlacementChange::SetMode(superseded, NodeMode::Leaving));
        }
        changes
    }

    /// Whether a rebalance will start for this node once it is steady.
    pub fn awaits_rebalance(&self, node: NodeId, state: &MemberState) -> bool {
        state.is_open() && !self.balanced.contains(&node)
    }
}

/// Removes the leaving nodes that have no replicas left.
///
/// Nodes that leave together are removed together, because the operator who waits for that may be connected to any of
/// them. But once no move can make progress, the empty nodes do not wait for the others.
fn removal(states: &MemberStates, groups: &[Group], is_idle: bool) -> Option<PlacementChange> {
    let leaving = nodes(states, |_, state| state.mode == NodeMode::Leaving);
    let is_vacant = |node: &NodeId| !groups.iter().any(|it| it.nodes.contains(node) || it.destination().contains(node));
    let vacant: Vec<_> = leaving.iter().copied().filter(is_vacant).collect();
    let is_time =
        !vacant.is_empty() && (is_idle || vacant == leaving) && states.0.values().any(MemberState::remains_member);
    is_time.then_some(PlacementChange::SetMode(vacant, NodeMode::Removed))
}

fn nodes(states: &MemberStates, test: impl Fn(NodeId, &MemberState) -> bool) -> Vec<NodeId> {
    states.0.iter().filter(|&(&node, state)| test(node, state)).map(|(&node, _)| node).collect()
}
