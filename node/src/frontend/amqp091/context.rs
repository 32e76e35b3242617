//! What the channels of a connection share.

use std::collections::HashMap;

use warren_machine::ConsumerId;
use warren_proto::amqp091::FrameWriter;
use warren_replication::Mailbox;

use super::blocked::BlockedState;
use super::handshake::Tuning;
use super::output_limit::OutputLimit;
use crate::broker::{Client, FREE_BYTES, Window};
use crate::observe::Registration;

pub(super) struct ChannelContext {
    pub(super) client: Client,
    pub(super) tuning: Tuning,
    pub(super) registration: Registration,
    pub(super) window: Window,
    pub(super) blockage: BlockedState,
    pub(super) out: FrameWriter,
    pub(super) outlet: OutputLimit,
    /// The channel of each consumer.
    pub(super) consumers: HashMap<ConsumerId, u16>,
    /// Whether the connection is closing, or closed.
    pub(super) ending: bool,
    /// Whether what channels write is thrown away, because the client is gone or has been told to go.
    pub(super) muted: bool,
    /// Whether the batch of publishes at hand is traced.
    pub(super) traces_publishes: bool,
}

impl ChannelContext {
    pub(super) fn new(client: Client, tuning: Tuning, registration: Registration, mailbox: Mailbox) -> Self {
        let (window, out) = (Window::new(mailbox), FrameWriter::new(tuning.frame_max));
        let outlet = OutputLimit::new(client.broker());
        let (blockage, consumers, ending, muted, traces_publishes) = Default::default();
        Self { client, tuning, registration, window, blockage, out, outlet, consumers, ending, muted, traces_publishes }
    }

    pub(super) fn forget_consumer(&mut self, id: ConsumerId) {
        self.consumers.remove(&id);
        self.registration.remove_consumer(id);
    }

    pub(super) fn takes_delivery(&self, bytes: usize) -> bool {
        !self.ending && !self.muted && self.outlet.takes_delivery(self.out.pending_bytes(), bytes)
    }

    pub(super) fn takes_replies(&self) -> bool {
        self.muted || self.outlet.takes_replies(self.out.pending_bytes())
    }

    /// Grows the output in one step, rather than frame by frame, for a message of this size.
    pub(super) fn reserve_output(&mut self, bytes: usize) {
        if bytes >= FREE_BYTES {
            self.out.buffer().reserve(bytes + bytes / 64);
        }
    }
}
