//! The deliveries that are not yet settled, by the node that they went to.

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

/// The delivery state of one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// The latest delivery to the node.
    pub last_delivery: DeliveryId,
    /// The node's consumers and gets that began with an operation numbered below this have been evicted.
    pub evicted_below: u64,
    /// The consumers that have timed out, each with its limit in milliseconds, until the node cancels them.
    pub timed_out: BTreeMap<ConsumerId, u64>,
    held: Deliveries,
}

/// One node's unacked deliveries. Only `by_id` is stored, and `by_consumer` is rebuilt from it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "ChunkMap<DeliveryId, UnackedDelivery>")]
struct Deliveries {
    by_id: ChunkMap<DeliveryId, UnackedDelivery>,
    by_consumer: ChunkMap<(ConsumerId, DeliveryId), ()>,
}

impl From<ChunkMap<DeliveryId, UnackedDelivery>> for Deliveries {
    fn from(by_id: ChunkMap<DeliveryId, UnackedDelivery>) -> Self {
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
pub struct UnackedDelivery {
    /// The consumer or get that the message went to.
    pub consumer: ConsumerId,
    /// The message.
    pub message: Message,
    /// When the delivery times out.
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

    /// Forgets a node, which must have no unacked deliveries.
    pub(super) fn remove(&mut self, node: NodeId) {
        self.nodes.remove(&node);
    }

    pub(super) fn held(&self, node: NodeId, delivery: DeliveryId) -> Option<UnackedDelivery> {
        self.get(node)?.held.by_id.get(delivery)
    }

    /// The node's deliveries whose ids are above `after`, in order.
    pub(super) fn unacked_after(
        &self,
        node: NodeId,
        after: DeliveryId,
    ) -> impl Iterator<Item = (DeliveryId, UnackedDelivery)> {
        let held = self.get(node).into_iter().flat_map(move |holder| holder.held.by_id.iter_from(after));
        held.skip_while(move |&(id, _)| id == after)
    }

    /// The ids above `after` of one consumer's deliveries, or with `None` of all the node's.
    pub(super) fn deliveries(
        &self,
        node: NodeId,
        consumer: Option<ConsumerId>,
        after: DeliveryId,
    ) -> impl Iterator<Item = DeliveryId> {
        let Some(consumer) = consumer else { return Either::Left(self.unacked_after(node, after).map(|(id, _)| id)) };
        let keys = self.get(node).into_iter().flat_map(move |it| it.held.by_consumer.iter_from((consumer, after)));
        let ids = keys.map_while(move |((of, id), ())| (of == consumer).then_some(id));
        Either::Right(ids.skip_while(move |&id| id == after))
    }

    /// Picks up to `max` of the [`Self::deliveries`] up to `through`, which the caller must then release. They leave
    /// the index by consumer at once, so that a second requeue of the same consumer does not pick them again.
    pub(super) fn claim(
        &mut self,
        node: NodeId,
        consumer: Option<ConsumerId>,
        after: DeliveryId,
        through: DeliveryId,
        max: u64,
    ) -> Vec<DeliveryId> {
        let deliveries = self.deliveries(node, consumer, after).take_while(|&delivery| delivery <= through);
        let deliveries: Vec<_> = deliveries.take(usize::try_from(max).unwrap_or(usize::MAX)).collect();
        if let (Some(consumer), Some(holder)) = (consumer, self.nodes.get_mut(&node)) {
            for &delivery in &deliveries {
                holder.held.by_consumer.remove((consumer, delivery));
            }
        }
        deliveries
    }

    /// Takes an id for a new delivery, above the node's last and above `floor`.
    pub(super) fn next_id(&mut self, node: NodeId, floor: u64) -> DeliveryId {
        let holder = self.entry(node);
        holder.last_delivery.0 = holder.last_delivery.0.max(floor) + 1;
        holder.last_delivery
    }

    pub(super) fn hold(&mut self, node: NodeId, delivery: DeliveryId, held: UnackedDelivery) {
        let deliveries = &mut self.entry(node).held;
        deliveries.by_id.insert(delivery, held);
        deliveries.by_consumer.insert((held.consumer, delivery), ());
        if let Some(deadline) = held.settle_by {
            self.timeouts.insert((deadline, node, delivery), ());
        }
        self.size.count_in(held.message.stored);
    }

    pub(super) fn release(&mut self, node: NodeId, delivery: DeliveryId) -> Option<UnackedDelivery> {
        let deliveries = &mut self.nodes.get_mut(&node)?.held;
        let held = deliveries.by_id.remove(delivery)?;
        deliveries.by_consumer.remove((held.consumer, delivery));
        if let Some(deadline) = held.settle_by {
            self.timeouts.remove((deadline, node, delivery));
        }
        self.size.count_out(held.message.stored);
        Some(held)
    }

    /// The delivery that times out first.
    pub(super) fn next_timeout(&self) -> Option<(Deadline, NodeId, DeliveryId)> {
        self.timeouts.first().map(|(limit, ())| limit)
    }

    /// All deliveries, node by node, starting at this node and delivery.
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
