//! The end of a connection.
//!
//! However a connection ends, its channels first carry out what they have received and give back what they hold, and
//! then its exclusive queues are deleted. That is its [`Cleanup`]. What it has left to say to the client, and to hear,
//! is its [`CloseState`].

use std::task::{Context, Poll};
use std::time::Duration;

use tracing::{debug, warn};
use warren_proto::amqp091::protocol::connection::{self, AMQPMethod};

use super::AmqpConnection;
use crate::broker::{self, ConnectionFailure};
use crate::frontend::amqp091::assembler::PartialSize;
use crate::frontend::amqp091::error::{AmqpError, Failure};
use crate::frontend::driver::Protocol;

/// How long the server's `connection.close` waits for the cleanup, so that the last confirms go out ahead of it.
const CLOSE_DELAY_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cleanup {
    NotBegun,
    ClosingChannels,
    DeletingExclusiveQueues,
    Done,
}

pub(super) enum CloseState {
    Open,
    /// The client has sent `connection.close`, and is answered when the cleanup is done.
    OwesCloseOk,
    /// The server is about to send `connection.close`, and has `waited` for the cleanup so far.
    OwesClose {
        failure: Failure,
        waited: Duration,
    },
    AwaitsCloseOk,
    Closed,
}

impl AmqpConnection {
    /// Closes the connection from the server's side.
    pub(super) fn fail(&mut self, failure: Failure) {
        match (&failure.error, &self.close_state) {
            // A client that is leaving anyway gets its answer, if there is time.
            (AmqpError::Shutdown, CloseState::OwesCloseOk) => return,
            (AmqpError::Shutdown, _) => debug!("closing a connection to shut down"),
            _ => {
                let client = self.context.broker.client();
                let (user, vhost) = (client.user().name(), client.vhost());
                warn!(user, vhost, reason = ?failure.text(), "closing a connection");
            }
        }
        if matches!(self.close_state, CloseState::Open | CloseState::OwesCloseOk) {
            self.close(CloseState::OwesClose { failure, waited: Duration::ZERO });
        }
    }

    pub(super) fn fail_for_broker(&mut self, failure: ConnectionFailure) {
        match failure {
            ConnectionFailure::Error(error) => self.fail(AmqpError::Broker(error).into()),
            ConnectionFailure::ClosedByOperator(reason) => self.fail(AmqpError::Forced(reason).into()),
            ConnectionFailure::InputStalled => self.fail(AmqpError::StalledContent.into()),
            ConnectionFailure::OutputStalled => {
                warn!("dropping a client that does not read, as this node needs its memory");
                self.hang_up();
            }
        }
    }

    /// Moves on to `close_state`, and begins the cleanup unless that has begun.
    pub(super) fn close(&mut self, close_state: CloseState) {
        self.close_state = close_state;
        if self.cleanup != Cleanup::NotBegun {
            return;
        }
        self.cleanup = Cleanup::ClosingChannels;
        self.context.broker.begin_close();
        self.partial = PartialSize::default();
        for channel in self.channels.values_mut() {
            channel.end();
            channel.activate(&mut self.active);
        }
    }

    /// Goes on with the cleanup, and writes the connection's last frame when that is due.
    pub(super) fn advance_close(&mut self, cx: &mut Context<'_>) {
        if self.cleanup == Cleanup::ClosingChannels && self.active.is_empty() {
            self.cleanup = Cleanup::DeletingExclusiveQueues;
        }
        if self.cleanup == Cleanup::DeletingExclusiveQueues
            && let Poll::Ready(deleted) = self.context.broker.poll_close(cx)
        {
            self.cleanup = Cleanup::Done;
            if let Err(error) = deleted {
                self.fail(AmqpError::from(error).into());
            }
        }
        let is_clean = self.cleanup == Cleanup::Done;
        self.close_state = match &self.close_state {
            CloseState::OwesCloseOk if is_clean => {
                self.send(AMQPMethod::CloseOk(connection::CloseOk {}));
                CloseState::Closed
            }
            CloseState::OwesClose { failure, waited } if is_clean || *waited >= close_delay(failure) => {
                failure.write(&mut self.context.out, 0);
                CloseState::AwaitsCloseOk
            }
            _ => return,
        };
        // No channel may write anything behind that frame.
        self.context.broker.mute();
    }
}

/// A client whose wait for a quorum has timed out is not kept waiting any longer.
fn close_delay(failure: &Failure) -> Duration {
    match &failure.error {
        AmqpError::Broker(error) if matches!(**error, broker::Error::Unavailable(_)) => Duration::ZERO,
        _ => CLOSE_DELAY_MAX,
    }
}
