//! The deliveries that are not yet settled, by the node that holds them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::load::{Load, Tally};
use super::message::{Deadline, Message, Stored};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Holders {
    nodes: BTreeMap<NodeId, Holder>,
    /// Each delivery that has a time limit, soonest first.
    limits: BTreeSet<(Deadline, NodeId, DeliveryId)>,
    tally: Tally,
}

/// A node that takes deliveries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// The latest delivery made to it.
    pub last_delivery: DeliveryId,
    /// Consumers and gets that it began with an operation numbered below this have been evicted.
    pub evicted_below: u64,
    /// The consumers that have timed out, each with its limit in milliseconds, until the node cancels them.
    pub timed_out: BTreeMap<ConsumerId, u64>,
    held: BTreeMap<DeliveryId, Held>,
}

/// A delivery that is not yet settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// Who it is for.
    pub consumer: ConsumerId,
    /// What it carries.
    pub message: Message,
    pub(super) settle_by: Option<Deadline>,
}

impl Holder {
    /// The unsettled deliveries that were made after this one, in order.
    pub fn held_after(&self, delivery: DeliveryId) -> impl Iterator<Item = (DeliveryId, Held)> {
        self.held.range((Bound::Excluded(delivery), Bound::Unbounded)).map(|(&id, &held)| (id, held))
    }
}

impl Holders {
    pub(super) fn bytes(&self) -> u64 {
        self.tally.bytes
    }

    pub(super) fn load(&self) -> Load {
        self.tally.load
    }

    /// The message of each node's earliest delivery.
    pub(super) fn longest_held(&self) -> impl Iterator<Item = MessageId> {
        self.nodes.values().filter_map(|holder| holder.held.values().next()).map(|held| held.message.stored.id)
    }

    pub(super) fn get(&self, node: NodeId) -> Option<&Holder> {
        self.nodes.get(&node)
    }

    pub(super) fn entry(&mut self, node: NodeId) -> &mut Holder {
        self.nodes.entry(node).or_default()
    }

    /// It must hold nothing.
    pub(super) fn remove(&mut self, node: NodeId) {
        self.nodes.remove(&node);
    }

    pub(super) fn held(&self, node: NodeId, delivery: DeliveryId) -> Option<Held> {
        self.get(node)?.held.get(&delivery).copied()
    }

    pub(super) fn held_after(&self, node: NodeId, after: DeliveryId) -> impl Iterator<Item = (DeliveryId, Held)> {
        self.get(node).into_iter().flat_map(move |holder| holder.held_after(after))
    }

    /// Numbers the delivery above the node's last, and above `floor`.
    pub(super) fn hold(&mut self, node: NodeId, held: Held, floor: u64) -> DeliveryId {
        let holder = self.nodes.entry(node).or_default();
        holder.last_delivery.0 = holder.last_delivery.0.max(floor) + 1;
        holder.held.insert(holder.last_delivery, held);
        self.limits.extend(held.settle_by.map(|deadline| (deadline, node, holder.last_delivery)));
        self.tally.count_in(held.message.stored);
        holder.last_delivery
    }

    pub(super) fn release(&mut self, node: NodeId, delivery: DeliveryId) -> Option<Held> {
        let held = self.nodes.get_mut(&node)?.held.remove(&delivery)?;
        held.settle_by.map(|deadline| self.limits.remove(&(deadline, node, delivery)));
        self.tally.count_out(held.message.stored);
        Some(held)
    }

    /// The delivery whose time runs out first.
    pub(super) fn next_limit(&self) -> Option<(Deadline, NodeId, DeliveryId)> {
        self.limits.first().copied()
    }

    /// Node by node, from this delivery on.
    pub(super) fn iter_from(
        &self,
        first: NodeId,
        delivery: DeliveryId,
    ) -> impl Iterator<Item = (NodeId, DeliveryId, Message)> {
        self.nodes.range(first..).flat_map(move |(&node, holder)| {
            let from = if node == first { delivery } else { DeliveryId(0) };
            holder.held.range(from..).map(move |(&id, held)| (node, id, held.message))
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, DeliveryId, Stored)> {
        let nodes = self.nodes.iter();
        nodes.flat_map(|(&node, holder)| holder.held.iter().map(move |(&id, held)| (node, id, held.message.stored)))
    }
}
