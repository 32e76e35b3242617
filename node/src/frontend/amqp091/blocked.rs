//! Tells a client that publishes during an alarm when it is blocked, and when it no longer is.

use std::task::Context;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_proto::amqp091::protocol::connection::{AMQPMethod, Blocked, Unblocked};
use warren_replication::Alarm;

use crate::broker::{Client, Obstacle};

#[derive(Default)]
pub(super) enum BlockedState {
    #[default]
    Clear,
    /// A publish is held, and the client has not been told.
    Met(Alarm, Obstacle),
    /// The client has been told. The future resolves when the alarm is over.
    Announced(BoxFuture<'static, ()>),
}

impl BlockedState {
    /// Notes that a publish is held. The client hears only of what lasts.
    pub(super) fn meet(&mut self, obstacle: &Obstacle) {
        if let (Self::Clear, Some(alarm)) = (&self, obstacle.alarm()) {
            *self = Self::Met(alarm, obstacle.clone());
        }
    }

    /// The next thing to tell the client. Once there is none, `cx` is woken when there may be.
    pub(super) fn news(&mut self, client: &Client, cx: &mut Context<'_>) -> Option<AMQPMethod> {
        match self {
            Self::Clear => None,
            Self::Met(alarm, obstacle) => {
                let reason = alarm.to_string().into();
                let alarm_cleared = client.broker().alarm_cleared();
                *self = Self::Announced(obstacle.clone().lifted(client.clone()).then(|()| alarm_cleared).boxed());
                Some(AMQPMethod::Blocked(Blocked { reason }))
            }
            Self::Announced(alarm_cleared) => alarm_cleared.poll_unpin(cx).is_ready().then(|| {
                *self = Self::Clear;
                AMQPMethod::Unblocked(Unblocked {})
            }),
        }
    }
}
