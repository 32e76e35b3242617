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

pub(super) fn working_leader(status: &Status, me: ReplicaId, view: &View) -> Option<NodeId> {
    status.leader().filter(|&leader| leader == me || view.can_lead(leader.node)).map(|leader| leader.node)
}

pub(super) fn standing(group: GroupId, status: &Status, me: ReplicaId, voters: &[ReplicaId], view: &View) -> Standing {
    if let Some(leader) = working_leader(status, me, view) {
        return Standing::Led(leader);
    }
    let nodes: Vec<_> = voters.iter().map(|voter| voter.node).collect();
    let line = view.succession(group, &nodes, status.vote.map(|vote| vote.leader_id.node_id.node));
    match (0..).zip(line).find(|&(_, node)| node == me.node) {
        Some((rank, _)) if voters.contains(&me) && view.has_quorum(nodes) => Standing::Orphaned { rank },
        _ => Standing::Helpless,
    }
}
