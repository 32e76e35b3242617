//! Bounds the bytes that routing and browsing hold in memory, for all queues of a node. Each queue takes one place in
//! the line for admission, however many targets it has.
//!
//! This file also paces what goes to targets that are short of memory. Those hand-offs must go on, since the messages
//! may be the cause of the shortage and can leave only through those targets. But they must be no faster than their
//! sources can free the memory.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::timeout;
use warren_raft::{Reservation, Source};

use crate::queue::QueueSession;

/// After waiting this long for admission, one target lets the other targets of its queue have a turn.
const TURN_MAX: Duration = Duration::from_secs(5);

/// The rate for all targets that are short of memory, together.
const SHORTAGE_BYTES_PER_SECOND: u32 = 4 << 20;

/// One for each node.
pub(crate) struct Budget {
    free_bytes: Semaphore,
    /// A message that is larger is still read, alone.
    bytes_max: u32,
    /// Held by the run that is being paced.
    pacing: Mutex<()>,
}

impl Budget {
    pub(crate) fn new(bytes_max: u32) -> Self {
        Self { free_bytes: Semaphore::new(bytes_max as usize), bytes_max, pacing: Mutex::new(()) }
    }
}

/// One queue's access to the budget. It asks for one run at a time, so queues take turns, however many targets each
/// has.
pub(in crate::queue) struct Account<'a> {
    budget: &'a Budget,
    turn: Mutex<()>,
}

/// Permit to hold some bytes in memory. It must not be kept while waiting for something that may never come.
pub(in crate::queue) type BudgetPermit<'a> = SemaphorePermit<'a>;

impl<'a> Account<'a> {
    pub(in crate::queue) fn new(budget: &'a Budget) -> Self {
        Self { budget, turn: Mutex::new(()) }
    }

    /// Waits until this much more may go to a target that is short of memory.
    pub(super) async fn pace(&self, bytes: u64) {
        let _pacing = self.budget.pacing.lock().await;
        tokio::time::sleep(Duration::from_secs(bytes) / SHORTAGE_BYTES_PER_SECOND).await;
    }

    /// Reserves memory and disk to hand this much to a target. Returns `None` if the target's disks are full, or after
    /// [`TURN_MAX`].
    pub(super) async fn reserve(&self, bytes: u64, target: &QueueSession) -> Option<Reservation> {
        let admission = target.context.node.admission();
        let bytes = usize::try_from(bytes).expect("a run is at most one message over its bound");
        let _turn = self.turn.lock().await;
        if admission.lacks_disk(Source::HandOff, bytes, target) {
            return None;
        }
        timeout(TURN_MAX, admission.reserve(Source::HandOff, bytes, target)).await.ok()
    }

    pub(in crate::queue) async fn acquire(&self, bytes: u64) -> BudgetPermit<'a> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.budget.bytes_max);
        let _turn = self.turn.lock().await;
        self.budget.free_bytes.acquire_many(bytes).await.expect("the budget is never closed")
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_spent_budget_serves_accounts_in_turn_and_runs_of_any_size() {
        let budget = Budget::new(1000);
        let wide = Account::new(&budget);
        let narrow = Account::new(&budget);
        let first = wide.acquire(u64::MAX).now_or_never().unwrap();
        let (mut second, mut third) = (pin!(wide.acquire(u64::MAX)), pin!(wide.acquire(u64::MAX)));
        let mut other = pin!(narrow.acquire(1));
        for waiting in [&mut second, &mut third, &mut other] {
            assert!(waiting.now_or_never().is_none());
        }
        drop(first);
        let second = second.now_or_never().unwrap();
        assert!(third.as_mut().now_or_never().is_none());
        drop(second);
        let other = other.now_or_never().unwrap();
        assert!(third.as_mut().now_or_never().is_none());
        drop(other);
        assert!(third.now_or_never().is_some());
    }

    #[tokio::test]
    async fn all_accounts_share_one_pace_which_holds_up_no_other_run() {
        let budget = Budget::new(1000);
        let one = Account::new(&budget);
        let another = Account::new(&budget);
        let start = tokio::time::Instant::now();
        let bytes_in_20_ms = u64::from(SHORTAGE_BYTES_PER_SECOND.div_ceil(50));
        let unpaced = async { one.acquire(1).now_or_never().is_some() };
        let ((), (), acquired) = tokio::join!(one.pace(bytes_in_20_ms), another.pace(bytes_in_20_ms), unpaced);
        assert!(acquired);
        assert!(start.elapsed() >= Duration::from_millis(40));
    }
}
