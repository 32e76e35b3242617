//! What holds only while one entry is applied: what its leader has said, and how much work it may still do.

use super::{Blockage, Queue};
use crate::Version;

/// How many deliveries one entry takes back from consumers that have gone, and how many ready messages it dispatches.
pub(super) const DELIVERIES_PER_ENTRY_MAX: u64 = 16_384;

/// The default sets no bound on the work.
#[derive(Clone, Copy, Debug)]
pub(super) struct EntryContext {
    pub(super) blockage: Option<Blockage>,
    /// [`Queue::is_outbox_backed_up`], as the entry began.
    pub(super) is_outbox_backed_up: bool,
    pub(super) requeues_left: u64,
    pub(super) dispatches_left: u64,
    /// How many items of the outbox a purge has looked at.
    pub(super) purged_items: usize,
}

impl Default for EntryContext {
    fn default() -> Self {
        Self {
            blockage: None,
            is_outbox_backed_up: false,
            requeues_left: u64::MAX,
            dispatches_left: u64::MAX,
            purged_items: 0,
        }
    }
}

impl EntryContext {
    /// For the queue's next entry. Version 1 does all of its work at once.
    pub(super) fn of(queue: &Queue) -> Self {
        if queue.version < Version::V2 {
            return Self::default();
        }
        let is_outbox_backed_up = queue.is_outbox_backed_up();
        Self {
            is_outbox_backed_up,
            requeues_left: DELIVERIES_PER_ENTRY_MAX,
            dispatches_left: DELIVERIES_PER_ENTRY_MAX,
            ..Self::default()
        }
    }
}
