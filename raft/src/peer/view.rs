//! What one node knows of all.

use std::collections::BTreeMap;

use crate::identity::Identity;
use crate::{GroupId, NodeId};

/// The cluster's members, this node included, as this node sees them.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    members: BTreeMap<NodeId, Member>,
}

/// One member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    /// How people refer to it.
    pub name: String,
    /// Its latest start that this node has heard of.
    pub boot: u64,
    /// Whether it answers.
    pub up: bool,
    /// It says that it would rather not lead for now.
    pub unfit: bool,
    /// It is running out of something.
    pub alarm: Option<Alarm>,
    /// It has been down for ten seconds in which this node could reach a majority.
    pub absent: bool,
    /// Counts the links made with it, in both directions. When this changes, notes may have been lost.
    pub links: u64,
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

impl View {
    pub(super) fn new(identity: &Identity, name: String) -> Self {
        let silent = |(&node, name): (_, &String)| (node, Member { name: name.clone(), ..Member::default() });
        let mut members: BTreeMap<_, _> = identity.founders.iter().map(silent).collect();
        members.insert(identity.node, Member { name, boot: identity.boot, up: true, ..Member::default() });
        Self { members }
    }

    /// Returns whether anything changed.
    pub(super) fn update(&mut self, node: NodeId, change: impl FnOnce(&mut Member)) -> bool {
        let member = self.members.get_mut(&node).expect("only members are linked");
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

    /// Whether the node answers.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up)
    }

    /// Whether the node answers and is willing to lead.
    pub(crate) fn is_fit(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up && !member.unfit)
    }

    /// Whether the node may lead these voters. An unfit one may if they cannot elect another without it, since its log
    /// could be the longest.
    pub(crate) fn may_lead(&self, node: NodeId, voters: &[NodeId]) -> bool {
        self.is_fit(node) || (self.is_up(node) && !most(voters.iter().map(|&voter| self.is_fit(voter))))
    }

    /// Whether most of these nodes answer.
    pub fn has_quorum(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        most(nodes.into_iter().map(|node| self.is_up(node)))
    }

    /// The alarm that keeps these nodes from storing more: a majority answers, but too few of them have room.
    pub fn shortage(&self, nodes: impl IntoIterator<Item = NodeId> + Clone) -> Option<Alarm> {
        let alarm_of = |node| self.member(node).filter(|member| member.up)?.alarm;
        let alarm = nodes.clone().into_iter().find_map(alarm_of)?;
        let has_room = |node| self.is_up(node) && alarm_of(node).is_none();
        (self.has_quorum(nodes.clone()) && !most(nodes.into_iter().map(has_room))).then_some(alarm)
    }

    /// Who should campaign for a group, in order: the last to lead or try, then the rest in an order that depends on
    /// the group, so that the groups of a lost node are shared out. Nodes that see alike agree on it.
    pub fn succession(&self, group: GroupId, voters: &[NodeId], last: Option<NodeId>) -> Vec<NodeId> {
        let mut line: Vec<_> = voters.iter().copied().filter(|&node| self.may_lead(node, voters)).collect();
        line.sort_unstable();
        let turn = group.0.checked_rem(line.len() as u64).unwrap_or_default();
        line.rotate_left(usize::try_from(turn).expect("less than a length"));
        line.sort_by_key(|&node| Some(node) != last);
        line
    }
}

fn most(votes: impl Iterator<Item = bool>) -> bool {
    votes.map(|yes| if yes { 1 } else { -1 }).sum::<i32>() > 0
}
