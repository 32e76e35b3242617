//! Where replicas and leaders belong: the state of the cluster in, moves out.
//!
//! A group is a list of nodes, of which the first is its preferred leader. [`place`] makes that list for a new queue.
//! [`repair`] and [`rebalance`] change lists, and the queues' leaders then make their groups follow.
//!
//! Invariants:
//! - A move sets out to add at most one node and to remove at most one, and a group has one move at a time.
//! - A move begins only where most nodes answer, both of the group as it is and of the group as it will be.
//! - Every move brings a group closer to its size, takes it off a node that is to be vacated, spreads it over more
//!   zones, or lowers the spread of the loads. So while the nodes stay as they are, moves come to an end.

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
pub struct Sites(pub BTreeMap<NodeId, Site>);

/// One member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// Nodes of one zone may fail together. Those without a label count as one zone.
    pub zone: String,
    /// What the operator wants of it.
    pub standing: NodeMode,
    /// How it is.
    pub health: Health,
}

/// What the operator wants of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeMode {
    /// It takes its share.
    #[default]
    Active,
    /// It keeps its replicas, but leads nothing, and takes no more unless a queue would go short.
    Drained,
    /// Its replicas are being moved off.
    Leaving,
    /// It holds nothing, and is no member any more or soon will not be. There is no way back.
    Removed,
}

impl NodeMode {
    /// Whether such a node may be the one that a group adds as it goes from `nodes` to `goal`.
    pub fn takes(self, goal: &[NodeId], nodes: &[NodeId]) -> bool {
        self == Self::Active || (self == Self::Drained && goal.len() > nodes.len())
    }
}

/// How a node is, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It has answered for long enough to be trusted with work that could as well stay where it is.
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
    /// It has not answered for the whole grace period, so its replicas are rebuilt wherever there is a spare.
    Dead,
    /// A node with an empty disk has taken its name.
    Superseded,
}

impl Site {
    /// Whether it answers.
    pub fn is_up(&self) -> bool {
        self.health <= Health::Short
    }

    /// Whether it will remain a member, as far as anyone knows.
    pub fn stays(&self) -> bool {
        self.standing <= NodeMode::Drained && self.health != Health::Superseded
    }

    /// Whether it may be given replicas and leaderships.
    pub fn is_open(&self) -> bool {
        self.standing == NodeMode::Active && self.health <= Health::Fresh
    }

    /// Whether it may be given a replica that no active node can ever take.
    pub fn is_last_resort(&self) -> bool {
        self.standing == NodeMode::Drained && self.health <= Health::Fresh
    }
}

impl Sites {
    /// Whether the node is a member and answers.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(Site::is_up)
    }

    /// Whether most of these nodes answer.
    pub fn has_quorum(&self, nodes: &[NodeId]) -> bool {
        2 * nodes.iter().filter(|&&node| self.is_up(node)).count() > nodes.len()
    }

    /// How many replicas a group that asks for `size` can have in this cluster.
    pub fn attainable(&self, size: usize) -> usize {
        size.min(self.0.values().filter(|site| site.stays()).count()).max(1)
    }

    /// Whether no node is in a state that will soon change, so that evening out would not have to be undone.
    pub fn are_calm(&self) -> bool {
        let is_in_between = |site: &Site| matches!(site.health, Health::Fresh | Health::Silent | Health::Absent);
        !self.0.values().any(|site| site.standing == NodeMode::Active && is_in_between(site))
    }
}

/// What one node has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Its replicas.
    pub replicas: usize,
    /// The groups of which it is the preferred leader.
    pub leaders: usize,
}

/// What each node has, if anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loads(BTreeMap<NodeId, Load>);

impl Loads {
    /// What this node has.
    pub fn of(&self, node: NodeId) -> Load {
        self.0.get(&node).copied().unwrap_or_default()
    }

    /// Counts a group.
    pub fn add(&mut self, nodes: &[NodeId]) {
        for (place, &node) in nodes.iter().enumerate() {
            let load = self.0.entry(node).or_default();
            (load.replicas, load.leaders) = (load.replicas + 1, load.leaders + usize::from(place == 0));
        }
    }

    /// Undoes [`Self::add`].
    pub fn subtract(&mut self, nodes: &[NodeId]) {
        for (place, node) in nodes.iter().enumerate() {
            let load = self.0.get_mut(node).expect("the group was counted");
            (load.replicas, load.leaders) = (load.replicas - 1, load.leaders - usize::from(place == 0));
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
    /// Where they are.
    pub nodes: Vec<NodeId>,
    /// Rises each time that it is sent somewhere else. An order names this, so one that comes late does nothing.
    pub epoch: u64,
    /// The move that it is in.
    pub under_way: Option<Move>,
}

/// A change of a group's nodes that has begun.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// Where the replicas will be.
    pub goal: Vec<NodeId>,
    /// The node that it set out to add. That may have a vote by now, so it keeps its replica even if the goal changes.
    pub newcomer: Option<NodeId>,
}

/// What the planner wants of one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The group's queue.
    pub queue: QueueId,
    /// Its [`Group::epoch`] as the planner saw it.
    pub epoch: u64,
    /// Where its replicas should be.
    pub goal: Vec<NodeId>,
    /// Whether this withdraws the move that is under way, in favour of some or all of the nodes that the group had.
    pub withdraws: bool,
}

impl Group {
    /// Where its replicas will be if its move goes as it is meant to now.
    pub fn destination(&self) -> &[NodeId] {
        self.under_way.as_ref().map_or(&self.nodes, |it| &it.goal)
    }

    /// Whether it is in a move that can get on. One that cannot takes up no room.
    pub fn is_moving(&self, sites: &Sites) -> bool {
        self.under_way.is_some() && sites.has_quorum(&self.nodes)
    }

    /// Which node should take over from `leader`, if any: the preferred one once it is steady, or else a relief.
    pub fn heir(&self, sites: &Sites, leader: NodeId) -> Option<NodeId> {
        let is_ready = |site: &Site| site.standing == NodeMode::Active && site.health == Health::Steady;
        if self.under_way.is_none() && sites.0.get(&self.nodes[0]).is_some_and(is_ready) {
            return Some(self.nodes[0]).filter(|&preferred| preferred != leader);
        }
        self.relief(sites, leader)
    }

    /// A node to take over from `leader`, if that is to lead nothing.
    pub fn relief(&self, sites: &Sites, leader: NodeId) -> Option<NodeId> {
        if sites.0.get(&leader)?.standing == NodeMode::Active {
            return None;
        }
        let is_willing =
            |node: &&NodeId| self.destination().contains(node) && sites.0.get(node).is_some_and(Site::is_open);
        let willing: Vec<_> = self.nodes.iter().filter(is_willing).collect();
        let turn = self.id.0.checked_rem(willing.len() as u64)?;
        Some(*willing[usize::try_from(turn).ok()?])
    }

    fn order(&self, goal: Vec<NodeId>, withdraws: bool) -> Order {
        Order { queue: self.id, epoch: self.epoch, goal, withdraws }
    }
}
