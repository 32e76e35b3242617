//! One node's dealings with one group, wherever its leader is.
//!
//! A session has no task. Callers, arriving notes and the node's tick each take its lock, and send what is due.

mod course;
mod outbox;
mod takers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use warren_machine::ConsumerId;
use warren_raft::{GroupId, NodeId, Note};

use self::course::Course;
pub(crate) use self::outbox::{Answer, Receipt};
use self::outbox::{Outbox, Waiter};
pub(crate) use self::takers::Taker;
use self::takers::Takers;
pub use self::takers::{Delivery, Ending, Event, Mailbox};
use crate::hub::Hub;
use crate::note::{self, Round, ToHost, ToSession};
use crate::service::Wire;
use crate::{PATIENCE, Unavailable};

/// Past this many unanswered bytes, publishers are held back.
const WINDOW_BYTES: usize = 4 << 20;
/// Past this many unanswered operations, a group without a quorum fails new calls at once. Those that have timed out
/// stay pending, and would otherwise pile up for as long as clients retry.
const PENDING_MAX: usize = 10_000;

pub(crate) struct Destination {
    pub(crate) group: GroupId,
    /// How error texts refer to it.
    pub(crate) name: String,
    /// The first leader comes first.
    pub(crate) replicas: Vec<NodeId>,
    /// It lives on one node and ends with it, so no confirm waits for it while that node is down.
    pub(crate) exclusive: bool,
}

/// What came of a call.
pub(crate) enum Reply<Outcome> {
    Applied(Option<Outcome>),
    /// The group has been deleted.
    Gone,
}

pub(crate) struct Session<Op, Outcome> {
    pub(crate) hub: Arc<Hub>,
    pub(crate) to: Destination,
    state: Mutex<State<Op, Outcome>>,
    full: AtomicBool,
    room: Notify,
}

struct State<Op, Outcome> {
    course: Course,
    outbox: Outbox<Op, Outcome>,
    takers: Takers,
    gone: bool,
}

impl<Op: Wire, Outcome: Wire + Answer> Session<Op, Outcome> {
    pub(crate) fn new(hub: Arc<Hub>, to: Destination) -> Arc<Self> {
        let course = Course::new(to.replicas[0]);
        let state = Mutex::new(State { course, outbox: Outbox::new(), takers: Takers::default(), gone: false });
        Arc::new(Self { hub, to, state, full: AtomicBool::new(false), room: Notify::new() })
    }

    /// Submits an operation that nobody waits for.
    pub(crate) fn tell(&self, op: Op) {
        self.with_state(|state| self.submit(state, op, Vec::new(), None));
    }

    pub(crate) fn publish(&self, op: Op, bodies: Vec<Bytes>, receipt: Receipt) {
        self.with_state(|state| {
            self.submit(state, op, bodies, Some(Waiter::Publisher(receipt)));
            self.spare_publishers(state);
        });
    }

