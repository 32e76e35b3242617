//! The operations that a session has numbered, until they are answered.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use tokio::sync::oneshot;
use warren_machine::Origin;
use warren_machine::session::{Batch, Progress};
use warren_raft::Reservation;

use super::{Event, Mailbox};

/// What an operation, and each message in it, takes in memory beyond the bodies.
const OVERHEAD_BYTES: usize = 64;

/// Who wants to know when an operation is applied.
pub(crate) enum Waiter<Outcome> {
    Caller(oneshot::Sender<Option<Outcome>>),
    Publisher(ConfirmTarget),
    Settler(StaleFlag),
}

/// What a session must understand of an outcome.
pub(crate) trait Answer {
    /// The indexes of the messages that a publish has had refused.
    fn refused(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Whether the group took nothing, because it is being deleted.
    fn is_gone(&self) -> bool {
        false
    }

    /// Whether a settlement came after its delivery had been taken back.
    fn is_stale(&self) -> bool {
        false
    }
}

/// Set once a settlement that was made with this flag has come too late to count. Clones are the same flag.
#[derive(Clone, Default)]
pub struct StaleFlag(Arc<AtomicBool>);

impl StaleFlag {
    /// Whether a settlement was stale. It covers only those that their queue has answered, so flush first.
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// Where the confirm of a publish goes.
pub(crate) struct ConfirmTarget {
    pub(crate) mailbox: Mailbox,
    pub(crate) batch_id: u64,
}

impl ConfirmTarget {
    fn confirm(self, refused: Vec<usize>, queue_gone: bool) {
        // The connection may have closed.
        let _ = self.mailbox.send(Event::Confirmed { batch_id: self.batch_id, refused, queue_gone });
    }
}

/// The bodies of an operation. There are none without a reservation.
#[derive(Default)]
pub(crate) struct Payload {
    bodies: Vec<Bytes>,
    reservation: Option<Reservation>,
}

impl Payload {
    pub(crate) fn new(bodies: Vec<Bytes>, reservation: Reservation) -> Self {
        Self { bodies, reservation: Some(reservation) }
    }

    pub(super) fn has_bodies(&self) -> bool {
        !self.bodies.is_empty()
    }

    /// Tells admission control that the bodies wait for a group that cannot commit for now.
    pub(super) fn mark_stalled(&mut self) {
        if let Some(reservation) = &mut self.reservation {
            reservation.mark_stalled();
        }
    }
}

struct Pending<Op, Outcome> {
    op: Op,
    payload: Payload,
    bytes: usize,
    waiters: Vec<Waiter<Outcome>>,
}

pub(super) struct PendingOps<Op, Outcome> {
    /// The number of the first pending operation.
    first: u64,
    /// No operation from this number on has been sent.
    unsent: u64,
    pending: VecDeque<Pending<Op, Outcome>>,
    bytes: usize,
}

impl<Op: Clone, Outcome: Clone + Answer> PendingOps<Op, Outcome> {
    pub(super) fn new() -> Self {
        Self { first: 0, unsent: 0, pending: VecDeque::new(), bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn has_bodies(&self) -> bool {
        self.pending.iter().any(|pending| pending.payload.has_bodies())
    }

    /// Whether the leader may be waiting for more, to share an entry. It never does so with a publish.
    pub(super) fn may_be_held_back(&self) -> bool {
        self.pending.back().is_some_and(|last| !last.payload.has_bodies())
    }

    /// Marks all pending bodies as waiting for a group that cannot commit for now.
    pub(super) fn mark_stalled(&mut self) {
        for pending in &mut self.pending {
            pending.payload.mark_stalled();
        }
    }

    pub(super) fn shrink(&mut self) {
        self.pending.shrink_to_fit();
    }

    pub(super) fn numbers(&self) -> std::ops::Range<u64> {
        self.first..self.first + self.pending.len() as u64
    }

    pub(super) fn push(&mut self, op: Op, payload: Payload, waiter: Option<Waiter<Outcome>>) -> u64 {
        let bytes = OVERHEAD_BYTES + payload.bodies.iter().map(|body| body.len() + OVERHEAD_BYTES).sum::<usize>();
        self.bytes += bytes;
        self.pending.push_back(Pending { op, payload, bytes, waiters: waiter.into_iter().collect() });
        self.numbers().end - 1
    }

    /// Tells `caller` once all operations so far are applied.
    pub(super) fn notify_after_all(&mut self, caller: oneshot::Sender<Option<Outcome>>) {
        let Some(last) = self.pending.back_mut() else {
            let _ = caller.send(None);
            return;
        };
        last.waiters.retain(|waiter| !matches!(waiter, Waiter::Caller(earlier) if earlier.is_closed()));
        last.waiters.push(Waiter::Caller(caller));
    }

    /// Whether this session has sent all that the group has applied from it. If not, this node's disk was restored, and
    /// an earlier process has used the same boot number.
    pub(super) fn has_sent_all_applied(&self, progress: &Progress<Outcome>) -> bool {
        progress.next <= self.unsent
    }

    /// Returns one pending operation and its bodies. The operation counts as sent from now on.
    pub(super) fn batch(&mut self, origin: Origin, number: u64) -> (Batch<Op>, Vec<Bytes>) {
        self.unsent = self.unsent.max(number + 1);
        let pending = &self.pending[usize::try_from(number - self.first).expect("it is pending")];
        (
            Batch { origin, first: number, seen: self.first, ops: vec![pending.op.clone()] },
            pending.payload.bodies.clone(),
        )
    }

    /// Answers the operations that have been applied. Returns whether there were any.
    pub(super) fn advance(&mut self, progress: Progress<Outcome>) -> bool {
        let before = self.first;
        let mut outcomes = progress.outcomes.into_iter().skip_while(|&(number, _)| number < before).peekable();
        while self.first < progress.next
            && let Some(applied) = self.pending.pop_front()
        {
            let outcome = outcomes.next_if(|&(number, _)| number == self.first).map(|(_, outcome)| outcome);
            for waiter in applied.waiters {
                match waiter {
                    Waiter::Caller(caller) => _ = caller.send(outcome.clone()),
                    Waiter::Settler(flag) => {
                        if outcome.as_ref().is_some_and(Answer::is_stale) {
                            flag.0.store(true, Ordering::Release);
                        }
                    }
                    Waiter::Publisher(target) => {
                        let refused = outcome.iter().flat_map(Answer::refused).collect();
                        target.confirm(refused, outcome.as_ref().is_some_and(Answer::is_gone));
                    }
                }
            }
            self.bytes -= applied.bytes;
            self.first += 1;
        }
        self.first > before
    }

    /// Nacks the pending publishes, and marks the settlements as stale. Callers find their channel closed.
    pub(super) fn refuse_all(&mut self) {
        for Pending { payload, waiters, .. } in self.pending.drain(..) {
            for waiter in waiters {
                match waiter {
                    Waiter::Publisher(target) => target.confirm((0..payload.bodies.len()).collect(), false),
                    Waiter::Settler(flag) => flag.0.store(true, Ordering::Release),
                    Waiter::Caller(_) => {}
                }
            }
        }
        *self = Self::new();
    }

    /// The queue is gone. Publishers are told so, and callers find their channel closed.
    pub(super) fn abandon(&mut self) {
        for waiter in self.pending.drain(..).flat_map(|pending| pending.waiters) {
            if let Waiter::Publisher(target) = waiter {
                target.confirm(Vec::new(), true);
            }
        }
        *self = Self::new();
    }
}
