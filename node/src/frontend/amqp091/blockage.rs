//! Tells a client that publishes during an alarm when it is blocked, and when it no longer is.

use std::task::Context;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_proto::amqp::protocol::connection::{AMQPMethod, Blocked, Unblocked};
use warren_replication::Alarm;

use crate::broker::Broker;

#[derive(Default)]
pub(super) enum Blockage {
    #[default]
    Clear,
    /// A publish is held, and the client has not been told.
    Met(Alarm),
    /// The client has been told. The future resolves when the alarm is over.
    Announced(BoxFuture<'static, ()>),
}

impl Blockage {
    /// Notes that an alarm holds up a publish.
    pub(super) fn meet(&mut self, alarm: Alarm) {
        if matches!(self, Self::Clear) {
            *self = Self::Met(alarm);
        }
    }

    /// The next thing to tell the client. Once there is none, `cx` is woken when there may be.
    pub(super) fn news(&mut self, broker: &Broker, cx: &mut Context<'_>) -> Option<AMQPMethod> {
        match self {
            Self::Clear => None,
            Self::Met(alarm) => {
                let reason = alarm.to_string().into();
                *self = Self::Announced(broker.all_clear().boxed());
                Some(AMQPMethod::Blocked(Blocked { reason }))
            }
            Self::Announced(all_clear) => all_clear.poll_unpin(cx).is_ready().then(|| {
                *self = Self::Clear;
                AMQPMethod::Unblocked(Unblocked {})
            }),
        }
    }
}
