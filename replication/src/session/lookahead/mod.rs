//! The node's side of a [lookahead](LookaheadOp): it keeps the next messages of a backlog, and hands one out as soon as
//! a consumer has room or a get asks. The queue hears of that afterwards.
//!
//! The node begins a lookahead once its clients have shown that they are quick, and ends it when they pause. It ends it
//! too before any operation of its own that could change which message is next, or how many a consumer may hold.
//!
//! This file only decides. The session tells it of all that it submits and receives, and then does each [`Step`].

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use warren_machine::queue::{
    LOOKAHEAD_CONSUMERS_MAX, LOOKAHEAD_MESSAGES_MAX, LOOKAHEAD_MS, LookaheadOp, LookaheadStatus, Op, Settlement,
};
use warren_machine::{ConsumerId, DeliveryId};

use super::Delivery;

/// A lookahead is sized for this long, renewed this often, and ended if it has not been used for this long.
pub(super) const PERIOD: Duration = Duration::from_millis(25);
/// For how long after asking for a fill the node may hand messages out. The queue waits longer than that.
const VALID_FOR: Duration = Duration::from_millis(LOOKAHEAD_MS * 4 / 5);
/// A client is quick if it has asked for more within this time, this many times in a row.
const QUICK: Duration = Duration::from_millis(5);
const QUICK_STEPS_MIN: u32 = 8;
const MESSAGES_MIN: usize = 32;
/// A consumer with a larger prefetch keeps enough messages by itself.
const PREFETCH_MAX: u32 = 64;

/// What the session has to do next.
#[derive(Debug)]
pub(super) enum Step {
    /// Call [`Lookahead::begin`], or [`Lookahead::postpone`].
    Begin,
    Submit(LookaheadOp),
    /// Submit a take, and pass the delivery to the consumer.
    HandOut(ConsumerId, Delivery),
}

#[derive(Default)]
pub(super) struct Lookahead {
    status: LookaheadStatus,
    /// The consumers that a lookahead can serve, in the order of their turns.
    consumers: VecDeque<Consumer>,
    /// Their deliveries that are not yet settled.
    unsettled: BTreeMap<DeliveryId, ConsumerId>,
    /// When a client last got a message, or asked for one.
    active_at: Option<Instant>,
    quick_steps: u32,
    current: Option<Box<Current>>,
}

struct Consumer {
    id: ConsumerId,
    /// How many more deliveries its prefetch allows.
    room: u32,
}

struct Current {
    id: ConsumerId,
    messages: VecDeque<Delivery>,
    /// The number of the fill that is yet to be answered, and when it was submitted.
    filling: Option<(u64, Instant)>,
    /// `None` until the first fill is answered.
    valid_until: Option<Instant>,
    /// The last delivery that has arrived.
    received: DeliveryId,
    taken_since_fill: usize,
    taken_in_period: usize,
    wanted: usize,
    is_renewal_due: bool,
    must_end: bool,
    /// The number of the node's latest publish, while that is pending.
    last_publish: Option<u64>,
    /// The highest priority among the node's publishes, and whether one had none.
    priority_max: Option<u8>,
    has_published_without_priority: bool,
}

impl Lookahead {
    /// Called before an operation gets this `number`. Returns an operation that must go ahead of it.
    pub(super) fn before_submit(&mut self, op: &Op, number: u64, now: Instant) -> Option<LookaheadOp> {
        self.follow_consumers(op, now);
        let current = self.current.as_mut()?;
        match op {
            Op::Publish(messages) => current.note_publish(number, messages.iter().map(|options| options.priority)),
            Op::Commit(settlements, messages) if settlements.is_empty() => {
                current.note_publish(number, messages.iter().map(|options| options.priority));
            }
            Op::Lookahead(LookaheadOp::Fill { .. }) => current.filling = Some((number, now)),
            Op::Lookahead(_)
            | Op::Settle(_, Settlement::Accept | Settlement::Reject)
            | Op::Credit(..)
            | Op::Inspect
            | Op::Offer(_) => {}
            _ => return self.end(),
        }
        None
    }

