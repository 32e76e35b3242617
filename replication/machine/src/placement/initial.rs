//! Picks the nodes of a new queue. The cost depends only on the number of nodes.

use super::{Health, Loads, Locator, MemberState, MemberStates, NodeMode, PlacementOptions};
use crate::NodeId;

/// How well a node suits a new replica, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The node is active and up.
    Open,
    /// The node is low on disk or memory.
    Short,
    /// The node gets its replica when it returns.
    Down,
    /// The node is used only if the queue would otherwise have too few replicas.
    Drained,
    DrainedAndDown,
    Lost,
}

impl Fit {
    fn is_up(self) -> bool {
        matches!(self, Self::Open | Self::Short | Self::Drained)
    }
}

fn fit(state: &MemberState) -> Fit {
    match (state.mode, state.health) {
        (NodeMode::Active, Health::Steady | Health::Fresh) => Fit::Open,
        (NodeMode::Active, Health::Short) => Fit::Short,
        (NodeMode::Active, Health::Silent | Health::Absent) => Fit::Down,
        (NodeMode::Drained, _) if state.is_up() => Fit::Drained,
        (NodeMode::Drained, Health::Silent | Health::Absent) => Fit::DrainedAndDown,
        _ => Fit::Lost,
    }
}

/// The nodes of a queue that is declared on the node `here`, with its leader first.
pub fn place(states: &MemberStates, loads: &Loads, here: NodeId, options: PlacementOptions) -> Vec<NodeId> {
    let size = states.possible_size(options.size);
    let mut candidates: Vec<_> = states.0.iter().map(|(&node, state)| (node, fit(state), &state.zone)).collect();
    // Ties go to the nodes that follow this one, so that nodes which declare at the same moment choose differently.
    candidates.sort_by_key(|&(node, ..)| node < here);

    let leader = candidates.iter().min_by_key(|&&(node, fit, _)| {
        let is_elsewhere = options.locator == Locator::Balanced || node != here;
        (!fit.is_up(), fit, is_elsewhere, loads.of(node).leaders, loads.of(node).replicas)
    });
    let mut chosen = Vec::from_iter(leader.copied());
    while chosen.len() < size {
        let lacks_quorum = 2 * chosen.iter().filter(|(_, fit, _)| fit.is_up()).count() <= size;
        let free = candidates.iter().filter(|it| it.1 != Fit::Lost && !chosen.contains(it));
        let next = free.min_by_key(|&&(node, fit, zone)| {
            let neighbours = chosen.iter().filter(|other| other.2 == zone).count();
            (lacks_quorum && !fit.is_up(), fit, neighbours, loads.of(node).replicas)
        });
        let Some(&next) = next else { break };
        chosen.push(next);
    }
    chosen.into_iter().map(|(node, ..)| node).collect()
}
