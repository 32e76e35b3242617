//! Begins the synchronous methods of an open channel.
//!
//! Each function either answers its method at once and returns `None`, or makes one request of the broker and returns
//! the [`Reply`] to send when that is answered.

use warren_proto::amqp091::protocol::{AMQPClass, access, basic, channel, confirm, tx};

use super::replies::Reply;
use super::{Channel, Mode};
use crate::broker::TxStep;
use crate::frontend::amqp091::assembler::Call;
use crate::frontend::amqp091::context::ChannelContext;
use crate::frontend::amqp091::error::AmqpError;

impl Channel {
    pub(super) fn begin_method(
        &mut self,
        context: &mut ChannelContext,
        Call { method, arguments, .. }: Call,
    ) -> Result<Option<Reply>, AmqpError> {
        match method {
            AMQPClass::Basic(basic::AMQPMethod::Consume(request)) => {
                self.begin_consume(context, &request, arguments).map(Some)
            }
            AMQPClass::Basic(method) => self.begin_basic(context, method),
            AMQPClass::Exchange(method) => self.begin_exchange(context, method, arguments).map(Some),
            AMQPClass::Queue(method) => self.begin_queue(context, method, arguments).map(Some),
            AMQPClass::Tx(method) => self.begin_tx(context, &method).map(Some),
            AMQPClass::Channel(channel::AMQPMethod::Close(_)) => {
                context.broker.close_channel(self.id(), self.open.unacked.take_all());
                Ok(Some(Reply::Closed { by_client: true }))
            }
            AMQPClass::Channel(channel::AMQPMethod::Open(_)) => Err(AmqpError::ChannelAlreadyOpen),
            AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active })) => {
                require(active, "active=false")?;
                let flow_ok = channel::AMQPMethod::FlowOk(channel::FlowOk { active });
                context.out.method(self.number, &AMQPClass::Channel(flow_ok));
                Ok(None)
            }
            AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait })) => {
                self.select_confirms(context, nowait)?;
                Ok(None)
            }
            // This is left over from AMQP 0-8, and is always granted.
            AMQPClass::Access(access::AMQPMethod::Request(_)) => {
                let request_ok = access::AMQPMethod::RequestOk(access::RequestOk {});
                context.out.method(self.number, &AMQPClass::Access(request_ok));
                Ok(None)
            }
            _ => Err(AmqpError::NotForServers),
        }
    }

    fn begin_basic(
        &mut self,
        context: &mut ChannelContext,
        method: basic::AMQPMethod,
    ) -> Result<Option<Reply>, AmqpError> {
        use basic::AMQPMethod as Basic;
        match method {
            Basic::Cancel(request) => Ok(self.begin_cancel(context, request)),
            // Some clients answer the server's cancel, although it asks for no answer.
            Basic::CancelOk(_) => Ok(None),
            Basic::Get(basic::Get { queue, no_ack }) => {
                context.broker.get(self.id(), self.queue_name(queue.as_str())?, no_ack);
                Ok(Some(Reply::Get))
            }
            Basic::Qos(basic::Qos { prefetch_count, global }) => {
                self.set_prefetch(context, prefetch_count, global);
                Ok(Some(Reply::method(AMQPClass::Basic(Basic::QosOk(basic::QosOk {})))))
            }
            Basic::RecoverAsync(basic::RecoverAsync { requeue }) => {
                self.recover(context, requeue)?;
                Ok(None)
            }
            Basic::Recover(basic::Recover { requeue }) => {
                self.recover(context, requeue)?;
                context.out.method(self.number, &AMQPClass::Basic(Basic::RecoverOk(basic::RecoverOk {})));
                Ok(None)
            }
            _ => Err(AmqpError::NotForServers),
        }
    }

    /// As in RabbitMQ, a limit for each consumer lifts the one for the whole channel.
    fn set_prefetch(&mut self, context: &mut ChannelContext, count: u16, global: bool) {
        let prefetch = &mut self.open.prefetch;
        if global {
            prefetch.per_channel = count;
        } else {
            prefetch.per_consumer = count;
            prefetch.per_channel = 0;
        }
        context.broker.set_prefetch(self.id(), self.open.prefetch);
    }

    fn recover(&mut self, context: &mut ChannelContext, requeue: bool) -> Result<(), AmqpError> {
        require(requeue, "requeue=false")?;
        context.broker.requeue(self.id(), self.open.unacked.take_all());
        Ok(())
    }

    fn select_confirms(&mut self, context: &mut ChannelContext, nowait: bool) -> Result<(), AmqpError> {
        match self.open.mode {
            Mode::Plain => self.open.mode = Mode::Confirm { publish_count: 0 },
            Mode::Confirm { .. } => {}
            Mode::Tx { .. } => return Err(AmqpError::SwitchedMode { from: "tx", to: "confirm" }),
        }
        context.broker.report_confirm_mode(self.id());
        if !nowait {
            context.out.method(self.number, &AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})));
        }
        Ok(())
    }

    fn begin_tx(&mut self, context: &mut ChannelContext, method: &tx::AMQPMethod) -> Result<Reply, AmqpError> {
        let (step, reply) = match method {
            tx::AMQPMethod::Select(_) => {
                match self.open.mode {
                    Mode::Plain => self.open.mode = Mode::Tx { settled_tags: Vec::new() },
                    Mode::Tx { .. } => {}
                    Mode::Confirm { .. } => return Err(AmqpError::SwitchedMode { from: "confirm", to: "tx" }),
                }
                (TxStep::Begin, Reply::method(AMQPClass::Tx(tx::AMQPMethod::SelectOk(tx::SelectOk {}))))
            }
            tx::AMQPMethod::Commit(_) => (TxStep::Commit, Reply::Commit),
            tx::AMQPMethod::Rollback(_) => (TxStep::RollBack, Reply::Rollback),
            _ => return Err(AmqpError::NotForServers),
        };
        context.broker.transaction(self.id(), step);
        Ok(reply)
    }
}

/// Refuses an option of the specification that RabbitMQ does not implement either.
fn require(condition: bool, otherwise: &str) -> Result<(), AmqpError> {
    if condition { Ok(()) } else { Err(AmqpError::NotImplemented(otherwise.to_owned())) }
}
