//! Decides which placement changes the catalog's leader proposes next.

use super::{NodeTable, Placing};
use crate::NodeId;
use crate::placement::{self, Group, Health, NodeMode, Site, Sites};

/// How many replicas may be moving at once in the whole cluster.
const MOVES_MAX: usize = 32;

impl NodeTable {
    /// The changes to propose next. Changes in the nodes' health are recorded first. Repairs come next, and a rebalance
    /// goes on only when there are none.
    pub fn agenda(&self, sites: &Sites, groups: &[Group]) -> Vec<Placing> {
        let node_changes = self.node_changes(sites);
        if !node_changes.is_empty() {
            return node_changes;
        }
        let moving = groups.iter().filter(|group| group.is_moving(sites)).count();
        let room = MOVES_MAX.saturating_sub(moving);
        let mut orders = placement::repair(sites, groups, room);
        let rebalance = self.evening().filter(|_| orders.is_empty() && sites.are_calm());
        if let Some((_, last)) = rebalance {
            orders = placement::rebalance(sites, groups, last, room);
        }
        let is_idle = orders.is_empty() && moving == 0;
        let finished = rebalance.filter(|_| is_idle).map(|(number, _)| Placing::Evened(number));
        orders.into_iter().map(Placing::Order).chain(finished).chain(removal(sites, groups, is_idle)).collect()
    }

    /// Records the nodes that have died, joined, come back or been replaced.
    fn node_changes(&self, sites: &Sites) -> Vec<Placing> {
        if self.balanced.is_empty() && self.dead.is_empty() {
            return vec![Placing::Welcome(nodes(sites, |_, _| true))];
        }
        let dead = nodes(sites, |node, site| site.health == Health::Dead && !self.has_written_off(node));
        let mut changes: Vec<_> = dead.into_iter().map(Placing::WriteOff).collect();

        let new = nodes(sites, |node, site| self.is_due_a_share(node, site) && site.health == Health::Steady);
        if !new.is_empty() {
            changes.push(Placing::Welcome(new));
        }
        let superseded = nodes(sites, |_, site| site.health == Health::Superseded && site.standing < NodeMode::Leaving);
        if !superseded.is_empty() {
            changes.push(Placing::Stand(superseded, NodeMode::Leaving));
        }
        changes
    }

    /// Whether a rebalance will start for this node once it is steady.
    pub fn is_due_a_share(&self, node: NodeId, site: &Site) -> bool {
        site.is_open() && !self.balanced.contains(&node)
    }
}

/// Removes the leaving nodes that have no replicas left.
///
/// Nodes that leave together are removed together, because the operator who waits for that may be connected to any of
/// them. But once no move can make progress, the empty nodes do not wait for the others.
fn removal(sites: &Sites, groups: &[Group], is_idle: bool) -> Option<Placing> {
    let leaving = nodes(sites, |_, site| site.standing == NodeMode::Leaving);
    let is_vacant = |node: &NodeId| !groups.iter().any(|it| it.nodes.contains(node) || it.destination().contains(node));
    let vacant: Vec<_> = leaving.iter().copied().filter(is_vacant).collect();
    let is_time = !vacant.is_empty() && (is_idle || vacant == leaving) && sites.0.values().any(Site::stays);
    is_time.then_some(Placing::Stand(vacant, NodeMode::Removed))
}

fn nodes(sites: &Sites, test: impl Fn(NodeId, &Site) -> bool) -> Vec<NodeId> {
    sites.0.iter().filter(|&(&node, site)| test(node, site)).map(|(&node, _)| node).collect()
}
