//! A channel's consumers, and whose turn it is.
//!
//! A queue enforces each consumer's own prefetch, and its part of the [`SharedPrefetch`]. A delivery that the socket is
//! not ready for is **parked** here. A consumer's credit bounds how much is parked. When the node has no room even for
//! that, or the shared prefetch has none, the consumer [pauses](super::pauses).

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};
use tokio::time::{sleep, timeout};
use warren_machine::ConsumerId;
use warren_replication::{ConsumerEnd, Delivery as QueueDelivery};

use super::output_limit::WaitingOutput;
use super::pauses::Pauses;
use super::shared::Shared;
use super::shared_prefetch::{QueueLimit, SharedPrefetch};
use super::subscription::Subscription;
use super::{ChannelId, ConsumerSpec, DeliveryRef};
use crate::broker::{Error, Message, Pending, replies};

/// An idle check waits until the queues have heard of their limits, but no longer than this.
const IDLE_CHECK_TIMEOUT: Duration = Duration::from_millis(250);
/// It then waits this long for their deliveries. If one comes later, it may only have to go back.
const IDLE_CHECK_LAG: Duration = Duration::from_millis(10);

const TURN_HAS_CONSUMER: &str = "only a consumer with parked deliveries has a turn";

/// How many deliveries of a channel may be unsettled. 0 means any number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prefetch {
    /// For each consumer that subscribes later, unless it has a limit of its own.
    pub per_consumer: u16,
    /// For all consumers together. Gets do not count.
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
    shared_prefetch: SharedPrefetch,
    /// Resolves when [`SharedPrefetch::end_idle_check`] is due.
    idle_check: Option<BoxFuture<'static, ()>>,
}

pub(super) struct Consumer {
    pub(super) subscription: Subscription,
    pub(super) auto_settle: bool,
    /// The prefetch that its queue was last told.
    queue_prefetch: u16,
    /// Whether the client has been told that the consumer exists.
    is_started: bool,
    parked: VecDeque<QueueDelivery>,
}

impl Consumer {
    /// No prefetch holds up a direct reply.
    fn may_receive(&self, channel_is_full: bool) -> bool {
        self.is_started && (!channel_is_full || self.subscription.queue().is_none())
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
        self.shared_prefetch.add(id, prefetch, auto_settle);
        let queue_prefetch = self.queue_prefetch_for(prefetch, auto_settle);
        let consumer =
            Consumer { subscription, auto_settle, queue_prefetch, is_started: false, parked: VecDeque::new() };
        self.by_id.insert(id, consumer);
        id
    }

    pub(super) fn start(&mut self, id: ConsumerId) {
        self.by_id.get_mut(&id).expect("nothing removes a consumer while it subscribes").is_started = true;
    }

    pub(super) fn remove(&mut self, shared: &mut Shared, id: ConsumerId) -> Option<Subscription> {
        self.drop_turn(id);
        let mut consumer = self.by_id.remove(&id)?;
        shared.remove_consumer(&consumer.subscription);
        self.pauses.forget(id);
        self.shared_prefetch.remove(id);
        self.parked_bytes -= consumer.drop_parked();
        Some(consumer.subscription)
    }

