//! The way of a delivery to the client, and of the client's answer back to its queue.

use futures_util::FutureExt;
use warren_machine::queue::Settlement;
use warren_machine::{ConsumerId, DeliveryId};
use warren_proto::amqp091::{Content, Settle, Verdict};
use warren_replication::{Delivery, Fetched, QueueHandle};

use super::{AmqpError, Channel, ChannelContext, Done, Mode, Task, content, saturated};
use crate::broker::{Envelope, Queue};
use crate::observe::Measure;

/// A delivery that awaits the client's answer.
pub(super) struct Held {
    pub(super) queue: QueueHandle,
    pub(super) delivery: DeliveryId,
    /// `None` if it was fetched by `basic.get`.
    pub(super) consumer: Option<ConsumerId>,
}

/// A `basic.get` whose message has gone back to its queue for want of memory.
pub(super) struct Postponed {
    queue: Queue,
    no_ack: bool,
    pub(super) bytes: usize,
}

impl Channel {
    /// Sends parked deliveries, one for each consumer in turn, for as long as there is room.
    pub(super) fn deliver(&mut self, context: &mut ChannelContext) -> Result<(), AmqpError> {
        let traced = self.session.consumers.have_parked_deliveries() && context.traces_deliveries();
        while context.takes_delivery(0)
            && let Some((subscriber, delivery)) = self.session.consumers.next_delivery(context)
        {
            let (queue, consumer) = (subscriber.consumer.queue(), Some(subscriber.consumer.id()));
            let answered = queue.filter(|_| subscriber.answers_deliveries());
            let held = answered.map(|queue| Held { queue: queue.handle().clone(), delivery: delivery.id, consumer });
            let tag = self.session.unacked.tag(held);
            context.reserve_output(delivery.bytes.len());
            present(queue, &delivery, |content| {
                context.out.deliver(self.number, &subscriber.tag, tag, delivery.returns.is_flagged(), content);
            })?;
            if let (Some(queue), None) = (queue, answered) {
                self.batcher.settle(&context.window, queue.handle(), delivery.id, Settlement::Accept);
            }
            if let (Some(queue), true) = (queue, traced) {
                context.trace_delivery(self.number, queue.handle(), &delivery);
            }
            let measure = if answered.is_some() { Measure::Delivered } else { Measure::DeliveredNoAck };
            self.count_delivery(measure, &delivery);
        }
        Ok(())
    }

    /// Sends what `basic.get` has fetched, or else puts it back and postpones the get.
    pub(super) fn answer_get(
        &mut self,
        context: &mut ChannelContext,
        queue: Queue,
        got: &Fetched,
        no_ack: bool,
    ) -> Result<(), AmqpError> {
        let bytes = got.delivery.bytes.len();
        let has_waited = self.session.postponed.take().is_some() && context.takes_delivery(bytes);
        if has_waited || context.ending || context.outlet.takes_surprise(context.out.pending_bytes(), bytes) {
            return self.hand_out(context, &queue, got, no_ack);
        }
        queue.handle().undo_get(got);
        self.session.postponed = Some(Postponed { queue, no_ack, bytes });
        Ok(())
    }

    /// Tries a postponed get again, once there is room for its message.
    pub(super) fn retry_get(&self, context: &ChannelContext) -> Option<Task> {
        let Postponed { queue, no_ack, bytes } = self.session.postponed.as_ref()?;
        (context.ending || context.takes_delivery(*bytes)).then(|| fetch(queue.clone(), *no_ack).boxed())
    }

    fn hand_out(
        &mut self,
        context: &mut ChannelContext,
        queue: &Queue,
        got: &Fetched,
        no_ack: bool,
    ) -> Result<(), AmqpError> {
        let Fetched { delivery, remaining, .. } = got;
        context.reserve_output(delivery.bytes.len());
        // A message that cannot reach the client stays held, and goes back when the channel closes.
        let held = Held { queue: queue.handle().clone(), delivery: delivery.id, consumer: None };
        let tag = self.session.unacked.tag(Some(held));
        present(Some(queue), delivery, |content| {
            context.out.get_ok(self.number, tag, delivery.returns.is_flagged(), saturated(*remaining), content);
        })?;
        self.count_delivery(if no_ack { Measure::FetchedNoAck } else { Measure::Fetched }, delivery);
        if context.traces_deliveries() {
            context.trace_delivery(self.number, queue.handle(), delivery);
        }
        if no_ack && !context.muted {
            self.session.unacked.forget(tag);
            self.batcher.settle(&context.window, queue.handle(), delivery.id, Settlement::Accept);
        }
        Ok(())
    }

    pub(super) fn settle(
        &mut self,
        context: &ChannelContext,
        Settle { tag, multiple, verdict }: Settle,
    ) -> Result<(), AmqpError> {
        let settlement = match verdict {
            Verdict::Ack => Settlement::Accept,
            Verdict::Requeue => Settlement::Requeue,
            Verdict::Fail => Settlement::Fail,
            Verdict::Discard => Settlement::Reject,
        };
        for (tag, held) in self.session.unacked.take(tag, multiple).ok_or(AmqpError::UnknownDeliveryTag(tag))? {
            self.activity.tally[Measure::Acked] += u64::from(settlement == Settlement::Accept);
            if let Mode::Tx(open) = &mut self.session.mode {
                open.work.settle(&held.queue, held.delivery, settlement);
                open.answered.push((tag, held));
            } else {
                self.session.consumers.note_answered(&held);
                self.batcher.settle(&context.window, &held.queue, held.delivery, settlement);
            }
        }
        Ok(())
    }

    /// Gives back every delivery that has had no answer. This does not wait for a commit.
    pub(super) fn requeue_all(&mut self, context: &ChannelContext) {
        for held in self.session.unacked.take_all() {
            self.session.consumers.note_answered(&held);
            self.batcher.settle(&context.window, &held.queue, held.delivery, Settlement::Requeue);
        }
    }
}

/// The part of `basic.get` that waits for the queue.
pub(super) async fn fetch(queue: Queue, no_ack: bool) -> Result<Done, AmqpError> {
    Ok(match queue.get().await? {
        Some(message) => Done::Fetched { queue, message, no_ack },
        None => Done::FetchedNothing,
    })
}

/// Passes a delivery to `write` as the client is to see it.
fn present(queue: Option<&Queue>, delivery: &Delivery, write: impl FnOnce(&Content<'_>)) -> Result<(), AmqpError> {
    let stored = content(&delivery.bytes)?;
    let count = delivery.returns.count();
    if count > 0 && queue.is_some_and(Queue::shows_delivery_count) {
        let properties = &Envelope::open(&delivery.bytes)?.properties_with_delivery_count(count)?;
        write(&Content { properties, ..stored });
    } else {
        write(&stored);
    }
    Ok(())
}
