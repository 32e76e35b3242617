//! One node's dealings with one group, wherever its leader is.
//!
//! A session has no task. Callers, arriving notes and the node's tick each take its lock, and send what is due.

mod consumers;
mod leader_tracker;
mod pending;
mod wake;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use warren_machine::{ConsumerId, QueueId};
use warren_raft::{Alarm, GroupId, NodeId, Note, Target};

use self::consumers::Consumers;
pub(crate) use self::consumers::DeliveryTarget;
pub use self::consumers::{ConsumerEnd, Delivery, Event, Mailbox};
use self::leader_tracker::LeaderTracker;
pub use self::pending::StaleFlag;
pub(crate) use self::pending::{Answer, Payload, Receipt};
use self::pending::{PendingOps, Waiter};
use self::wake::Wake;
use crate::Unavailable;
use crate::context::NodeContext;
use crate::group_machine::Wire;
use crate::protocol::{self, Round, ToLeader, ToSession};
use crate::quorum_timeout::with_quorum_timeout_while;

/// Past this many unanswered bytes, publishers are held back.
const WINDOW_BYTES: usize = 4 << 20;
/// Past this many unanswered operations, a group without a quorum fails new calls at once. Those that have timed out
/// stay pending, and would otherwise pile up for as long as clients retry.
const PENDING_MAX: usize = 10_000;

const FULL: u8 = 1;
const SHORT: u8 = 2;
const SUSPENDED: u8 = 4;
/// It holds up no publisher: what they add meanwhile goes in the same entry.
const IN_LINE: u8 = 128;

pub(crate) struct Destination {
    pub(crate) group: GroupId,
    /// How error texts refer to it.
    pub(crate) name: String,
    /// The preferred leader comes first.
    replicas: Mutex<Arc<[NodeId]>>,
    /// It is an exclusive queue, so its one replica cannot move.
    pub(crate) is_exclusive: bool,
}

impl Destination {
    pub(crate) fn new(group: GroupId, name: String, replicas: Vec<NodeId>) -> Self {
        Self { group, name, replicas: Mutex::new(replicas.into()), is_exclusive: false }
    }

    pub(crate) fn replicas(&self) -> Arc<[NodeId]> {
        self.replicas.lock().clone()
    }
}

/// What came of a call.
pub(crate) enum Reply<Outcome> {
    Applied(Option<Outcome>),
    /// The group has been deleted.
    Gone,
}

pub(crate) struct Session<Op, Outcome> {
    pub(crate) hub: Arc<NodeContext>,
    pub(crate) to: Destination,
    state: Mutex<State<Op, Outcome>>,
    /// `FULL`, `SHORT`, `SUSPENDED` and `IN_LINE`, where publishers can read them without the lock.
    obstacles: AtomicU8,
    /// Notified when an obstacle goes, and when `SUSPENDED` comes.
    eased: Notify,
    /// For admission control, which reads it without the lock.
    can_commit: AtomicBool,
}

impl<Op, Outcome> Target for Session<Op, Outcome> {
    fn replicas(&self) -> Option<Arc<[NodeId]>> {
        if self.state.lock().gone { None } else { Some(self.to.replicas()) }
    }

    fn can_commit(&self) -> bool {
        self.can_commit.load(Ordering::Relaxed)
    }
}

struct State<Op, Outcome> {
    course: LeaderTracker,
    outbox: PendingOps<Op, Outcome>,
    takers: Consumers,
    wake: Wake,
    gone: bool,
    /// It is gone because its queue has been recovered under a new id.
    is_recovered: bool,
    /// Whether the hub has it among the busy ones.
    is_listed: bool,
}

impl<Op: Clone, Outcome: Clone + Answer> State<Op, Outcome> {
    fn is_busy(&self) -> bool {
        self.outbox.len() > 0 || !self.takers.is_empty()
    }
}

impl<Op: Wire, Outcome: Wire + Answer> Session<Op, Outcome> {
    pub(crate) fn new(hub: Arc<NodeContext>, to: Destination) -> Arc<Self> {
        let course = LeaderTracker::new(to.replicas()[0]);
        let (outbox, takers) = (PendingOps::new(), Consumers::default());
        let wake = Wake::Idle(None);
        let state =
            Mutex::new(State { course, outbox, takers, wake, gone: false, is_recovered: false, is_listed: false });
        Arc::new(Self {
            hub,
            to,
            state,
            obstacles: AtomicU8::new(0),
            eased: Notify::new(),
            can_commit: AtomicBool::new(true),
        })
    }