    /// Keeps count of what each consumer holds. One whose count would be in doubt is left out from then on.
    fn follow_consumers(&mut self, op: &Op, now: Instant) {
        match *op {
            Op::Subscribe(id, subscription) => {
                // The queue may refuse the consumer, so no lookahead begins before that is known.
                self.postpone();
                let is_suitable = (1..=PREFETCH_MAX).contains(&subscription.prefetch) && subscription.priority == 0;
                if is_suitable && self.consumers.len() < LOOKAHEAD_CONSUMERS_MAX {
                    self.consumers.push_back(Consumer { id, room: subscription.prefetch });
                }
            }
            Op::Cancel { consumer, .. }
            | Op::Abandon { consumer, .. }
            | Op::Pause { consumer, .. }
            | Op::Prefetch(consumer, _) => self.forget_consumer(consumer),
            Op::Commit(ref settlements, _) => {
                for (delivery, _) in settlements {
                    if let Some(&consumer) = self.unsettled.get(delivery) {
                        self.forget_consumer(consumer);
                    }
                }
            }
            Op::Settle(ref deliveries, _) if !self.unsettled.is_empty() => {
                let before = self.unsettled.len();
                for delivery in deliveries {
                    self.note_settled(*delivery);
                }
                if self.unsettled.len() < before {
                    self.note_step(now);
                }
            }
            Op::Get(_) => self.note_step(now),
            _ => {}
        }
    }

    fn forget_consumer(&mut self, id: ConsumerId) {
        if let Some(turn) = self.consumers.iter().position(|consumer| consumer.id == id) {
            self.consumers.remove(turn);
            self.unsettled.retain(|_, holder| *holder != id);
        }
    }

    fn note_settled(&mut self, delivery: DeliveryId) {
        let Some(id) = self.unsettled.remove(&delivery) else { return };
        if let Some(consumer) = self.consumers.iter_mut().find(|consumer| consumer.id == id) {
            consumer.room += 1;
        }
    }

    /// A client asks for more.
    fn note_step(&mut self, now: Instant) {
        let is_quick = self.active_at.replace(now).is_some_and(|at| now - at <= QUICK);
        self.quick_steps = if is_quick { self.quick_steps.saturating_add(1) } else { 0 };
    }

    /// Called with the new deliveries for one consumer id. Returns them, unless they are for the lookahead.
    pub(super) fn on_deliveries(
        &mut self,
        to: ConsumerId,
        deliveries: Vec<Delivery>,
        now: Instant,
    ) -> Option<Vec<Delivery>> {
        self.active_at = Some(now);
        if let Some(current) = &mut self.current {
            current.received = deliveries.iter().map(|delivery| delivery.id).fold(current.received, DeliveryId::max);
            if current.id == to {
                current.messages.extend(deliveries);
                return None;
            }
        }
        if let Some(consumer) = self.consumers.iter_mut().find(|consumer| consumer.id == to) {
            for delivery in &deliveries {
                consumer.room = consumer.room.saturating_sub(1);
                self.unsettled.insert(delivery.id, to);
            }
        }
        Some(deliveries)
    }

    /// Called with each report. The queue has applied all operations before `next`.
    pub(super) fn on_report(&mut self, status: LookaheadStatus, next: u64) {
        self.status = status;
        let Some(current) = &mut self.current else { return };
        current.last_publish.take_if(|number| *number < next);
        if let Some((_, asked_at)) = current.filling.take_if(|(number, _)| *number < next) {
            current.valid_until = Some(asked_at + VALID_FOR);
        }
        let is_open = matches!(status, LookaheadStatus::Open { id, .. } if id == current.id);
        current.must_end |= current.valid_until.is_some() && !is_open;
    }

    /// Called every [`PERIOD`] from when the lookahead `id` begins. Returns false once that has ended.
    pub(super) fn tick(&mut self, id: ConsumerId, now: Instant) -> bool {
        let Some(current) = self.current.as_mut().filter(|current| current.id == id) else { return false };
        let awaits_messages = current.messages.is_empty() && current.filling.is_some();
        let is_unused = self.active_at.is_none_or(|at| now - at >= PERIOD);
        current.must_end |= is_unused && !awaits_messages;
        current.is_renewal_due = current.taken_in_period > 0;
        current.wanted = std::mem::take(&mut current.taken_in_period).clamp(MESSAGES_MIN, LOOKAHEAD_MESSAGES_MAX);
        true
    }

