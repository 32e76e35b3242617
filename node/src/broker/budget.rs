//! Memory that all clients of a node share, so that its use does not grow with their number.
//!
//! A client tells its [`Share`] what it holds, and is told whether it may go on. While the budget is spent, those who
//! ask for more wait in line. Two things keep everybody moving even then: a little is free, and the first in line is
//! never stopped, so the line cannot consist of clients that each need more in order to finish.
//!
//! Invariant: all shares together exceed the budget by no more than the last one that was granted.

use std::collections::BTreeMap;

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use parking_lot::Mutex;

/// Shares are rounded down to a multiple of this size. So a client that holds less is not counted, and takes no lock.
pub const FREE_BYTES: usize = 64 << 10;

/// A client that holds memory has stalled if it moves less than this much in this long.
const PROGRESS_BYTES_MIN: usize = 256 << 10;
const STALL_MAX: Duration = Duration::from_secs(10);

/// Clones are the same budget.
#[derive(Clone)]
pub struct Budget(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bytes_max: usize,
    granted_bytes: usize,
    /// The shares that wait for more, by their tickets, which rise.
    line: BTreeMap<u64, Waker>,
    last_ticket: u64,
}

/// One client's part of a [`Budget`]. Dropping the share frees what it was granted.
pub struct Share {
    budget: Budget,
    asked_bytes: usize,
    granted_bytes: usize,
    /// The share's place in line, if it has asked for more than it was granted.
    ticket: Option<u64>,
    is_stopped: bool,
    stall: Stall,
}

/// How long a client has taken to move less than [`PROGRESS_BYTES_MIN`].
#[derive(Default)]
struct Stall {
    waited: Duration,
    moved_bytes: usize,
}

impl Budget {
    pub(super) fn new(bytes_max: usize) -> Self {
        Self(Arc::new(Mutex::new(State { bytes_max, ..State::default() })))
    }

    /// A share that holds nothing yet.
    pub fn share(&self) -> Share {
        Share {
            budget: self.clone(),
            asked_bytes: 0,
            granted_bytes: 0,
            ticket: None,
            is_stopped: false,
            stall: Stall::default(),
        }
    }
}

impl State {
    fn is_spent(&self) -> bool {
        self.granted_bytes >= self.bytes_max
    }
}

impl Share {
    /// Notes what the client holds, or is about to. If the client is stopped, `cx` is woken when it should ask again.
    pub fn hold(&mut self, bytes: usize, cx: &Context<'_>) {
        self.update(bytes - bytes % FREE_BYTES, self.granted_bytes, cx.waker());
    }

    /// Like [`Self::hold`], for bytes that leave in the order in which they came. What has left was granted and what
    /// waits was not, so a client that never runs dry cannot keep its grant from those in line.
    pub fn hold_in_turn(&mut self, bytes: usize, cx: &Context<'_>) {
        let bytes = bytes - bytes % FREE_BYTES;
        let left_bytes = self.asked_bytes.saturating_sub(bytes);
        self.update(bytes, self.granted_bytes.saturating_sub(left_bytes), cx.waker());
    }

    /// Whether the client must not take on more.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Whether whoever asks for more now has to wait.
    pub fn is_scarce(&self) -> bool {
        self.budget.0.lock().is_spent()
    }

    /// Whether the client holds only what is free, while the budget is spent.
    pub fn is_rationed(&self) -> bool {
        self.asked_bytes == 0 && self.is_scarce()
    }

    /// Notes that the client has sent or taken some of what is held.
    pub fn note_progress(&mut self, bytes: usize) {
        self.stall.moved_bytes += bytes;
        if self.stall.moved_bytes >= PROGRESS_BYTES_MIN {
            self.stall = Stall::default();
        }
    }

