//! Tells publishers and admission control whether a session can take more. They read flags, and so need no lock.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use warren_raft::{Alarm, NodeId, Target};

use super::{Answer, Operation, Session, State};
use crate::protocol::Wire;

/// Past this many unanswered bytes, publishers are held back.
const WINDOW_BYTES: usize = 4 << 20;

const WINDOW_FULL: u8 = 1;
/// Too many of the group's replicas are on nodes with an alarm.
const ALARM: u8 = 2;
/// The session and the leader cannot decode each other's messages.
const SUSPENDED: u8 = 4;
/// The session waits for a load permit. That holds up no publisher: what they add meanwhile goes in the same entry.
const AWAITS_PERMIT: u8 = 128;
const HOLDS_PUBLISHERS: u8 = WINDOW_FULL | ALARM | SUSPENDED;

impl<Op, Outcome> Target for Session<Op, Outcome> {
    fn replicas(&self) -> Option<Arc<[NodeId]>> {
        if self.state.lock().gone { None } else { Some(self.to.replicas()) }
    }

    fn can_commit(&self) -> bool {
        self.can_commit.load(Ordering::Relaxed)
    }
}

impl<Op: Operation, Outcome: Wire + Answer> Session<Op, Outcome> {
    /// The alarm because of which too few of the replicas have room for more messages.
    pub(crate) fn shortage(&self) -> Option<Alarm> {
        self.context.view.borrow().shortage(self.to.replicas().iter().copied())
    }

    /// Whether publishers may go on.
    pub(crate) fn has_room(&self) -> bool {
        self.flags.load(Ordering::Acquire) & HOLDS_PUBLISHERS == 0
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.flags.load(Ordering::Acquire) & SUSPENDED != 0
    }

    /// Waits for [`Self::has_room`].
    pub(crate) async fn await_room(&self) {
        self.await_flags(|flags| flags & HOLDS_PUBLISHERS == 0).await;
    }

    /// Waits for room in the window, whatever the alarms say.
    pub(crate) async fn await_window(&self) {
        self.await_flags(|flags| flags & WINDOW_FULL == 0).await;
    }

    /// Waits while the session waits for a load permit. That is no wait for a quorum, so it has no time limit.
    pub(crate) async fn await_load_permit(&self) {
        self.await_flags(|flags| flags & AWAITS_PERMIT == 0).await;
    }

    pub(super) async fn await_suspension(&self) {
        self.await_flags(|flags| flags & SUSPENDED != 0).await;
    }

    async fn await_flags(&self, condition: impl Fn(u8) -> bool) {
        loop {
            let changed = self.flags_changed.notified();
            if condition(self.flags.load(Ordering::Acquire)) {
                return;
            }
            changed.await;
        }
    }

    /// Derives the flags from the state, and wakes those who wait for them.
    pub(super) fn update_flags(&self, state: &mut State<Op, Outcome>) {
        let replicas = self.to.replicas();
        let view = self.context.view.borrow();
        let has_alarm = view.shortage(replicas.iter().copied()).is_some();
        let can_commit = view.has_fit_quorum(replicas.iter().copied()) && !state.tracker.is_suspended();
        drop(view);
        let could_commit = self.can_commit.swap(can_commit, Ordering::Relaxed);
        if could_commit && !can_commit {
            state.pending.mark_stalled();
        }

        let mut flags = 0;
        if state.pending.bytes() >= WINDOW_BYTES {
            flags |= WINDOW_FULL;
        }
        if !state.gone && has_alarm {
            flags |= ALARM;
        }
        if !state.gone && state.tracker.is_suspended() {
            flags |= SUSPENDED;
        }
        if state.load.awaits_permit() {
            flags |= AWAITS_PERMIT;
        }
        let before = self.flags.swap(flags, Ordering::AcqRel);
        let cleared = before & !flags;
        let raised = flags & !before;
        if cleared != 0 || raised & SUSPENDED != 0 {
            self.flags_changed.notify_waiters();
        }
    }
}
