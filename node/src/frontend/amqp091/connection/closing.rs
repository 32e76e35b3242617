//! The end of a connection.
//!
//! However a connection ends, its channels first carry out what they have received and give back what they hold, and
//! then its exclusive queues go. That is its [`Work`]. What is left to say to the client is its [`CloseState`].

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::{debug, warn};
use warren_proto::amqp091::protocol::connection::{self, AMQPMethod};

use super::Connection;
use crate::broker;
use crate::frontend::amqp091::assembler::PartialSize;
use crate::frontend::amqp091::error::{AmqpError, Failure};

/// How long the server's `connection.close` waits for the channels, so that their last confirms go out ahead of it.
const CLOSE_DELAY_MAX: Duration = Duration::from_secs(1);

pub(super) enum Work {
    Serving,
    /// The channels are finishing.
    Draining,
    /// The exclusive queues are being deleted.
    Leaving(BoxFuture<'static, Result<(), broker::Error>>),
    Done,
}

pub(super) enum CloseState {
    Open,
    /// The client has closed, and is answered when the work is done.
    OwesCloseOk,
    OwesClose(Failure),
    AwaitsCloseOk,
    Over,
}

impl Connection {
    pub(crate) fn is_finished(&self) -> bool {
        matches!((&self.work, &self.close_state), (Work::Done, CloseState::Over))
            && self.context.out.pending_bytes() == 0
    }

    /// Notes that nothing reaches the client any more.
    pub(crate) fn mute(&mut self) {
        self.context.muted = true;
        self.output().clear();
    }

    /// Notes that nothing comes from the client any more either.
    pub(crate) fn hang_up(&mut self) {
        self.mute();
        self.end(CloseState::Over);
    }

    /// Closes the connection from this side.
    pub(crate) fn fail(&mut self, failure: Failure) {
        match (&failure.error, &self.close_state) {
            // A client that is leaving anyway gets its answer, if there is time.
            (AmqpError::Shutdown, CloseState::OwesCloseOk) => return,
            (AmqpError::Shutdown, _) => debug!("closing a connection to shut down"),
            _ => warn!(reason = ?failure.text(), "closing a connection"),
        }
        if matches!(self.close_state, CloseState::Open | CloseState::OwesCloseOk) {
            self.end(CloseState::OwesClose(failure));
        }
    }

    pub(super) fn end(&mut self, close_state: CloseState) {
        (self.close_state, self.waited) = (close_state, Duration::ZERO);
        if matches!(self.work, Work::Serving) {
            (self.work, self.context.ending) = (Work::Draining, true);
            self.partial = PartialSize::default();
            for channel in self.channels.values_mut() {
                channel.end();
                channel.activate(&mut self.active);
            }
        }
    }

    pub(super) fn wind_down(&mut self, cx: &mut Context<'_>) {
        if matches!(self.work, Work::Draining) && self.active.is_empty() {
            self.work = Work::Leaving(self.context.client.clone().leave().boxed());
        }
        if let Work::Leaving(leaving) = &mut self.work
            && let Poll::Ready(left) = leaving.poll_unpin(cx)
        {
            self.work = Work::Done;
            // A client that is told that it has left must find its place free if it comes back at once.
            self.context.registration.end();
            if let Err(error) = left {
                self.fail(AmqpError::from(error).into());
            }
        }
        let done = matches!(self.work, Work::Done);
        let next = match &self.close_state {
            CloseState::OwesCloseOk if done => {
                self.send(AMQPMethod::CloseOk(connection::CloseOk {}));
                CloseState::Over
            }
            CloseState::OwesClose(failure) if done || self.waited >= close_delay(failure) => {
                failure.write(&mut self.context.out, 0);
                CloseState::AwaitsCloseOk
            }
            _ => return,
        };
        self.context.muted = true;
        self.end(next);
    }
}

/// A client that has waited in vain for a quorum is not kept waiting any longer.
fn close_delay(failure: &Failure) -> Duration {
    match &failure.error {
        AmqpError::Broker(error) if matches!(**error, broker::Error::Unavailable(_)) => Duration::ZERO,
        _ => CLOSE_DELAY_MAX,
    }
}
