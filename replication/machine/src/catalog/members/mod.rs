//! What the catalog records of placement: what is wanted of each node, and how each queue has moved.
//!
//! A move is an intent. Once it is recorded the new node opens an empty replica, the queue's leader changes the group
//! and reports that it has, and only that report makes the old node drop its data.

mod agenda;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalog, Home, QueueRecord, Record};
use crate::maps::OrdSet;
use crate::placement::{Group, Loads, Locator, Move, NodeMode, Order, PlacementOptions};
use crate::{NodeId, QueueId};

/// A change to where things live. One that comes too late does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placing {
    /// Drains nodes, has them leave, or takes either back. Only one that is leaving and holds nothing can be removed.
    Stand(Vec<NodeId>, NodeMode),
    /// These nodes are new, or are back from the dead, so loads are evened out. A cluster's first nodes are not new.
    Welcome(Vec<NodeId>),
    /// This node is taken for dead.
    WriteOff(NodeId),
    /// Has the loads evened out.
    Even,
    /// The evening out of this number is over.
    Evened(u64),
    /// Begins or withdraws a move. A mere change of the preferred leader is over at once.
    Order(Order),
    /// A queue's leader reports that its group is as this epoch wanted it, which ends its move.
    Moved {
        /// The queue.
        queue: QueueId,
        /// Its [`Group::epoch`].
        epoch: u64,
    },
}

/// What the catalog knows of the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeTable {
    /// Of those that are not active. The removed stay, so that they can be told from nodes not yet heard of.
    standings: BTreeMap<NodeId, NodeMode>,
    /// Those that have had their share, or are getting it.
    welcomed: BTreeSet<NodeId>,
    /// Those that were taken for dead, and have not been steady since.
    lost: BTreeSet<NodeId>,
    evenings: u64,
    /// While loads are being evened out: the last queue that existed when that was asked for.
    evening_up_to: Option<QueueId>,
}

impl NodeTable {
    /// What the operator wants of a node.
    pub fn node_mode(&self, node: NodeId) -> NodeMode {
        self.standings.get(&node).copied().unwrap_or_default()
    }

    /// Whether the node has used up its grace period.
    pub fn has_written_off(&self, node: NodeId) -> bool {
        self.lost.contains(&node)
    }

    /// The number of the evening out that is going on, and the last queue that it may move.
    pub fn evening(&self) -> Option<(u64, QueueId)> {
        self.evening_up_to.map(|last| (self.evenings, last))
    }
}

/// How a queue has moved since it was declared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moves {
    epoch: u64,
    /// Its first home, once that is not its home any more.
    founders: Vec<NodeId>,
    /// The founders that have left it, whether or not they are back.
    lapsed: BTreeSet<NodeId>,
    under_way: Option<Box<Move>>,
}

impl QueueRecord {
    /// Its group, unless it is exclusive.
    pub fn group(&self) -> Option<Group> {
        let Home::Replicated(nodes) = &self.home else { return None };
        let (size, under_way) = (
            PlacementOptions::new(|argument| self.effective(argument), Locator::ClientLocal).size,
            self.under_way().cloned(),
        );
        Some(Group { id: self.id, size, nodes: nodes.clone(), epoch: self.moves.epoch, under_way })
    }

    /// The nodes of its replicas, with the preferred leader first. One that is being added is not yet among them.
    pub fn nodes(&self) -> &[NodeId] {
        match &self.home {
            Home::Replicated(nodes) => nodes,
            Home::Local(owner) => std::slice::from_ref(&owner.origin.node),
        }
    }

    /// Its group's [`Group::epoch`].
    pub fn epoch(&self) -> u64 {
        self.moves.epoch
    }

    /// The move that it is in.
    pub fn under_way(&self) -> Option<&Move> {
        self.moves.under_way.as_deref()
    }

    /// The node that is being added.
    pub fn newcomer(&self) -> Option<NodeId> {
        self.under_way()?.newcomer
    }

