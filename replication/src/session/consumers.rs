//! The consumers and gets of one node on one queue, and the deliveries on their way to them.

use std::collections::BTreeMap;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use warren_machine::queue::RequeueCount;
use warren_machine::{ConsumerId, DeliveryId};

use crate::protocol::Listed;

/// A message on its way to a consumer.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The id by which the delivery is settled. It rises from one delivery of a queue to the next.
    pub id: DeliveryId,
    /// How often it was returned, and whether it is a redelivery.
    pub returns: RequeueCount,
    /// The message as it was published. It may share a buffer with the other deliveries in its event.
    pub bytes: Bytes,
}

/// What queues tell a client's connection.
#[derive(Debug)]
pub enum Event {
    /// One call of [`QueueHandle::publish`](crate::QueueHandle::publish) is done: its messages are safe, or their queue
    /// is gone.
    Confirmed {
        /// The id that was given to that call.
        batch_id: u64,
        /// The indexes in that call, rising, of the messages that the queue was too full to take. Nearly always empty.
        refused: Vec<usize>,
        /// Whether the queue was deleted before it had confirmed them.
        queue_gone: bool,
    },
    /// Messages for a consumer, in order. They may come before `subscribe` resolves, and after `cancel`: drop those.
    Deliveries {
        /// The consumer that they are for.
        consumer: ConsumerId,
        /// At least one.
        deliveries: Vec<Delivery>,
    },
    /// A consumer has ended. Its deliveries are requeued, or will be, and settling them is harmless. Drop the consumer.
    Ended {
        /// The consumer.
        consumer: ConsumerId,
        /// Why it has ended.
        ending: ConsumerEnd,
    },
}

/// Why a consumer has ended without being asked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsumerEnd {
    /// Its queue is gone.
    Deleted,
    /// Its queue and this node have been out of touch for too long.
    CutOff,
    /// It left a delivery unsettled for too long.
    TimedOut {
        /// The consumer timeout.
        limit_ms: u64,
    },
}

/// Where a connection receives its events. The connection's unconfirmed publishes and its consumers' credit bound it.
pub type Mailbox = mpsc::UnboundedSender<Event>;

pub(crate) enum DeliveryTarget {
    Consumer(Mailbox),
    Get(oneshot::Sender<Delivery>),
}

#[derive(Default)]
pub(super) struct Consumers {
    /// Each consumer, with the number of the operation that started it.
    all: BTreeMap<ConsumerId, (u64, DeliveryTarget)>,
    /// The last delivery that has arrived.
    pub(super) received: DeliveryId,
    evicted_below: u64,
}

impl Consumers {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn add(&mut self, id: ConsumerId, started_by: u64, target: DeliveryTarget) {
        self.all.insert(id, (started_by, target));
    }

    pub(super) fn remove(&mut self, id: ConsumerId) {
        self.all.remove(&id);
    }

    /// Returns each consumer's share of the deliveries that are new.
    pub(super) fn take_new(&mut self, listed: Vec<Listed>, bodies: Vec<Bytes>) -> BTreeMap<ConsumerId, Vec<Delivery>> {
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for (Listed { id, consumer, returns }, bytes) in listed.into_iter().zip(bodies) {
            if id > self.received {
                self.received = id;
                shares.entry(consumer).or_default().push(Delivery { id, returns, bytes });
            }
        }
        for deliveries in shares.values_mut() {
            copy_to_own_buffer(deliveries);
        }
        shares
    }

    /// Deliveries for a consumer that has gone are dropped, and the consumer's cancel requeues them.
    pub(super) fn pass_on(&mut self, consumer: ConsumerId, mut deliveries: Vec<Delivery>) {
        if let Some((_, DeliveryTarget::Consumer(mailbox))) = self.all.get(&consumer) {
            let _ = mailbox.send(Event::Deliveries { consumer, deliveries });
        } else if let Some((_, DeliveryTarget::Get(getter))) = self.all.remove(&consumer) {
            let _ = getter.send(deliveries.remove(0));
        }
    }

    /// Ends the consumers that the queue has evicted, which are those started before the operation `number`.
    pub(super) fn evict_below(&mut self, number: u64) {
        if number > self.evicted_below {
            self.evicted_below = number;
            self.end_below(number, ConsumerEnd::CutOff);
        }
    }

    pub(super) fn time_out(&mut self, consumers: BTreeMap<ConsumerId, u64>) {
        for (consumer, limit_ms) in consumers {
            if let Some((_, DeliveryTarget::Consumer(mailbox))) = self.all.remove(&consumer) {
                let _ = mailbox.send(Event::Ended { consumer, ending: ConsumerEnd::TimedOut { limit_ms } });
            }
        }
    }

    pub(super) fn end_all(&mut self, ending: ConsumerEnd) {
        self.end_below(u64::MAX, ending);
    }

    fn end_below(&mut self, number: u64, ending: ConsumerEnd) {
        for (consumer, (_, target)) in self.all.extract_if(.., |_, (started_by, _)| *started_by < number) {
            if let DeliveryTarget::Consumer(mailbox) = target {
                let _ = mailbox.send(Event::Ended { consumer, ending });
            }
        }
    }
}

/// Moves one consumer's share into a buffer of its own. Otherwise a slow consumer's few messages would keep alive the
/// large buffers that they arrived in.
fn copy_to_own_buffer(deliveries: &mut [Delivery]) {
    let mut buffer = bytes::BytesMut::with_capacity(deliveries.iter().map(|delivery| delivery.bytes.len()).sum());
    for delivery in deliveries {
        buffer.extend_from_slice(&delivery.bytes);
        delivery.bytes = buffer.split().freeze();
    }
}
