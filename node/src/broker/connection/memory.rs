//! What a connection may hold of its node's memory, and how it frees some when that is scarce.
//!
//! A connection has a share of the node's budget for input and one of its budget for output. While the first is stopped
//! the socket is not read. The second belongs to the [`OutputLimit`](super::output_limit::OutputLimit).

use std::task::Context;
use std::time::Duration;

use bytes::BytesMut;

use super::{Connection, ConnectionFailure};
use crate::broker::FREE_BYTES;
use crate::observe::Measure;

/// The socket is not read while this much has been received and not carried out.
const BACKLOG_BYTES_MAX: usize = 4 << 20;

/// The partly received messages of a connection may take this much, plus a few of the largest bodies.
const PARTIAL_BYTES_MAX: usize = 64 << 20;
const PARTIAL_LARGEST_BODIES_MAX: usize = 4;

/// The memory of what a front end has read and has not yet given to its [`Connection`].
#[derive(Clone, Copy, Debug, Default)]
pub struct InputSizes {
    /// Of whole commands that wait for their turn.
    pub backlog_bytes: usize,
    /// Of partly received messages, as if they were whole, so that one that has been let in can be finished.
    pub partial_bytes: usize,
}

impl Connection {
    /// Whether to read from the socket, given how much output waits to be sent.
    pub fn wants_input(&self, unsent_bytes: usize) -> bool {
        !self.is_backed_up() && self.has_room_for_answer(unsent_bytes)
    }

    /// Whether the front end may answer a command by itself, given how much output waits to be sent.
    pub fn has_room_for_answer(&self, unsent_bytes: usize) -> bool {
        self.shared.has_room_for_answer(unsent_bytes)
    }

    /// Whether the connection takes no input, through no fault of the client.
    pub fn is_backed_up(&self) -> bool {
        self.input.backlog_bytes >= BACKLOG_BYTES_MAX || self.input_share.is_stopped()
    }

    /// Whether the connection waits for memory that other connections hold.
    pub fn awaits_memory(&self) -> bool {
        !self.shared.is_closing && self.input_share.is_stopped()
    }

    /// Whether to read only a little at a time, because memory is scarce and the connection has been granted none.
    pub fn is_rationed(&self) -> bool {
        self.input_share.is_rationed()
    }

    /// How much memory the front end may let partly received messages take.
    pub fn partial_bytes_max(&self) -> usize {
        let largest_body = self.client().broker().limits().body_bytes_max;
        largest_body.saturating_mul(PARTIAL_LARGEST_BODIES_MAX).saturating_add(PARTIAL_BYTES_MAX)
    }

    /// Notes that the client has sent this many bytes.
    pub fn note_read(&mut self, bytes: usize) {
        self.traffic.bytes[Measure::BytesIn] += bytes as u64;
        self.input_share.note_progress(bytes);
    }

    /// Notes that the client has taken this many bytes.
    pub fn note_written(&mut self, bytes: usize) {
        self.traffic.bytes[Measure::BytesOut] += bytes as u64;
        self.shared.output_limit.note_sent(bytes);
    }

    /// Notes that a pass could write nothing. Returns whether deliveries have gone back to their queues for that
    /// reason, in which case there must be another pass.
    pub fn note_nothing_written(&mut self) -> bool {
        self.shared.output_limit.has_too_much_parked() && self.channels.shed_deliveries()
    }

    pub(super) fn account_for_input(&mut self, cx: &Context<'_>) {
        let partial_bytes = self.input.partial_bytes.min(self.partial_bytes_max());
        let whole_bytes = self.input.backlog_bytes + self.shared.window.bytes();
        let overdraft_bytes = self.shared.output_limit.overdraft_bytes();
        self.input_share.hold_in_turn(partial_bytes + whole_bytes + overdraft_bytes, cx);
    }

    pub(super) fn account_for_output(&mut self, cx: &Context<'_>, output: &mut BytesMut) {
        self.shared.output_limit.account_for(output, self.channels.waiting_output(), cx);
    }

    /// Frees memory that other connections lack: by giving deliveries back, or else by failing if the client has
    /// stalled.
    pub(super) fn free_scarce_memory(
        &mut self,
        elapsed: Duration,
        unsent_bytes: usize,
    ) -> Result<(), ConnectionFailure> {
        let has_shed = self.shared.output_limit.parks_scarce_memory() && self.channels.shed_deliveries();
        let is_mid_message = self.input.partial_bytes >= FREE_BYTES && self.wants_input(unsent_bytes);
        // Some clients stop writing wherever they are when they are told that they are blocked.
        if self.input_share.has_stalled(elapsed, is_mid_message && !self.shared.blocked.is_blocked()) {
            return Err(ConnectionFailure::InputStalled);
        }
        if self.shared.output_limit.has_stalled(unsent_bytes, elapsed) && !has_shed {
            return Err(ConnectionFailure::OutputStalled);
        }
        Ok(())
    }
}