    /// Begins a lookahead, whose messages will be delivered to `id`.
    pub(super) fn begin(&mut self, id: ConsumerId) {
        self.current = Some(Box::new(Current {
            id,
            messages: VecDeque::new(),
            filling: None,
            valid_until: None,
            received: DeliveryId(0),
            taken_since_fill: 0,
            taken_in_period: 0,
            wanted: MESSAGES_MIN,
            is_renewal_due: true,
            must_end: false,
            last_publish: None,
            priority_max: None,
            has_published_without_priority: false,
        }));
    }

    /// Makes the clients show again that they are quick, before the next lookahead begins.
    pub(super) fn postpone(&mut self) {
        self.quick_steps = 0;
    }

    /// Drops the messages. Returns the operation that tells the queue so, if there was a lookahead.
    pub(super) fn end(&mut self) -> Option<LookaheadOp> {
        let current = self.current.take()?;
        self.postpone();
        Some(LookaheadOp::End(current.id))
    }

    /// Whether [`Self::next_step`] may have one. It saves most sessions from reading the clock.
    pub(super) fn may_have_step(&self) -> bool {
        self.current.is_some() || self.quick_steps >= QUICK_STEPS_MIN
    }

    pub(super) fn next_step(&mut self, now: Instant) -> Option<Step> {
        let Some(current) = &mut self.current else {
            let is_available = self.status == LookaheadStatus::Available { consumers: self.consumers.len() };
            return (is_available && self.quick_steps >= QUICK_STEPS_MIN).then_some(Step::Begin);
        };
        if current.has_to_end(self.status, now) {
            return self.end().map(Step::Submit);
        }
        if current.valid_until.is_some()
            && let Some(turn) = self.consumers.iter().position(|consumer| consumer.room > 0)
            && let Some(delivery) = current.take()
        {
            let Consumer { id, room } = self.consumers.remove(turn)?;
            self.consumers.push_back(Consumer { id, room: room - 1 });
            self.unsettled.insert(delivery.id, id);
            return Some(Step::HandOut(id, delivery));
        }
        current.fill(self.status, self.consumers.len()).map(Step::Submit)
    }

    /// The next message for a get, and how many remain. The caller submits the take.
    pub(super) fn take_for_get(&mut self, now: Instant) -> Option<(Delivery, u64)> {
        let LookaheadStatus::Open { last_ready, .. } = self.status else { return None };
        // A get counts the node's earlier publishes among those that remain.
        let current = self.current.as_mut().filter(|current| current.last_publish.is_none())?;
        if current.valid_until.is_none() || current.has_to_end(self.status, now) {
            return None;
        }
        let delivery = current.take()?;
        self.note_step(now);
        let remaining = last_ready.0.saturating_sub(delivery.id.0);
        Some((delivery, remaining))
    }
}

impl Current {
    fn take(&mut self) -> Option<Delivery> {
        let delivery = self.messages.pop_front()?;
        self.taken_since_fill += 1;
        self.taken_in_period += 1;
        Some(delivery)
    }

    fn note_publish(&mut self, number: u64, priorities: impl Iterator<Item = Option<u8>>) {
        self.last_publish = Some(number);
        for priority in priorities {
            self.priority_max = self.priority_max.max(priority);
            self.has_published_without_priority |= priority.is_none();
        }
    }

    fn has_to_end(&self, status: LookaheadStatus, now: Instant) -> bool {
        let Some(valid_until) = self.valid_until else { return false };
        let LookaheadStatus::Open { overtaken_by, .. } = status else { return true };
        let is_overtaken = (self.has_published_without_priority && overtaken_by.contains(None))
            || (self.priority_max.is_some() && overtaken_by.contains(self.priority_max));
        self.must_end || is_overtaken || now >= valid_until
    }

    /// Asks for more once half of the messages are gone, and the queue has more.
    fn fill(&mut self, status: LookaheadStatus, consumers: usize) -> Option<LookaheadOp> {
        let has_more = matches!(status, LookaheadStatus::Open { last_ready, .. } if last_ready > self.received);
        let is_low = self.taken_since_fill >= self.messages.len().max(1);
        if self.filling.is_some() || !(self.is_renewal_due || (is_low && has_more)) {
            return None;
        }
        // A lookahead grows within a period too, so that it soon covers the time that a fill takes.
        self.wanted = self.wanted.max(2 * self.taken_in_period).min(LOOKAHEAD_MESSAGES_MAX);
        self.is_renewal_due = false;
        self.taken_since_fill = 0;
        Some(LookaheadOp::Fill { id: self.id, messages: self.wanted, consumers })
    }
}
