//! A channel's consumers, and the way of a delivery from its queue to the client and back.
//!
//! A queue enforces each consumer's own prefetch. What it cannot know of is enforced here, by parking deliveries: the
//! prefetch that a channel's consumers share, and a socket that does not keep up. A consumer's credit bounds how much
//! is parked.

use std::collections::{BTreeMap, VecDeque};

use futures_util::{FutureExt, TryFutureExt};
use warren_machine::queue::{Settlement, Subscription};
use warren_machine::{ConsumerId, DeliveryId};
use warren_proto::amqp::protocol::basic;
use warren_proto::amqp::{Settle, Verdict};
use warren_replication::{Delivery, Fetched, QueueHandle};

use super::topology::table;
use super::{Channel, Done, Fault, Link, Task, content, saturated};
use crate::broker::{self, Consumer, Queue, unique_name};

/// A delivery that awaits the client's answer.
pub(super) struct Held {
    pub(super) queue: QueueHandle,
    pub(super) delivery: DeliveryId,
    /// `None` if it was fetched by `basic.get`.
    consumer: Option<ConsumerId>,
}

#[derive(Default)]
pub(super) struct Consumers {
    by_id: BTreeMap<ConsumerId, Subscriber>,
    /// Those with parked deliveries, in the order in which they are served.
    turns: VecDeque<ConsumerId>,
    /// Those that the cluster has ended, of which the client has not been told.
    ended: VecDeque<ConsumerId>,
    /// The prefetch that a new consumer gets. Here and below, 0 means no limit.
    prefetch_each: u16,
    /// The prefetch that all share.
    prefetch_shared: u16,
    /// How many of their deliveries await an answer.
    unanswered: usize,
}

struct Subscriber {
    tag: String,
    consumer: Consumer,
    /// `None` if its deliveries need no answer.
    prefetch: Option<u16>,
    /// Whether the client has been told that it exists.
    announced: bool,
    parked: VecDeque<Delivery>,
}

impl Consumers {
    pub(super) fn have_parked_deliveries(&self) -> bool {
        !self.turns.is_empty()
    }

    pub(super) fn park(&mut self, id: ConsumerId, deliveries: Vec<Delivery>) {
        let Some(subscriber) = self.by_id.get_mut(&id) else { return };
        if subscriber.parked.is_empty() {
            subscriber.parked = deliveries.into();
            self.turns.push_back(id);
        } else {
            subscriber.parked.extend(deliveries);
        }
    }

    /// What was parked for it is no longer its own.
    pub(super) fn note_ended(&mut self, id: ConsumerId) {
        self.turns.retain(|&other| other != id);
        self.ended.push_back(id);
    }

    pub(super) fn next_ended(&mut self) -> Option<ConsumerId> {
        self.ended.pop_front()
    }

    /// Whether a delivery belongs to a consumer that is still subscribed.
    pub(super) fn answers_for(&self, held: &Held) -> bool {
        held.consumer.is_some_and(|id| self.by_id.contains_key(&id))
    }

    pub(super) fn close_all(self, link: &mut Link) -> Vec<impl Future<Output = Result<(), broker::Error>> + use<>> {
        let close = |(id, subscriber): (_, Subscriber)| {
            link.consumers.remove(&id);
            subscriber.consumer.close()
        };
        self.by_id.into_iter().map(close).collect()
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

    fn find(&self, tag: &str) -> Option<ConsumerId> {
        self.by_id.iter().find_map(|(&id, subscriber)| (subscriber.tag == tag).then_some(id))
    }

    fn remove(&mut self, link: &mut Link, id: ConsumerId) -> Option<Subscriber> {
        link.consumers.remove(&id);
        self.turns.retain(|&other| other != id);
        self.by_id.remove(&id)
    }
}

/// The prefetch that a consumer's queue enforces: it is no use to send more than the whole channel may hold.
fn queue_prefetch(own: Option<u16>, shared: u16) -> u32 {
    own.and_then(|own| [own, shared].into_iter().filter(|&limit| limit > 0).min()).unwrap_or(0).into()
}

impl Channel {
    pub(super) fn subscribe(&mut self, link: &mut Link, queue: Queue, request: &basic::Consume) -> Result<Task, Fault> {
        let consumers = &mut self.session.consumers;
        let tag = match request.consumer_tag.as_str() {
            "" => unique_name("amq.ctag-"),
            tag if consumers.find(tag).is_some() => return Err(Fault::ConsumerTagReused(tag.to_owned())),
            tag => tag.to_owned(),
        };
        let prefetch = (!request.no_ack).then_some(consumers.prefetch_each);
        let subscription = Subscription {
            prefetch: queue_prefetch(prefetch, consumers.prefetch_shared),
            exclusive: request.exclusive,
            ..Subscription::default()
        };
        let (consumer, taken) =
            link.client.subscribe(queue, subscription, &table(&request.arguments), link.window.mailbox())?;
        let (id, nowait) = (consumer.id(), request.nowait);
        link.consumers.insert(id, self.number);
        consumers.by_id.insert(id, Subscriber { tag, consumer, prefetch, announced: false, parked: VecDeque::new() });
        Ok(taken.map_ok(move |()| Done::Subscribed { consumer: id, nowait }).err_into().boxed())
    }

