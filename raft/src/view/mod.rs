//! What one node knows of all.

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
    /// How people refer to it.
    pub name: String,
    /// Nodes in one zone may fail together.
    pub zone: Option<String>,
    /// Its latest start that this node has heard of. If that is 0, its name and the like are not yet known.
    pub boot: u64,
    /// The newest version of the protocol that it speaks.
    pub protocol: u32,
    /// 0 for a founder. It is greater for a member that joined later.
    pub joined: u64,
    /// Whether it votes in the root group.
    pub voter: bool,
    /// Where it last answered.
    pub address: Option<SocketAddr>,
    /// Whether it answers, and can call back.
    pub up: bool,
    /// It says that it would rather not lead for now.
    pub unfit: bool,
    /// It is running out of something.
    pub alarm: Option<Alarm>,
    /// It has been down for ten seconds in which this node could reach a majority.
    pub absent: bool,
    /// Its process is known to have ended: this node reaches a majority, and all that it reaches find the port closed.
    pub exited: bool,
    /// Counts the links made with it, in both directions. When this changes, notes may have been lost.
    pub links: u64,
}

impl Member {
    /// Whether its clients should lose their exclusive queues, their consumers and their deliveries.
    pub fn is_given_up(&self) -> bool {
        self.absent || self.exited
    }

    /// Whether it is low on disk, and has stepped aside because the others can do without it.
    pub(crate) fn is_out_of_disk(&self) -> bool {
        self.unfit && self.alarm == Some(Alarm::Disk)
    }
}

/// Why a node should be given no more messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Alarm {
    /// Little is left of its disk.
    #[error("low on disk")]
    Disk,
    /// It uses most of the memory that it may.
    #[error("low on memory")]
    Memory,
}

/// What a node says of itself that no group's leader can see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeCondition {
    /// Some replica there has lost data and cannot vote, though its leader may count on it.
    pub recovering: bool,
    /// Its disk has taken no write for seconds, because it hangs or is full.
    pub stalled: bool,
    /// The members that it cannot reach.
    pub unreached: Vec<NodeId>,
}

impl NodeCondition {
    /// Whether a replica there that holds every entry can be counted on to vote and to take more.
    pub fn is_reliable(&self) -> bool {
        !self.recovering && !self.stalled
    }
}

impl View {
    #[cfg(test)]
    pub(crate) fn of(members: impl Iterator<Item = (NodeId, Member)>) -> Self {
        Self { members: members.collect() }
    }

    /// Returns whether anything changed.
    pub(crate) fn follow(&mut self, membership: &Membership) -> bool {
        let member = |(node, info): (&NodeId, &NodeInfo)| {
            let NodeInfo { name, zone, boot, protocol, joined, voter, address } = info.clone();
            let known = self.members.get(node).cloned().unwrap_or_default();
            (*node, Member { name, zone, boot, protocol, joined, voter, address, ..known })
        };
        let members = membership.nodes.iter().map(member).collect();
        std::mem::replace(&mut self.members, members) != self.members
    }

    /// Returns whether anything changed.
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

    /// Those that vote in the root group.
    pub fn voters(&self) -> impl Iterator<Item = NodeId> {
        self.members().filter(|(_, member)| member.voter).map(|(node, _)| node)
    }

    /// Whether most of them answer.
    pub fn has_majority(&self) -> bool {
        self.has_quorum(self.voters())
    }

    /// If the node is down: a member that is up, has its name and joined after it. That is the same node with a new disk.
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

    /// Whether the node may lead these voters. An unfit one may if they cannot elect another without it, since its log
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

    /// Who should campaign for a group, in order: the last to lead or try, then the rest in an order that depends on
    /// the group, so that the groups of a lost node are shared out. Nodes that see alike agree on it.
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
