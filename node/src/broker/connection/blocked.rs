//! Tells a client that publishes during an alarm when it is blocked, and when it no longer is.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_replication::Alarm;

use super::Event;
use super::backpressure::Obstacle;
use crate::broker::Client;

pub(super) enum BlockedState {
    Clear,
    /// An alarm holds a publish, and the client has not been told.
    Unannounced(Alarm, Obstacle),
    /// The client has been told. The future resolves when the alarm is over.
    Announced(BoxFuture<'static, ()>),
}

impl BlockedState {
    pub(super) fn is_blocked(&self) -> bool {
        !matches!(self, Self::Clear)
    }

    /// Notes that a publish is held. The client hears only of alarms, since other obstacles soon pass.
    pub(super) fn note_held(&mut self, obstacle: &Obstacle) {
        if !self.is_blocked()
            && let Some(alarm) = obstacle.alarm()
        {
            *self = Self::Unannounced(alarm, obstacle.clone());
        }
    }

    pub(super) fn poll_event(&mut self, client: &Client, cx: &mut Context<'_>) -> Poll<Event> {
        match self {
            Self::Clear => Poll::Pending,
            Self::Unannounced(alarm, obstacle) => {
                let event = Event::Blocked(*alarm);
                let alarm_cleared = client.broker().alarm_cleared();
                *self = Self::Announced(obstacle.clone().lifted(client.clone()).then(|()| alarm_cleared).boxed());
                Poll::Ready(event)
            }
            Self::Announced(alarm_cleared) => {
                ready!(alarm_cleared.poll_unpin(cx));
                *self = Self::Clear;
                Poll::Ready(Event::Unblocked)
            }
        }
    }
}
