//! The methods of an open channel, in two halves: what begins each, and what is left when its task is done.

use futures_util::FutureExt;
use warren_machine::ConsumerId;
use warren_machine::queue::Counts;
use warren_proto::amqp091::protocol::{AMQPClass, access, basic, channel, confirm};
use warren_replication::Fetched;

use super::deliveries::fetch;
use super::{AmqpError, Channel, ChannelContext, Confirms, Mode, Task, saturated, topology};
use crate::broker::{DIRECT_REPLY_TO, Message, Queue};
use crate::observe::Measure;

/// What a task comes back with.
pub(super) enum Done {
    Nothing,
    Reply(AMQPClass),
    QueueDeclared {
        name: String,
        counts: Counts,
        nowait: bool,
    },
    /// The queue that `basic.consume` names exists.
    QueueFound(Queue, basic::Consume),
    Subscribed {
        consumer: ConsumerId,
        nowait: bool,
    },
    /// The consumers that kept out a new one have ended.
    ConflictOver {
        refused: ConsumerId,
        queue: Queue,
        request: basic::Consume,
    },
    Cancelled(String),
    Fetched {
        queue: Queue,
        message: Fetched,
        no_ack: bool,
    },
    FetchedNothing,
    Committed {
        /// The mandatory messages that are in no queue.
        returns: Vec<Message>,
    },
    /// The channel has closed at the client's request.
    Closed,
    /// The channel has closed with its connection.
    Ended,
}

impl Done {
    pub(super) fn reply_unless(nowait: bool, reply: AMQPClass) -> Self {
        if nowait { Self::Nothing } else { Self::Reply(reply) }
    }
}

impl Channel {
    /// Returns a task, unless the method is done.
    pub(super) fn begin_method(
        &mut self,
        context: &mut ChannelContext,
        method: AMQPClass,
    ) -> Result<Option<Task>, AmqpError> {
        let done = match method {
            AMQPClass::Basic(method) => return self.begin_basic(context, method),
            AMQPClass::Exchange(method) => return Ok(Some(topology::begin_exchange(context.client.clone(), method))),
            AMQPClass::Queue(method) => return self.begin_queue(context.client.clone(), method).map(Some),
            AMQPClass::Channel(channel::AMQPMethod::Close(_)) => return Ok(Some(self.close(context, Done::Closed))),
            AMQPClass::Channel(channel::AMQPMethod::Open(_)) => return Err(AmqpError::ChannelAlreadyOpen),
            AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active })) => {
                require(active, "active=false")?;
                Done::Reply(AMQPClass::Channel(channel::AMQPMethod::FlowOk(channel::FlowOk { active })))
            }
            AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait })) => {
                match self.session.mode {
                    Mode::Plain => self.session.mode = Mode::Confirm(Confirms::default()),
                    Mode::Confirm(_) => {}
                    Mode::Tx(_) => return Err(AmqpError::SwitchedMode { from: "tx", to: "confirm" }),
                }
                Done::reply_unless(nowait, AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})))
            }
            // Left over from AMQP 0-8, and granted without a look.
            AMQPClass::Access(access::AMQPMethod::Request(_)) => {
                Done::Reply(AMQPClass::Access(access::AMQPMethod::RequestOk(access::RequestOk {})))
            }
            AMQPClass::Tx(method) => return self.begin_tx(context, &method),
            _ => return Err(AmqpError::NotForServers),
        };
        self.finish(context, done)
    }

    fn begin_basic(
        &mut self,
        context: &mut ChannelContext,
        method: basic::AMQPMethod,
    ) -> Result<Option<Task>, AmqpError> {
        use basic::AMQPMethod as Basic;
        let client = context.client.clone();
        let reply = match method {
            Basic::Consume(request) if request.queue.as_str() == DIRECT_REPLY_TO => {
                return self.await_replies(context, &request).map(|()| None);
            }
            Basic::Consume(request) => {
                let name = self.queue_name(request.queue.as_str())?;
                return Ok(Some(async move { Ok(Done::QueueFound(client.queue(&name).await?, request)) }.boxed()));
            }
            Basic::Get(basic::Get { queue, no_ack }) => {
                let name = self.queue_name(queue.as_str())?;
                return Ok(Some(async move { fetch(client.queue(&name).await?, no_ack).await }.boxed()));
            }
            Basic::Cancel(request) => return Ok(Some(self.cancel(context, request))),
            // Some clients answer the server's cancel, although it asks for no answer.
            Basic::CancelOk(_) => return Ok(None),
            Basic::Qos(basic::Qos { prefetch_count, global }) => {
                self.session.consumers.set_prefetch(
                    prefetch_count,
                    global,
                    context.tuning.capabilities.retroactive_qos,
                );
                Basic::QosOk(basic::QosOk {})
            }
            Basic::RecoverAsync(basic::RecoverAsync { requeue }) => {
                return self.recover(context, requeue).map(|()| None);
            }
            Basic::Recover(basic::Recover { requeue }) => {
                self.recover(context, requeue)?;
                Basic::RecoverOk(basic::RecoverOk {})
            }
            _ => return Err(AmqpError::NotForServers),
        };
        self.finish(context, Done::Reply(AMQPClass::Basic(reply)))
    }

    fn recover(&mut self, context: &ChannelContext, requeue: bool) -> Result<(), AmqpError> {
        require(requeue, "requeue=false")?;
        self.requeue_all(context);
        Ok(())
    }

    /// Returns another task, unless the method is done.
    pub(super) fn finish(&mut self, context: &mut ChannelContext, done: Done) -> Result<Option<Task>, AmqpError> {
        match done {
            Done::Nothing => {}
            Done::Reply(reply) => context.out.method(self.number, &reply),
            Done::QueueDeclared { name, counts, nowait } => {
                if !nowait {
                    context.out.queue_declare_ok(
                        self.number,
                        &name,
                        saturated(counts.ready),
                        saturated(counts.consumers),
                    );
                }
                self.session.last_declared_queue = Some(name);
            }
            Done::QueueFound(queue, request) => return self.subscribe(context, queue, request).map(Some),
            Done::ConflictOver { refused, queue, request } => {
                return self.subscribe_again(context, refused, queue, request).map(Some);
            }
            Done::Subscribed { consumer, nowait } => self.announce(context, consumer, nowait),
            Done::Cancelled(tag) => context.out.cancel_ok(self.number, &tag),
            Done::Fetched { queue, message, no_ack } => self.answer_get(context, queue, &message, no_ack)?,
            Done::FetchedNothing => {
                self.session.postponed = None;
                self.activity.tally[Measure::FetchedNothing] += 1;
                context.out.method(self.number, &AMQPClass::Basic(basic::AMQPMethod::GetEmpty(basic::GetEmpty {})));
            }
            Done::Committed { returns } => self.committed(context, &returns)?,
            Done::Closed => {
                self.send(context, channel::AMQPMethod::CloseOk(channel::CloseOk {}));
                self.forget_session(context);
            }
            Done::Ended => self.forget_session(context),
        }
        Ok(None)
    }
}

/// Refuses an option of the specification that RabbitMQ does not implement either.
fn require(condition: bool, otherwise: &str) -> Result<(), AmqpError> {
    if condition { Ok(()) } else { Err(AmqpError::NotImplemented(otherwise.to_owned())) }
}
