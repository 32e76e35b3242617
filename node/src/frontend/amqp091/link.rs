//! What the channels of a connection share.

use std::collections::HashMap;

use warren_machine::ConsumerId;
use warren_proto::amqp::FrameWriter;
use warren_replication::Mailbox;

use super::blockage::Blockage;
use super::handshake::Agreement;
use crate::broker::{Client, Window};
use crate::observe::Registration;

/// Deliveries wait while this much is unsent.
const DELIVERY_OUTPUT_BYTES_MAX: usize = 256 << 10;

/// Requests wait while this much is unsent, on top of the largest message. Deliveries alone never get there, so a
/// client that writes without reading is not stopped by them.
const REPLY_OUTPUT_BYTES_MAX: usize = 4 << 20;

pub(super) struct Link {
    pub(super) client: Client,
    pub(super) agreement: Agreement,
    pub(super) registration: Registration,
    pub(super) window: Window,
    pub(super) blockage: Blockage,
    pub(super) out: FrameWriter,
    /// The channel of each consumer.
    pub(super) consumers: HashMap<ConsumerId, u16>,
    /// Whether the connection is closing, or closed.
    pub(super) ending: bool,
    /// Whether what channels write is thrown away, because the client is gone or has been told to go.
    pub(super) muted: bool,
    /// Whether the batch of publishes at hand is traced.
    pub(super) traces_publishes: bool,
}

impl Link {
    pub(super) fn new(client: Client, agreement: Agreement, registration: Registration, mailbox: Mailbox) -> Self {
        let (window, out) = (Window::new(mailbox), FrameWriter::new(agreement.frame_max));
        let (blockage, consumers, ending, muted, traces_publishes) = Default::default();
        Self { client, agreement, registration, window, blockage, out, consumers, ending, muted, traces_publishes }
    }

    pub(super) fn forget_consumer(&mut self, id: ConsumerId) {
        self.consumers.remove(&id);
        self.registration.remove_consumer(id);
    }

    pub(super) fn takes_deliveries(&self) -> bool {
        !self.ending && !self.muted && self.out.pending_bytes() < DELIVERY_OUTPUT_BYTES_MAX
    }

    pub(super) fn takes_replies(&self) -> bool {
        let body_bytes_max = self.client.broker().limits().body_bytes_max;
        self.muted || self.out.pending_bytes() < REPLY_OUTPUT_BYTES_MAX.saturating_add(body_bytes_max)
    }
}
