//! Bounds the bytes that all groups together have read for one peer.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{CLASSES_IN_MEMORY_BUDGET, SizeClass};
use crate::admission::memory::budget_bytes;

/// What a message takes in memory besides its bytes.
const OVERHEAD_BYTES: u32 = 256;

/// The bytes that may be on their way to one peer. Within a size class, permits are given in the order of the requests.
pub(crate) struct Budget {
    class_bytes: u32,
    free_bytes: [Arc<Semaphore>; SizeClass::COUNT],
}

/// Room for one message that is on its way to a peer. Dropping it frees that room.
pub struct LinkPermit {
    _permit: OwnedSemaphorePermit,
}

impl Budget {
    /// For a node with this memory limit.
    pub(crate) fn new(memory_bytes_max: Option<u64>) -> Self {
        let class_bytes = budget_bytes(memory_bytes_max) / CLASSES_IN_MEMORY_BUDGET;
        Self { class_bytes, free_bytes: std::array::from_fn(|_| Arc::new(Semaphore::new(class_bytes as usize))) }
    }

    /// Returns `None` if there is no room, or if other messages of that size class are waiting.
    pub(crate) fn try_acquire(&self, bytes: usize) -> Option<LinkPermit> {
        let permit = self.room_for(bytes).try_acquire_many_owned(self.charge(bytes)).ok()?;
        Some(LinkPermit { _permit: permit })
    }

    pub(crate) async fn acquire(&self, bytes: usize) -> LinkPermit {
        let permit = self.room_for(bytes).acquire_many_owned(self.charge(bytes)).await.expect("it is never closed");
        LinkPermit { _permit: permit }
    }

    fn room_for(&self, bytes: usize) -> Arc<Semaphore> {
        self.free_bytes[SizeClass::of(bytes).index()].clone()
    }

    /// The bytes that a message counts for. Two messages always fit, so that one can travel while the peer stores the
    /// other.
    fn charge(&self, bytes: usize) -> u32 {
        u32::try_from(bytes).unwrap_or(u32::MAX).saturating_add(OVERHEAD_BYTES).min(self.class_bytes / 2)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn any_number_of_senders_get_64_mib_and_large_ones_leave_room_for_small_ones() {
        let budget = Budget::new(None);
        let mut held = Vec::new();
        let mut total = 0;
        for bytes in [16 << 20, 1 << 20, 128 << 10, 16 << 10, 1 << 10] {
            let before = held.len();
            held.extend(std::iter::from_fn(|| budget.try_acquire(bytes)));
            assert!(held.len() - before >= 2, "{bytes}");
            total += (held.len() - before) * bytes;
        }
        assert!(total <= 64 << 20, "{total}");
    }

    #[test]
    fn one_that_waits_is_not_overtaken_by_others_of_its_class() {
        let budget = Budget::new(None);
        let mut held: Vec<_> = std::iter::from_fn(|| budget.try_acquire(2 << 20)).collect();
        let mut waiting = pin!(budget.acquire(512 << 20));
        assert!(waiting.as_mut().now_or_never().is_none());
        held.pop();
        assert!(budget.try_acquire(2 << 20).is_none());
        held.pop();
        assert!(waiting.now_or_never().is_some());
    }
}
