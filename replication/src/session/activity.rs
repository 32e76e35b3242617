//! What all sessions of a node are waiting for. The node's tick reads it, so that idle sessions cost nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use warren_machine::QueueId;

use crate::quorum_timeout::{QUORUM_TIMEOUT, timeout_while};

/// Each lookahead holds up to 256 KiB. With more quick clients than this, a node is busy enough without.
const LOOKAHEADS_MAX: usize = 64;

pub(crate) struct SessionActivity {
    /// The queues whose sessions may have consumers or pending operations.
    busy: Mutex<BTreeSet<QueueId>>,
    /// As of the last tick.
    has_publishes_in_transit: AtomicBool,
    lookaheads: Arc<Semaphore>,
}

impl Default for SessionActivity {
    fn default() -> Self {
        Self {
            busy: Mutex::default(),
            has_publishes_in_transit: AtomicBool::new(false),
            lookaheads: Arc::new(Semaphore::new(LOOKAHEADS_MAX)),
        }
    }
}

impl SessionActivity {
    pub(super) fn try_permit_lookahead(&self) -> Option<OwnedSemaphorePermit> {
        self.lookaheads.clone().try_acquire_owned().ok()
    }

    pub(crate) fn busy_queues(&self) -> BTreeSet<QueueId> {
        self.busy.lock().clone()
    }

    pub(super) fn set_busy(&self, id: QueueId) {
        self.busy.lock().insert(id);
    }

    pub(crate) fn set_idle(&self, id: QueueId) {
        self.busy.lock().remove(&id);
    }

    pub(crate) fn has_publishes_in_transit(&self) -> bool {
        self.has_publishes_in_transit.load(Ordering::Relaxed)
    }

    pub(crate) fn set_publishes_in_transit(&self, has_any: bool) {
        self.has_publishes_in_transit.store(has_any, Ordering::Relaxed);
    }

    /// Waits for something that earlier publishes hold up. Returns `None` after [`QUORUM_TIMEOUT`], not counting the
    /// time for which publishes are in transit.
    pub(crate) async fn wait_behind_publishes<F: Future>(&self, awaited: F) -> Option<F::Output> {
        let (outcome, _) = timeout_while(QUORUM_TIMEOUT, awaited, || self.has_publishes_in_transit()).await;
        outcome.ok()
    }
}
