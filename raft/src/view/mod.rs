//! What one node knows of the cluster's members.
//!
//! `membership` is the list that all nodes agree on. A [`View`] adds to it what this node has observed, such as which
//! members are up, and answers questions about quorums. `voters` chooses the root group's voters from a view. All of
//! this is pure data, which `peer/` keeps current.

mod membership;
mod voters;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

pub(crate) use self::membership::{Membership, NodeInfo};
pub(crate) use self::voters::{VOTERS_MAX, choose_voters};
use crate::{FORMAT_VERSION, GroupId, NodeId};

/// The versions of the protocol between nodes that this release speaks. They are those of the format.
pub const PROTOCOL: RangeInclusive<u32> = 1..=FORMAT_VERSION;

/// The cluster's members, this node included, as this node sees them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    members: BTreeMap<NodeId, Member>,
}

/// One member.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub struct Member {
    /// The member's name, for people.
    pub name: String,
    /// Nodes in one zone may fail together.
    pub zone: Option<String>,
    /// The member's latest boot that this node has heard of. If that is 0, its name and the like are not yet known.
    pub boot: u64,
    /// The newest version of the protocol that the member speaks.
    pub protocol: u32,
    /// 0 for an initial member. It is greater for a member that joined later.
    pub joined: u64,
    /// Whether the member votes in the root group.
    pub voter: bool,
    /// Where the member last answered.
    pub address: Option<SocketAddr>,
    /// Whether the member answers, and can call back.
    pub up: bool,
    /// The member says that it should not lead for now.
    pub unfit: bool,
    /// The member is running out of disk or memory.
    pub alarm: Option<Alarm>,
    /// The member has been down for ten seconds in which this node could reach a majority.
    pub absent: bool,
    /// The member's process is known to have ended: this node reaches a majority, and all members that it reaches find
    /// the port closed.
    pub exited: bool,
    /// Counts the links made with the member, in both directions. When the count changes, peer messages may have been
    /// lost.
    pub links: u64,
}

impl Member {
    /// Whether the member's clients should lose their exclusive queues, their consumers and their deliveries.
    pub fn is_timed_out(&self) -> bool {
        self.absent || self.exited
    }

    /// Whether the member is low on disk, and has made itself unfit because the others can do without it.
    pub(crate) fn is_out_of_disk(&self) -> bool {
        self.unfit && self.alarm == Some(Alarm::Disk)
    }
}

/// Why a node should be given no more messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Alarm {
    /// The node has little disk space left.
    #[error("low on disk")]
    Disk,
    /// The node uses most of the memory that it may.
    #[error("low on memory")]
    Memory,
}

/// What a node reports of itself that no group's leader can see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeCondition {
    /// Some replica on the node has lost data and cannot vote, though its leader may count on it.
    pub recovering: bool,
    /// The node's disk has taken no write for seconds, because it hangs or is full.
    pub stalled: bool,
    /// The members that the node cannot reach.
    pub unreached: Vec<NodeId>,
}

impl NodeCondition {
    /// Whether a replica on the node that holds every entry can be counted on to vote and to take more.
    pub fn is_reliable(&self) -> bool {
        !self.recovering && !self.stalled
    }
}

impl View {
    #[cfg(test)]
    pub(crate) fn of(members: impl Iterator<Item = (NodeId, Member)>) -> Self {
        Self { members: members.collect() }
    }

    /// Adopts the members of `membership`, and keeps what was observed of each. Returns whether anything changed.
    pub(crate) fn follow(&mut self, membership: &Membership) -> bool {
        let member = |(node, info): (&NodeId, &NodeInfo)| {
            let NodeInfo { name, zone, boot, protocol, joined, voter, address } = info.clone();
            let known = self.members.get(node).cloned().unwrap_or_default();
            (*node, Member { name, zone, boot, protocol, joined, voter, address, ..known })
        };
        let members = membership.nodes.iter().map(member).collect();
        std::mem::replace(&mut self.members, members) != self.members
    }

    /// Changes one member. Returns whether anything changed.
    pub(crate) fn update(&mut self, node: NodeId, change: impl FnOnce(&mut Member)) -> bool {
        let Some(member) = self.members.get_mut(&node) else { return false };
        let before = member.clone();
        change(member);
        *member != before
    }

