//! How a node divides its memory, and the pools for copies of messages that are on their way to queues.

use tokio::sync::Semaphore;

/// A budget is the memory limit divided by this number. A message is copied a few times on its way through a node, and
/// the messages that an alarm holds must not be enough to keep the alarm raised.
const BUDGETS_IN_MEMORY: u64 = 8;
const BUDGET_BYTES_MIN: u32 = 16 << 20;
const BUDGET_BYTES_MAX: u32 = 256 << 20;

const SMALL_BYTES_MAX: usize = 16 << 10;
const MEDIUM_BYTES_MAX: usize = 1 << 20;
pub(super) const POOLS: usize = 4;

/// The unit in which a node's memory is divided.
pub(super) fn budget_bytes(memory_bytes_max: Option<u64>) -> u32 {
    let part = memory_bytes_max.and_then(|bytes| u32::try_from(bytes / BUDGETS_IN_MEMORY).ok());
    part.unwrap_or(u32::MAX).clamp(BUDGET_BYTES_MIN, BUDGET_BYTES_MAX)
}

/// Copies wait only behind others of their kind: small ones pass large ones, and a queue that cannot commit holds up no
/// queue that can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pool {
    Small,
    Medium,
    Large,
    Stalled,
}

impl Pool {
    pub(super) const FLOWING: [Self; 3] = [Self::Small, Self::Medium, Self::Large];

    pub(super) fn of(bytes: usize, can_commit: bool) -> Self {
        if !can_commit {
            Self::Stalled
        } else if bytes <= SMALL_BYTES_MAX {
            Self::Small
        } else if bytes <= MEDIUM_BYTES_MAX {
            Self::Medium
        } else {
            Self::Large
        }
    }
}

/// One budget, in equal pools. Each pool serves its waiters in the order of their arrival.
pub(super) struct Pools {
    free_bytes: [Semaphore; POOLS],
    pool_bytes: u32,
}

impl Pools {
    pub(super) fn new(budget_bytes: u32) -> Self {
        let pool_bytes = budget_bytes / u32::try_from(POOLS).expect("there are few");
        Self { free_bytes: [(); POOLS].map(|()| Semaphore::new(pool_bytes as usize)), pool_bytes }
    }

    /// A copy that is larger than a pool takes all of it.
    fn charge(&self, bytes: usize) -> u32 {
        u32::try_from(bytes).unwrap_or(u32::MAX).min(self.pool_bytes)
    }

    /// Returns the charge to pass to [`Self::give_back`].
    pub(super) fn try_take(&self, pool: Pool, bytes: usize) -> Option<u32> {
        let charge = self.charge(bytes);
        self.free_bytes[pool as usize].try_acquire_many(charge).ok()?.forget();
        Some(charge)
    }

    /// Returns the charge to pass to [`Self::give_back`]. Cancel safe.
    pub(super) async fn take(&self, pool: Pool, bytes: usize) -> u32 {
        let charge = self.charge(bytes);
        self.free_bytes[pool as usize].acquire_many(charge).await.expect("a pool is never closed").forget();
        charge
    }

    pub(super) fn give_back(&self, pool: Pool, charge: u32) {
        self.free_bytes[pool as usize].add_permits(charge as usize);
    }
}
