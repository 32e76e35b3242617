//! The planner, which decides on which nodes each queue's replicas and leader belong.
//!
//! A group is a list of nodes, of which the first is the preferred leader. The planner only produces [`Order`]s. The
//! catalog records them, and the queues' leaders then change their Raft groups to match.
//!
//! - `initial.rs` has [`place`], which picks the nodes of a new queue by its [`PlacementOptions`] (`options.rs`).
//! - `repair.rs` has [`repair`], for the moves that safety or an operator demands.
//! - `rebalance.rs` has [`rebalance`], for the moves that only spread the load.
//! - `load_table.rs` has the working copy of the loads that those two use.
//! - `presence.rs` derives a node's [`Health`] from when it was up and down.
//!
//! Invariants:
//! - A move adds at most one node and removes at most one, and a group has one move at a time.
//! - A move begins only if a majority answers, both of the present members and of the target members.
//! - Every move brings a group closer to its size, takes it off a node that must be emptied, spreads it over more
//!   zones, or makes the loads more even. So the moves come to an end while the nodes stay as they are.

mod initial;
mod load_table;
mod options;
mod presence;
mod rebalance;
mod repair;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::initial::place;
pub use self::options::{Locator, PlacementOptions};
pub use self::presence::Presence;
pub use self::rebalance::rebalance;
pub use self::repair::repair;
use crate::{NodeId, QueueId};

/// The cluster's members. A node that is not among them has gone for good.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberStates(pub BTreeMap<NodeId, MemberState>);

/// One member of the cluster, as the planner sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberState {
    /// Nodes of one zone may fail together. Those without a label count as one zone.
    pub zone: String,
    /// What the operator wants of the node.
    pub mode: NodeMode,
    /// The node's health.
    pub health: Health,
}

/// What the operator wants of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeMode {
    /// The node gets its share of replicas and leaders.
    #[default]
    Active,
    /// The node keeps its replicas, but leads no queue. It gets new replicas only if a queue would otherwise have too
    /// few.
    Drained,
    /// Its replicas are being moved off.
    Leaving,
    /// The node has no replicas, and is no longer a member or soon will not be. This is final.
    Removed,
}

impl NodeMode {
    /// Whether a node in this mode may be added to a group that changes from `nodes` to `goal`.
    pub fn takes(self, goal: &[NodeId], nodes: &[NodeId]) -> bool {
        self == Self::Active || (self == Self::Drained && goal.len() > nodes.len())
    }
}

/// A node's health, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It has answered for long enough that a rebalance may move work to it.
    #[default]
    Steady,
    /// It has only just come up.
    Fresh,
    /// It answers, but is low on disk or memory.
    Short,
    /// It does not answer just now.
    Silent,
    /// It has not answered for a while.
    Absent,
    /// It has not answered for the whole grace period, so its replicas are rebuilt on other nodes where possible.
    Dead,
    /// A node with an empty disk has taken its name.
    Superseded,
}

impl MemberState {
    /// Whether the node answers.
    pub fn is_up(&self) -> bool {
        self.health <= Health::Short
    }

    /// Whether the node is expected to remain a member.
    pub fn remains_member(&self) -> bool {
        self.mode <= NodeMode::Drained && self.health != Health::Superseded
    }

    /// Whether the node may be given replicas and leaderships.
    pub fn is_open(&self) -> bool {
        self.mode == NodeMode::Active && self.health <= Health::Fresh
    }

    /// Whether the node may be given a replica that no active node can take.
    pub fn is_last_resort(&self) -> bool {
        self.mode == NodeMode::Drained && self.health <= Health::Fresh
    }
}

impl MemberStates {
    /// Whether the node is a member and answers.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(MemberState::is_up)
    }

    /// Whether most of these nodes answer.
    pub fn has_quorum(&self, nodes: &[NodeId]) -> bool {
        2 * nodes.iter().filter(|&&node| self.is_up(node)).count() > nodes.len()
    }

    /// How many replicas a group that asks for `size` can have in this cluster.
    pub fn possible_size(&self, size: usize) -> usize {
        size.min(self.0.values().filter(|state| state.remains_member()).count()).max(1)
    }

    /// Whether no active node has just come up or gone down, so that a rebalance would not soon have to be undone.
    pub fn are_stable(&self) -> bool {
        let is_in_between =
            |state: &MemberState| matches!(state.health, Health::Fresh | Health::Silent | Health::Absent);
        !self.0.values().any(|state| state.mode == NodeMode::Active && is_in_between(state))
    }
}

