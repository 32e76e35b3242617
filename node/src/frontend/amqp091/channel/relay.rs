//! The fast way through a channel: publishes and settlements, a batch at a time, under one look at the catalog.

use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_machine::catalog::Catalog;
use warren_proto::amqp091::MethodId;
use warren_replication::QUORUM_TIMEOUT;

use super::{AmqpError, Channel, ChannelContext, Command, Failure, Mode, Publish, content};
use crate::broker::{Obstacle, PublishOutcome, Router, Routing};
use crate::observe::Measure;

/// The catalog that a batch is routed by, or why none of it can go.
type Admission<'a> = Result<&'a Catalog, &'a Obstacle>;

/// Why a channel's publishes are held.
pub(super) struct Hold {
    obstacle: Obstacle,
    /// How long a method has been waiting behind them, with none of them moving. Publishes may wait for ever, but a
    /// method must be answered.
    method_waited: Duration,
    /// Has the connection's waker.
    lifted: BoxFuture<'static, ()>,
}

impl Hold {
    /// Notes that a method has waited behind the publishes. An alarm may last, as in RabbitMQ, and to give up would
    /// drop them, so it is waited out for as long as the client is there. So is a slow link.
    pub(super) fn keep_method_waiting(&mut self, context: &ChannelContext, elapsed: Duration) {
        if (context.muted || self.obstacle.alarm().is_none()) && !self.obstacle.is_easing(&context.client) {
            self.method_waited += elapsed;
        }
    }

    /// Fails once a method has waited too long.
    pub(super) fn check(&self, context: &ChannelContext) -> Result<(), Failure> {
        if self.method_waited > QUORUM_TIMEOUT {
            return Err(AmqpError::from(self.obstacle.to_error(&context.client)).at(MethodId::PUBLISH));
        }
        Ok(())
    }
}

