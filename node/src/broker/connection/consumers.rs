//! A channel's consumers, and whose turn it is.
//!
//! A queue enforces each consumer's own prefetch. What it cannot know of is enforced here, by **parking** deliveries:
//! the prefetch that a channel's consumers share, and a socket that does not keep up. A consumer's credit bounds how
//! much is parked, and when the node has no room even for that, the consumer [pauses](super::pauses).

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::Context;

use warren_machine::ConsumerId;
use warren_replication::{ConsumerEnd, Delivery as QueueDelivery};

use super::output_limit::WaitingOutput;
use super::pauses::Pauses;
use super::shared::Shared;
use super::subscription::Subscription;
use super::{ChannelId, ConsumerSpec, DeliveryRef};
use crate::broker::{Error, Message, Pending, replies};

const TURN_HAS_CONSUMER: &str = "only a consumer with parked deliveries has a turn";

/// How many deliveries of a channel may be unsettled. 0 means any number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefetch {
    /// For each consumer that subscribes later, unless it has a limit of its own.
    pub per_consumer: u16,
    /// Whether `per_consumer` also replaces the limits of the consumers that exist.
    pub is_retroactive: bool,
    /// For all consumers together.
    pub per_channel: u16,
}

#[derive(Default)]
pub(super) struct Consumers {
    by_id: BTreeMap<ConsumerId, Consumer>,
    /// The consumers with parked deliveries, in the order in which they are served.
    turns: VecDeque<ConsumerId>,
    /// The memory of all parked deliveries.
    parked_bytes: usize,
    pauses: Pauses,
    /// The consumers that the cluster has ended, of which the client has not been told.
    ended: VecDeque<(ConsumerId, ConsumerEnd)>,
    prefetch: Prefetch,
    /// How many deliveries count towards [`Prefetch::per_channel`]. Gets do not.
    unsettled_count: usize,
}

pub(super) struct Consumer {
    pub(super) subscription: Subscription,
    pub(super) auto_settle: bool,
    prefetch: u16,
    /// Whether the client has been told that the consumer exists.
    is_started: bool,
    parked: VecDeque<QueueDelivery>,
}

impl Consumer {
    fn may_receive(&self, channel_prefetch_is_full: bool) -> bool {
        self.is_started && (self.auto_settle || !channel_prefetch_is_full)
    }

    /// Drops the parked deliveries, and tells how much memory they took.
    fn drop_parked(&mut self) -> usize {
        mem::take(&mut self.parked).iter().map(memory_bytes).sum()
    }
}

impl Consumers {
    /// Adds a consumer, whose deliveries are parked until [`Self::start`].
    pub(super) fn add(
        &mut self,
        shared: &mut Shared,
        channel: ChannelId,
        subscription: Subscription,
        prefetch: u16,
        auto_settle: bool,
    ) -> ConsumerId {
        let id = subscription.id();
        shared.add_consumer(id, channel);
        let consumer = Consumer { subscription, auto_settle, prefetch, is_started: false, parked: VecDeque::new() };
        self.by_id.insert(id, consumer);
        id
    }

    pub(super) fn start(&mut self, id: ConsumerId) {
        self.by_id.get_mut(&id).expect("nothing removes a consumer while it subscribes").is_started = true;
    }

    pub(super) fn remove(&mut self, shared: &mut Shared, id: ConsumerId) -> Option<Subscription> {
        self.drop_turn(id);
        let mut consumer = self.by_id.remove(&id)?;
        shared.remove_consumer(id);
        self.pauses.forget(id);
        self.parked_bytes -= consumer.drop_parked();
        Some(consumer.subscription)
    }

    /// Ends all consumers, and has their queues requeue what they hold.
    pub(super) fn close_all(self, shared: &mut Shared) -> Vec<Pending> {
        let mut closing = Vec::new();
        for (id, consumer) in self.by_id {
            shared.remove_consumer(id);
            closing.push(consumer.subscription.close());
        }
        closing
    }

    /// Notes that the cluster has ended a consumer. Its queue has taken back what is parked, so it loses its turn.
    pub(super) fn note_ended(&mut self, id: ConsumerId, ending: ConsumerEnd) {
        self.drop_turn(id);
        self.ended.push_back((id, ending));
    }

    /// Removes the next consumer that the cluster has ended, unless the client has cancelled it meanwhile.
    pub(super) fn take_ended(&mut self, shared: &mut Shared) -> Option<(ConsumerId, ConsumerEnd)> {
        while let Some((id, ending)) = self.ended.pop_front() {
            if self.remove(shared, id).is_some() {
                return Some((id, ending));
            }
        }
        None
    }

    /// Fails if the user may no longer read the queue of one of the consumers.
    pub(super) fn review_permissions(&self) -> Result<(), Error> {
        self.by_id.values().try_for_each(|consumer| consumer.subscription.review_permission())
    }

    /// A copy of a request, whose direct replies will come to this channel.
    pub(super) fn add_reply_address(&self, request: &Message) -> Result<Message, Error> {
        let address = self.by_id.values().find_map(|consumer| consumer.subscription.reply_address());
        replies::with_address(request, address.ok_or(Error::NoReplyConsumer)?)
    }

    /// Keeps what a queue has sent until it can go to the client.
    pub(super) fn park(&mut self, id: ConsumerId, mut deliveries: Vec<QueueDelivery>) {
        self.pauses.drop_void(id, &mut deliveries);
        let Some(consumer) = self.by_id.get_mut(&id) else { return };
        if deliveries.is_empty() {
            return;
        }
        self.parked_bytes += deliveries.iter().map(memory_bytes).sum::<usize>();
        if consumer.parked.is_empty() {
            consumer.parked = deliveries.into();
            self.turns.push_back(id);
        } else {
            consumer.parked.extend(deliveries);
        }
    }