/// The replicas and leaders of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// How many replicas the node has.
    pub replicas: usize,
    /// How many groups have the node as their preferred leader.
    pub leaders: usize,
}

/// The load of each node that has a replica.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loads(BTreeMap<NodeId, Load>);

impl Loads {
    /// The load of this node.
    pub fn of(&self, node: NodeId) -> Load {
        self.0.get(&node).copied().unwrap_or_default()
    }

    /// Counts a group.
    pub fn add(&mut self, nodes: &[NodeId]) {
        for (place, &node) in nodes.iter().enumerate() {
            let load = self.0.entry(node).or_default();
            load.replicas += 1;
            load.leaders += usize::from(place == 0);
        }
    }

    /// Undoes [`Self::add`].
    pub fn subtract(&mut self, nodes: &[NodeId]) {
        for (place, node) in nodes.iter().enumerate() {
            let load = self.0.get_mut(node).expect("the group was counted");
            load.replicas -= 1;
            load.leaders -= usize::from(place == 0);
            if load.replicas == 0 {
                self.0.remove(node);
            }
        }
    }
}

/// One group, as the planner sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Its queue.
    pub id: QueueId,
    /// How many replicas it asks for.
    pub size: usize,
    /// The nodes of its replicas, with the preferred leader first.
    pub nodes: Vec<NodeId>,
    /// Rises with each move. An order names the epoch that it was planned for, so a late order does nothing.
    pub epoch: u64,
    /// Its unfinished move.
    pub under_way: Option<Move>,
}

/// A change of a group's nodes that has begun.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The target members.
    pub goal: Vec<NodeId>,
    /// The node that the move began to add. That node may have a vote by now, so it keeps its replica even if the goal
    /// changes.
    pub new_node: Option<NodeId>,
}

/// What the planner wants of one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The group's queue.
    pub queue: QueueId,
    /// Its [`Group::epoch`] as the planner saw it.
    pub epoch: u64,
    /// The target members, with the preferred leader first.
    pub goal: Vec<NodeId>,
    /// Whether the order withdraws the unfinished move, and goes back to some or all of the group's present nodes.
    pub withdraws: bool,
}

impl Group {
    /// The target members of the group's move, or its present nodes if it has none.
    pub fn destination(&self) -> &[NodeId] {
        self.under_way.as_ref().map_or(&self.nodes, |it| &it.goal)
    }

    /// Whether the group has a move that can make progress. Only such a move counts towards the limit on moves.
    pub fn is_moving(&self, states: &MemberStates) -> bool {
        self.under_way.is_some() && states.has_quorum(&self.nodes)
    }

    /// The node to which `leader` should transfer leadership, if any. That is the preferred leader once it is steady.
    /// Otherwise it is any suitable node, if `leader` is drained or leaving.
    pub fn next_leader(&self, states: &MemberStates, leader: NodeId) -> Option<NodeId> {
        let is_ready = |state: &MemberState| state.mode == NodeMode::Active && state.health == Health::Steady;
        if self.under_way.is_none() && states.0.get(&self.nodes[0]).is_some_and(is_ready) {
            return Some(self.nodes[0]).filter(|&preferred| preferred != leader);
        }
        self.replacement_leader(states, leader)
    }

    /// A node to which `leader` can transfer leadership, if `leader` is drained or leaving.
    pub fn replacement_leader(&self, states: &MemberStates, leader: NodeId) -> Option<NodeId> {
        if states.0.get(&leader)?.mode == NodeMode::Active {
            return None;
        }
        let is_willing =
            |node: &&NodeId| self.destination().contains(node) && states.0.get(node).is_some_and(MemberState::is_open);
        let willing: Vec<_> = self.nodes.iter().filter(is_willing).collect();
        let turn = self.id.0.checked_rem(willing.len() as u64)?;
        Some(*willing[usize::try_from(turn).ok()?])
    }

    fn order(&self, goal: Vec<NodeId>, withdraws: bool) -> Order {
        Order { queue: self.id, epoch: self.epoch, goal, withdraws }
    }
}
