//! A node's side of one group: it numbers the node's operations, sends them to the leader, and resends them until they
//! are answered.
//!
//! A session has no task. Callers (in `submit`), and the leader's messages and the node's ticks (in `receive`), each
//! change its state under one lock, through `Session::with_state`, which then sends whatever is due.
//!
//! That state has four parts: `pending` holds the unanswered operations, `consumers` the receivers of deliveries,
//! `leader_tracker` the node to talk to, and `load_permit` the wait for an idle queue to be loaded. `backpressure`
//! tells publishers when to wait, and `activity` tells the node which sessions need ticks. `shortcuts` and
//! `lookahead` serve polls, gets and small prefetches without a round of Raft for each message.

mod activity;
mod backpressure;
mod consumers;
mod leader_tracker;
mod load_permit;
mod lookahead;
mod pending;
mod receive;
mod shortcuts;
mod submit;

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use warren_machine::QueueId;
use warren_machine::queue::{self, LookaheadOp};
use warren_raft::{GroupId, NodeId};

pub(crate) use self::activity::SessionActivity;
use self::consumers::Consumers;
pub(crate) use self::consumers::DeliveryTarget;
pub use self::consumers::{ConsumerEnd, Delivery, Event, Mailbox};
use self::leader_tracker::LeaderTracker;
use self::load_permit::LoadState;
use self::lookahead::Lookahead;
use self::pending::PendingOps;
pub use self::pending::StaleFlag;
pub(crate) use self::pending::{Answer, ConfirmTarget, Payload};
use self::shortcuts::PendingQueries;
use crate::context::NodeContext;
use crate::error::Unavailable;
use crate::protocol::{Round, ToLeader, Wire};

/// The group that a session talks to.
pub(crate) struct Destination {
    pub(crate) group: GroupId,
    /// How error texts refer to the group.
    pub(crate) name: String,
    /// The preferred leader comes first.
    replicas: Mutex<Arc<[NodeId]>>,
    /// The group is an exclusive queue, so its one replica cannot move.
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

/// What a session must understand of an operation. The defaults are for the catalog, which has no lookahead.
pub(crate) trait Operation: Wire {
    fn as_queue_op(&self) -> Option<&queue::Op> {
        None
    }

    fn from_lookahead(_op: LookaheadOp) -> Option<Self> {
        None
    }
}

/// The result of an operation.
pub(crate) enum Reply<Outcome> {
    Applied(Option<Outcome>),
    /// The group has been deleted.
    Gone,
}

pub(crate) struct Session<Op, Outcome> {
    pub(crate) context: Arc<NodeContext>,
    pub(crate) to: Destination,
    activity: Arc<SessionActivity>,
    /// For the task that waits for a load permit.
    this: Weak<Self>,
    state: Mutex<State<Op, Outcome>>,
    /// The flags of [`backpressure`], which publishers read without the lock.
    flags: AtomicU8,
    /// Notified when a flag is cleared, and when the session is suspended.
    flags_changed: Notify,
    /// For admission control, which reads it without the lock.
    can_commit: AtomicBool,
    /// Whether this node has a running replica of the group.
    is_running_here: AtomicBool,
}

struct State<Op, Outcome> {
    tracker: LeaderTracker,
    pending: PendingOps<Op, Outcome>,
    queries: PendingQueries,
    consumers: Consumers,
    lookahead: Lookahead,
    load: LoadState,
    /// The group has been deleted.
    gone: bool,
    /// The group is gone because its queue has been recovered under a new id.
    is_recovered: bool,
    /// Whether [`SessionActivity`] lists this session as busy.
    is_listed: bool,
}

impl<Op: Clone, Outcome: Clone + Answer> State<Op, Outcome> {
    fn is_busy(&self) -> bool {
        !self.pending.is_empty() || !self.consumers.is_empty()
    }
}

impl<Op: Operation, Outcome: Wire + Answer> Session<Op, Outcome> {
    pub(crate) fn new(context: Arc<NodeContext>, activity: Arc<SessionActivity>, to: Destination) -> Arc<Self> {
        let state = State {
            tracker: LeaderTracker::new(to.replicas()[0]),
            pending: PendingOps::new(),
            queries: PendingQueries::default(),
            consumers: Consumers::default(),
            lookahead: Lookahead::default(),
            load: LoadState::Idle(None),
            gone: false,
            is_recovered: false,
            is_listed: false,
        };
        Arc::new_cyclic(|this| Self {
            context,
            to,
            activity,
            this: this.clone(),
            state: Mutex::new(state),
            flags: AtomicU8::new(0),
            flags_changed: Notify::new(),
            can_commit: AtomicBool::new(true),
            is_running_here: AtomicBool::new(false),
        })
    }