    /// Submits an operation that nobody waits for.
    pub(crate) fn tell(&self, op: Op) {
        self.with_state(|state| self.submit(state, op, Payload::default(), None));
    }

    /// Like [`Self::tell`], and sets `flag` if the answer is that the operation was stale.
    pub(crate) fn settle(&self, op: Op, flag: StaleFlag) {
        self.with_state(|state| self.submit(state, op, Payload::default(), Some(Waiter::Settler(flag))));
    }

    pub(crate) fn publish(&self, op: Op, payload: Payload, receipt: Receipt) {
        self.with_state(|state| self.submit(state, op, payload, Some(Waiter::Publisher(receipt))));
    }

    /// Submits an operation now. The future waits for its outcome.
    pub(crate) fn call(
        self: &Arc<Self>,
        op: Op,
    ) -> impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome> {
        self.begin(op, None).1
    }

    /// Like [`Self::call`], with the taker that the operation begins. Tells whether it was submitted at all.
    pub(crate) fn begin(
        self: &Arc<Self>,
        op: Op,
        taker: Option<(ConsumerId, DeliveryTarget)>,
    ) -> (bool, impl Future<Output = Result<Reply<Outcome>, Unavailable>> + use<Op, Outcome>) {
        let (caller, outcome) = oneshot::channel();
        let accepted = self.with_state(|state| {
            if state.course.is_suspended() || (state.outbox.len() >= PENDING_MAX && !self.has_quorum()) {
                return false;
            }
            let number = self.submit(state, op, Payload::default(), Some(Waiter::Caller(caller)));
            if let Some((id, taker)) = taker {
                state.takers.add(id, number, taker);
            }
            true
        });
        (accepted, self.clone().wait(accepted.then_some(outcome)))
    }

    /// Submits an operation with bodies now. The future waits for its outcome for as long as that takes.
    pub(crate) fn send(&self, op: Op, payload: Payload) -> impl Future<Output = Reply<Outcome>> + use<Op, Outcome> {
        let (caller, outcome) = oneshot::channel();
        self.with_state(|state| self.submit(state, op, payload, Some(Waiter::Caller(caller))));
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
            self.submit(state, op, Payload::default(), Some(Waiter::Caller(caller)));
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
        let mut state = self.state.lock();
        state.outbox.after_all(caller);
        if state.outbox.len() > 0 && state.wake.may_send() {
            self.hub.send(state.course.target, self.to.group, ToLeader::<Op>::Nudge.with(&self.hub.codec, Vec::new()));
        }
        self.clone().wait(Some(outcome))
    }

    async fn wait(
        self: Arc<Self>,
        outcome: Option<oneshot::Receiver<Option<Outcome>>>,
    ) -> Result<Reply<Outcome>, Unavailable> {
        let outcome = outcome.ok_or_else(|| self.unavailable())?;
        self.await_turn().await;
        let answered = tokio::select! {
            biased;
            answered = self.with_quorum_timeout(outcome) => answered?,
            () = self.until(|obstacles| obstacles & SUSPENDED != 0) => return Err(self.unavailable()),
        };
        self.fail_if_recovered(answered.map_or(Reply::Gone, Reply::Applied))
    }

    /// Waits for something from the group, until that is out of reach.
    pub(crate) async fn with_quorum_timeout<F: Future>(&self, answer: F) -> Result<F::Output, Unavailable> {
        with_quorum_timeout_while(answer, || self.is_in_transit()).await.map_err(|_| self.unavailable())
    }

    /// Whether an answer can be late only because bytes of the group are still on their way between nodes.
    pub(crate) fn is_in_transit(&self) -> bool {
        self.is_in_transit_with(self.leader())
    }

    pub(crate) fn has_publishes_in_transit(&self) -> bool {
        self.is_in_transit() && self.state.lock().outbox.has_bodies()
    }

    fn is_in_transit_with(&self, leader: NodeId) -> bool {
        self.hub.node.is_in_transit(leader, self.to.group) && self.has_quorum()
    }

