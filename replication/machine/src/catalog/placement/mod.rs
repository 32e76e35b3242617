//! What the catalog records about placement: the mode of each node, and the moves of each queue's replicas.
//!
//! This file has the records, and applies a [`PlacementChange`] to them. `plan.rs` decides which changes the
//! catalog's leader proposes next, with the planner in [`crate::placement`].
//!
//! A move is recorded before anything happens. The new node then opens an empty replica, and the queue's leader changes
//! the group and reports that. Only this report lets the old node delete its data.

mod plan;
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

/// A change to the placement records. One that is out of date does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlacementChange {
    /// Sets the mode of these nodes. A node can be removed only if it is leaving and has no replica.
    SetMode(Vec<NodeId>, NodeMode),
    /// These nodes are new, or are back after being declared dead, so a rebalance starts. A cluster's first nodes
    /// start none.
    MarkAvailable(Vec<NodeId>),
    /// This node is declared dead.
    DeclareDead(NodeId),
    /// Starts a rebalance.
    StartRebalance,
    /// The rebalance with this number is over.
    EndRebalance(u64),
    /// Begins or withdraws a move. A change of only the preferred leader takes effect at once.
    Order(Order),
    /// A queue's leader reports that its group has the target members of this epoch, which ends the move.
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
    /// The mode of each node that is not active. Removed nodes stay, so that they can be told from nodes that are not
    /// yet known.
    modes: BTreeMap<NodeId, NodeMode>,
    /// The nodes for which a rebalance has been started, or that needed none.
    balanced: BTreeSet<NodeId>,
    /// The nodes that were declared dead, and have not been steady since.
    dead: BTreeSet<NodeId>,
    /// The number of the latest rebalance.
    last_rebalance: u64,
    /// During a rebalance: the last queue that existed when it started.
    rebalance_up_to: Option<QueueId>,
}

impl NodeTable {
    /// What the operator wants of a node.
    pub fn node_mode(&self, node: NodeId) -> NodeMode {
        self.modes.get(&node).copied().unwrap_or_default()
    }

    /// Whether the node is declared dead, because it has been down for the whole grace period.
    pub fn is_dead(&self, node: NodeId) -> bool {
        self.dead.contains(&node)
    }

    /// During a rebalance: its number, and the last queue that it may move.
    pub fn current_rebalance(&self) -> Option<(u64, QueueId)> {
        self.rebalance_up_to.map(|last| (self.last_rebalance, last))
    }
}

/// How a queue's replicas have moved since it was declared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moves {
    epoch: u64,
    /// The nodes that the queue was declared on. Empty until its nodes first change.
    initial_nodes: Vec<NodeId>,
    /// The initial nodes that have lost their replica at some time, even if they have one again.
    departed: BTreeSet<NodeId>,
    under_way: Option<Box<Move>>,
}

