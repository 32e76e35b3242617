//! Whether a redeclare agrees with the queue or exchange that exists. Fields are compared in RabbitMQ's order, so that
//! the same difference is reported.

use super::{
    ALTERNATE_EXCHANGE, Difference, ExchangeRecord, QUEUE_TYPE, QueueDeclaration, QueueRecord, QueueType, Refusal,
    Resource,
};
use crate::{Table, Value};

/// The queue arguments on which a redeclare must agree, besides the type. Any other may differ.
const QUEUE_ARGUMENTS: [&str; 22] = [
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-queue-mode",
    "x-queue-version",
    "x-single-active-consumer",
    "x-delivery-limit",
    "x-quorum-initial-group-size",
    "x-queue-leader-locator",
    "x-delayed-retry-type",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
    "x-delayed-retry-multiplier",
    "x-message-deduplication",
    "x-cache-size",
    "x-cache-ttl",
];

/// A declaration that names no type also agrees with the `default_type` of its virtual host.
pub(super) fn of_queue(
    received: &QueueDeclaration,
    default_type: Option<QueueType>,
    current: &QueueRecord,
) -> Result<(), Refusal> {
    if received.home.owner() != current.home.owner() {
        return Err(Refusal::Locked { queue: current.name.clone() });
    }
    let compare = Comparison(Resource::Queue(current.name.clone()));
    // Durability means nothing for an exclusive queue, which ends with its connection.
    if current.home.owner().is_none() {
        compare.field("durable", received.durable, current.durable)?;
    }
    compare.field("auto_delete", received.auto_delete, current.auto_delete)?;
    for name in QUEUE_ARGUMENTS {
        compare.argument(name, &received.arguments, &current.arguments)?;
    }
    let by_default = default_type.filter(|&it| it == current.queue_type());
    compare.field(
        QUEUE_TYPE,
        by_default.unwrap_or(QueueType::of(&received.arguments)).name(),
        current.queue_type().name(),
    )
}

pub(super) fn of_exchange(received: &ExchangeRecord, current: &ExchangeRecord) -> Result<(), Refusal> {
    let compare = Comparison(Resource::Exchange(current.name.clone()));
    compare.field("type", received.type_name(), current.type_name())?;
    compare.field("durable", received.durable, current.durable)?;
    compare.field("auto_delete", received.auto_delete, current.auto_delete)?;
    compare.field("internal", received.internal, current.internal)?;
    compare.argument(ALTERNATE_EXCHANGE, &received.arguments, &current.arguments)
}

struct Comparison(Resource);

impl Comparison {
    fn field<T: Into<Value>>(&self, name: &str, received: T, current: T) -> Result<(), Refusal> {
        self.values(name, Some(&received.into()), Some(&current.into()))
    }

    fn argument(&self, name: &str, received: &Table, current: &Table) -> Result<(), Refusal> {
        self.values(name, received.get(name), current.get(name))
    }

    fn values(&self, name: &str, received: Option<&Value>, current: Option<&Value>) -> Result<(), Refusal> {
        if received == current {
            return Ok(());
        }
        Err(Refusal::Inequivalent(Box::new(Difference {
            resource: self.0.clone(),
            field: name.to_owned(),
            received: received.cloned(),
            current: current.cloned(),
        })))
    }
}
