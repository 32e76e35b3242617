//! A subscription, as the connection that owns it sees it.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use warren_machine::queue::{CREDIT_BYTES, Op, Outcome, cost};
use warren_machine::{ConsumerId, DeliveryId, Version};

use super::{QueueSession, await_counts, outcome};
use crate::error::QueueError;
use crate::session::{Delivery, Payload};

/// Credit goes back in this many parts: seldom enough to be cheap, soon enough that the queue never runs dry.
const REFUNDS: u64 = 16;

/// A subscription. The queue sends it a bounded number of bytes beyond those reported to [`Self::mark_sent`].
/// Dropping it is like [`Self::close`], but does not count as its client leaving.
pub struct Consumer {
    session: Arc<QueueSession>,
    id: ConsumerId,
    last_sent: DeliveryId,
    /// The consumer's whole credit, spent or not. After a pause it grows back by as much as is sent to the client.
    credit: u64,
    unrefunded: u64,
    ended: bool,
}

impl Consumer {
    /// If the operation that starts the consumer was never `submitted`, there is nothing to cancel later.
    pub(super) fn new(session: Arc<QueueSession>, id: ConsumerId, submitted: bool) -> Self {
        Self { session, id, last_sent: DeliveryId(0), credit: CREDIT_BYTES, unrefunded: 0, ended: !submitted }
    }

    /// The id in this consumer's events.
    pub fn id(&self) -> ConsumerId {
        self.id
    }

    /// Reports that a delivery is going to the client, which earns more credit. Cheap: call it for each, in order, and
    /// only while the socket keeps up. Deliveries never reported do not count as returns when the consumer ends.
    pub fn mark_sent(&mut self, delivery: &Delivery) {
        self.last_sent = delivery.id;
        self.unrefunded += cost(delivery.bytes.len() as u64);
        if self.unrefunded >= self.credit / REFUNDS {
            let refund = std::mem::take(&mut self.unrefunded);
            let growth = refund.min(CREDIT_BYTES - self.credit);
            self.credit += growth;
            self.session.tell(Op::Credit(self.id, refund + growth));
        }
    }

    /// Stops deliveries until [`Self::resume`]. Deliveries that were not marked as sent are requeued. So drop them, and
    /// all that still come with an id up to the one that the future yields.
    pub fn pause(&mut self) -> impl Future<Output = DeliveryId> + Send + use<> {
        self.credit = 0;
        self.unrefunded = 0;
        let reply = self
            .session
            .call_without_timeout(Op::Pause { consumer: self.id, passed_on: self.last_sent }, Payload::default());
        reply.map(|reply| match outcome(reply) {
            Ok(Some(Outcome::Paused(last))) => last,
            _ => DeliveryId(u64::MAX),
        })
    }

    /// Asks for one delivery, after a pause. The future resolves when the queue has heard.
    pub fn resume(&mut self) -> impl Future<Output = ()> + Send + use<> {
        self.credit = 1;
        self.session.call_without_timeout(Op::Credit(self.id, self.credit), Payload::default()).map(drop)
    }

    /// Changes how many unsettled deliveries it may hold.
    pub fn set_prefetch(&self, prefetch: u32) {
        self.session.tell(Op::Prefetch(self.id, prefetch));
    }

    /// Stops deliveries. Those marked as sent stay unacknowledged until they are settled. A refusal as `Gone` means
    /// that the queue is gone, perhaps because this was the last consumer of an auto-delete queue.
    pub fn cancel(mut self) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        self.end(self.cancel_op(false))
    }

    /// Like [`Self::cancel`], but requeues everything that it holds, in order.
    pub fn close(mut self) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        // A node that stops closes its clients, and clients give up on a queue that has no quorum. Neither may trigger
        // an auto-delete.
        let is_lost = self.session.context.stopping.is_cancelled() || !self.session.has_quorum();
        let op = if is_lost { self.abandon_op() } else { self.cancel_op(true) };
        self.end(op)
    }

    /// Ends a get that has been answered. The queue has nothing to undo.
    pub(super) fn finish(mut self) {
        self.ended = true;
        self.session.forget_consumer(self.id);
    }

    fn cancel_op(&self, requeue: bool) -> Op {
        Op::Cancel { consumer: self.id, passed_on: self.last_sent, requeue }
    }

    fn abandon_op(&self) -> Op {
        if self.session.context.codec.version() >= Version::V2 {
            Op::Abandon { consumer: self.id, passed_on: self.last_sent }
        } else {
            self.cancel_op(true)
        }
    }

    fn end(&mut self, op: Op) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        self.ended = true;
        await_counts(self.session.cancel_consumer(self.id, op)).map_ok(drop)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.ended {
            drop(self.end(self.abandon_op()));
        }
    }
}
