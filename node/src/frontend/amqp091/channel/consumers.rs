//! A channel's consumers: how they begin and end, and whose turn it is.
//!
//! A queue enforces each consumer's own prefetch. What it cannot know of is enforced here, by parking deliveries: the
//! prefetch that a channel's consumers share, and a socket that does not keep up. A consumer's credit bounds how much
//! is parked, and when the node has no room even for that, the consumer [pauses](super::pauses).

use std::collections::{BTreeMap, VecDeque};
use std::task::Context;

use futures_util::{FutureExt, TryFutureExt};
use warren_machine::ConsumerId;
use warren_proto::amqp091::protocol::basic;
use warren_replication::{ConsumerEnd, Delivery};

use super::pauses::Pauses;
use super::topology::table;
use super::{AmqpError, Channel, ChannelContext, Done, Held, Task, Waiting};
use crate::broker::{self, Consumer, ConsumerSpec, Message, Pending, Queue, Subscribed, unique_name};
use crate::observe::ConsumerProfile;

#[derive(Default)]
pub(super) struct Consumers {
    by_id: BTreeMap<ConsumerId, Subscriber>,
    by_tag: BTreeMap<String, ConsumerId>,
    /// Those with parked deliveries, in the order in which they are served.
    turns: VecDeque<ConsumerId>,
    /// Of the parked deliveries of all.
    parked_bytes: usize,
    pauses: Pauses,
    /// Those that the cluster has ended, of which the client has not been told.
    ended: VecDeque<(ConsumerId, ConsumerEnd)>,
    /// The prefetch that a new consumer gets. Here and below, 0 means no limit.
    prefetch_each: u16,
    /// The prefetch that all share.
    prefetch_shared: u16,
    /// How many of their deliveries await an answer.
    unanswered: usize,
}

pub(super) struct Subscriber {
    pub(super) tag: String,
    pub(super) consumer: Consumer,
    /// `None` if its deliveries need no answer.
    prefetch: Option<u16>,
    /// Whether the client has been told that it exists.
    announced: bool,
    parked: VecDeque<Delivery>,
}

impl Subscriber {
    pub(super) fn answers_deliveries(&self) -> bool {
        self.prefetch.is_some()
    }

    /// Whether it can be sent anything, when the prefetch that it shares is or is not used up.
    fn may_go(&self, shared_is_full: bool) -> bool {
        self.announced && !(shared_is_full && self.answers_deliveries())
    }

    /// Drops its parked deliveries, and tells how much memory they took.
    fn clear(&mut self) -> usize {
        std::mem::take(&mut self.parked).iter().map(memory_bytes).sum()
    }
}

impl Consumers {
    pub(super) fn have_parked_deliveries(&self) -> bool {
        !self.turns.is_empty()
    }

    pub(super) fn are_paused(&self) -> bool {
        self.pauses.are_pending()
    }

    pub(super) fn waiting(&self) -> Waiting {
        let wanted_bytes = self.pauses.wanted_bytes(|id| self.by_id[&id].may_go(self.is_shared_full()));
        Waiting { parked_bytes: self.parked_bytes, wanted_bytes }
    }

    /// Pauses those with parked deliveries, which go back to their queues. Returns whether there were any.
    pub(super) fn shed(&mut self) -> bool {
        let turns_before = self.turns.len();
        self.turns.retain(|id| {
            let subscriber = self.by_id.get_mut(id).expect("only a subscribed consumer has a turn");
            let Some(stopping) = subscriber.consumer.pause() else { return true };
            self.pauses.begin(*id, subscriber.parked[0].bytes.len(), stopping);
            self.parked_bytes -= subscriber.clear();
            false
        });
        self.turns.len() < turns_before
    }

    /// Ends the pauses of those whose next delivery could be sent.
    pub(super) fn resume(&mut self, context: &ChannelContext, cx: &mut Context<'_>) {
        let full = self.is_shared_full();
        self.pauses.advance(cx, |id, next_bytes| {
            let subscriber =
                self.by_id.get_mut(&id).filter(|it| it.may_go(full) && context.takes_delivery(next_bytes))?;
            subscriber.consumer.resume()
        });
    }

    pub(super) fn park(&mut self, id: ConsumerId, mut deliveries: Vec<Delivery>) {
        self.pauses.sift(id, &mut deliveries);
        let Some(subscriber) = self.by_id.get_mut(&id).filter(|_| !deliveries.is_empty()) else { return };
        self.parked_bytes += deliveries.iter().map(memory_bytes).sum::<usize>();
        if subscriber.parked.is_empty() {
            subscriber.parked = deliveries.into();
            self.turns.push_back(id);
        } else {
            subscriber.parked.extend(deliveries);
        }
    }

