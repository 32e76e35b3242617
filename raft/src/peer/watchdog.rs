//! Tells a main runtime that hangs from one that is only busy, so that the ping thread stops answering for a node that
//! does nothing else.

use std::sync::atomic::{AtomicU32, Ordering};

/// Ten seconds, counted in ticks of the ping thread, so that a pause of the whole process does not count.
const UNFED_TICKS_MAX: u32 = 100;

#[derive(Default)]
pub(crate) struct Watchdog {
    unfed_ticks: AtomicU32,
}

impl Watchdog {
    /// Records that a task on the main runtime has run.
    pub(super) fn feed(&self) {
        if self.unfed_ticks.swap(0, Ordering::Relaxed) >= UNFED_TICKS_MAX {
            tracing::warn!("this node has done no work for over ten seconds, so the others consider it down");
        }
    }

    pub(crate) fn tick(&self) {
        self.unfed_ticks.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.unfed_ticks.load(Ordering::Relaxed) >= UNFED_TICKS_MAX
    }
}
