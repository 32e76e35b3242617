//! The publishes that a connection has given to queues and that those have yet to confirm, and the bound on them.
//!
//! Invariant: each byte that [`Window::add_bytes`] counts is part of one submitted batch, and leaves with that batch.

use std::collections::HashMap;

use tokio::time::Instant;
use warren_replication::Mailbox;

use super::{ChannelId, PublishId};

/// For all channels of a connection. Every copy of a message counts.
const WINDOW_BYTES_MAX: usize = 16 << 20;

pub(super) struct Window {
    mailbox: Mailbox,
    bytes: usize,
    next_batch_id: u64,
    by_id: HashMap<u64, SubmittedBatch>,
}

/// What is kept of one call of [`QueueHandle::publish`](warren_replication::QueueHandle::publish) until it is answered.
pub(super) struct SubmittedBatch {
    pub(super) channel: ChannelId,
    /// The messages that are to be confirmed, each with its place in the call.
    pub(super) confirms: Vec<(usize, PublishId)>,
    pub(super) bytes: usize,
    pub(super) submitted_at: Instant,
}

impl Window {
    pub(super) fn new(mailbox: Mailbox) -> Self {
        Self { mailbox, bytes: 0, next_batch_id: 1, by_id: HashMap::new() }
    }

    /// Where queues send the connection's confirms and deliveries.
    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= WINDOW_BYTES_MAX
    }

    /// Counts a copy as it joins a batch.
    pub(super) fn add_bytes(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub(super) fn next_batch_id(&self) -> u64 {
        self.next_batch_id
    }

    /// Returns the id by which the queue's answer will name the batch.
    pub(super) fn insert(&mut self, batch: SubmittedBatch) -> u64 {
        let batch_id = self.next_batch_id;
        self.next_batch_id += 1;
        self.by_id.insert(batch_id, batch);
        batch_id
    }

    /// Takes out a batch that its queue has answered.
    pub(super) fn remove(&mut self, batch_id: u64) -> Option<SubmittedBatch> {
        let batch = self.by_id.remove(&batch_id)?;
        self.bytes -= batch.bytes;
        Some(batch)
    }
}
