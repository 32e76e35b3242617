//! The methods of the `exchange` and `queue` classes, in the broker's terms.

use warren_machine::catalog::Resource;
use warren_machine::{Table, Value};
use warren_proto::amqp091::protocol::{AMQPClass, exchange, queue};
use warren_proto::amqp091::types::{AMQPValue, FieldTable, ShortString};

use super::{AmqpError, Channel, Done, Task, saturated};
use crate::broker::{BindingSpec, Client, ExchangeSpec, QueueSpec};

pub(super) fn begin_exchange(client: Client, method: exchange::AMQPMethod) -> Task {
    use exchange::AMQPMethod as Exchange;
    let binding = |source: &ShortString, destination: &ShortString, key: ShortString, arguments| BindingSpec {
        source: one_line(source.as_str()),
        destination: Resource::Exchange(one_line(destination.as_str())),
        key: key.into(),
        arguments,
    };
    Box::pin(async move {
        let (nowait, reply) = match method {
            Exchange::Declare(request) => {
                let exchange::Declare { durable, auto_delete, internal, .. } = request;
                let name = one_line(request.exchange.as_str());
                if request.passive {
                    client.check_exchange(&name).await?;
                } else {
                    let (kind, arguments) = (request.kind.into(), table(&request.arguments));
                    client
                        .declare_exchange(ExchangeSpec { name, kind, durable, auto_delete, internal, arguments })
                        .await?;
                }
                (request.nowait, Exchange::DeclareOk(exchange::DeclareOk {}))
            }
            Exchange::Delete(exchange::Delete { exchange, if_unused, nowait }) => {
                client.delete_exchange(one_line(exchange.as_str()), if_unused).await?;
                (nowait, Exchange::DeleteOk(exchange::DeleteOk {}))
            }
            Exchange::Bind(exchange::Bind { destination, source, routing_key, nowait, arguments }) => {
                client.bind(binding(&source, &destination, routing_key, table(&arguments))).await?;
                (nowait, Exchange::BindOk(exchange::BindOk {}))
            }
            Exchange::Unbind(exchange::Unbind { destination, source, routing_key, nowait, arguments }) => {
                client.unbind(binding(&source, &destination, routing_key, table(&arguments))).await?;
                (nowait, Exchange::UnbindOk(exchange::UnbindOk {}))
            }
            _ => return Err(AmqpError::NotForServers),
        };
        Ok(Done::reply_unless(nowait, AMQPClass::Exchange(reply)))
    })
}

impl Channel {
    pub(super) fn begin_queue(&self, client: Client, method: queue::AMQPMethod) -> Result<Task, AmqpError> {
        use queue::AMQPMethod as Queue;
        let reply = |nowait, reply| Ok(Done::reply_unless(nowait, AMQPClass::Queue(reply)));
        Ok(match method {
            Queue::Declare(request) => Box::pin(declare_queue(client, request)),
            Queue::Bind(queue::Bind { queue, exchange, routing_key, nowait, arguments }) => {
                let binding = self.queue_binding(&queue, &exchange, routing_key, &arguments)?;
                Box::pin(async move {
                    client.bind(binding).await?;
                    reply(nowait, Queue::BindOk(queue::BindOk {}))
                })
            }
            Queue::Unbind(queue::Unbind { queue, exchange, routing_key, arguments }) => {
                let binding = self.queue_binding(&queue, &exchange, routing_key, &arguments)?;
                Box::pin(async move {
                    client.unbind(binding).await?;
                    reply(false, Queue::UnbindOk(queue::UnbindOk {}))
                })
            }
            Queue::Purge(queue::Purge { queue, nowait }) => {
                let name = self.queue_name(queue.as_str())?;
                Box::pin(async move {
                    let message_count = saturated(client.queue(&name).await?.purge().await?);
                    reply(nowait, Queue::PurgeOk(queue::PurgeOk { message_count }))
                })
            }
            Queue::Delete(queue::Delete { queue, if_unused, if_empty, nowait }) => {
                let name = one_line(&self.queue_name(queue.as_str())?);
                Box::pin(async move {
                    let message_count = saturated(client.delete_queue(&name, if_empty, if_unused).await?);
                    reply(nowait, Queue::DeleteOk(queue::DeleteOk { message_count }))
                })
            }
            _ => return Err(AmqpError::NotForServers),
        })
    }

    /// An empty name stands for the queue that was last declared on the channel.
    pub(super) fn queue_name(&self, name: &str) -> Result<String, AmqpError> {
        match name {
            "" => self.session.last_declared_queue.clone().ok_or(AmqpError::NoDeclaredQueue),
            name => Ok(name.to_owned()),
        }
    }

    /// If the queue's name is left empty, an empty key stands for that name too.
    fn queue_binding(
        &self,
        queue: &ShortString,
        exchange: &ShortString,
        key: ShortString,
        arguments: &FieldTable,
    ) -> Result<BindingSpec, AmqpError> {
        let name = one_line(&self.queue_name(queue.as_str())?);
        let key = if queue.is_empty() && key.is_empty() { name.clone() } else { key.into() };
        let (source, destination) = (one_line(exchange.as_str()), Resource::Queue(name));
        Ok(BindingSpec { source, destination, key, arguments: table(arguments) })
    }
}

async fn declare_queue(client: Client, request: queue::Declare) -> Result<Done, AmqpError> {
    let queue::Declare { queue, passive, durable, exclusive, auto_delete, nowait, arguments } = request;
    let name = one_line(queue.as_str());
    let (name, counts) = if passive {
        let counts = client.inspect_queue(&name).await?;
        (name, counts)
    } else {
        client.declare_queue(QueueSpec { name, durable, exclusive, auto_delete, arguments: table(&arguments) }).await?
    };
    Ok(Done::QueueDeclared { name, counts, nowait })
}

/// RabbitMQ drops line breaks from the names that are declared, bound and deleted, though not from any others.
fn one_line(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}

/// `amq-protocol` has bounded the nesting.
pub(in crate::frontend::amqp091) fn table(fields: &FieldTable) -> Table {
    fields.into_iter().map(|(name, field)| (name.to_string(), value(field))).collect()
}

fn value(field: &AMQPValue) -> Value {
    match field {
        &AMQPValue::Boolean(flag) => flag.into(),
        &AMQPValue::ShortShortInt(number) => Value::Int(number.into()),
        &AMQPValue::ShortShortUInt(number) => Value::Int(number.into()),
        &AMQPValue::ShortInt(number) => Value::Int(number.into()),
        &AMQPValue::ShortUInt(number) => Value::Int(number.into()),
        &AMQPValue::LongInt(number) => Value::Int(number.into()),
        &AMQPValue::LongUInt(number) => Value::Int(number.into()),
        &AMQPValue::LongLongInt(number) => Value::Int(number),
        &AMQPValue::Float(number) => f64::from(number).into(),
        &AMQPValue::Double(number) => number.into(),
        &AMQPValue::Timestamp(seconds) => Value::Timestamp(seconds),
        AMQPValue::DecimalValue(decimal) => Value::Decimal { scale: decimal.scale, digits: decimal.value },
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => Value::Text(text.as_bytes().to_vec()),
        AMQPValue::ByteArray(bytes) => Value::Binary(bytes.as_slice().to_vec()),
        AMQPValue::FieldArray(values) => Value::Array(values.into_iter().map(value).collect()),
        AMQPValue::FieldTable(fields) => Value::Table(table(fields)),
        AMQPValue::Void => Value::Void,
    }
}
