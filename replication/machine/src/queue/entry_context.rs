//! State that lasts only while one entry is applied: what the leader reports in it, and how much work it may still do.

use super::time::ITEMS_PER_ENTRY_MAX;
use super::{Blockage, Queue};
use crate::Version;

/// How many deliveries one entry requeues for consumers that have gone, and how many ready messages it delivers.
pub(super) const DELIVERIES_PER_ENTRY_MAX: u64 = 16_384;

/// The default is that of version 1, which has no bound on the work and drops nothing between operations.
#[derive(Clone, Copy, Debug)]
pub(super) struct EntryContext {
    pub(super) blockage: Option<Blockage>,
    /// [`Queue::is_outbox_backed_up`] at the start of the entry.
    pub(super) is_outbox_backed_up: bool,
    pub(super) requeues_left: u64,
    pub(super) dispatches_left: u64,
    /// How many messages over the length limits may still be dropped between operations.
    pub(super) drops_left: usize,
    /// How many items of the outbox a purge has looked at.
    pub(super) items_purged: usize,
}

impl Default for EntryContext {
    fn default() -> Self {
        Self {
            blockage: None,
            is_outbox_backed_up: false,
            requeues_left: u64::MAX,
            dispatches_left: u64::MAX,
            drops_left: 0,
            items_purged: 0,
        }
    }
}

impl EntryContext {
    /// The context for the queue's next entry.
    pub(super) fn of(queue: &Queue) -> Self {
        if queue.version < Version::V2 {
            return Self::default();
        }
        let is_outbox_backed_up = queue.is_outbox_backed_up();
        Self {
            is_outbox_backed_up,
            requeues_left: DELIVERIES_PER_ENTRY_MAX,
            dispatches_left: DELIVERIES_PER_ENTRY_MAX,
            drops_left: ITEMS_PER_ENTRY_MAX,
            ..Self::default()
        }
    }
}
