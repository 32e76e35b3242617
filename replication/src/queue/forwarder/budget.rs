//! Bounds the bytes that the sorters and browsers of all queues hold in memory, and has the lanes of each queue take one
//! place in the line for admission, however many they are.
//!
//! It also paces what goes to targets that are short of memory. That must go on, since the messages may be the cause of
//! the shortage and leave only through those targets, but no faster than their sources can give the memory back.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::timeout;
use warren_raft::{Reservation, Source};

use crate::queue::QueueSession;

/// A lane that has waited this long for admission lets the other lanes of its queue have a turn.
const TURN_MAX: Duration = Duration::from_secs(5);

/// For all targets that are short of memory, together.
const SHORTAGE_BYTES_PER_SECOND: u32 = 4 << 20;

/// One for each node.
pub(crate) struct Budget {
    free_bytes: Semaphore,
    /// A message that is larger is still read, alone.
    bytes_max: u32,
    /// Held by the run that is being paced.
    trickle: Mutex<()>,
}

impl Budget {
    pub(crate) fn new(bytes_max: u32) -> Self {
        Self { free_bytes: Semaphore::new(bytes_max as usize), bytes_max, trickle: Mutex::new(()) }
    }
}

/// Draws on the budget, for one run at a time. So accounts take turns, however many lanes each of them serves.
pub(in crate::queue) struct Account<'a> {
    budget: &'a Budget,
    turn: Mutex<()>,
}

/// The leave to hold some bytes, until it is dropped. It must not be kept while waiting for what may never come.
pub(in crate::queue) type Grant<'a> = SemaphorePermit<'a>;

impl<'a> Account<'a> {
    pub(in crate::queue) fn with(budget: &'a Budget) -> Self {
        Self { budget, turn: Mutex::new(()) }
    }

    /// Waits until this much more may go to a target that is short of memory.
    pub(super) async fn pace(&self, bytes: u64) {
        let _trickle = self.budget.trickle.lock().await;
        tokio::time::sleep(Duration::from_secs(bytes) / SHORTAGE_BYTES_PER_SECOND).await;
    }

    /// Waits for the leave to hand this much to a target. `None` if its disks are full, or its turn is over.
    pub(super) async fn reserve(&self, bytes: u64, target: &QueueSession) -> Option<Reservation> {
        let admission = target.hub.node.admission();
        let bytes = usize::try_from(bytes).expect("a run is at most one message over its bound");
        let _turn = self.turn.lock().await;
        if admission.lacks_disk(Source::HandOff, bytes, target) {
            return None;
        }
        timeout(TURN_MAX, admission.reserve(Source::HandOff, bytes, target)).await.ok()
    }

    pub(in crate::queue) async fn draw(&self, bytes: u64) -> Grant<'a> {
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
        let (wide, narrow) = (Account::with(&budget), Account::with(&budget));
        let first = wide.draw(u64::MAX).now_or_never().unwrap();
        let (mut second, mut third) = (pin!(wide.draw(u64::MAX)), pin!(wide.draw(u64::MAX)));
        let mut other = pin!(narrow.draw(1));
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
        let (one, another, start) = (Account::with(&budget), Account::with(&budget), tokio::time::Instant::now());
        let bytes_in_20_ms = u64::from(SHORTAGE_BYTES_PER_SECOND.div_ceil(50));
        let unpaced = async { one.draw(1).now_or_never().is_some() };
        let ((), (), drawn) = tokio::join!(one.pace(bytes_in_20_ms), another.pace(bytes_in_20_ms), unpaced);
        assert!(drawn);
        assert!(start.elapsed() >= Duration::from_millis(40));
    }
}