    /// Submits an operation now, with the taker that it begins, if any. The future waits for its outcome.
    pub(crate) fn call(
        self: &Arc<Self>,
        op: Op,
        taker: Option<(ConsumerId, Taker)>,
    ) -> impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        let accepted = self.with_state(|state| {
            if state.outbox.len() >= PENDING_MAX && !self.has_quorum() {
                return false;
            }
            let number = self.submit(state, op, Vec::new(), Some(Waiter::Caller(caller)));
            if let Some((id, taker)) = taker {
                state.takers.add(id, number, taker);
            }
            true
        });
        self.clone().wait(accepted.then_some(outcome))
    }

    /// Submits an operation with bodies now. The future waits for its outcome for as long as that takes.
    pub(crate) fn send(&self, op: Op, bodies: Vec<Bytes>) -> impl Future<Output = Reply<Outcome>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.with_state(|state| self.submit(state, op, bodies, Some(Waiter::Caller(caller))));
        async { outcome.await.map_or(Reply::Gone, Reply::Applied) }
    }

    /// Stops handing deliveries to a taker, and submits the operation that tells the queue so, whatever is pending.
    pub(crate) fn dismiss(
        self: &Arc<Self>,
        taker: ConsumerId,
        op: Op,
    ) -> impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.with_state(|state| {
            state.takers.remove(taker);
            self.submit(state, op, Vec::new(), Some(Waiter::Caller(caller)));
        });
        self.clone().wait(Some(outcome))
    }

    /// Forgets a taker that the queue never took on.
    pub(crate) fn forget(&self, taker: ConsumerId) {
        self.state.lock().takers.remove(taker);
    }

    /// Waits for all operations so far.
    pub(crate) fn flush(
        self: &Arc<Self>,
    ) -> impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.state.lock().outbox.after_all(caller);
        self.clone().wait(Some(outcome))
    }

    async fn wait(
        self: Arc<Self>,
        outcome: Option<oneshot::Receiver<Option<Outcome>>>,
    ) -> Result<Reply<Outcome>, Unavailable> {
        let outcome = outcome.ok_or_else(|| self.unavailable())?;
        let answered = tokio::time::timeout(PATIENCE, outcome).await.map_err(|_| self.unavailable())?;
        Ok(answered.map_or(Reply::Gone, Reply::Applied))
    }

    pub(crate) fn unavailable(&self) -> Unavailable {
        Unavailable::new(&self.to.name, &self.to.replicas, &self.hub.view.borrow())
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.hub.view.borrow().has_quorum(self.to.replicas.iter().copied())
    }

    pub(crate) fn has_room(&self) -> bool {
        !self.full.load(Ordering::Acquire)
    }

    pub(crate) async fn room(&self) {
        loop {
            let freed = self.room.notified();
            if self.has_room() {
                return;
            }
            freed.await;
        }
    }

    pub(crate) fn receive(&self, from: NodeId, note: Note) {
        let Some(head) = note::read::<ToSession<Outcome>>(&note) else { return };
        self.with_state(|state| match head {
            ToSession::Redirect(leader) => state.course.redirect(from, leader, &self.hub.view.borrow()),
            ToSession::Report { round, report } if round == self.round(state) && !state.course.is_detached() => {
                state.takers.evict_below(report.evicted_below);
                state.takers.time_out(report.timed_out);
                if state.course.heard(state.outbox.advance(report.progress)) {
                    state.outbox.numbers().for_each(|number| self.send_op(state, number));
                }
            }
            // They are committed, so it does not matter who sends them, only that none is skipped.
            ToSession::Deliveries { boot, after, listed } if boot == self.hub.origin.boot => {
                if after <= state.takers.received {
                    state.takers.deliver(listed, note.bodies);
                } else if state.course.is_attached() && from == state.course.target {
                    state.course.lose_track();
                }
            }
            ToSession::Report { .. } | ToSession::Deliveries { .. } => {}
        });
    }

    /// Looks again at who is up, and after a tick also at what is overdue.
    pub(crate) fn review(&self, ticked: bool) {
        self.with_state(|state| {
            state.course.observe(&self.to, &self.hub.view.borrow());
            if ticked {
                state.course.tick(&self.to, state.outbox.len() > 0, !state.takers.is_empty(), self.has_quorum());
            }
            if state.course.is_stranded() {
                state.takers.end_all(Ending::CutOff);
            }
            self.spare_publishers(state);
        });
    }

    /// The group has been deleted.
    pub(crate) fn end(&self) {
        self.with_state(|state| state.gone = true);
    }

    /// Makes a change, and then does whatever the new state calls for.
    fn with_state<T>(&self, change: impl FnOnce(&mut State<Op, Outcome>) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        if state.gone {
            state.outbox.abandon();
            state.takers.end_all(Ending::Deleted);
        }
        if state.course.is_detached() && (state.outbox.len() > 0 || !state.takers.is_empty()) {
            state.course.attach(&self.to, &self.hub.view.borrow());
            let attach = ToHost::<Op>::Attach { round: self.round(state), received: state.takers.received };
            self.hub.send(state.course.target, self.to.group, attach.with(Vec::new()));
        }
        let short = || self.hub.view.borrow().shortage(self.to.replicas.iter().copied()).is_some();
        let full = state.outbox.bytes() >= WINDOW_BYTES || (!state.gone && short());
        if self.full.swap(full, Ordering::AcqRel) && !full {
            self.room.notify_waiters();
        }
        result
    }

    fn submit(
        &self,
        state: &mut State<Op, Outcome>,
        op: Op,
        bodies: Vec<Bytes>,
        waiter: Option<Waiter<Outcome>>,
    ) -> u64 {
        let number = state.outbox.push(op, bodies, waiter);
        if state.course.is_attached() && !state.gone {
            self.send_op(state, number);
        }
        number
    }

    fn send_op(&self, state: &State<Op, Outcome>, number: u64) {
        let (batch, bodies) = state.outbox.batch(self.hub.origin, number);
        self.hub.send(
            state.course.target,
            self.to.group,
            ToHost::Submit { round: self.round(state), batch }.with(bodies),
        );
    }

    /// The messages stay pending, and reach the queue if its node comes back in time.
    fn spare_publishers(&self, state: &mut State<Op, Outcome>) {
        if self.to.exclusive && !self.has_quorum() {
            state.outbox.confirm_early();
        }
    }

    fn round(&self, state: &State<Op, Outcome>) -> Round {
        Round { boot: self.hub.origin.boot, number: state.course.round }
    }
}
