//! How much a node takes on for all of its clients together, given its memory and its files.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::Budget;
use crate::net::{self, ConnectionLimit};

/// About twice what an idle connection with one channel takes.
const CONNECTION_BYTES: usize = 32 << 10;
/// A node takes this many connections however low its memory limit is, if it has the files for them.
const CONNECTIONS_MIN: usize = 1024;

/// What the clients of a node share.
pub struct Capacity {
    /// For what has been received or announced, until its queues have confirmed it.
    pub input: Budget,
    /// For what waits to be sent.
    pub output: Budget,
    /// How many clients may be connected.
    pub connections: ConnectionLimit,
    /// The size of each budget.
    pub(super) budget_bytes: usize,
    /// The memory of all transactions on the node.
    pub(super) uncommitted_bytes: Arc<AtomicUsize>,
}

impl Capacity {
    pub(super) fn within(memory_bytes_max: Option<u64>, budget_bytes: usize) -> Self {
        let memory_bytes = memory_bytes_max.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX);
        // The other files are for those who have yet to log in, for HTTP, and for the log, which stops without them.
        let connections = (memory_bytes / CONNECTION_BYTES).max(CONNECTIONS_MIN).min(net::files_max() / 3 * 2);
        Self {
            input: Budget::new(budget_bytes),
            output: Budget::new(budget_bytes),
            connections: ConnectionLimit::new(connections),
            budget_bytes,
            uncommitted_bytes: Arc::default(),
        }
    }
}
