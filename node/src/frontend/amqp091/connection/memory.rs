//! What a connection may hold of its node's memory, and how it gives way when that is short.

use std::task::Context;
use std::time::Duration;

use tracing::warn;

use super::{CloseState, Connection};
use crate::broker::FREE_BYTES;
use crate::frontend::amqp091::blocked::BlockedState;
use crate::frontend::amqp091::error::AmqpError;
use crate::frontend::amqp091::output_limit::Waiting;

/// The socket is not read while this much has been received and not carried out.
const BACKLOG_BYTES_MAX: usize = 4 << 20;

/// The partly received messages of all channels may take this much, plus a few of the largest.
const PARTIAL_BYTES_MAX: usize = 64 << 20;
const PARTIAL_LARGEST_MAX: usize = 4;

impl Connection {
    /// Whether it waits for memory that other connections hold.
    pub(crate) fn awaits_memory(&self) -> bool {
        matches!(self.close_state, CloseState::Open) && self.intake.is_stopped()
    }

    /// Whether it should read only a little at a time, for want of memory.
    pub(crate) fn is_rationed(&self) -> bool {
        self.intake.is_rationed()
    }

    /// Notes that nothing can be sent now. Returns whether it has had to give deliveries back for that.
    pub(crate) fn note_standstill(&mut self) -> bool {
        self.context.outlet.is_overfull() && self.shed_deliveries()
    }

    /// Whether it takes no input, through no fault of the client.
    pub(super) fn is_backed_up(&self) -> bool {
        self.backlog_bytes >= BACKLOG_BYTES_MAX || self.intake.is_stopped()
    }

    pub(super) fn account_for_input(&mut self, cx: &Context<'_>) {
        let partial_bytes = self.partial.final_bytes.min(self.partial_bytes_max());
        let taken_bytes = self.backlog_bytes + self.context.window.bytes() + self.context.outlet.overdraft_bytes();
        self.intake.hold_in_turn(partial_bytes + taken_bytes, cx);
    }

    pub(super) fn account_for_output(&mut self, cx: &Context<'_>) {
        let waiting = self.active.iter().map(|number| self.channels[number].waiting());
        self.context.outlet.account_for(self.context.out.buffer(), waiting.fold(Waiting::default(), Waiting::plus), cx);
    }

    /// Frees memory that the node is short of: by giving deliveries back, or else by dropping a client that has stalled.
    pub(super) fn give_way(&mut self, elapsed: Duration) {
        let has_shed = self.context.outlet.is_in_the_way() && self.shed_deliveries();
        let is_mid_message = self.partial.final_bytes >= FREE_BYTES && self.wants_input();
        // Some clients stop writing wherever they are when they are told that they are blocked.
        if self.intake.has_stalled(elapsed, is_mid_message && matches!(self.context.blockage, BlockedState::Clear)) {
            self.fail(AmqpError::StalledContent.into());
        } else if self.context.outlet.has_stalled(self.context.out.pending_bytes(), elapsed) && !has_shed {
            warn!("dropping a client that does not read, as this node needs its memory");
            self.hang_up();
        }
    }

    /// Returns whether there were any.
    fn shed_deliveries(&mut self) -> bool {
        let mut has_shed = false;
        for number in &self.active {
            has_shed |= self.channels.get_mut(number).expect("an active channel is kept").shed_deliveries();
        }
        has_shed
    }

    pub(super) fn partial_bytes_max(&self) -> usize {
        let largest = self.context.client.broker().limits().body_bytes_max;
        largest.saturating_mul(PARTIAL_LARGEST_MAX).saturating_add(PARTIAL_BYTES_MAX)
    }
}
