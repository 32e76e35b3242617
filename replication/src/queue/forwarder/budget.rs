//! Bounds the bytes that the hand-offs of all queues hold in memory. Each lane reads a copy of its own, so one large
//! message with many targets would otherwise be enough to exhaust it.

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

/// A message that is larger still travels alone.
const IN_FLIGHT_BYTES_MAX: u32 = 64 << 20;

/// The memory is that of the process, and so is the budget.
static BUDGET: Budget = Budget::new();

struct Budget {
    free_bytes: Semaphore,
}

impl Budget {
    const fn new() -> Self {
        Self { free_bytes: Semaphore::const_new(IN_FLIGHT_BYTES_MAX as usize) }
    }
}

/// Draws on the budget, for one run at a time. So accounts take turns, however many lanes each of them serves.
pub(super) struct Account {
    budget: &'static Budget,
    turn: Mutex<()>,
}

/// The leave to hold some bytes, until it is dropped. It must not be kept while waiting for what may never come.
pub(super) type Grant = SemaphorePermit<'static>;

impl Account {
    pub(super) fn open() -> Self {
        Self::with(&BUDGET)
    }

    fn with(budget: &'static Budget) -> Self {
        Self { budget, turn: Mutex::new(()) }
    }

    pub(super) async fn draw(&self, bytes: u64) -> Grant {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(IN_FLIGHT_BYTES_MAX);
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
        static BUDGET: Budget = Budget::new();
        let (wide, narrow) = (Account::with(&BUDGET), Account::with(&BUDGET));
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
}
