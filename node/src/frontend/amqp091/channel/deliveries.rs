//! The way of a delivery to the client, and of the client's answer back to its queue.

use warren_machine::queue::Settlement;
use warren_machine::{ConsumerId, DeliveryId};
use warren_proto::amqp::{Content, Settle, Verdict};
use warren_replication::{Delivery, Fetched, QueueHandle};

use super::{Channel, Fault, Link, Mode, content, saturated};
use crate::broker::{Envelope, Queue};
use crate::observe::Measure;

/// A delivery that awaits the client's answer.
pub(super) struct Held {
    pub(super) queue: QueueHandle,
    pub(super) delivery: DeliveryId,
    /// `None` if it was fetched by `basic.get`.
    pub(super) consumer: Option<ConsumerId>,
}

impl Channel {
    /// Sends parked deliveries, one for each consumer in turn, for as long as there is room.
    pub(super) fn deliver(&mut self, link: &mut Link) -> Result<(), Fault> {
        let traced = self.session.consumers.have_parked_deliveries() && link.traces_deliveries();
        while link.takes_deliveries()
            && let Some((subscriber, delivery)) = self.session.consumers.next_delivery()
        {
            let (queue, consumer) = (subscriber.consumer.queue(), Some(subscriber.consumer.id()));
            let answered = queue.filter(|_| subscriber.answers_deliveries());
            let held = answered.map(|queue| Held { queue: queue.handle().clone(), delivery: delivery.id, consumer });
            let tag = self.session.unacked.tag(held);
            present(queue, &delivery, |content| {
                link.out.deliver(self.number, &subscriber.tag, tag, delivery.returns > 0, content);
            })?;
            if let (Some(queue), None) = (queue, answered) {
                self.lane.settle(&link.window, queue.handle(), delivery.id, Settlement::Accept);
            }
            if let (Some(queue), true) = (queue, traced) {
                link.trace_delivery(self.number, queue.handle(), &delivery);
            }
            let measure = if answered.is_some() { Measure::Delivered } else { Measure::DeliveredNoAck };
            self.count_delivery(measure, &delivery);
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
        let held = Held { queue: queue.handle().clone(), delivery: delivery.id, consumer: None };
        let tag = self.session.unacked.tag(Some(held));
        present(Some(queue), delivery, |content| {
            link.out.get_ok(self.number, tag, delivery.returns > 0, saturated(*remaining), content);
        })?;
        self.count_delivery(if no_ack { Measure::FetchedNoAck } else { Measure::Fetched }, delivery);
        if link.traces_deliveries() {
            link.trace_delivery(self.number, queue.handle(), delivery);
        }
        if no_ack && !link.muted {
            self.session.unacked.forget(tag);
            self.lane.settle(&link.window, queue.handle(), delivery.id, Settlement::Accept);
        }
        Ok(())
    }

    pub(super) fn settle(&mut self, link: &Link, Settle { tag, multiple, verdict }: Settle) -> Result<(), Fault> {
        let settlement = match verdict {
            Verdict::Ack => Settlement::Accept,
            Verdict::Requeue => Settlement::Requeue,
            Verdict::Fail => Settlement::Fail,
            Verdict::Discard => Settlement::Reject,
        };
        for (tag, held) in self.session.unacked.take(tag, multiple).ok_or(Fault::UnknownDeliveryTag(tag))? {
            self.activity.tally[Measure::Acked] += u64::from(settlement == Settlement::Accept);
            if let Mode::Tx(open) = &mut self.session.mode {
                open.work.settle(&held.queue, held.delivery, settlement);
                open.answered.push((tag, held));
            } else {
                self.session.consumers.note_answered(&held);
                self.lane.settle(&link.window, &held.queue, held.delivery, settlement);
            }
        }
        Ok(())
    }

    /// Gives back every delivery that has had no answer. This does not wait for a commit.
    pub(super) fn requeue_all(&mut self, link: &Link) {
        for held in self.session.unacked.take_all() {
            self.session.consumers.note_answered(&held);
            self.lane.settle(&link.window, &held.queue, held.delivery, Settlement::Requeue);
        }
    }
}

/// Passes a delivery to `write` as the client is to see it.
fn present(queue: Option<&Queue>, delivery: &Delivery, write: impl FnOnce(&Content<'_>)) -> Result<(), Fault> {
    let stored = content(&delivery.bytes)?;
    if delivery.returns > 0 && queue.is_some_and(Queue::shows_delivery_count) {
        let properties = &Envelope::open(&delivery.bytes)?.properties_with_delivery_count(delivery.returns)?;
        write(&Content { properties, ..stored });
    } else {
        write(&stored);
    }
    Ok(())
}