    /// The group's leader, as far as this session knows.
    pub(crate) fn leader(&self) -> NodeId {
        self.state.lock().tracker.target
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.context.view.borrow().has_quorum(self.to.replicas().iter().copied())
    }

    /// Whether an answer can be late only because bytes of the group are still on their way between nodes.
    pub(crate) fn is_in_transit(&self) -> bool {
        self.is_in_transit_with(self.leader())
    }

    fn is_in_transit_with(&self, leader: NodeId) -> bool {
        self.context.node.is_in_transit(leader, self.to.group) && self.has_quorum()
    }

    pub(crate) fn has_pending(&self) -> bool {
        !self.state.lock().pending.is_empty()
    }

    pub(crate) fn has_pending_bodies(&self) -> bool {
        self.state.lock().pending.has_bodies()
    }

    pub(crate) fn has_publishes_in_transit(&self) -> bool {
        self.is_in_transit() && self.has_pending_bodies()
    }

    /// The error for a caller that has waited too long, with the cause as this node sees it.
    pub(crate) fn unavailable(&self) -> Unavailable {
        if self.is_suspended() {
            let leader = self.leader();
            return Unavailable::unreadable(&self.to.name, leader, &self.context.view.borrow());
        }
        Unavailable::new(&self.to.name, &self.to.replicas(), &self.context.view.borrow())
    }

    /// Records on which nodes the group's replicas are now.
    pub(crate) fn set_replicas(&self, replicas: &[NodeId]) {
        self.with_state(|state| {
            *self.to.replicas.lock() = replicas.into();
            state.tracker.on_replicas(replicas);
        });
    }

    /// Records whether this node has a running replica of the group. It takes no lock.
    pub(crate) fn set_running_here(&self, is_running: bool) {
        self.is_running_here.store(is_running, Ordering::Relaxed);
    }

    /// Ends the session, because the group has been deleted.
    pub(crate) fn end(&self) {
        self.with_state(|state| state.gone = true);
    }

    /// Ends the session, because its queue goes on in another group. The pending operations are refused.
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
            state.pending.refuse_all();
        }
        if state.gone {
            state.load = LoadState::Done;
            state.pending.abandon();
            state.consumers.end_all(ConsumerEnd::Deleted);
            state.lookahead = Lookahead::default();
        }
        self.advance_lookahead(state);
        if state.gone || !state.tracker.is_attached() {
            state.queries.fail_all();
        }
        if state.is_busy() && !state.is_listed {
            state.is_listed = true;
            self.activity.set_busy(QueueId(self.to.group.0));
        }
        if state.tracker.is_detached() && state.is_busy() && state.load.may_send() {
            state.tracker.attach(&self.to, &self.context.view.borrow());
            self.send_attach(state);
        }
        self.update_flags(state);
        result
    }

    fn send_attach(&self, state: &State<Op, Outcome>) {
        let attach = ToLeader::Attach {
            round: self.round(state),
            received: state.consumers.received,
            after_a_break: state.tracker.after_a_break,
        };
        self.send_without_bodies(state.tracker.target, &attach);
    }

    fn send_without_bodies(&self, node: NodeId, message: &ToLeader<Op>) {
        self.context.send(node, self.to.group, message.encode(&self.context.codec, Vec::new()));
    }

    fn round(&self, state: &State<Op, Outcome>) -> Round {
        Round { boot: self.context.origin.boot, number: state.tracker.round }
    }
}