    /// A queue that has been recovered still exists, so what its old group has left unanswered has failed.
    pub(crate) fn fail_if_recovered(&self, reply: Reply<Outcome>) -> Result<Reply<Outcome>, Unavailable> {
        if matches!(reply, Reply::Gone) && self.state.lock().is_recovered {
            return Err(self.unavailable());
        }
        Ok(reply)
    }

    pub(crate) fn unavailable(&self) -> Unavailable {
        if self.obstacles.load(Ordering::Acquire) & SUSPENDED != 0 {
            let leader = self.leader();
            return Unavailable::unreadable(&self.to.name, leader, &self.hub.view.borrow());
        }
        Unavailable::new(&self.to.name, &self.to.replicas(), &self.hub.view.borrow())
    }

    /// The group's leader, as far as this session knows.
    pub(crate) fn leader(&self) -> NodeId {
        self.state.lock().course.target
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.hub.view.borrow().has_quorum(self.to.replicas().iter().copied())
    }

    /// The alarm for which too few of the replicas have room for more messages.
    pub(crate) fn shortage(&self) -> Option<Alarm> {
        self.hub.view.borrow().shortage(self.to.replicas().iter().copied())
    }

    /// Whether publishers may go on.
    pub(crate) fn has_room(&self) -> bool {
        self.obstacles.load(Ordering::Acquire) & !IN_LINE == 0
    }

    pub(crate) async fn room(&self) {
        self.until(|obstacles| obstacles & !IN_LINE == 0).await;
    }

    /// Waits for room in the window, whatever the alarms say.
    pub(crate) async fn window(&self) {
        self.until(|obstacles| obstacles & FULL == 0).await;
    }

    async fn until(&self, condition: impl Fn(u8) -> bool) {
        loop {
            let eased = self.eased.notified();
            if condition(self.obstacles.load(Ordering::Acquire)) {
                return;
            }
            eased.await;
        }
    }