    /// Takes the parked delivery whose turn it is, among those that may go. It counts as passed on.
    pub(super) fn next_delivery(&mut self, context: &ChannelContext) -> Option<(&Subscriber, Delivery)> {
        let full = self.is_shared_full();
        let may_go = |it: &Subscriber| it.may_go(full) && context.takes_delivery(it.parked[0].bytes.len());
        let id = self.turns.remove(self.turns.iter().position(|id| may_go(&self.by_id[id]))?)?;
        let subscriber = self.by_id.get_mut(&id).expect("only a subscribed consumer has a turn");
        let delivery = subscriber.parked.pop_front().expect("only a consumer with deliveries has a turn");
        if !subscriber.parked.is_empty() {
            self.turns.push_back(id);
        }
        self.parked_bytes -= memory_bytes(&delivery);
        subscriber.consumer.mark_sent(&delivery);
        self.unanswered += usize::from(subscriber.answers_deliveries());
        Some((subscriber, delivery))
    }

    pub(super) fn note_answered(&mut self, held: &Held) {
        self.unanswered -= usize::from(held.consumer.is_some());
    }

    /// A copy of a request, whose direct replies will come to this channel.
    pub(super) fn address_request(&self, request: &Message) -> Result<Message, broker::Error> {
        self.reply_consumer().ok_or(broker::Error::NoReplyConsumer)?.address_request(request)
    }

    /// Fails if one of them may no longer read its queue.
    pub(super) fn review(&self) -> Result<(), broker::Error> {
        self.by_id.values().try_for_each(|subscriber| subscriber.consumer.review())
    }

    /// What was parked for it is no longer its own.
    pub(super) fn note_ended(&mut self, id: ConsumerId, ending: ConsumerEnd) {
        self.drop_turn(id);
        self.ended.push_back((id, ending));
    }

    pub(super) fn next_ended(&mut self) -> Option<(ConsumerId, ConsumerEnd)> {
        self.ended.pop_front()
    }

    /// Whether a delivery belongs to a consumer that is still subscribed.
    pub(super) fn answers_for(&self, held: &Held) -> bool {
        held.consumer.is_some_and(|id| self.by_id.contains_key(&id))
    }

    pub(super) fn close_all(self, context: &mut ChannelContext) -> Vec<Pending> {
        let close = |(id, subscriber): (_, Subscriber)| {
            context.forget_consumer(id);
            subscriber.consumer.close()
        };
        self.by_id.into_iter().map(close).collect()
    }

    /// The prefetch that a new consumer gets, and the one that all share.
    pub(super) fn prefetch(&self) -> (u16, u16) {
        (self.prefetch_each, self.prefetch_shared)
    }

    /// As in RabbitMQ, setting the prefetch of each consumer lifts the shared one, and is for those that subscribe
    /// later, unless it is `retroactive`.
    pub(super) fn set_prefetch(&mut self, count: u16, shared: bool, retroactive: bool) {
        let shared_before = self.prefetch_shared;
        if shared {
            self.prefetch_shared = count;
        } else {
            (self.prefetch_each, self.prefetch_shared) = (count, 0);
        }
        for subscriber in self.by_id.values_mut() {
            let limit_before = queue_prefetch(subscriber.prefetch, shared_before);
            if retroactive && let Some(own) = &mut subscriber.prefetch {
                *own = self.prefetch_each;
            }
            let limit = queue_prefetch(subscriber.prefetch, self.prefetch_shared);
            if limit != limit_before {
                subscriber.consumer.set_prefetch(limit);
            }
        }
    }

    fn is_shared_full(&self) -> bool {
        self.prefetch_shared > 0 && self.unanswered >= self.prefetch_shared.into()
    }

    fn reply_consumer(&self) -> Option<&Consumer> {
        self.by_id.values().map(|subscriber| &subscriber.consumer).find(|consumer| consumer.queue().is_none())
    }

    /// The tag that a new consumer gets.
    fn free_tag(&self, request: &basic::Consume) -> Result<String, AmqpError> {
        match request.consumer_tag.as_str() {
            "" => Ok(unique_name("amq.ctag-")),
            tag if self.find(tag).is_some() => Err(AmqpError::ConsumerTagReused(tag.to_owned())),
            tag => Ok(tag.to_owned()),
        }
    }

    fn find(&self, tag: &str) -> Option<ConsumerId> {
        self.by_tag.get(tag).copied()
    }

    fn drop_turn(&mut self, id: ConsumerId) {
        if self.by_id.get(&id).is_some_and(|subscriber| !subscriber.parked.is_empty()) {
            self.turns.retain(|&other| other != id);
        }
    }

    fn remove(&mut self, context: &mut ChannelContext, id: ConsumerId) -> Option<Subscriber> {
        context.forget_consumer(id);
        self.drop_turn(id);
        self.pauses.forget(id);
        let mut subscriber = self.by_id.remove(&id)?;
        self.by_tag.remove(&subscriber.tag);
        self.parked_bytes -= subscriber.clear();
        Some(subscriber)
    }
}

fn memory_bytes(delivery: &Delivery) -> usize {
    size_of::<Delivery>() + delivery.bytes.len()
}

/// The prefetch that a consumer's queue enforces: it is no use to send more than the whole channel may hold.
fn queue_prefetch(own: Option<u16>, shared: u16) -> u32 {
    own.and_then(|own| [own, shared].into_iter().filter(|&limit| limit > 0).min()).unwrap_or(0).into()
}

