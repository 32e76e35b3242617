//! Decides whether a group needs an election, and whose turn it is to campaign.

use crate::group::LeaderStatus;
use crate::{GroupId, NodeId, ReplicaId, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LeaderState {
    Led(NodeId),
    /// The group has no leader, and this node has this rank among the candidates. Rank 0 campaigns first.
    Leaderless {
        rank: u32,
    },
    /// The group has no leader, and this node could not win.
    CannotWin,
}

pub(super) fn leader_state(
    group: GroupId,
    status: &LeaderStatus,
    me: ReplicaId,
    voters: &[ReplicaId],
    view: &View,
) -> LeaderState {
    let nodes: Vec<_> = voters.iter().map(|voter| voter.node).collect();
    if let Some(leader) = status.leader().filter(|&leader| leader == me || view.may_lead(leader.node, &nodes)) {
        return LeaderState::Led(leader.node);
    }
    let order = view.succession(group, &nodes, status.vote.map(|vote| vote.leader_id.node_id.node));
    match (0..).zip(order).find(|&(_, node)| node == me.node) {
        Some((rank, _)) if voters.contains(&me) && view.has_quorum(nodes) => LeaderState::Leaderless { rank },
        _ => LeaderState::CannotWin,
    }
}