    pub(crate) fn receive(&self, from: NodeId, note: Note) {
        let Some(head) = protocol::read::<ToSession<Outcome>>(&self.hub, from, &note) else {
            // The operations stay pending, so none is skipped or confirmed.
            return self.with_state(|state| state.course.suspend(from));
        };
        self.with_state(|state| match head {
            ToSession::Redirect(leader) => state.course.redirect(from, leader, &self.hub.view.borrow()),
            ToSession::Report { round, report } if round == self.round(state) && !state.course.is_detached() => {
                if !state.gone && !state.outbox.explains(&report.progress) {
                    let evidence = format!("{:?} has had operations from it that it has not sent", self.to.name);
                    return self.hub.node.report_restore(&evidence);
                }
                state.wake.finish();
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
                    state.course.served();
                } else {
                    state.course.gap(from);
                }
            }
            ToSession::Report { .. } | ToSession::Deliveries { .. } => {}
        });
    }

    /// Looks again at who is up, and after a tick also at what is overdue.
    pub(crate) fn review(&self, ticked: bool) {
        self.with_state(|state| {
            state.course.observe(&self.to, &self.hub.view.borrow());
            let (unanswered, has_takers) = (state.outbox.len() > 0, !state.takers.is_empty());
            self.review_wake(state);
            // A slow link loses nothing, so the time that it takes is no cause to ask again or to give up.
            let time_counts = ticked && state.wake.tick(unanswered) && !self.is_in_transit_with(state.course.target);
            if time_counts && state.course.tick(unanswered, has_takers, self.has_quorum()) && state.is_busy() {
                self.ask_around(state);
            }
            if state.course.is_stranded() {
                state.takers.end_all(ConsumerEnd::CutOff);
            }
            if ticked && !state.is_busy() && std::mem::take(&mut state.is_listed) {
                state.outbox.shrink();
                self.hub.busy_sessions.lock().remove(&QueueId(self.to.group.0));
            }
        });
    }

    /// Whether messages wait for an exclusive queue whose node this one has missed for as long as a node is waited for.
    /// If only their link is cut, nobody else gives that node up.
    pub(crate) fn waits_for_absent_owner(&self) -> bool {
        let is_absent = |&node: &NodeId| self.hub.view.borrow().member(node).is_some_and(|member| member.absent);
        self.to.is_exclusive && self.to.replicas().iter().all(is_absent) && self.state.lock().outbox.has_bodies()
    }

    /// The group's replicas are now on these nodes.
    pub(crate) fn follow(&self, replicas: &[NodeId]) {
        self.with_state(|state| {
            *self.to.replicas.lock() = replicas.into();
            state.course.follow(replicas);
        });
    }

    /// The group has been deleted.
    pub(crate) fn end(&self) {
        self.with_state(|state| state.gone = true);
    }

    /// The group has been given up, and its queue goes on in another. What is pending is refused.
    pub(crate) fn end_for_recovery(&self) {
        self.with_state(|state| {
            state.gone = true;
            state.is_recovered = true;
        });
    }

    /// Makes a change, and then does whatever the new state calls for.
    fn with_state<T>(&self, change: impl FnOnce(&mut State<Op, Outcome>) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        if state.is_recovered {
            state.outbox.refuse_all();
        }
        if state.gone {
            state.wake = Wake::Done;
            state.outbox.abandon();
            state.takers.end_all(ConsumerEnd::Deleted);
        }
        if state.is_busy() && !std::mem::replace(&mut state.is_listed, true) {
            self.hub.busy_sessions.lock().insert(QueueId(self.to.group.0));
        }
        if state.course.is_detached() && state.is_busy() && state.wake.may_send() {
            state.course.attach(&self.to, &self.hub.view.borrow());
            self.send_attach(state);
        }
        self.update_obstacles(state);
        result
    }

    /// Tells publishers, and admission control, how the group stands.
    fn update_obstacles(&self, state: &mut State<Op, Outcome>) {
        let replicas = self.to.replicas();
        let view = self.hub.view.borrow();
        let is_short = view.shortage(replicas.iter().copied()).is_some();
        let can_commit = view.has_fit_quorum(replicas.iter().copied()) && !state.course.is_suspended();
        drop(view);
        if self.can_commit.swap(can_commit, Ordering::Relaxed) && !can_commit {
            state.outbox.mark_stalled();
        }
        let full = if state.outbox.bytes() >= WINDOW_BYTES { FULL } else { 0 };
        let short = if !state.gone && is_short { SHORT } else { 0 };
        let suspended = if !state.gone && state.course.is_suspended() { SUSPENDED } else { 0 };
        let in_line = if state.wake.is_in_line() { IN_LINE } else { 0 };
        let obstacles = in_line | full | short | suspended;
        let before = self.obstacles.swap(obstacles, Ordering::AcqRel);
        if before & !obstacles != 0 || suspended & !before != 0 {
            self.eased.notify_waiters();
        }
    }

    fn send_attach(&self, state: &State<Op, Outcome>) {
        let (round, received, after_a_break) = (self.round(state), state.takers.received, state.course.after_a_break);
        let attach = ToLeader::<Op>::Attach { round, received, after_a_break };
        self.hub.send(state.course.target, self.to.group, attach.with(&self.hub.codec, Vec::new()));
    }

    /// A node can be up while its replica is not, or believe that it leads when it does not. So ask the others too.
    fn ask_around(&self, state: &State<Op, Outcome>) {
        self.send_attach(state);
        for &node in self.to.replicas().iter().filter(|&&node| node != state.course.target) {
            self.hub.send(node, self.to.group, ToLeader::<Op>::WhoLeads.with(&self.hub.codec, Vec::new()));
        }
    }

    fn submit(
        &self,
        state: &mut State<Op, Outcome>,
        op: Op,
        mut payload: Payload,
        waiter: Option<Waiter<Outcome>>,
    ) -> u64 {
        if !self.can_commit() {
            payload.mark_stalled();
        }
        self.wake_if_idle(state, payload.has_bodies());
        let number = state.outbox.push(op, payload, waiter);
        if state.course.is_attached() && state.wake.may_send() && !state.gone {
            self.send_op(state, number);
        }
        number
    }

    fn send_op(&self, state: &mut State<Op, Outcome>, number: u64) {
        let (batch, bodies) = state.outbox.batch(self.hub.origin, number);
        self.hub.send(
            state.course.target,
            self.to.group,
            ToLeader::Submit { round: self.round(state), batch }.with(&self.hub.codec, bodies),
        );
    }

    fn round(&self, state: &State<Op, Outcome>) -> Round {
        Round { boot: self.hub.origin.boot, number: state.course.round }
    }
}
