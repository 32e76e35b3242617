//! The ways to submit an operation, and to wait for its outcome.
//!
//! Each method numbers its operation before it returns, so operations take effect in the order of the calls, whenever
//! their futures are polled.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;
use warren_machine::ConsumerId;
use warren_raft::Target;

use super::pending::Waiter;
use super::{Answer, ConfirmTarget, DeliveryTarget, Operation, Payload, Reply, Session, StaleFlag, State};
use crate::error::Unavailable;
use crate::protocol::{ToLeader, Wire};
use crate::quorum_timeout::with_quorum_timeout_while;

/// Past this many unanswered operations, a group without a quorum fails new calls at once. Calls that have timed out
/// stay pending, and would otherwise pile up for as long as clients retry.
const PENDING_MAX: usize = 10_000;

impl<Op: Operation, Outcome: Wire + Answer> Session<Op, Outcome> {
    /// Submits an operation that nobody waits for.
    pub(crate) fn tell(&self, op: Op) {
        self.with_state(|state| self.submit(state, op, Payload::default(), None));
    }

    /// Like [`Self::tell`], and sets `flag` if the answer is that the operation was stale.
    pub(crate) fn settle(&self, op: Op, flag: StaleFlag) {
        self.with_state(|state| self.submit(state, op, Payload::default(), Some(Waiter::Settler(flag))));
    }

    /// Submits an operation with bodies, and sends a confirm to `confirm_to` once it is applied.
    pub(crate) fn publish(&self, op: Op, payload: Payload, confirm_to: ConfirmTarget) {
        self.with_state(|state| self.submit(state, op, payload, Some(Waiter::Publisher(confirm_to))));
    }

    /// Submits an operation. The future waits for its outcome, up to the quorum timeout.
    pub(crate) fn call(
        self: &Arc<Self>,
        op: Op,
    ) -> impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome> {
        let (_, reply) = self.call_with_consumer(op, None);
        reply
    }

    /// Like [`Self::call`], and registers the consumer that the operation starts. Also returns whether the operation
    /// was submitted at all.
    pub(crate) fn call_with_consumer(
        self: &Arc<Self>,
        op: Op,
        consumer: Option<(ConsumerId, DeliveryTarget)>,
    ) -> (bool, impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome>) {
        let (caller, outcome) = oneshot::channel();
        let is_submitted = self.with_state(|state| {
            if state.tracker.is_suspended() || (state.pending.len() >= PENDING_MAX && !self.has_quorum()) {
                return false;
            }
            let number = self.submit(state, op, Payload::default(), Some(Waiter::Caller(caller)));
            if let Some((id, target)) = consumer {
                state.consumers.add(id, number, target);
            }
            true
        });
        (is_submitted, self.clone().await_reply(is_submitted.then_some(outcome)))
    }

    /// Submits an operation that may have bodies. The future waits for its outcome for as long as that takes.
    pub(crate) fn call_without_timeout(
        &self,
        op: Op,
        payload: Payload,
    ) -> impl Future<Output = Reply<Outcome>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.with_state(|state| self.submit(state, op, payload, Some(Waiter::Caller(caller))));
        async { outcome.await.map_or(Reply::Gone, Reply::Applied) }
    }

    /// Stops passing deliveries to a consumer, and submits the operation that tells the queue so. It is never refused,
    /// however much is pending.
    pub(crate) fn cancel_consumer(
        self: &Arc<Self>,
        consumer: ConsumerId,
        op: Op,
    ) -> impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.with_state(|state| {
            state.consumers.remove(consumer);
            self.submit(state, op, Payload::default(), Some(Waiter::Caller(caller)));
        });
        self.clone().await_reply(Some(outcome))
    }

    /// Forgets a consumer of which the queue keeps no record.
    pub(crate) fn forget_consumer(&self, consumer: ConsumerId) {
        self.state.lock().consumers.remove(consumer);
    }

    /// Waits for all operations so far.
    pub(crate) fn flush(
        self: &Arc<Self>,
    ) -> impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.with_state(|state| {
            // The queue would flag the messages of a lookahead that a stopping node has left behind.
            if self.context.stopping.is_cancelled()
                && let Some(end) = state.lookahead.end()
            {
                self.submit_for_lookahead(state, end);
            }
            state.pending.notify_after_all(caller);
            if state.pending.may_be_held_back() && state.load.may_send() {
                self.send_without_bodies(state.tracker.target, &ToLeader::Nudge);
            }
        });
        self.clone().await_reply(Some(outcome))
    }

    /// `outcome` is `None` if the operation was not submitted.
    async fn await_reply(
        self: Arc<Self>,
        outcome: Option<oneshot::Receiver<Option<Outcome>>>,
    ) -> Result<Reply<Outcome>, Unavailable> {
        let outcome = outcome.ok_or_else(|| self.unavailable())?;
        self.await_load_permit().await;
        let answered = tokio::select! {
            biased;
            answered = self.with_quorum_timeout(outcome) => answered?,
            () = self.await_suspension() => return Err(self.unavailable()),
        };
        self.fail_if_recovered(answered.map_or(Reply::Gone, Reply::Applied))
    }

    /// Waits for something from the group, up to the quorum timeout. Time on a slow link does not count.
    pub(crate) async fn with_quorum_timeout<F: Future>(&self, answer: F) -> Result<F::Output, Unavailable> {
        with_quorum_timeout_while(answer, || self.is_in_transit()).await.map_err(|_| self.unavailable())
    }

    /// Turns `Gone` into an error if the queue has been recovered, since the queue itself still exists.
    pub(crate) fn fail_if_recovered(&self, reply: Reply<Outcome>) -> Result<Reply<Outcome>, Unavailable> {
        if matches!(reply, Reply::Gone) && self.state.lock().is_recovered {
            return Err(self.unavailable());
        }
        Ok(reply)
    }

    /// Numbers an operation, and returns the number. If the operation cannot be sent now, it is sent once the session
    /// is attached and has its load permit.
    pub(super) fn submit(
        &self,
        state: &mut State<Op, Outcome>,
        op: Op,
        mut payload: Payload,
        waiter: Option<Waiter<Outcome>>,
    ) -> u64 {
        let number = state.pending.numbers().end;
        if let Some(end) = op.as_queue_op().and_then(|op| state.lookahead.before_submit(op, number, Instant::now())) {
            self.submit_for_lookahead(state, end);
        }
        if !self.can_commit() {
            payload.mark_stalled();
        }
        self.request_permit_if_idle(state, payload.has_bodies());
        let number = state.pending.push(op, payload, waiter);
        if state.tracker.is_attached() && state.load.may_send() && !state.gone {
            self.send_op(state, number);
        }
        number
    }

    pub(super) fn send_all_pending(&self, state: &mut State<Op, Outcome>) {
        for number in state.pending.numbers() {
            self.send_op(state, number);
        }
    }

    fn send_op(&self, state: &mut State<Op, Outcome>, number: u64) {
        let (batch, bodies) = state.pending.batch(self.context.origin, number);
        let submit = ToLeader::Submit { round: self.round(state), batch };
        self.context.send(state.tracker.target, self.to.group, submit.encode(&self.context.codec, bodies));
    }
}
