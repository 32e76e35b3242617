//! A session that has been idle waits for a load permit before it sends, so that one message to many idle queues loads
//! them in batches.
//!
//! The session sends nothing while it waits. So nothing can time out, and the other nodes need to buffer nothing for
//! it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use warren_raft::{GroupId, LoadKind, LoadPermit};

use super::{Answer, Operation, Session, State};
use crate::protocol::Wire;

/// A queue that has answered this recently is assumed to be loaded still.
const LOADED_FOR: Duration = Duration::from_secs(1);
/// A load and an election get this many ticks before the session begins to count its wait.
const GRACE_TICKS: u32 = 2;
/// The permit is released after this many ticks without an answer, so that one queue cannot hold up others.
const PERMIT_TICKS: u32 = 8;

pub(super) enum LoadState {
    /// The session has had no operation pending since then, or ever.
    Idle(Option<Instant>),
    /// The queue has no quorum, so loading it would be of no use.
    Postponed,
    Waiting(LoadKind),
    /// The session has begun to send, and is yet to be answered.
    Admitted {
        _permit: LoadPermit,
        ticks: u32,
        grace_ticks: u32,
    },
    Done,
}

impl LoadState {
    fn admitted(kind: LoadKind, permit: LoadPermit) -> Self {
        let grace_ticks = if kind == LoadKind::Wake { GRACE_TICKS } else { 0 };
        Self::Admitted { _permit: permit, ticks: 0, grace_ticks }
    }

    pub(super) fn may_send(&self) -> bool {
        !matches!(self, Self::Postponed | Self::Waiting(_))
    }

    pub(super) fn awaits_permit(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// Called when the leader has answered.
    pub(super) fn release_permit(&mut self) {
        if matches!(self, Self::Admitted { .. }) {
            *self = Self::Done;
        }
    }

    /// Called when the leader has answered a query.
    pub(super) fn note_loaded(&mut self) {
        if let Self::Idle(since) = self {
            *since = Some(Instant::now());
        }
    }

    /// Returns whether this tick counts towards the session's time-outs.
    pub(super) fn tick(&mut self, has_pending: bool) -> bool {
        if !has_pending {
            *self = Self::Idle(Some(Instant::now()));
        }
        match self {
            Self::Waiting(_) => false,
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

impl<Op: Operation, Outcome: Wire + Answer> Session<Op, Outcome> {
    /// Called before each operation is submitted.
    pub(super) fn request_permit_if_idle(&self, state: &mut State<Op, Outcome>, has_bodies: bool) {
        let is_exempt = self.to.group == GroupId::ROOT || self.to.is_exclusive;
        match state.load {
            LoadState::Idle(_) if is_exempt || state.gone || state.tracker.is_suspended() => {
                state.load = LoadState::Done;
            }
            LoadState::Idle(since) if state.consumers.is_empty() && !self.is_probably_loaded(since) => {
                // Bodies that were sent before there is a leader would have to be sent again.
                state.tracker.detach();
                self.request_permit(state, LoadKind::Wake);
            }
            LoadState::Idle(_) if has_bodies => self.request_permit(state, LoadKind::Publish),
            LoadState::Idle(_) => state.load = LoadState::Done,
            // This client asks for a permit of its own, so that it need not wait behind all that another client has
            // asked for.
            LoadState::Waiting(kind) if !self.context.node.loads().is_caller_waiting(kind) => self.spawn_wait(kind),
            _ => {}
        }
    }

    /// Called when the nodes that are up may have changed.
    pub(super) fn review_load(&self, state: &mut State<Op, Outcome>) {
        match state.load {
            LoadState::Postponed => self.request_permit(state, LoadKind::Wake),
            LoadState::Waiting(kind) if !self.has_quorum() => self.stop_waiting(state, kind),
            LoadState::Admitted { .. } if !self.has_quorum() => state.load = LoadState::Done,
            _ => {}
        }
    }

    /// Whether a message to the leader needs no permit.
    pub(super) fn is_loaded(&self, state: &State<Op, Outcome>) -> bool {
        match state.load {
            LoadState::Idle(since) => !state.consumers.is_empty() || self.is_probably_loaded(since),
            LoadState::Done => true,
            LoadState::Postponed | LoadState::Waiting(_) | LoadState::Admitted { .. } => false,
        }
    }

    fn is_probably_loaded(&self, idle_since: Option<Instant>) -> bool {
        idle_since.is_some_and(|since| since.elapsed() < LOADED_FOR) || self.is_running_here.load(Ordering::Relaxed)
    }

    fn request_permit(&self, state: &mut State<Op, Outcome>, kind: LoadKind) {
        if !self.has_quorum() {
            self.stop_waiting(state, kind);
        } else if let Some(permit) = self.context.node.loads().try_acquire(kind) {
            state.load = LoadState::admitted(kind, permit);
        } else {
            state.load = LoadState::Waiting(kind);
            self.spawn_wait(kind);
        }
    }

    /// Called for a queue without a quorum, which would only keep a permit from queues that have one.
    fn stop_waiting(&self, state: &mut State<Op, Outcome>, kind: LoadKind) {
        if kind == LoadKind::Wake {
            state.load = LoadState::Postponed;
        } else {
            state.load = LoadState::Done;
            self.send_held_back(state);
        }
    }

    fn spawn_wait(&self, kind: LoadKind) {
        let session = self.this.clone();
        let permit = self.context.node.loads().acquire(kind);
        self.context.node.spawn(async move {
            let permit = permit.await;
            if let Some(session) = session.upgrade() {
                session.admit(kind, permit);
            }
        });
    }

    fn admit(&self, kind: LoadKind, permit: LoadPermit) {
        self.with_state(|state| {
            if matches!(state.load, LoadState::Waiting(wanted) if wanted == kind) {
                state.load = LoadState::admitted(kind, permit);
                self.send_held_back(state);
            }
        });
    }

    /// Sends the operations that have waited for the permit. A session that is not attached sends them once it is.
    fn send_held_back(&self, state: &mut State<Op, Outcome>) {
        if state.tracker.is_attached() {
            self.send_all_pending(state);
        }
    }
}
