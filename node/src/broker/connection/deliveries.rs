//! The way of a delivery or a get to the client, and of the client's settlement back to its queue.

use futures_util::FutureExt;
use warren_machine::queue::Settlement;
use warren_replication::{Delivery as QueueDelivery, Fetched};

use super::channel::{Channel, Operation, Stage};
use super::requests::Progress;
use super::shared::Shared;
use super::{Answer, ChannelEvent, Delivery, DeliveryRef};
use crate::broker::{Envelope, Error, Queue};
use crate::observe::Measure;

/// A get whose message has gone back to its queue for want of memory.
pub(super) struct PostponedGet {
    queue: Queue,
    auto_settle: bool,
    pub(super) message_bytes: usize,
}

impl Channel {
    /// Yields the parked delivery whose turn it is, if there is room for one. Returns whether it did.
    pub(super) fn deliver_next(&mut self, shared: &mut Shared, is_traced: bool) -> Result<bool, Error> {
        let Some((consumer, parked)) = self.consumers.next_delivery(shared) else { return Ok(false) };
        let consumer_id = consumer.subscription.id();
        let queue = consumer.subscription.queue();
        let delivery_count = check_readable(queue, &parked)?;

        // A direct reply has no queue, and so is neither settled nor traced.
        let mut unsettled = None;
        if let Some(queue) = queue {
            if consumer.auto_settle {
                self.batcher.settle(&mut shared.window, &queue.handle, parked.id, Settlement::Accept);
            } else {
                unsettled =
                    Some(DeliveryRef { queue: queue.handle.clone(), id: parked.id, consumer: Some(consumer_id) });
            }
            if is_traced {
                shared.trace_delivery(self.id, queue, &parked);
            }
        }
        let measure = if unsettled.is_some() { Measure::Delivered } else { Measure::DeliveredNoAck };
        let delivery = self.count_delivery(measure, parked, delivery_count, unsettled);
        shared.emit(self.id, ChannelEvent::Delivered(consumer_id, delivery));
        Ok(true)
    }

    /// Answers a get with what it has fetched. If there is no room for the message, it goes back and the get waits.
    pub(super) fn answer_get(
        &mut self,
        shared: &mut Shared,
        queue: Queue,
        message: Option<Fetched>,
        auto_settle: bool,
    ) -> Result<(), Error> {
        let was_postponed = self.postponed_get.take().is_some();
        let Some(fetched) = message else {
            self.activity.tally[Measure::FetchedNothing] += 1;
            self.answer(shared, Answer::QueueEmpty);
            return Ok(());
        };
        let message_bytes = fetched.delivery.bytes.len();
        let has_room = shared.is_closing
            || (was_postponed && shared.has_room_for_delivery(message_bytes))
            || shared.output_limit.has_room_for_unaccounted(shared.unsent_bytes, message_bytes);
        if has_room {
            return self.hand_out(shared, &queue, fetched, auto_settle);
        }
        queue.handle.undo_get(&fetched);
        self.postponed_get = Some(PostponedGet { queue, auto_settle, message_bytes });
        Ok(())
    }

    /// Tries a postponed get again, if there is room for its message now. Returns whether it did.
    pub(super) fn retry_get(&mut self, shared: &Shared) -> bool {
        if let Some(get) = &self.postponed_get
            && (shared.is_closing || shared.has_room_for_delivery(get.message_bytes))
        {
            self.running = Some(fetch(get.queue.clone(), get.auto_settle).boxed());
        }
        self.running.is_some()
    }

    fn hand_out(
        &mut self,
        shared: &mut Shared,
        queue: &Queue,
        fetched: Fetched,
        auto_settle: bool,
    ) -> Result<(), Error> {
        let Fetched { delivery: got, remaining, .. } = fetched;
        let delivery_count = match check_readable(Some(queue), &got) {
            Ok(delivery_count) => delivery_count,
            Err(error) => {
                self.batcher.settle(&mut shared.window, &queue.handle, got.id, Settlement::Fail);
                return Err(error);
            }
        };
        if shared.traces_deliveries() {
            shared.trace_delivery(self.id, queue, &got);
        }
        // A message that cannot reach the client stays unsettled, and goes back when the channel closes.
        let mut unsettled = None;
        if auto_settle && !shared.is_muted {
            self.batcher.settle(&mut shared.window, &queue.handle, got.id, Settlement::Accept);
        } else {
            unsettled = Some(DeliveryRef { queue: queue.handle.clone(), id: got.id, consumer: None });
        }
        let measure = if auto_settle { Measure::FetchedNoAck } else { Measure::Fetched };
        let delivery = self.count_delivery(measure, got, delivery_count, unsettled);
        self.answer(shared, Answer::Got { delivery, remaining });
        Ok(())
    }

    /// Counts a message that is going to the client as `measure`, and puts it in the form that the front end gets.
    fn count_delivery(
        &mut self,
        measure: Measure,
        delivery: QueueDelivery,
        delivery_count: Option<u32>,
        unsettled: Option<DeliveryRef>,
    ) -> Delivery {
        let is_redelivered = delivery.returns.is_flagged();
        self.activity.tally[measure] += 1;
        self.activity.tally[Measure::Redelivered] += u64::from(is_redelivered);
        self.unsettled_count += usize::from(unsettled.is_some());
        Delivery { bytes: delivery.bytes, is_redelivered, delivery_count, unsettled }
    }

    /// One acknowledgement can cover millions of deliveries, so a settlement is queued only if it has to wait.
    pub(super) fn settle(&mut self, shared: &mut Shared, delivery: DeliveryRef, how: Settlement) {
        let is_failing = self.revoked.is_some() || matches!(self.stage, Stage::Failed);
        if is_failing || self.has_unfinished_operations() {
            self.push(Operation::Settle(delivery, how));
        } else {
            self.settle_now(shared, delivery, how);
        }
    }

    pub(super) fn settle_now(&mut self, shared: &mut Shared, delivery: DeliveryRef, how: Settlement) {
        self.unsettled_count -= 1;
        self.activity.tally[Measure::Acked] += u64::from(how == Settlement::Accept);
        if let Some(transaction) = &mut self.transaction {
            transaction.settle(&delivery.queue, delivery.id, how);
            self.uncommitted_settlements.push(delivery);
        } else {
            self.consumers.note_settled(&delivery);
            self.batcher.settle(&mut shared.window, &delivery.queue, delivery.id, how);
        }
    }

    pub(super) fn requeue(&mut self, shared: &mut Shared, deliveries: Vec<DeliveryRef>) {
        for delivery in deliveries {
            self.unsettled_count -= 1;
            self.consumers.note_settled(&delivery);
            self.batcher.settle(&mut shared.window, &delivery.queue, delivery.id, Settlement::Requeue);
        }
        self.batcher.submit(&mut shared.window);
    }
}

/// The part of a get that waits for the queue.
pub(super) async fn fetch(queue: Queue, auto_settle: bool) -> Result<Progress, Error> {
    let message = queue.get().await?;
    Ok(Progress::Fetched { queue, message, auto_settle })
}

/// Fails if a front end could not encode the message, which must then not be settled for the client. Returns the
/// delivery count to show.
fn check_readable(queue: Option<&Queue>, delivery: &QueueDelivery) -> Result<Option<u32>, Error> {
    let envelope = Envelope::open(&delivery.bytes)?;
    let count = delivery.returns.count();
    if count == 0 || !queue.is_some_and(|queue| queue.shows_delivery_count) {
        return Ok(None);
    }
    envelope.check_properties()?;
    Ok(Some(count))
}