    /// Ends all consumers, and has their queues requeue what they hold.
    pub(super) fn close_all(self, shared: &mut Shared) -> Vec<Pending> {
        let mut closing = Vec::new();
        for consumer in self.by_id.into_values() {
            shared.remove_consumer(&consumer.subscription);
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
    pub(super) fn add_reply_address(&self, shared: &Shared, request: &Message) -> Result<Message, Error> {
        let address = self.by_id.values().find_map(|consumer| consumer.subscription.reply_address());
        replies::with_address(request, address.ok_or(Error::NoReplyConsumer)?, shared.client.cluster().version())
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
        let is_full = self.shared_prefetch.is_full();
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
        self.shared_prefetch.note_delivered(id);
        Some((consumer, delivery))
    }

    pub(super) fn note_settled(&mut self, delivery: &DeliveryRef) {
        if let Some(id) = delivery.consumer {
            self.shared_prefetch.note_settled(id);
        }
    }

    /// Whether a delivery belongs to a consumer that is still subscribed.
    pub(super) fn holds(&self, delivery: &DeliveryRef) -> bool {
        delivery.consumer.is_some_and(|id| self.by_id.contains_key(&id))
    }

    pub(super) fn waiting_output(&self) -> WaitingOutput {
        let wanted_bytes = self.pauses.wanted_bytes(|id| self.shared_prefetch.has_room_for(id));
        WaitingOutput { parked_bytes: self.parked_bytes, wanted_bytes }
    }

    /// Pauses the consumers with parked deliveries, which go back to their queues. Returns whether there were any.
    pub(super) fn shed_deliveries(&mut self) -> bool {
        !self.pause_all_with_turns().is_empty()
    }

    /// Gives back the parked deliveries if the shared prefetch has no room for them, so that they stay ready in their
    /// queues.
    pub(super) fn give_back_if_full(&mut self) {
        if self.shared_prefetch.is_full() {
            for id in self.pause_all_with_turns() {
                self.shared_prefetch.note_given_back(id);
            }
        }
    }

    fn pause_all_with_turns(&mut self) -> Vec<ConsumerId> {
        let mut paused = Vec::new();
        for id in mem::take(&mut self.turns) {
            if self.pause(id) {
                paused.push(id);
            } else {
                self.turns.push_back(id);
            }
        }
        paused
    }

    /// Returns false for a consumer of direct replies, which cannot pause. The caller takes away the consumer's turn.
    fn pause(&mut self, id: ConsumerId) -> bool {
        let consumer = self.by_id.get_mut(&id).expect("only a consumer that exists is paused");
        let Some(stopping) = consumer.subscription.pause() else { return false };
        let next_bytes = consumer.parked.front().map_or(0, |delivery| delivery.bytes.len());
        self.pauses.begin(id, next_bytes, stopping);
        self.parked_bytes -= consumer.drop_parked();
        true
    }

    /// Tells the queues of any change in their parts of the shared prefetch. Call it before settlements are submitted,
    /// or a queue would refill a place that has gone to another.
    pub(super) fn divide_shared_prefetch(&mut self, cx: &mut Context<'_>) {
        if self.idle_check.take_if(|check| check.poll_unpin(cx).is_ready()).is_some() {
            self.shared_prefetch.end_idle_check();
        }
        for (id, limit) in self.shared_prefetch.divide() {
            let consumer = self.by_id.get_mut(&id).expect("the shared prefetch forgets a consumer that ends");
            match limit {
                QueueLimit::Prefetch(prefetch) if prefetch != consumer.queue_prefetch => {
                    consumer.queue_prefetch = prefetch;
                    consumer.subscription.set_prefetch(prefetch);
                }
                QueueLimit::Nothing if !self.pauses.is_stopped(id) => {
                    self.drop_turn(id);
                    self.pause(id);
                }
                QueueLimit::Prefetch(_) | QueueLimit::Nothing => {}
            }
        }
    }

    /// Begins to find out whether places are promised to consumers whose queues are empty. Call it after all that those
    /// queues have to hear has been submitted.
    pub(super) fn begin_idle_check(&mut self, cx: &mut Context<'_>) {
        if self.idle_check.is_some() || !self.shared_prefetch.needs_idle_check() {
            return;
        }
        let checked = self.shared_prefetch.begin_idle_check();
        let queues = checked.iter().filter_map(|id| self.by_id[id].subscription.queue());
        let heard = timeout(IDLE_CHECK_TIMEOUT, join_all(queues.map(|queue| queue.handle.flush())));
        let check = self.idle_check.insert(heard.then(|_| sleep(IDLE_CHECK_LAG)).boxed());
        // This leaves the waker. The check is over already only if the thread was held up for its whole length.
        if check.poll_unpin(cx).is_ready() {
            *check = ready(()).boxed();
            cx.waker().wake_by_ref();
        }
    }

    /// Whether a pause or an idle check waits for something.
    pub(super) fn are_waiting(&self) -> bool {
        self.pauses.are_pending() || self.idle_check.is_some()
    }

    /// Ends the pauses of the consumers whose next delivery could be sent.
    pub(super) fn resume_paused(&mut self, shared: &Shared, cx: &mut Context<'_>) {
        self.pauses.advance(cx, |id, next_bytes| {
            let consumer = self.by_id.get_mut(&id)?;
            if self.shared_prefetch.has_room_for(id) && shared.has_room_for_delivery(next_bytes) {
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
        self.prefetch = prefetch;
        self.shared_prefetch.set_limit(prefetch.per_channel);
    }

    /// The prefetch that a new consumer gets for itself.
    pub(super) fn prefetch_for(&self, spec: &ConsumerSpec) -> u16 {
        spec.prefetch.unwrap_or(if spec.auto_settle { 0 } else { self.prefetch.per_consumer })
    }

    /// The prefetch that a new consumer's queue enforces. It is no use to send more than the whole channel may hold.
    pub(super) fn queue_prefetch_for(&self, own: u16, auto_settle: bool) -> u16 {
        self.shared_prefetch.open_prefetch(own, auto_settle)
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