impl Channel {
    /// Takes publishes and settlements off the backlog, up to the next other command. Afterwards there is a hold if,
    /// and only if, publishes or copies of one are held.
    pub(super) fn relay(&mut self, context: &mut ChannelContext, cx: &mut Context<'_>) -> Result<(), Failure> {
        if !self.holds_publishes() && !self.backlog.front().is_some_and(is_relayed) {
            return Ok(());
        }
        let client = context.client.clone();
        let obstacle = self.relay_by(context, client.admit_publishes().as_deref(), cx)?;
        let method_waited = self.hold.take().map_or(Duration::ZERO, |hold| hold.method_waited);
        if let Some(obstacle) = obstacle {
            context.blockage.meet(&obstacle);
            let lifted = obstacle.clone().lifted(client).boxed();
            if self.hold.insert(Hold { obstacle, method_waited, lifted }).lifted.poll_unpin(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        Ok(())
    }

    pub(super) fn holds_publishes(&self) -> bool {
        !self.held.is_empty() || self.batcher.copies_left() > 0
    }

    fn relay_by(
        &mut self,
        context: &mut ChannelContext,
        catalog: Admission<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Option<Obstacle>, Failure> {
        context.traces_publishes = catalog.is_ok_and(|catalog| context.client.is_traced(catalog));
        let copies_left = self.batcher.copies_left();
        let mut obstacle = self.batcher.resume(&mut context.window, cx);
        if self.batcher.copies_left() < copies_left {
            self.hold = None;
        }
        while obstacle.is_none()
            && let Some(publish) = self.held.pop_front()
        {
            self.backlog_bytes -= publish.memory_bytes();
            obstacle = self.publish_or_hold(context, catalog, publish, cx)?;
        }
        while self.backlog.front().is_some_and(is_relayed) {
            match self.dequeue() {
                Some(Command::Publish(publish)) if obstacle.is_some() => {
                    self.backlog_bytes += publish.memory_bytes();
                    self.held.push_back(publish);
                }
                Some(Command::Publish(publish)) => obstacle = self.publish_or_hold(context, catalog, publish, cx)?,
                Some(Command::Settle(id, settle)) => {
                    if let Err(error) = self.settle(context, settle) {
                        // The error waits its turn, or it would take the held publishes with it.
                        let refusal = Command::refuse(error.at(id));
                        self.backlog_bytes += refusal.memory_bytes();
                        self.backlog.push_front(refusal);
                    }
                }
                _ => unreachable!("only publishes and settlements are relayed"),
            }
        }
        Ok(obstacle)
    }

    /// Takes the channel's oldest publish. If it cannot go, it becomes the first of those held. Tells what the next one
    /// would wait for.
    fn publish_or_hold(
        &mut self,
        context: &mut ChannelContext,
        catalog: Admission<'_>,
        publish: Publish,
        cx: &mut Context<'_>,
    ) -> Result<Option<Obstacle>, Failure> {
        let obstacle = match catalog {
            Ok(_) if context.client.end_matching_turn() => Some(Obstacle::Matching),
            Ok(catalog) => self.publish(context, catalog, &publish).map_err(|error| error.at(MethodId::PUBLISH))?,
            Err(obstacle) => Some(obstacle.clone()),
        };
        if obstacle.is_some() {
            self.backlog_bytes += publish.memory_bytes();
            self.held.push_front(publish);
            return Ok(obstacle);
        }
        self.hold = None;
        Ok(self.batcher.resume(&mut context.window, cx))
    }

    fn publish(
        &mut self,
        context: &mut ChannelContext,
        catalog: &Catalog,
        publish: &Publish,
    ) -> Result<Option<Obstacle>, AmqpError> {
        let request;
        let message = if publish.wants_direct_reply {
            request = self.session.consumers.address_request(&publish.message)?;
            &request
        } else {
            &publish.message
        };
        let (router, mode) = (Router { client: &context.client, catalog }, &mut self.session.mode);
        let routing = match mode {
            Mode::Plain => self.batcher.publish(router, &mut context.window, message, None),
            Mode::Confirm(confirms) => {
                self.batcher.publish(router, &mut context.window, message, Some(confirms.next_number()))
            }
            Mode::Tx(open) => open.work.publish(router, message, publish.mandatory),
        };
        let (copies, is_unroutable) = match routing? {
            Routing::Copies(copies) => (copies, false),
            Routing::Unroutable => (0, true),
            Routing::Held(obstacle) => return Ok(Some(obstacle)),
        };
        self.activity.published(content(&message.bytes)?.exchange, copies);
        if context.traces_publishes {
            context.client.trace_publish(catalog, context.via(self.number), message);
        }
        if let Mode::Confirm(confirms) = mode {
            confirms.published(copies, publish.mandatory.then(|| message.bytes.clone()));
        }
        if is_unroutable && !publish.mandatory {
            self.activity.tally[Measure::Dropped] += 1;
        }
        if let Mode::Tx(open) = mode {
            // A transaction returns its messages at the commit.
            open.published += 1;
        } else if is_unroutable && publish.mandatory {
            self.send_return(context, &message.bytes)?;
        }
        Ok(None)
    }

    /// Gives a mandatory message that is in no queue back to its publisher.
    pub(super) fn send_return(&mut self, context: &mut ChannelContext, message: &[u8]) -> Result<(), AmqpError> {
        self.activity.tally[Measure::Returned] += 1;
        context.out.return_unroutable(self.number, &content(message)?);
        Ok(())
    }

    pub(super) fn send_confirms(&mut self, context: &mut ChannelContext) {
        let Mode::Confirm(confirms) = &mut self.session.mode else { return };
        for message in confirms.take_returns() {
            self.send_return(context, &message).expect("the message was read when it was routed");
        }
        let Mode::Confirm(confirms) = &mut self.session.mode else { return };
        self.activity.tally[Measure::Confirmed] += confirms.announce(|number, fate, multiple| match fate {
            PublishOutcome::Safe | PublishOutcome::QueueGone => context.out.ack(self.number, number, multiple),
            PublishOutcome::Refused => context.out.nack(self.number, number, multiple),
        });
    }
}

fn is_relayed(command: &Command) -> bool {
    matches!(command, Command::Publish(_) | Command::Settle(..))
}