impl Channel {
    pub(super) fn subscribe(
        &mut self,
        context: &mut ChannelContext,
        queue: Queue,
        request: basic::Consume,
    ) -> Result<Task, AmqpError> {
        let consumers = &self.session.consumers;
        let basic::Consume { no_ack, exclusive, nowait, .. } = request;
        let (tag, prefetch) = (consumers.free_tag(&request)?, (!no_ack).then_some(consumers.prefetch_each));
        let spec = ConsumerSpec {
            prefetch: queue_prefetch(prefetch, consumers.prefetch_shared),
            exclusive,
            auto_settle: no_ack,
            arguments: table(&request.arguments),
        };
        let (channel, id) = (self.number, queue.handle().id());
        let (consumer, taken) = context.client.subscribe(queue.clone(), &spec, context.window.mailbox())?;
        let profile =
            ConsumerProfile { channel, tag: tag.clone(), queue: id, prefetch, exclusive, arguments: spec.arguments };
        context.registration.add_consumer(consumer.id(), profile);
        let consumer = self.enrol(context, tag, consumer, prefetch);
        let done = move |subscribed| match subscribed {
            Subscribed::Yes => Done::Subscribed { consumer, nowait },
            Subscribed::TryAgain => Done::ConflictOver { refused: consumer, queue, request },
        };
        Ok(taken.map_ok(done).err_into().boxed())
    }

    /// Replaces a consumer that was refused because of others, which have ended since.
    pub(super) fn subscribe_again(
        &mut self,
        context: &mut ChannelContext,
        refused: ConsumerId,
        queue: Queue,
        request: basic::Consume,
    ) -> Result<Task, AmqpError> {
        self.session.consumers.remove(context, refused);
        self.subscribe(context, queue, request)
    }

    pub(super) fn await_replies(
        &mut self,
        context: &mut ChannelContext,
        request: &basic::Consume,
    ) -> Result<(), AmqpError> {
        let tag = self.session.consumers.free_tag(request)?;
        if self.session.consumers.reply_consumer().is_some() {
            return Err(AmqpError::SecondReplyConsumer);
        } else if !request.no_ack {
            return Err(AmqpError::ReplyConsumerAcknowledges);
        }
        let consumer = context.client.await_replies(context.window.mailbox());
        let id = self.enrol(context, tag, consumer, None);
        self.announce(context, id, request.nowait);
        Ok(())
    }

    fn enrol(
        &mut self,
        context: &mut ChannelContext,
        tag: String,
        consumer: Consumer,
        prefetch: Option<u16>,
    ) -> ConsumerId {
        let id = consumer.id();
        context.consumers.insert(id, self.number);
        self.session.consumers.by_tag.insert(tag.clone(), id);
        let subscriber = Subscriber { tag, consumer, prefetch, announced: false, parked: VecDeque::new() };
        self.session.consumers.by_id.insert(id, subscriber);
        id
    }

    pub(super) fn announce(&mut self, context: &mut ChannelContext, id: ConsumerId, nowait: bool) {
        let subscriber = self.session.consumers.by_id.get_mut(&id).expect("nothing removes a consumer during a task");
        subscriber.announced = true;
        if !nowait {
            context.out.consume_ok(self.number, &subscriber.tag);
        }
    }

    /// An unknown tag is no error: the server may have cancelled the consumer a moment ago.
    pub(super) fn cancel(&mut self, context: &mut ChannelContext, request: basic::Cancel) -> Task {
        let consumers = &mut self.session.consumers;
        let subscriber = consumers.find(request.consumer_tag.as_str()).and_then(|id| consumers.remove(context, id));
        let cancelled = subscriber.map(|subscriber| subscriber.consumer.cancel());
        Box::pin(async move {
            if let Some(cancelled) = cancelled {
                cancelled.await?;
            }
            Ok(if request.nowait { Done::Nothing } else { Done::Cancelled(request.consumer_tag.into()) })
        })
    }

    /// Tells the client that the cluster has ended a consumer. One that cannot be told would wait for ever on a queue
    /// that has messages, so it loses its channel or its connection.
    pub(super) fn report_ended(
        &mut self,
        context: &mut ChannelContext,
        id: ConsumerId,
        ending: ConsumerEnd,
    ) -> Result<(), AmqpError> {
        let Some(Subscriber { tag, .. }) = self.session.consumers.remove(context, id) else { return Ok(()) };
        match ending {
            _ if context.tuning.capabilities.cancel_notify => context.out.cancel(self.number, &tag),
            ConsumerEnd::Deleted => {}
            ConsumerEnd::CutOff => return Err(AmqpError::ConsumerLost(tag)),
            ConsumerEnd::TimedOut { limit_ms } => {
                return Err(AmqpError::ConsumerTimedOut { channel: self.number, limit_ms });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_enforces_the_tighter_of_the_two_prefetches() {
        let cases = [(Some(0), 0, 0), (Some(5), 0, 5), (Some(0), 3, 3), (Some(5), 3, 3), (Some(2), 3, 2), (None, 3, 0)];
        for (own, shared, expected) in cases {
            assert_eq!(queue_prefetch(own, shared), expected, "{own:?} and {shared}");
        }
    }
}