    pub(super) fn announce(&mut self, link: &mut Link, id: ConsumerId, nowait: bool) {
        let subscriber = self.session.consumers.by_id.get_mut(&id).expect("nothing removes a consumer during a task");
        subscriber.announced = true;
        if !nowait {
            link.out.consume_ok(self.number, &subscriber.tag);
        }
    }

    /// An unknown tag is no error: the server may have cancelled the consumer a moment ago.
    pub(super) fn cancel(&mut self, link: &mut Link, request: basic::Cancel) -> Task {
        let consumers = &mut self.session.consumers;
        let subscriber = consumers.find(request.consumer_tag.as_str()).and_then(|id| consumers.remove(link, id));
        let cancelled = subscriber.map(|subscriber| subscriber.consumer.cancel());
        Box::pin(async move {
            if let Some(cancelled) = cancelled {
                cancelled.await?;
            }
            Ok(if request.nowait { Done::Nothing } else { Done::Cancelled(request.consumer_tag.into()) })
        })
    }

    /// Tells the client that the cluster has ended a consumer. One that cannot be told would wait for ever on a queue
    /// that has messages, so it loses its connection.
    pub(super) fn report_ended(&mut self, link: &mut Link, id: ConsumerId) -> Option<Task> {
        let Subscriber { tag, consumer, .. } = self.session.consumers.remove(link, id)?;
        if link.agreement.habits.cancel_notify {
            link.out.cancel(self.number, &tag);
            return None;
        }
        let verdict = |deleted| if deleted { Ok(Done::Nothing) } else { Err(Fault::ConsumerLost(tag)) };
        Some(consumer.outlived_its_queue().map(verdict).boxed())
    }

    /// Sends parked deliveries, one for each consumer in turn, for as long as there is room.
    pub(super) fn deliver(&mut self, link: &mut Link) -> Result<(), Fault> {
        let consumers = &mut self.session.consumers;
        let mut passed_over = 0;
        while passed_over < consumers.turns.len() && link.takes_deliveries() {
            let id = consumers.turns[passed_over];
            let subscriber = consumers.by_id.get_mut(&id).expect("only a subscribed consumer has a turn");
            let needs_answer = subscriber.prefetch.is_some();
            let full = consumers.prefetch_shared > 0 && consumers.unanswered >= consumers.prefetch_shared.into();
            if !subscriber.announced || needs_answer && full {
                passed_over += 1;
                continue;
            }
            let delivery = subscriber.parked.pop_front().expect("only a consumer with deliveries has a turn");
            consumers.turns.remove(passed_over);
            if !subscriber.parked.is_empty() {
                consumers.turns.push_back(id);
            }

            let content = content(&delivery.bytes)?;
            subscriber.consumer.passed_on(&delivery);
            let queue = subscriber.consumer.queue();
            let held = needs_answer.then(|| Held { queue: queue.clone(), delivery: delivery.id, consumer: Some(id) });
            let tag = self.session.unacked.tag(held);
            link.out.deliver(self.number, &subscriber.tag, tag, delivery.returns > 0, &content);
            if needs_answer {
                consumers.unanswered += 1;
            } else {
                self.lane.settle(&link.window, queue, delivery.id, Settlement::Accept);
            }
        }
        Ok(())
    }

    /// Sends what `basic.get` has fetched.
    pub(super) fn hand_out(
        &mut self,
        link: &mut Link,
        queue: &Queue,
        got: &Fetched,
        no_ack: bool,
    ) -> Result<(), Fault> {
        let Fetched { delivery, remaining } = got;
        // A message that cannot reach the client stays held, and goes back when the channel closes.
        let content = content(&delivery.bytes);
        let settled = no_ack && !link.muted && content.is_ok();
        let held = (!settled).then(|| Held { queue: queue.handle().clone(), delivery: delivery.id, consumer: None });
        let tag = self.session.unacked.tag(held);
        link.out.get_ok(self.number, tag, delivery.returns > 0, saturated(*remaining), &content?);
        if settled {
            self.lane.settle(&link.window, queue.handle(), delivery.id, Settlement::Accept);
        }
        Ok(())
    }

    pub(super) fn settle(&mut self, link: &Link, Settle { tag, multiple, verdict }: Settle) -> Result<(), Fault> {
        let settlement = match verdict {
            Verdict::Ack => Settlement::Accept,
            Verdict::Requeue => Settlement::Requeue,
            Verdict::Discard => Settlement::Reject,
        };
        for held in self.session.unacked.take(tag, multiple).ok_or(Fault::UnknownDeliveryTag(tag))? {
            self.session.consumers.unanswered -= usize::from(held.consumer.is_some());
            self.lane.settle(&link.window, &held.queue, held.delivery, settlement);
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