    /// Whether the node should have a replica. It may drop the one that it has only once this is false.
    pub fn is_held_by(&self, node: NodeId) -> bool {
        self.nodes().contains(&node) || self.newcomer() == Some(node)
    }

    /// The group that the node should found if it has no replica yet. A founder that hears of the queue late must found
    /// the first group and not today's. Any other node founds nothing, and waits to be added.
    pub fn founders_for(&self, node: NodeId) -> &[NodeId] {
        if self.founders().contains(&node) && !self.moves.lapsed.contains(&node) { self.founders() } else { &[] }
    }

    fn founders(&self) -> &[NodeId] {
        if self.moves.founders.is_empty() { self.nodes() } else { &self.moves.founders }
    }

    /// The record with one replica, and no history of moves. A node that `has_survived` copies its old replica, and so
    /// must never found the group as an empty one.
    pub(super) fn restarted_on(self, node: NodeId, has_survived: bool) -> Self {
        let mut moves = Moves::default();
        if has_survived {
            moves.lapsed.insert(node);
        }
        Self { home: Home::Replicated(vec![node]), moves, ..self }
    }

    fn moving(&self, next: Move) -> Self {
        let moves = Moves { epoch: self.moves.epoch + 1, under_way: Some(Box::new(next)), ..self.moves.clone() };
        Self { moves, ..self.clone() }
    }

    fn at(&self, nodes: &[NodeId]) -> Self {
        let founders = self.founders().to_vec();
        let has_lapsed = |node: &NodeId| !nodes.contains(node) || self.moves.lapsed.contains(node);
        let lapsed = founders.iter().copied().filter(has_lapsed).collect();
        let moves = Moves { epoch: self.moves.epoch, founders, lapsed, under_way: None };
        Self { home: Home::Replicated(nodes.to_vec()), moves, ..self.clone() }
    }
}

/// The catalog's roster, and its index of where the queues are.
#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    pub(super) roster: Option<NodeTable>,
    loads: Loads,
    moving: OrdSet<QueueId>,
}

impl Members {
    pub(super) fn count(&mut self, queue: &QueueRecord, instead_of: Option<&QueueRecord>) {
        instead_of.inspect(|old| self.discount(old));
        if let Home::Replicated(nodes) = &queue.home {
            self.loads.add(nodes);
            self.moving.extend(queue.under_way().map(|_| queue.id));
        }
    }

    pub(super) fn discount(&mut self, queue: &QueueRecord) {
        if let Home::Replicated(nodes) = &queue.home {
            self.loads.subtract(nodes);
            self.moving.remove(&queue.id);
        }
    }
}

static NO_ROSTER: NodeTable = NodeTable {
    standings: BTreeMap::new(),
    welcomed: BTreeSet::new(),
    lost: BTreeSet::new(),
    evenings: 0,
    evening_up_to: None,
};

impl Catalog {
    /// What it knows of the nodes.
    pub fn node_table(&self) -> &NodeTable {
        self.members.roster.as_ref().unwrap_or(&NO_ROSTER)
    }

    /// What each node has.
    pub fn loads(&self) -> &Loads {
        &self.members.loads
    }

    /// Whether the node has no replica, and is getting none.
    pub fn is_vacant(&self, node: NodeId) -> bool {
        let is_getting = |id: &QueueId| self.queues[id].newcomer() == Some(node);
        self.loads().of(node).replicas == 0 && !self.members.moving.iter().any(is_getting)
    }

    /// The queues that were declared after this one, hidden or not, oldest first.
    pub fn queues_after(&self, id: QueueId) -> impl Iterator<Item = &QueueRecord> {
        self.queues.range((Bound::Excluded(id), Bound::Unbounded)).map(|(_, queue)| &**queue)
    }

