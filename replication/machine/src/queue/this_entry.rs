//! What holds only while one entry is applied: what its leader has said, and how much work it may still do.

use super::{Blockage, Queue};
use crate::Version;

/// How many deliveries one entry takes back from consumers that have gone, and how many ready messages it dispatches.
pub(super) const DELIVERIES_MAX: u64 = 16_384;

/// The default sets no bound on the work.
#[derive(Clone, Copy, Debug)]
pub(super) struct ThisEntry {
    pub(super) blockage: Option<Blockage>,
    /// [`Queue::is_outrun`], as the entry began.
    pub(super) is_outrun: bool,
    pub(super) requeues_left: u64,
    pub(super) dispatches_left: u64,
    /// How many items of the outbox a purge has looked at.
    pub(super) purge_steps: usize,
}

impl Default for ThisEntry {
    fn default() -> Self {
        Self { blockage: None, is_outrun: false, requeues_left: u64::MAX, dispatches_left: u64::MAX, purge_steps: 0 }
    }
}

impl ThisEntry {
    /// For the queue's next entry. Version 1 does all of its work at once.
    pub(super) fn of(queue: &Queue) -> Self {
        if queue.version < Version::V2 {
            return Self::default();
        }
        let is_outrun = queue.is_outrun();
        Self { is_outrun, requeues_left: DELIVERIES_MAX, dispatches_left: DELIVERIES_MAX, ..Self::default() }
    }
}
