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
    next_ticket: u64,
    by_ticket: HashMap<u64, SubmittedBatch>,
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
        Self { mailbox, bytes: 0, next_ticket: 1, by_ticket: HashMap::new() }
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

    pub(super) fn next_ticket(&self) -> u64 {
        self.next_ticket
    }

    /// Returns the ticket by which the queue's answer will name the batch.
    pub(super) fn insert(&mut self, batch: SubmittedBatch) -> u64 {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.by_ticket.insert(ticket, batch);
        ticket
    }

    /// Takes out a batch that its queue has answered.
    pub(super) fn remove(&mut self, ticket: u64) -> Option<SubmittedBatch> {
        let batch = self.by_ticket.remove(&ticket)?;
        self.bytes -= batch.bytes;
        Some(batch)
    }
}