    /// All members, in the same order on every node.
    pub fn members(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        self.members.iter().map(|(&node, member)| (node, member))
    }

    /// One member.
    pub fn member(&self, node: NodeId) -> Option<&Member> {
        self.members.get(&node)
    }

    /// The members that vote in the root group.
    pub fn voters(&self) -> impl Iterator<Item = NodeId> {
        self.members().filter(|(_, member)| member.voter).map(|(node, _)| node)
    }

    /// Whether a majority of the root group's voters is up.
    pub fn has_majority(&self) -> bool {
        self.has_quorum(self.voters())
    }

    /// If the node is down: a member that is up, has its name and joined after it. That is the same node with a new
    /// disk.
    pub fn successor_of(&self, node: NodeId) -> Option<NodeId> {
        let old = self.member(node).filter(|old| !old.up)?;
        self.members().find(|(_, new)| new.up && new.name == old.name && new.joined > old.joined).map(|(node, _)| node)
    }

    /// The newest version of the protocol that all members speak, those that are down included.
    pub fn protocol(&self) -> u32 {
        self.members.values().map(|member| member.protocol).min().unwrap_or_default().max(*PROTOCOL.start())
    }

    /// Whether the node answers.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up)
    }

    /// How many members answer.
    pub(crate) fn reachable_count(&self) -> u64 {
        self.members.values().map(|member| u64::from(member.up)).sum()
    }

    /// Whether the node answers and is willing to lead.
    pub fn is_fit(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up && !member.unfit)
    }

    /// Whether the node may lead these voters. An unfit node may if they cannot elect another without it, since its log
    /// could be the longest.
    pub(crate) fn may_lead(&self, node: NodeId, voters: &[NodeId]) -> bool {
        self.is_fit(node) || (self.is_up(node) && !is_majority(voters.iter().map(|&voter| self.is_fit(voter))))
    }

    /// Whether most of these nodes answer.
    pub fn has_quorum(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        is_majority(nodes.into_iter().map(|node| self.is_up(node)))
    }

    /// Whether most of these nodes answer and are fit.
    pub fn has_fit_quorum(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        is_majority(nodes.into_iter().map(|node| self.is_fit(node)))
    }

    /// The alarm that keeps these nodes from storing more: a majority answers, but too few of them have room.
    pub fn shortage(&self, nodes: impl IntoIterator<Item = NodeId> + Clone) -> Option<Alarm> {
        let alarm_of = |node| self.member(node).filter(|member| member.up)?.alarm;
        let alarm = nodes.clone().into_iter().find_map(alarm_of)?;
        let has_room = |node| self.is_up(node) && alarm_of(node).is_none();
        (self.has_quorum(nodes.clone()) && !is_majority(nodes.into_iter().map(has_room))).then_some(alarm)
    }

    /// The nodes that should campaign for a group, in order. First comes the last to lead or campaign. The order of the
    /// rest depends on the group, so that the groups of a lost node are shared out. Nodes with the same view agree on
    /// it.
    pub fn succession(&self, group: GroupId, voters: &[NodeId], last: Option<NodeId>) -> Vec<NodeId> {
        let mut order: Vec<_> = voters.iter().copied().filter(|&node| self.may_lead(node, voters)).collect();
        order.sort_unstable();
        let turn = group.0.checked_rem(order.len() as u64).unwrap_or_default();
        order.rotate_left(usize::try_from(turn).expect("less than a length"));
        order.sort_by_key(|&node| Some(node) != last);
        order
    }
}

fn is_majority(votes: impl Iterator<Item = bool>) -> bool {
    votes.map(|yes| if yes { 1 } else { -1 }).sum::<i32>() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_protocol_waits_for_every_member_even_one_that_is_down() {
        let agreed = |last| {
            let upgraded = Member { protocol: 2, up: true, ..Member::default() };
            let members = [upgraded.clone(), upgraded, Member { protocol: last, ..Member::default() }];
            View::of((0..).map(NodeId).zip(members)).protocol()
        };
        // Nothing is known yet of a member with protocol 0.
        assert_eq!([0, 1, 2].map(agreed), [1, 1, 2]);
    }
}