impl QueueRecord {
    /// The queue as the planner sees it, unless it is exclusive.
    pub fn group(&self) -> Option<Group> {
        let Home::Replicated(nodes) = &self.home else { return None };
        let size = PlacementOptions::new(|argument| self.effective(argument), Locator::ClientLocal).size;
        let under_way = self.under_way().cloned();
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

    /// The queue's unfinished move.
    pub fn under_way(&self) -> Option<&Move> {
        self.moves.under_way.as_deref()
    }

    /// The node that is being added.
    pub fn new_node(&self) -> Option<NodeId> {
        self.under_way()?.new_node
    }

    /// Whether the node should have a replica. It may drop the one that it has only once this is false.
    pub fn is_held_by(&self, node: NodeId) -> bool {
        self.nodes().contains(&node) || self.new_node() == Some(node)
    }

    /// The members with which a node should bootstrap the queue's group, if it has no replica yet.
    ///
    /// An initial node that hears of the queue late must use the initial members, not today's. For any other node the
    /// result is empty, and it waits to be added.
    pub fn initial_members_for(&self, node: NodeId) -> &[NodeId] {
        if self.initial_nodes().contains(&node) && !self.moves.departed.contains(&node) {
            self.initial_nodes()
        } else {
            &[]
        }
    }

    fn initial_nodes(&self) -> &[NodeId] {
        if self.moves.initial_nodes.is_empty() { self.nodes() } else { &self.moves.initial_nodes }
    }

    /// The record with one replica, and no history of moves. A node that `has_survived` copies its old replica, so it
    /// must never bootstrap an empty group.
    pub(super) fn restarted_on(self, node: NodeId, has_survived: bool) -> Self {
        let mut moves = Moves::default();
        if has_survived {
            moves.departed.insert(node);
        }
        Self { home: Home::Replicated(vec![node]), moves, ..self }
    }

    fn with_move(&self, next: Move) -> Self {
        let moves = Moves { epoch: self.moves.epoch + 1, under_way: Some(Box::new(next)), ..self.moves.clone() };
        Self { moves, ..self.clone() }
    }

    /// The record once the queue's replicas are on `nodes`.
    fn moved_to(&self, nodes: &[NodeId]) -> Self {
        let initial_nodes = self.initial_nodes().to_vec();
        let has_departed = |node: &NodeId| !nodes.contains(node) || self.moves.departed.contains(node);
        let departed = initial_nodes.iter().copied().filter(has_departed).collect();
        let moves = Moves { epoch: self.moves.epoch, initial_nodes, departed, under_way: None };
        Self { home: Home::Replicated(nodes.to_vec()), moves, ..self.clone() }
    }
}

/// The node table, and an index of which nodes the queues are on.
#[derive(Clone, Debug, Default)]
pub(super) struct PlacementIndex {
    pub(super) node_table: Option<NodeTable>,
    loads: Loads,
    moving: OrdSet<QueueId>,
}

impl PlacementIndex {
    pub(super) fn add_queue(&mut self, queue: &QueueRecord, instead_of: Option<&QueueRecord>) {
        if let Some(old) = instead_of {
            self.remove_queue(old);
        }
        if let Home::Replicated(nodes) = &queue.home {
            self.loads.add(nodes);
            if queue.under_way().is_some() {
                self.moving.insert(queue.id);
            }
        }
    }

    pub(super) fn remove_queue(&mut self, queue: &QueueRecord) {
        if let Home::Replicated(nodes) = &queue.home {
            self.loads.subtract(nodes);
            self.moving.remove(&queue.id);
        }
    }
}

static EMPTY_NODE_TABLE: NodeTable = NodeTable {
    modes: BTreeMap::new(),
    balanced: BTreeSet::new(),
    dead: BTreeSet::new(),
    last_rebalance: 0,
    rebalance_up_to: None,
};

impl Catalog {
    /// The modes of the nodes, and the state of rebalancing.
    pub fn node_table(&self) -> &NodeTable {
        self.placement.node_table.as_ref().unwrap_or(&EMPTY_NODE_TABLE)
    }

    /// How many replicas and preferred leaders each node has.
    pub fn loads(&self) -> &Loads {
        &self.placement.loads
    }

    /// Whether the node has no replica, and is getting none.
    pub fn is_vacant(&self, node: NodeId) -> bool {
        let is_getting = |id: &QueueId| self.queues[id].new_node() == Some(node);
        self.loads().of(node).replicas == 0 && !self.placement.moving.iter().any(is_getting)
    }

    /// The queues that were declared after this one, hidden or not, oldest first.
    pub fn queues_after(&self, id: QueueId) -> impl Iterator<Item = &QueueRecord> {
        self.queues.range((Bound::Excluded(id), Bound::Unbounded)).map(|(_, queue)| &**queue)
    }

