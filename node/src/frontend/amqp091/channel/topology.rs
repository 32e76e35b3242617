//! Begins the methods of the `exchange` and `queue` classes, each as a call of the broker's `Client`.

use warren_machine::Table;
use warren_proto::amqp091::protocol::{AMQPClass, exchange, queue};
use warren_proto::amqp091::types::ShortString;

use super::Channel;
use super::replies::Reply;
use crate::broker::{Answer, BindingSpec, Client, Error, ExchangeSpec, QueueSpec, Resource};
use crate::frontend::amqp091::context::ChannelContext;
use crate::frontend::amqp091::error::AmqpError;

impl Channel {
    pub(super) fn begin_exchange(
        &self,
        context: &mut ChannelContext,
        method: exchange::AMQPMethod,
        arguments: Table,
    ) -> Result<Reply, AmqpError> {
        use exchange::AMQPMethod as Exchange;
        let broker = &mut context.broker;
        let client = broker.client().clone();
        let reply = |nowait, reply| Ok(Reply::method_unless(nowait, AMQPClass::Exchange(reply)));
        match method {
            Exchange::Declare(request) => {
                let nowait = request.nowait;
                broker.run(self.id(), declare_exchange(client, request, arguments));
                reply(nowait, Exchange::DeclareOk(exchange::DeclareOk {}))
            }
            Exchange::Delete(exchange::Delete { exchange, if_unused, nowait }) => {
                let name = one_line(exchange.as_str());
                broker.run(self.id(), async move { client.delete_exchange(name, if_unused).await.map(done) });
                reply(nowait, Exchange::DeleteOk(exchange::DeleteOk {}))
            }
            Exchange::Bind(exchange::Bind { destination, source, routing_key, nowait, .. }) => {
                let binding = exchange_binding(&source, &destination, routing_key, arguments);
                broker.run(self.id(), async move { client.bind(binding).await.map(done) });
                reply(nowait, Exchange::BindOk(exchange::BindOk {}))
            }
            Exchange::Unbind(exchange::Unbind { destination, source, routing_key, nowait, .. }) => {
                let binding = exchange_binding(&source, &destination, routing_key, arguments);
                broker.run(self.id(), async move { client.unbind(binding).await.map(done) });
                reply(nowait, Exchange::UnbindOk(exchange::UnbindOk {}))
            }
            _ => Err(AmqpError::NotForServers),
        }
    }

    pub(super) fn begin_queue(
        &self,
        context: &mut ChannelContext,
        method: queue::AMQPMethod,
        arguments: Table,
    ) -> Result<Reply, AmqpError> {
        use queue::AMQPMethod as Queue;
        let broker = &mut context.broker;
        let client = broker.client().clone();
        match method {
            Queue::Declare(request) => {
                let nowait = request.nowait;
                broker.run(self.id(), declare_queue(client, request, arguments));
                Ok(Reply::QueueDeclare { nowait })
            }
            Queue::Bind(queue::Bind { queue, exchange, routing_key, nowait, .. }) => {
                let binding = self.queue_binding(&queue, &exchange, routing_key, arguments)?;
                broker.run(self.id(), async move { client.bind(binding).await.map(done) });
                Ok(Reply::method_unless(nowait, AMQPClass::Queue(Queue::BindOk(queue::BindOk {}))))
            }
            Queue::Unbind(queue::Unbind { queue, exchange, routing_key, .. }) => {
                let binding = self.queue_binding(&queue, &exchange, routing_key, arguments)?;
                broker.run(self.id(), async move { client.unbind(binding).await.map(done) });
                Ok(Reply::method(AMQPClass::Queue(Queue::UnbindOk(queue::UnbindOk {}))))
            }
            Queue::Purge(queue::Purge { queue, nowait }) => {
                let name = self.queue_name(queue.as_str())?;
                broker.run(self.id(), async move { client.purge_queue(&name).await.map(Answer::Dropped) });
                Ok(Reply::QueuePurge { nowait })
            }
            Queue::Delete(queue::Delete { queue, if_unused, if_empty, nowait }) => {
                let name = one_line(&self.queue_name(queue.as_str())?);
                let delete = async move { client.delete_queue(&name, if_empty, if_unused).await.map(Answer::Dropped) };
                broker.run(self.id(), delete);
                Ok(Reply::QueueDelete { nowait })
            }
            _ => Err(AmqpError::NotForServers),
        }
    }

    /// An empty name stands for the queue that was last declared on the channel.
    pub(super) fn queue_name(&self, name: &str) -> Result<String, AmqpError> {
        match name {
            "" => self.open.last_declared_queue.clone().ok_or(AmqpError::NoDeclaredQueue),
            name => Ok(name.to_owned()),
        }
    }

    /// If the queue's name is left empty, an empty key stands for that name too.
    fn queue_binding(
        &self,
        queue: &ShortString,
        exchange: &ShortString,
        key: ShortString,
        arguments: Table,
    ) -> Result<BindingSpec, AmqpError> {
        let name = one_line(&self.queue_name(queue.as_str())?);
        let key = if queue.is_empty() && key.is_empty() { name.clone() } else { key.into() };
        Ok(BindingSpec { source: one_line(exchange.as_str()), destination: Resource::Queue(name), key, arguments })
    }
}

fn exchange_binding(
    source: &ShortString,
    destination: &ShortString,
    key: ShortString,
    arguments: Table,
) -> BindingSpec {
    BindingSpec {
        source: one_line(source.as_str()),
        destination: Resource::Exchange(one_line(destination.as_str())),
        key: key.into(),
        arguments,
    }
}

async fn declare_exchange(client: Client, request: exchange::Declare, arguments: Table) -> Result<Answer, Error> {
    let exchange::Declare { exchange, kind, passive, durable, auto_delete, internal, .. } = request;
    let name = one_line(exchange.as_str());
    if passive {
        return client.check_exchange(&name).await.map(done);
    }
    let spec = ExchangeSpec { name, kind: kind.into(), durable, auto_delete, internal, arguments };
    client.declare_exchange(spec).await.map(done)
}

async fn declare_queue(client: Client, request: queue::Declare, arguments: Table) -> Result<Answer, Error> {
    let queue::Declare { queue, passive, durable, exclusive, auto_delete, .. } = request;
    let name = one_line(queue.as_str());
    if passive {
        let counts = client.inspect_queue(&name).await?;
        return Ok(Answer::Queue { name, counts });
    }
    let (name, counts) = client.declare_queue(QueueSpec { name, durable, exclusive, auto_delete, arguments }).await?;
    Ok(Answer::Queue { name, counts })
}

fn done((): ()) -> Answer {
    Answer::Done
}

/// RabbitMQ drops line breaks from the names that are declared, bound and deleted, though not from any others.
fn one_line(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}
