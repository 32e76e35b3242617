//! What the catalog's leader should do next about placement.

use super::{NodeTable, Placing};
use crate::NodeId;
use crate::placement::{self, Group, Health, NodeMode, Site, Sites};

/// How many replicas are on the move at once in the whole cluster.
const MOVES_MAX: usize = 32;

impl NodeTable {
    /// The next changes. News of the nodes is recorded first, repairs come next, and rebalance out takes what is left.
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

    fn node_changes(&self, sites: &Sites) -> Vec<Placing> {
        if self.balanced.is_empty() && self.dead.is_empty() {
            return vec![Placing::Welcome(nodes(sites, |_, _| true))];
        }
        let new = nodes(sites, |node, site| self.is_due_a_share(node, site) && site.health == Health::Steady);
        let superseded = nodes(sites, |_, site| site.health == Health::Superseded && site.standing < NodeMode::Leaving);
        let dead = nodes(sites, |node, site| site.health == Health::Dead && !self.has_written_off(node));
        (dead.into_iter().map(Placing::WriteOff))
            .chain((!new.is_empty()).then_some(Placing::Welcome(new)))
            .chain((!superseded.is_empty()).then_some(Placing::Stand(superseded, NodeMode::Leaving)))
            .collect()
    }

    /// Whether loads will be evened out for this node's sake once it is steady.
    pub fn is_due_a_share(&self, node: NodeId, site: &Site) -> bool {
        site.is_open() && !self.balanced.contains(&node)
    }
}

/// Nodes that leave together go together, since whoever waits for that may be connected to any of them. But none waits
/// for one that is stuck.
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
