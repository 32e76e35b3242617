//! How a session that has been idle waits for its turn, so that one message to many queues proceeds in slices.
//!
//! It sends nothing meanwhile, so it has nothing to time out on, and the other nodes have nothing to hold for it.

use std::time::Duration;

use tokio::time::Instant;
use warren_machine::QueueId;
use warren_raft::{GroupId, LoadKind, LoadPermit};

use super::{Answer, Session, State};
use crate::group_machine::Wire;

/// A queue that has answered this recently is taken to be loaded still.
const LOADED_FOR: Duration = Duration::from_secs(1);
/// A load and an election get this many ticks before the session begins to count its wait.
const GRACE_TICKS: u32 = 2;
/// A queue that has not answered after this many holds up no other.
const PERMIT_TICKS: u32 = 8;

pub(super) enum Wake {
    /// The session has had no operation pending since then, or ever.
    Idle(Option<Instant>),
    /// The queue has no quorum, so loading it would be of no use.
    Postponed,
    InLine(LoadKind),
    /// The session has begun to send, and is yet to be answered.
    Admitted {
        _permit: LoadPermit,
        ticks: u32,
        grace_ticks: u32,
    },
    Done,
}

impl Wake {
    fn admitted(work: LoadKind, permit: LoadPermit) -> Self {
        let grace_ticks = if work == LoadKind::Wake { GRACE_TICKS } else { 0 };
        Self::Admitted { _permit: permit, ticks: 0, grace_ticks }
    }

    pub(super) fn may_send(&self) -> bool {
        !matches!(self, Self::Postponed | Self::InLine(_))
    }

    pub(super) fn is_in_line(&self) -> bool {
        matches!(self, Self::InLine(_))
    }

    /// The leader has answered.
    pub(super) fn finish(&mut self) {
        if matches!(self, Self::Admitted { .. }) {
            *self = Self::Done;
        }
    }

    /// Returns whether this tick counts towards the session's time-outs.
    pub(super) fn tick(&mut self, has_pending: bool) -> bool {
        if !has_pending {
            *self = Self::Idle(Some(Instant::now()));
        }
        match self {
            Self::InLine(_) => false,
            Self::Admitted { ticks, grace_ticks, .. } if *ticks < PERMIT_TICKS => {
                *ticks += 1;
                ticks > grace_ticks
            }
            Self::Admitted { .. } => {
                *self = Self::Done;
                true
            }
            Self::Idle(_) | Self::Postponed | Self::Done => true,
        }
    }
}

impl<Op: Wire, Outcome: Wire + Answer> Session<Op, Outcome> {
    /// Waits while the session is in line. That is no wait for a quorum, so it uses up nobody's patience.
    pub(crate) async fn await_turn(&self) {
        self.until(|obstacles| obstacles & super::IN_LINE == 0).await;
    }

    /// Called before each operation is submitted.
    pub(super) fn wake_if_idle(&self, state: &mut State<Op, Outcome>, has_bodies: bool) {
        let is_exempt = self.to.group == GroupId::ROOT || self.to.is_exclusive;
        match state.wake {
            Wake::Idle(_) if is_exempt || state.gone || state.course.is_suspended() => state.wake = Wake::Done,
            Wake::Idle(since) if state.takers.is_empty() && !self.is_probably_loaded(since) => {
                // Bodies that were sent before there is a leader would have to be sent again.
                state.course.detach();
                self.ask_for_turn(state, LoadKind::Wake);
            }
            Wake::Idle(_) if has_bodies => self.ask_for_turn(state, LoadKind::Publish),
            Wake::Idle(_) => state.wake = Wake::Done,
            // This client must not wait for all that another has asked for first.
            Wake::InLine(work) if !self.hub.node.loads().is_caller_waiting(work) => self.get_in_line(work),
            _ => {}
        }
    }

    /// Called when the nodes that are up may have changed.
    pub(super) fn review_wake(&self, state: &mut State<Op, Outcome>) {
        match state.wake {
            Wake::Postponed => self.ask_for_turn(state, LoadKind::Wake),
            Wake::InLine(work) if !self.has_quorum() => self.leave_line(state, work),
            Wake::Admitted { .. } if !self.has_quorum() => state.wake = Wake::Done,
            _ => {}
        }
    }

    fn is_probably_loaded(&self, idle_since: Option<Instant>) -> bool {
        idle_since.is_some_and(|since| since.elapsed() < LOADED_FOR)
            || self.hub.roster.loaded(QueueId(self.to.group.0)).is_some()
    }

    fn ask_for_turn(&self, state: &mut State<Op, Outcome>, work: LoadKind) {
        if !self.has_quorum() {
            self.leave_line(state, work);
        } else if let Some(permit) = self.hub.node.loads().try_acquire(work) {
            state.wake = Wake::admitted(work, permit);
        } else {
            state.wake = Wake::InLine(work);
            self.get_in_line(work);
        }
    }

    /// A queue without a quorum would keep a permit from those that have one.
    fn leave_line(&self, state: &mut State<Op, Outcome>, work: LoadKind) {
        if work == LoadKind::Wake {
            state.wake = Wake::Postponed;
        } else {
            state.wake = Wake::Done;
            self.send_held_back(state);
        }
    }

    fn get_in_line(&self, work: LoadKind) {
        let (hub, id) = (self.hub.clone(), QueueId(self.to.group.0));
        let permit = hub.node.loads().acquire(work);
        self.hub.node.spawn(async move {
            let permit = permit.await;
            if let Some(session) = hub.queues.session(id) {
                session.admit(work, permit);
            }
        });
    }

    fn admit(&self, work: LoadKind, permit: LoadPermit) {
        self.with_state(|state| {
            if matches!(state.wake, Wake::InLine(wanted) if wanted == work) {
                state.wake = Wake::admitted(work, permit);
                self.send_held_back(state);
            }
        });
    }

    /// A session that is not attached sends them once it is.
    fn send_held_back(&self, state: &mut State<Op, Outcome>) {
        if state.course.is_attached() {
            state.outbox.numbers().for_each(|number| self.send_op(state, number));
        }
    }
}
