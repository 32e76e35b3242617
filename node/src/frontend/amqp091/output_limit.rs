//! What may be sent to a client now, given how much waits for it already and how much waits on the whole node.
//!
//! Small messages and answers flow for as long as the socket keeps up, whatever other clients do. Everything else
//! counts towards the node's budget: large messages, deliveries that are parked, and answers that pile up.

use std::task::Context;
use std::time::Duration;

use bytes::BytesMut;

use crate::broker::{Broker, FREE_BYTES, Share};

/// Deliveries wait while this much is unsent.
const DELIVERY_OUTPUT_BYTES_MAX: usize = 256 << 10;

/// An output buffer of this size is not counted. Small deliveries never need more.
const FREE_OUTPUT_BYTES: usize = 2 * DELIVERY_OUTPUT_BYTES_MAX;

/// Requests wait while this much is unsent, on top of the largest message. Deliveries alone never get there, so a
/// client that writes without reading is not stopped by them.
const REPLY_OUTPUT_BYTES_MAX: usize = 4 << 20;

/// For all consumers of a connection, on top of the largest message.
const PARKED_BYTES_MAX: usize = 64 << 20;

/// What a connection has for its client besides its output.
#[derive(Clone, Copy, Default)]
pub(super) struct Waiting {
    /// Deliveries that are here.
    pub(super) parked_bytes: usize,
    /// Large messages that had to go back to their queues, and that it could send if it had them again.
    pub(super) wanted_bytes: usize,
}

impl Waiting {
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
    /// The most that the output buffer has held, if that is not free. It stays as large while it drains.
    buffer_bytes: usize,
    parked_bytes: usize,
}

impl OutputLimit {
    pub(super) fn new(broker: &Broker) -> Self {
        let (share, body_bytes_max) = (broker.capacity().output.share(), broker.limits().body_bytes_max);
        Self { share, body_bytes_max, buffer_bytes: 0, parked_bytes: 0 }
    }

    /// Settles with the node's budget. `cx` is woken when a wait for that may be over.
    pub(super) fn account_for(&mut self, output: &mut BytesMut, waiting: Waiting, cx: &Context<'_>) {
        if output.len() > FREE_OUTPUT_BYTES {
            self.buffer_bytes = self.buffer_bytes.max(output.len());
        } else if self.buffer_bytes > 0 && output.len() < DELIVERY_OUTPUT_BYTES_MAX {
            (*output, self.buffer_bytes) = (output[..].into(), 0);
        }
        self.parked_bytes = waiting.parked_bytes;
        let wanted_bytes = if output.len() < DELIVERY_OUTPUT_BYTES_MAX { waiting.wanted_bytes } else { 0 };
        self.share.hold(self.buffer_bytes + self.parked_bytes + wanted_bytes, cx);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.share.is_stopped()
    }

    /// Whether a delivery that is accounted for may be added to this much output.
    pub(super) fn takes_delivery(&self, unsent_bytes: usize, bytes: usize) -> bool {
        unsent_bytes < DELIVERY_OUTPUT_BYTES_MAX && (bytes < FREE_BYTES || !self.is_stopped())
    }

    /// The same, for a message that is not accounted for.
    pub(super) fn takes_surprise(&self, unsent_bytes: usize, bytes: usize) -> bool {
        bytes < FREE_BYTES || self.takes_replies(unsent_bytes) && !self.share.is_scarce()
    }

    pub(super) fn takes_replies(&self, unsent_bytes: usize) -> bool {
        let bytes_max = REPLY_OUTPUT_BYTES_MAX.saturating_add(self.body_bytes_max);
        unsent_bytes < if self.is_stopped() { FREE_OUTPUT_BYTES } else { bytes_max }
    }

    /// The output that the node has no room for. Returned messages cannot wait for any.
    pub(super) fn overdraft_bytes(&self) -> usize {
        if self.is_stopped() { self.buffer_bytes } else { 0 }
    }

    /// Whether parked deliveries that cannot be sent now must go back to their queues.
    pub(super) fn is_overfull(&self) -> bool {
        self.parked_bytes > if self.is_stopped() { 0 } else { PARKED_BYTES_MAX.saturating_add(self.body_bytes_max) }
    }

    /// Whether they should, because others lack the memory.
    pub(super) fn is_in_the_way(&self) -> bool {
        self.parked_bytes >= FREE_BYTES && self.share.is_scarce()
    }

    pub(super) fn note_sent(&mut self, bytes: usize) {
        self.share.note_progress(bytes);
    }

    /// Notes that time has passed. Returns whether the client has left memory unread for too long that others lack.
    pub(super) fn has_stalled(&mut self, unsent_bytes: usize, elapsed: Duration) -> bool {
        let is_up_to_client = unsent_bytes > 0 && self.buffer_bytes + self.parked_bytes >= FREE_BYTES;
        self.share.has_stalled(elapsed, is_up_to_client)
    }
}
