//! Serves clients that take one step at a time without a round of Raft for each step: counts come from the leader's
//! applied state, and messages from the [`lookahead`](super::lookahead).

use std::collections::VecDeque;
use std::sync::Weak;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep, timeout};
use warren_machine::queue::{Counts, LookaheadOp, Taker};
use warren_machine::{ConsumerId, Version};

use super::lookahead::{self, Step};
use super::{Answer, Delivery, Operation, Payload, Session, State};
use crate::protocol::{QueryId, ToLeader, Wire};

/// After this long, a query or its answer may have been lost, and the caller submits an operation instead.
const QUERY_LIMIT: Duration = Duration::from_millis(250);

/// The queries that are yet to be answered, oldest first. A caller waits for each, which bounds their number.
#[derive(Default)]
pub(super) struct PendingQueries {
    waiting: VecDeque<(u64, oneshot::Sender<Option<Counts>>)>,
    next: u64,
}

impl PendingQueries {
    fn add(&mut self) -> (u64, oneshot::Receiver<Option<Counts>>) {
        while self.waiting.pop_front_if(|(_, caller)| caller.is_closed()).is_some() {}
        let (caller, answer) = oneshot::channel();
        self.next += 1;
        self.waiting.push_back((self.next, caller));
        (self.next, answer)
    }

    pub(super) fn answer(&mut self, number: u64, counts: Option<Counts>) {
        let position = self.waiting.binary_search_by_key(&number, |&(number, _)| number);
        if let Some((_, caller)) = position.ok().and_then(|position| self.waiting.remove(position)) {
            let _ = caller.send(counts); // The caller may have stopped waiting.
        }
    }

    pub(super) fn fail_all(&mut self) {
        self.waiting.clear();
    }
}

impl<Op: Operation, Outcome: Wire + Answer> Session<Op, Outcome> {
    /// Asks the leader for the counts. Returns `None` if that takes an operation, as it does behind pending ones.
    pub(crate) async fn count(&self) -> Option<Counts> {
        let answer = {
            let mut state = self.state.lock();
            let is_possible = self.context.codec.version() >= Version::V2
                && state.tracker.is_attached()
                && state.pending.is_empty()
                && !state.gone
                && self.is_loaded(&state);
            if !is_possible {
                return None;
            }
            let (number, answer) = state.queries.add();
            let query = ToLeader::Count(QueryId { boot: self.context.origin.boot, number });
            self.send_without_bodies(state.tracker.target, &query);
            answer
        };
        timeout(QUERY_LIMIT, answer).await.ok()?.ok()?
    }

    /// Takes the next message from the lookahead, for the get with this id. Also returns how many remain.
    pub(crate) fn take_for_get(&self, getter: ConsumerId) -> Option<(Delivery, u64)> {
        self.with_state(|state| {
            let (delivery, remaining) = state.lookahead.take_for_get(Instant::now())?;
            self.submit_for_lookahead(state, LookaheadOp::Take(delivery.id, Taker::Get(getter)));
            Some((delivery, remaining))
        })
    }

    /// Does all that the lookahead asks for.
    pub(super) fn advance_lookahead(&self, state: &mut State<Op, Outcome>) {
        while state.lookahead.may_have_step()
            && let Some(step) = state.lookahead.next_step(Instant::now())
        {
            match step {
                Step::Begin => self.begin_lookahead(state),
                Step::Submit(op) => self.submit_for_lookahead(state, op),
                Step::HandOut(consumer, delivery) => {
                    self.submit_for_lookahead(state, LookaheadOp::Take(delivery.id, Taker::Consumer(consumer)));
                    state.consumers.pass_on(consumer, vec![delivery]);
                }
            }
        }
    }

    pub(super) fn submit_for_lookahead(&self, state: &mut State<Op, Outcome>, op: LookaheadOp) {
        if let Some(op) = Op::from_lookahead(op) {
            self.submit(state, op, Payload::default(), None);
        }
    }

    fn begin_lookahead(&self, state: &mut State<Op, Outcome>) {
        // An exclusive queue is on this node, and answers without Raft.
        let is_wanted = !self.to.is_exclusive && !self.context.stopping.is_cancelled();
        let Some(permit) = self.activity.try_permit_lookahead().filter(|_| is_wanted) else {
            return state.lookahead.postpone();
        };
        let id = self.context.new_consumer_id();
        state.lookahead.begin(id);
        self.context.node.spawn(Self::tick_lookahead(self.this.clone(), id, permit));
    }

    async fn tick_lookahead(session: Weak<Self>, id: ConsumerId, _permit: OwnedSemaphorePermit) {
        let tick = |state: &mut State<Op, Outcome>| state.lookahead.tick(id, Instant::now());
        loop {
            sleep(lookahead::PERIOD).await;
            if !session.upgrade().is_some_and(|session| session.with_state(tick)) {
                return;
            }
        }
    }
}
