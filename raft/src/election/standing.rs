//! Whether a group needs an election, and whose turn it is.

use crate::group::Status;
use crate::{GroupId, NodeId, ReplicaId, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Led(NodeId),
    /// It has no leader, and this node is at this place in the line.
    Orphaned {
        rank: u32,
    },
    /// It has no leader, and this node could not win.
    Helpless,
}

pub(super) fn standing(group: GroupId, status: &Status, me: ReplicaId, voters: &[ReplicaId], view: &View) -> Standing {
    let nodes: Vec<_> = voters.iter().map(|voter| voter.node).collect();
    if let Some(leader) = status.leader().filter(|&leader| leader == me || view.may_lead(leader.node, &nodes)) {
        return Standing::Led(leader.node);
    }
    let line = view.succession(group, &nodes, status.vote.map(|vote| vote.leader_id.node_id.node));
    match (0..).zip(line).find(|&(_, node)| node == me.node) {
        Some((rank, _)) if voters.contains(&me) && view.has_quorum(nodes) => Standing::Orphaned { rank },
        _ => Standing::Helpless,
    }
}
