//! The deliveries that are not yet settled, by the node that holds them.

use std::collections::BTreeMap;

use itertools::Either;
use serde::{Deserialize, Serialize, Serializer};

use super::chunk_map::ChunkMap;
use super::message::{Deadline, Message, Stored};
use super::size::{Load, SizeCounter};
use crate::{ConsumerId, DeliveryId, MessageId, NodeId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Unacked {
    nodes: BTreeMap<NodeId, Holder>,
    /// Each delivery that has a time limit, soonest first.
    timeouts: ChunkMap<(Deadline, NodeId, DeliveryId), ()>,
    size: SizeCounter,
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
    held: Deliveries,
}

/// One node's unsettled deliveries. Only `by_id` is stored.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "ChunkMap<DeliveryId, Held>")]
struct Deliveries {
    by_id: ChunkMap<DeliveryId, Held>,
    by_consumer: ChunkMap<(ConsumerId, DeliveryId), ()>,
}

impl From<ChunkMap<DeliveryId, Held>> for Deliveries {
    fn from(by_id: ChunkMap<DeliveryId, Held>) -> Self {
        let mut keys: Vec<_> = by_id.iter().map(|(id, held)| (held.consumer, id)).collect();
        keys.sort_unstable();
        let mut by_consumer = ChunkMap::default();
        for key in keys {
            by_consumer.insert(key, ());
        }
        Self { by_id, by_consumer }
    }
}

impl Serialize for Deliveries {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.by_id.serialize(to)
    }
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

impl Unacked {
    pub(super) fn bytes(&self) -> u64 {
        self.size.bytes
    }

    pub(super) fn load(&self) -> Load {
        self.size.load
    }

    /// The message of each node's earliest delivery.
    pub(super) fn oldest_of_each_node(&self) -> impl Iterator<Item = MessageId> {
        self.nodes.values().filter_map(|holder| holder.held.by_id.first()).map(|(_, held)| held.message.stored.id)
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
        self.get(node)?.held.by_id.get(delivery)
    }

    /// The node's deliveries that were made after this one, in order.
    pub(super) fn held_after(&self, node: NodeId, after: DeliveryId) -> impl Iterator<Item = (DeliveryId, Held)> {
        let held = self.get(node).into_iter().flat_map(move |holder| holder.held.by_id.iter_from(after));
        held.skip_while(move |&(id, _)| id == after)
    }

    /// The same for one of its consumers, or with `None` for all of them.
    pub(super) fn deliveries(
        &self,
        node: NodeId,
        consumer: Option<ConsumerId>,
        after: DeliveryId,
    ) -> impl Iterator<Item = DeliveryId> {
        let Some(consumer) = consumer else { return Either::Left(self.held_after(node, after).map(|(id, _)| id)) };
        let keys = self.get(node).into_iter().flat_map(move |it| it.held.by_consumer.iter_from((consumer, after)));
        let ids = keys.map_while(move |((of, id), ())| (of == consumer).then_some(id));
        Either::Right(ids.skip_while(move |&id| id == after))
    }

    /// Up to `most` of the [`Self::deliveries`] up to `through`. They no longer count among their consumer's, so that
    /// nobody claims them twice, and the caller must release them.
    pub(super) fn claim(
        &mut self,
        node: NodeId,
        consumer: Option<ConsumerId>,
        after: DeliveryId,
        through: DeliveryId,
        most: u64,
    ) -> Vec<DeliveryId> {
        let deliveries = self.deliveries(node, consumer, after).take_while(|&delivery| delivery <= through);
        let deliveries: Vec<_> = deliveries.take(usize::try_from(most).unwrap_or(usize::MAX)).collect();
        if let (Some(consumer), Some(holder)) = (consumer, self.nodes.get_mut(&node)) {
            for &delivery in &deliveries {
                holder.held.by_consumer.remove((consumer, delivery));
            }
        }
        deliveries
    }

    /// Numbers the delivery above the node's last, and above `floor`.
    pub(super) fn hold(&mut self, node: NodeId, held: Held, floor: u64) -> DeliveryId {
        let holder = self.nodes.entry(node).or_default();
        holder.last_delivery.0 = holder.last_delivery.0.max(floor) + 1;
        holder.held.by_id.insert(holder.last_delivery, held);
        holder.held.by_consumer.insert((held.consumer, holder.last_delivery), ());
        if let Some(deadline) = held.settle_by {
            self.timeouts.insert((deadline, node, holder.last_delivery), ());
        }
        self.size.count_in(held.message.stored);
        holder.last_delivery
    }

    pub(super) fn release(&mut self, node: NodeId, delivery: DeliveryId) -> Option<Held> {
        let deliveries = &mut self.nodes.get_mut(&node)?.held;
        let held = deliveries.by_id.remove(delivery)?;
        deliveries.by_consumer.remove((held.consumer, delivery));
        if let Some(deadline) = held.settle_by {
            self.timeouts.remove((deadline, node, delivery));
        }
        self.size.count_out(held.message.stored);
        Some(held)
    }

    /// The delivery whose time runs out first.
    pub(super) fn next_timeout(&self) -> Option<(Deadline, NodeId, DeliveryId)> {
        self.timeouts.first().map(|(limit, ())| limit)
    }

    /// Node by node, from this delivery on.
    pub(super) fn iter_from(
        &self,
        first: NodeId,
        delivery: DeliveryId,
    ) -> impl Iterator<Item = (NodeId, DeliveryId, Message)> {
        self.nodes.range(first..).flat_map(move |(&node, holder)| {
            let from = if node == first { delivery } else { DeliveryId(0) };
            holder.held.by_id.iter_from(from).map(move |(id, held)| (node, id, held.message))
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, DeliveryId, Stored)> {
        self.iter_from(NodeId(0), DeliveryId(0)).map(|(node, id, message)| (node, id, message.stored))
    }
}