    pub(super) fn have_parked_deliveries(&self) -> bool {
        !self.turns.is_empty()
    }

    /// Takes the parked delivery whose turn it is, among those that may go. It counts as sent.
    pub(super) fn next_delivery(&mut self, shared: &Shared) -> Option<(&Consumer, QueueDelivery)> {
        if !shared.has_room_for_delivery(0) {
            return None;
        }
        let is_full = self.channel_prefetch_is_full();
        let may_go = |id: &ConsumerId| {
            let consumer = &self.by_id[id];
            consumer.may_receive(is_full) && shared.has_room_for_delivery(consumer.parked[0].bytes.len())
        };
        let turn = self.turns.iter().position(may_go)?;
        let id = self.turns.remove(turn)?;
        let consumer = self.by_id.get_mut(&id).expect(TURN_HAS_CONSUMER);
        let delivery = consumer.parked.pop_front().expect(TURN_HAS_CONSUMER);
        if !consumer.parked.is_empty() {
            self.turns.push_back(id);
        }
        self.parked_bytes -= memory_bytes(&delivery);
        consumer.subscription.mark_sent(&delivery);
        self.unsettled_count += usize::from(!consumer.auto_settle);
        Some((consumer, delivery))
    }

    pub(super) fn note_settled(&mut self, delivery: &DeliveryRef) {
        self.unsettled_count -= usize::from(delivery.consumer.is_some());
    }

    /// Whether a delivery belongs to a consumer that is still subscribed.
    pub(super) fn holds(&self, delivery: &DeliveryRef) -> bool {
        delivery.consumer.is_some_and(|id| self.by_id.contains_key(&id))
    }

    pub(super) fn waiting_output(&self) -> WaitingOutput {
        let is_full = self.channel_prefetch_is_full();
        let wanted_bytes = self.pauses.wanted_bytes(|id| self.by_id[&id].may_receive(is_full));
        WaitingOutput { parked_bytes: self.parked_bytes, wanted_bytes }
    }

    /// Pauses the consumers with parked deliveries, which go back to their queues. Returns whether there were any.
    pub(super) fn shed_deliveries(&mut self) -> bool {
        let turns_before = self.turns.len();
        self.turns.retain(|id| {
            let consumer = self.by_id.get_mut(id).expect(TURN_HAS_CONSUMER);
            let Some(stopping) = consumer.subscription.pause() else { return true };
            self.pauses.begin(*id, consumer.parked[0].bytes.len(), stopping);
            self.parked_bytes -= consumer.drop_parked();
            false
        });
        self.turns.len() < turns_before
    }

    pub(super) fn are_paused(&self) -> bool {
        self.pauses.are_pending()
    }

    /// Ends the pauses of the consumers whose next delivery could be sent.
    pub(super) fn resume_paused(&mut self, shared: &Shared, cx: &mut Context<'_>) {
        let is_full = self.channel_prefetch_is_full();
        self.pauses.advance(cx, |id, next_bytes| {
            let consumer = self.by_id.get_mut(&id)?;
            if consumer.may_receive(is_full) && shared.has_room_for_delivery(next_bytes) {
                consumer.subscription.resume()
            } else {
                None
            }
        });
    }

    pub(super) fn prefetch(&self) -> Prefetch {
        self.prefetch
    }

    pub(super) fn set_prefetch(&mut self, prefetch: Prefetch) {
        let before = mem::replace(&mut self.prefetch, prefetch);
        for consumer in self.by_id.values_mut().filter(|consumer| !consumer.auto_settle) {
            let limit_before = lower_limit(consumer.prefetch, before.per_channel);
            if prefetch.is_retroactive {
                consumer.prefetch = prefetch.per_consumer;
            }
            let limit = lower_limit(consumer.prefetch, prefetch.per_channel);
            if limit != limit_before {
                consumer.subscription.set_prefetch(limit);
            }
        }
    }

    /// The prefetch that a new consumer gets for itself.
    pub(super) fn prefetch_for(&self, spec: &ConsumerSpec) -> u16 {
        spec.prefetch.unwrap_or(if spec.auto_settle { 0 } else { self.prefetch.per_consumer })
    }

    /// The prefetch that a new consumer's queue enforces. It is no use to send more than the whole channel may hold.
    pub(super) fn queue_prefetch_for(&self, own: u16, auto_settle: bool) -> u16 {
        if auto_settle { own } else { lower_limit(own, self.prefetch.per_channel) }
    }

    fn channel_prefetch_is_full(&self) -> bool {
        self.prefetch.per_channel > 0 && self.unsettled_count >= self.prefetch.per_channel.into()
    }

    fn drop_turn(&mut self, id: ConsumerId) {
        if self.by_id.get(&id).is_some_and(|consumer| !consumer.parked.is_empty()) {
            self.turns.retain(|&other| other != id);
        }
    }
}

fn memory_bytes(delivery: &QueueDelivery) -> usize {
    size_of::<QueueDelivery>() + delivery.bytes.len()
}

/// The lower of two limits, where 0 means no limit.
fn lower_limit(first: u16, second: u16) -> u16 {
    if first == 0 || second == 0 { first.max(second) } else { first.min(second) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_enforces_the_lower_of_the_two_prefetches() {
        let cases =
            [(0, 0, false, 0), (5, 0, false, 5), (0, 3, false, 3), (5, 3, false, 3), (2, 3, false, 2), (0, 3, true, 0)];
        for (own, per_channel, auto_settle, expected) in cases {
            let mut consumers = Consumers::default();
            consumers.set_prefetch(Prefetch { per_channel, ..Prefetch::default() });
            assert_eq!(consumers.queue_prefetch_for(own, auto_settle), expected, "{own} and {per_channel}");
        }
    }
}