    /// Notes that time has passed, and whether it was up to the client to free what is held. Returns whether the
    /// client has stalled on memory that others lack.
    pub fn has_stalled(&mut self, elapsed: Duration, is_up_to_client: bool) -> bool {
        if is_up_to_client && self.asked_bytes > 0 {
            self.stall.waited += elapsed;
        } else {
            self.stall = Stall::default();
        }
        self.stall.waited > STALL_MAX && self.is_scarce()
    }

    /// Gives back all of the grant but `kept_bytes`, and asks for `asked_bytes` in all.
    fn update(&mut self, asked_bytes: usize, kept_bytes: usize, waker: &Waker) {
        if asked_bytes == self.asked_bytes && self.ticket.is_none() {
            return;
        }
        self.asked_bytes = asked_bytes;
        let state = &mut *self.budget.0.lock();
        let kept_bytes = kept_bytes.min(asked_bytes);
        state.granted_bytes -= self.granted_bytes - kept_bytes;
        let is_first = state.line.keys().next().is_none_or(|&first| Some(first) == self.ticket);
        self.granted_bytes = if is_first && !state.is_spent() { asked_bytes } else { kept_bytes };
        state.granted_bytes += self.granted_bytes - kept_bytes;

        if self.granted_bytes < asked_bytes {
            state.last_ticket += 1;
            let ticket = *self.ticket.get_or_insert(state.last_ticket);
            state.line.insert(ticket, waker.clone());
        } else if let Some(ticket) = self.ticket.take() {
            state.line.remove(&ticket);
        }
        self.is_stopped = self.ticket.is_some() && !is_first;
        // Memory may have been freed, or the line may have moved up.
        if let Some((&first, its_waker)) = state.line.first_key_value()
            && Some(first) != self.ticket
        {
            its_waker.wake_by_ref();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.update(0, 0, Waker::noop());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a client, and the units that it holds in turn. Tells who is stopped after each.
    fn stopped_after(steps: &[(usize, usize)]) -> Vec<bool> {
        let budget = Budget::new(4 * FREE_BYTES);
        let cx = Context::from_waker(Waker::noop());
        let mut shares = [(); 4].map(|()| budget.share());
        let step = |&(client, units): &(usize, usize)| {
            shares[client].hold_in_turn(units * FREE_BYTES + FREE_BYTES / 2, &cx);
            shares[client].is_stopped()
        };
        let stopped = steps.iter().map(step).collect();
        drop(shares);
        let state = budget.0.lock();
        assert_eq!((state.granted_bytes, state.line.len()), (0, 0));
        stopped
    }

    #[test]
    fn a_spent_budget_stops_all_but_the_first_in_line_and_those_who_hold_little() {
        assert_eq!(stopped_after(&[(0, 9), (1, 9), (2, 1), (3, 0)]), [false, false, true, false]);
    }

    #[test]
    fn the_line_moves_up_in_order() {
        let steps = [(0, 4), (1, 4), (2, 4), (3, 4), (0, 0), (3, 4), (1, 4), (2, 4), (3, 4)];
        assert_eq!(stopped_after(&steps), [false, false, true, true, false, true, false, false, true]);
    }

    #[test]
    fn a_client_that_never_runs_dry_goes_to_the_back_of_the_line() {
        assert_eq!(stopped_after(&[(0, 4), (1, 4), (0, 8), (0, 4)]), [false, false, true, true]);
    }

    #[test]
    fn only_a_stall_on_scarce_memory_counts() {
        let budget = Budget::new(2 * FREE_BYTES);
        let cx = Context::from_waker(Waker::noop());
        let mut slow = budget.share();
        let mut other = budget.share();
        slow.hold(FREE_BYTES, &cx);
        assert!(!slow.has_stalled(2 * STALL_MAX, true));
        other.hold(FREE_BYTES, &cx);
        slow.note_progress(PROGRESS_BYTES_MIN - 1);
        assert!(slow.has_stalled(Duration::ZERO, true));
        slow.note_progress(1);
        assert!(!slow.has_stalled(STALL_MAX, true) && !slow.has_stalled(STALL_MAX, false));
    }
}
