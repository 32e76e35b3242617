//! What a channel tells those who watch: its counts and its state after each batch, and its messages while traced.

use warren_replication::{Delivery, QueueHandle};

use super::{Channel, ChannelContext, Mode};
use crate::broker::Via;
use crate::observe::{ChannelStatus, Measure};

impl Channel {
    /// Reports, if there is any news.
    pub(super) fn report(&mut self, context: &ChannelContext) {
        let (prefetch_each, prefetch_shared) = self.session.consumers.prefetch();
        let unacked = self.session.unacked.len();
        let held = self.hold.is_some();
        let plain = ChannelStatus { held, prefetch_each, prefetch_shared, unacked, ..ChannelStatus::default() };
        let status = match &self.session.mode {
            Mode::Plain => plain,
            Mode::Confirm(confirms) => ChannelStatus { confirms: true, unconfirmed: confirms.pending(), ..plain },
            Mode::Tx(open) => ChannelStatus {
                transactional: true,
                uncommitted: open.published,
                acks_uncommitted: open.answered.len(),
                ..plain
            },
        };
        if status != self.session.reported || !self.activity.is_empty() {
            self.session.reported = status;
            context.registration.report_channel(self.number, &mut self.activity, status);
        }
    }

    /// Counts a message that is going to the client, as what `measure` says.
    pub(super) fn count_delivery(&mut self, measure: Measure, delivery: &Delivery) {
        self.activity.tally[measure] += 1;
        self.activity.tally[Measure::Redelivered] += u64::from(delivery.returns.is_flagged());
    }
}

impl ChannelContext {
    /// Looks up whether deliveries are to be traced. The catalog must not be held.
    pub(super) fn traces_deliveries(&self) -> bool {
        self.client.is_traced(&self.client.broker().cluster().last_known_catalog())
    }

    pub(super) fn trace_delivery(&self, channel: u16, queue: &QueueHandle, delivery: &Delivery) {
        let catalog = self.client.broker().cluster().last_known_catalog();
        self.client.trace_delivery(&catalog, self.via(channel), queue.id(), delivery);
    }

    pub(super) fn via(&self, channel: u16) -> Via<'_> {
        Via { connection: self.registration.name(), channel }
    }
}
