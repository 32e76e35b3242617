//! What may be sent to a client now, given how much waits for it already and how much waits on the whole node.
//!
//! Small messages and answers flow for as long as the socket keeps up, whatever other clients do. Everything else
//! counts towards the node's budget: large messages, deliveries that are parked, and answers that pile up.

use std::task::Context;
use std::time::Duration;

use bytes::BytesMut;

use crate::broker::{FREE_BYTES, Limits, Share};

/// Deliveries wait while this much is unsent.
const DELIVERY_OUTPUT_BYTES_MAX: usize = 256 << 10;

/// An output buffer of this size is not counted. Small deliveries never need more.
const FREE_OUTPUT_BYTES: usize = 2 * DELIVERY_OUTPUT_BYTES_MAX;

/// Requests wait while this much is unsent, on top of the largest body. Deliveries alone never get there, so they do
/// not stop a client that writes without reading.
const ANSWER_OUTPUT_BYTES_MAX: usize = 4 << 20;

/// For all consumers of a connection, on top of the largest body.
const PARKED_BYTES_MAX: usize = 64 << 20;

/// What a connection has for its client that is not in its output yet.
#[derive(Clone, Copy, Default)]
pub(super) struct WaitingOutput {
    /// The memory of parked deliveries.
    pub(super) parked_bytes: usize,
    /// The largest message that had to go back to its queue, and that could be sent if there were room for it.
    pub(super) wanted_bytes: usize,
}

impl WaitingOutput {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            parked_bytes: self.parked_bytes + other.parked_bytes,
            wanted_bytes: self.wanted_bytes.max(other.wanted_bytes),
        }
    }
}

pub(super) struct OutputLimit {
    share: Share,
    body_bytes_max: usize,
    /// The most that the output buffer has held, or 0 while it is small enough to be free. The buffer keeps its size
    /// while it drains.
    buffer_bytes: usize,
    parked_bytes: usize,
}

impl OutputLimit {
    pub(super) fn new(share: Share, limits: Limits) -> Self {
        Self { share, body_bytes_max: limits.body_bytes_max, buffer_bytes: 0, parked_bytes: 0 }
    }

    /// Tells the node's budget what the connection holds and wants. `cx` is woken when a wait for that may be over.
    pub(super) fn account_for(&mut self, output: &mut BytesMut, waiting: WaitingOutput, cx: &Context<'_>) {
        if output.len() > FREE_OUTPUT_BYTES {
            self.buffer_bytes = self.buffer_bytes.max(output.len());
        } else if self.buffer_bytes > 0 && output.len() < DELIVERY_OUTPUT_BYTES_MAX {
            // Only a new buffer gives the large one's memory back.
            *output = BytesMut::from(&output[..]);
            self.buffer_bytes = 0;
        }
        self.parked_bytes = waiting.parked_bytes;
        let wanted_bytes = if output.len() < DELIVERY_OUTPUT_BYTES_MAX { waiting.wanted_bytes } else { 0 };
        self.share.hold(self.buffer_bytes + self.parked_bytes + wanted_bytes, cx);
    }

    /// Whether the node's budget has no room for what the connection holds and wants.
    pub(super) fn is_stopped(&self) -> bool {
        self.share.is_stopped()
    }

    /// Whether a delivery that has been accounted for may be added to this much output.
    pub(super) fn has_room_for_delivery(&self, unsent_bytes: usize, bytes: usize) -> bool {
        unsent_bytes < DELIVERY_OUTPUT_BYTES_MAX && (bytes < FREE_BYTES || !self.is_stopped())
    }

    /// Whether the message of a get, whose size was not known in advance, may be added to this much output.
    pub(super) fn has_room_for_unaccounted(&self, unsent_bytes: usize, bytes: usize) -> bool {
        bytes < FREE_BYTES || (self.has_room_for_answer(unsent_bytes) && !self.share.is_scarce())
    }

    pub(super) fn has_room_for_answer(&self, unsent_bytes: usize) -> bool {
        if self.is_stopped() {
            unsent_bytes < FREE_OUTPUT_BYTES
        } else {
            unsent_bytes < ANSWER_OUTPUT_BYTES_MAX.saturating_add(self.body_bytes_max)
        }
    }

    /// The output that the node has no room for. Returned messages cannot wait for room, so this counts as input, which
    /// stops the client from publishing more.
    pub(super) fn overdraft_bytes(&self) -> usize {
        if self.is_stopped() { self.buffer_bytes } else { 0 }
    }

    /// Whether parked deliveries that cannot be sent now must go back to their queues.
    pub(super) fn has_too_much_parked(&self) -> bool {
        if self.is_stopped() {
            self.parked_bytes > 0
        } else {
            self.parked_bytes > PARKED_BYTES_MAX.saturating_add(self.body_bytes_max)
        }
    }

    /// Whether parked deliveries take memory that other connections lack.
    pub(super) fn parks_scarce_memory(&self) -> bool {
        self.parked_bytes >= FREE_BYTES && self.share.is_scarce()
    }

    pub(super) fn note_sent(&mut self, bytes: usize) {
        self.share.note_progress(bytes);
    }

    /// Notes that time has passed. Returns whether the client has left output unread for too long, while other
    /// connections lack that memory.
    pub(super) fn has_stalled(&mut self, unsent_bytes: usize, elapsed: Duration) -> bool {
        let is_up_to_client = unsent_bytes > 0 && self.buffer_bytes + self.parked_bytes >= FREE_BYTES;
        self.share.has_stalled(elapsed, is_up_to_client)
    }
}
