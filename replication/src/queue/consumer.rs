//! A subscription, as the connection that owns it sees it.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use warren_machine::queue::{CREDIT_BYTES, Op, Outcome, cost};
use warren_machine::{ConsumerId, DeliveryId, Version};

use super::{QueueSession, answer, outcome};
use crate::session::Payload;
use crate::{Delivery, QueueError};

/// Credit goes back in this many parts: seldom enough to be cheap, soon enough that the queue never runs dry.
const REFUNDS: u64 = 16;

/// A subscription. The queue sends it a bounded number of bytes beyond those reported to [`Self::passed_on`].
/// Dropping it is like [`Self::close`], but does not count as its client leaving.
pub struct Consumer {
    session: Arc<QueueSession>,
    id: ConsumerId,
    passed_on: DeliveryId,
    /// All of its credit, spent or not. After a pause it grows back by as much as is passed on.
    credit: u64,
    unrefunded: u64,
    ended: bool,
}

impl Consumer {
    /// If what begins it was never `submitted`, there will be nothing to undo.
    pub(super) fn new(session: Arc<QueueSession>, id: ConsumerId, submitted: bool) -> Self {
        Self { session, id, passed_on: DeliveryId(0), credit: CREDIT_BYTES, unrefunded: 0, ended: !submitted }
    }

    /// How events name it.
    pub fn id(&self) -> ConsumerId {
        self.id
    }

    /// Reports that a delivery is going to the client, which earns more credit. Cheap: call it for each, in order, and
    /// only while the socket keeps up. Deliveries never reported do not count as returns when the consumer ends.
    pub fn mark_sent(&mut self, delivery: &Delivery) {
        self.passed_on = delivery.id;
        self.unrefunded += cost(delivery.bytes.len() as u64);
        if self.unrefunded >= self.credit / REFUNDS {
            let refund = std::mem::take(&mut self.unrefunded);
            let growth = refund.min(CREDIT_BYTES - self.credit);
            self.credit += growth;
            self.session.tell(Op::Credit(self.id, refund + growth));
        }
    }

    /// Stops deliveries until [`Self::resume`]. Those not passed on go back, so drop them, and all that still
    /// come with an id up to the one that the future yields.
    pub fn pause(&mut self) -> impl Future<Output = DeliveryId> + Send + use<> {
        (self.credit, self.unrefunded) = (0, 0);
        let reply = self.session.send(Op::Pause { consumer: self.id, passed_on: self.passed_on }, Payload::default());
        reply
            .map(|reply| if let Ok(Some(Outcome::Paused(last))) = outcome(reply) { last } else { DeliveryId(u64::MAX) })
    }

    /// Asks for one delivery, after a pause. The future resolves when the queue has heard.
    pub fn resume(&mut self) -> impl Future<Output = ()> + Send + use<> {
        self.credit = 1;
        self.session.send(Op::Credit(self.id, self.credit), Payload::default()).map(drop)
    }

    /// Changes how many unsettled deliveries it may hold.
    pub fn set_prefetch(&self, prefetch: u32) {
        self.session.tell(Op::Prefetch(self.id, prefetch));
    }

    /// Stops deliveries. Those passed on stay held until they are settled. A refusal as `Gone` means that the queue is
    /// gone, perhaps because this was the last consumer of an auto-delete queue.
    pub fn cancel(mut self) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        self.end(self.cancel_op(false))
    }

    /// Like [`Self::cancel`], but requeues everything that it holds, in order.
    pub fn close(mut self) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        // A node that stops closes its clients, and clients give up on a queue that has no quorum.
        let is_lost = self.session.hub.stopping.is_cancelled() || !self.session.has_quorum();
        let op = if is_lost { self.abandon_op() } else { self.cancel_op(true) };
        self.end(op)
    }

    /// Ends a get that has run its course. The queue has nothing to undo.
    pub(super) fn finish(mut self) {
        self.ended = true;
        self.session.forget(self.id);
    }

    fn cancel_op(&self, requeue: bool) -> Op {
        Op::Cancel { consumer: self.id, passed_on: self.passed_on, requeue }
    }

    fn abandon_op(&self) -> Op {
        if self.session.hub.codec.version() >= Version::V2 {
            Op::Abandon { consumer: self.id, passed_on: self.passed_on }
        } else {
            self.cancel_op(true)
        }
    }

    fn end(&mut self, op: Op) -> impl Future<Output = Result<(), QueueError>> + Send + use<> {
        self.ended = true;
        answer(self.session.dismiss(self.id, op)).map_ok(drop)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.ended {
            drop(self.end(self.abandon_op()));
        }
    }
}