    /// The record that a change would replace, if one exists, and the new record. `None` if the change does
    /// nothing.
    pub(super) fn replacement_by(&self, change: &PlacementChange) -> Option<(Option<Record>, Record)> {
        let at_epoch = |id: &QueueId, epoch| {
            self.queues.get(id).map(Arc::as_ref).filter(|it| it.home.owner().is_none() && it.moves.epoch == epoch)
        };
        let (old, new) = match change {
            PlacementChange::Order(order @ Order { queue, epoch, .. }) => {
                let old = at_epoch(queue, *epoch)?;
                (old, self.after_order(old, order)?)
            }
            PlacementChange::Moved { queue, epoch } => {
                let old = at_epoch(queue, *epoch).filter(|old| old.under_way().is_some())?;
                (old, old.moved_to(old.group()?.destination()))
            }
            _ => {
                let new = Some(self.node_table_after(change)).filter(|new| new != self.node_table())?;
                return Some((self.placement.node_table.clone().map(Record::NodeTable), Record::NodeTable(new)));
            }
        };
        Some((Some(Record::Queue(old.clone())), Record::Queue(new)))
    }

    /// A queue's record after an order, or `None` if the order does not fit the queue or changes nothing.
    fn after_order(&self, queue: &QueueRecord, order: &Order) -> Option<QueueRecord> {
        let goal = &order.goal;
        if goal.is_empty() {
            return None;
        }
        let added = goal.iter().copied().find(|node| !queue.nodes().contains(node));
        let is_accepted = |node| self.node_table().node_mode(node).takes(goal, queue.nodes());
        let new_node = match (queue.under_way(), order.withdraws, added) {
            (None, false, None) if goal == queue.nodes() => return None,
            // Only the preferred leader changes, so no replica has to move.
            (None, false, None) if goal.len() == queue.nodes().len() => return Some(queue.moved_to(goal)),
            (None, false, _) if added.is_none_or(is_accepted) => added,
            (Some(under_way), true, None) if under_way.goal != *goal => under_way.new_node,
            _ => return None,
        };
        Some(queue.with_move(Move { goal: goal.clone(), new_node }))
    }

    /// The nodes of a new queue, without those that have been removed since they were chosen.
    pub(super) fn without_removed_nodes(&self, home: Home) -> Home {
        let Home::Replicated(chosen) = &home else { return home };
        let is_member = |node: &NodeId| self.node_table().node_mode(*node) != NodeMode::Removed;
        let mut nodes: Vec<_> = chosen.iter().copied().filter(is_member).collect();
        if nodes.is_empty() {
            nodes.extend(self.node_table().balanced.iter().copied().find(is_member));
        }
        if nodes.is_empty() { home } else { Home::Replicated(nodes) }
    }

    fn node_table_after(&self, change: &PlacementChange) -> NodeTable {
        let mut node_table = self.node_table().clone();
        let start_rebalance = |node_table: &mut NodeTable| {
            node_table.last_rebalance += 1;
            node_table.rebalance_up_to = self.last_queue_id;
        };
        match change {
            PlacementChange::SetMode(nodes, mode) => {
                for &node in nodes {
                    self.set_mode(&mut node_table, node, *mode);
                }
            }
            PlacementChange::MarkAvailable(nodes) => {
                if !node_table.balanced.is_empty() && !nodes.iter().all(|node| node_table.balanced.contains(node)) {
                    start_rebalance(&mut node_table);
                }
                node_table.balanced.extend(nodes);
                node_table.dead.retain(|node| !nodes.contains(node));
            }
            PlacementChange::DeclareDead(node) => {
                node_table.balanced.remove(node);
                node_table.dead.insert(*node);
            }
            PlacementChange::StartRebalance => start_rebalance(&mut node_table),
            PlacementChange::EndRebalance(number) if *number == node_table.last_rebalance => {
                node_table.rebalance_up_to = None;
            }
            _ => {}
        }
        node_table
    }

    fn set_mode(&self, node_table: &mut NodeTable, node: NodeId, mode: NodeMode) {
        let before = node_table.node_mode(node);
        match (before, mode) {
            (NodeMode::Removed, _) => return,
            (_, NodeMode::Removed) if before != NodeMode::Leaving || !self.is_vacant(node) => return,
            (_, NodeMode::Active) => node_table.modes.remove(&node),
            _ => node_table.modes.insert(node, mode),
        };
        // If the node stays after all, it needs a rebalance to get its share back.
        if mode == NodeMode::Leaving {
            node_table.balanced.remove(&node);
        }
    }
}