    /// The record that a command would replace, if there is one yet, and its replacement. `None` if it changes nothing.
    pub(super) fn replacement_by(&self, placing: &Placing) -> Option<(Option<Record>, Record)> {
        let at_epoch = |id: &QueueId, epoch| {
            self.queues.get(id).map(Arc::as_ref).filter(|it| it.home.owner().is_none() && it.moves.epoch == epoch)
        };
        let (old, new) = match placing {
            Placing::Order(order @ Order { queue, epoch, .. }) => {
                let old = at_epoch(queue, *epoch)?;
                (old, self.ordered(old, order)?)
            }
            Placing::Moved { queue, epoch } => {
                let old = at_epoch(queue, *epoch).filter(|old| old.under_way().is_some())?;
                (old, old.at(old.group()?.destination()))
            }
            _ => {
                let new = Some(self.roster_after(placing)).filter(|new| new != self.node_table())?;
                return Some((self.members.roster.clone().map(Record::NodeTable), Record::NodeTable(new)));
            }
        };
        Some((Some(Record::Queue(old.clone())), Record::Queue(new)))
    }

    fn ordered(&self, queue: &QueueRecord, Order { goal, withdraws, .. }: &Order) -> Option<QueueRecord> {
        goal.first()?;
        let new = goal.iter().copied().find(|node| !queue.nodes().contains(node));
        let newcomer = match (queue.under_way(), withdraws, new) {
            (None, false, None) if goal.len() == queue.nodes().len() => {
                return (goal != queue.nodes()).then(|| queue.at(goal));
            }
            (None, false, _) if new.is_none_or(|new| self.node_table().node_mode(new).takes(goal, queue.nodes())) => {
                new
            }
            (Some(under_way), true, None) if under_way.goal != *goal => under_way.newcomer,
            _ => return None,
        };
        Some(queue.moving(Move { goal: goal.clone(), newcomer }))
    }

    /// A new queue's home, less the nodes that have been removed since it was chosen.
    pub(super) fn habitable(&self, home: Home) -> Home {
        let Home::Replicated(chosen) = &home else { return home };
        let is_member = |node: &NodeId| self.node_table().node_mode(*node) != NodeMode::Removed;
        let mut nodes: Vec<_> = chosen.iter().copied().filter(is_member).collect();
        if nodes.is_empty() {
            nodes.extend(self.node_table().welcomed.iter().copied().find(is_member));
        }
        if nodes.is_empty() { home } else { Home::Replicated(nodes) }
    }

    fn roster_after(&self, placing: &Placing) -> NodeTable {
        let mut roster = self.node_table().clone();
        let even = |roster: &mut NodeTable| {
            (roster.evenings, roster.evening_up_to) = (roster.evenings + 1, self.last_queue_id);
        };
        match placing {
            Placing::Stand(nodes, standing) => nodes.iter().for_each(|&node| self.stand(&mut roster, node, *standing)),
            Placing::Welcome(nodes) => {
                if !roster.welcomed.is_empty() && !nodes.iter().all(|node| roster.welcomed.contains(node)) {
                    even(&mut roster);
                }
                roster.welcomed.extend(nodes);
                roster.lost.retain(|node| !nodes.contains(node));
            }
            Placing::WriteOff(node) => {
                roster.welcomed.remove(node);
                roster.lost.insert(*node);
            }
            Placing::Even => even(&mut roster),
            Placing::Evened(number) if *number == roster.evenings => roster.evening_up_to = None,
            _ => {}
        }
        roster
    }

    fn stand(&self, roster: &mut NodeTable, node: NodeId, standing: NodeMode) {
        let before = roster.node_mode(node);
        match (before, standing) {
            (NodeMode::Removed, _) => return,
            (_, NodeMode::Removed) if before != NodeMode::Leaving || !self.is_vacant(node) => return,
            (_, NodeMode::Active) => roster.standings.remove(&node),
            _ => roster.standings.insert(node, standing),
        };
        // If it stays after all, it is due its share again.
        if standing == NodeMode::Leaving {
            roster.welcomed.remove(&node);
        }
    }
}
