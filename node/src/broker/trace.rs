//! The firehose: while a virtual host is traced, a copy of each publish and each delivery goes to its trace exchange.
//!
//! Tracing holds up no client and fails none. A copy that its queue has no room for just now is dropped and counted.

use tokio::sync::mpsc;
use warren_machine::catalog::{Catalog, Role};
use warren_machine::routing::Routes;
use warren_machine::{QueueId, Table, Value};
use warren_proto::amqp091;
use warren_replication::Delivery;

use super::connection::batcher::copy_bytes;
use super::connection::tap::{is_a_tap, is_tapped};
use super::message::envelope::Past;
use super::routing::RoutableMessage;
use super::{Client, Envelope, Error, Message, Router, encode_properties};

const EXCHANGE: &str = "amq.rabbitmq.trace";
const KEY_BYTES_MAX: usize = u8::MAX as usize;
/// A wider fan-out would not fit into a header.
const ROUTED_QUEUES_MAX: usize = 256;

/// The way by which a message came or went.
#[derive(Clone, Copy)]
pub struct Via<'a> {
    /// What operators know the connection by.
    pub connection: &'a str,
    /// The number of its channel.
    pub channel: u16,
}

impl Via<'_> {
    /// For a client that keeps no connection.
    pub(super) const ERRAND: Self = Self { connection: "", channel: 0 };
}

impl Client {
    /// Whether its virtual host is traced or tapped. Ask once for each batch.
    pub fn is_traced(&self, catalog: &Catalog) -> bool {
        catalog.vhost(self.vhost()).is_ok_and(|vhost| vhost.record().tracing || is_tapped(vhost))
    }

    /// Traces a message that has been routed by `catalog`.
    pub fn trace_publish(&self, catalog: &Catalog, via: Via<'_>, message: &Message) {
        self.count_failure(Router { client: self, catalog }.trace_publish(via, message));
    }

    /// Traces a delivery or a get.
    pub fn trace_delivery(&self, catalog: &Catalog, via: Via<'_>, queue: QueueId, delivery: &Delivery) {
        self.count_failure(Router { client: self, catalog }.trace_delivery(via, queue, delivery));
    }

    fn count_failure(&self, traced: Result<(), Error>) {
        if let Err(error) = traced {
            tracing::debug!(%error, "a message cannot be traced");
            self.broker().observer().traces_dropped().inc();
        }
    }
}

impl Router<'_> {
    fn trace_publish(self, via: Via<'_>, message: &Message) -> Result<(), Error> {
        let (original, mut routes) = (Envelope::open(&message.bytes)?, Routes::default());
        let queues = self.route(&mut routes, message)?.queues.iter().filter_map(|&id| self.catalog.queue_by_id(id));
        let names = queues.filter(|queue| queue.role == Role::Named).map(|queue| queue.name.as_str().into());
        let detail = ("routed_queues", Value::Array(names.take(ROUTED_QUEUES_MAX).collect()));
        self.send_copy(&format!("publish.{}", String::from_utf8_lossy(original.exchange)), via, original, detail)
    }

    fn trace_delivery(self, via: Via<'_>, queue: QueueId, delivery: &Delivery) -> Result<(), Error> {
        let original = Envelope::open(&delivery.bytes)?;
        let (Some(queue), false) = (self.catalog.queue_by_id(queue), is_a_copy(&original)?) else { return Ok(()) };
        let redelivered = ("redelivered", i64::from(delivery.returns.is_flagged()).into());
        self.send_copy(&format!("deliver.{}", queue.name), via, original, redelivered)
    }

    fn send_copy(self, key: &str, via: Via<'_>, original: Envelope<'_>, detail: (&str, Value)) -> Result<(), Error> {
        let (client, broker) = (self.client, self.client.broker());
        let Ok(vhost) = self.catalog.vhost(client.vhost()) else { return Ok(()) };
        if !vhost.has_bindings_from(EXCHANGE) {
            return Ok(());
        }
        let text = |bytes: &[u8]| Value::Text(bytes.to_vec());
        let headers = [
            ("exchange_name", text(original.exchange)),
            ("routing_keys", Value::Array(original.routing_keys().iter().map(|key| text(key)).collect())),
            ("properties", Value::Table(original.property_table()?)),
            ("node", broker.observer().node_name().into()),
            ("vhost", client.vhost().into()),
            ("connection", via.connection.into()),
            ("channel", i64::from(via.channel).into()),
            ("user", client.user().name().into()),
            detail,
        ];
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let copy = Envelope {
            exchange: EXCHANGE.as_bytes(),
            routing_key: &key.as_bytes()[..key.floor_char_boundary(KEY_BYTES_MAX)],
            properties: &encode_properties(&Table::from([("headers".to_owned(), Value::Table(headers))]))?,
            body: original.body,
            other_keys: &[],
            past: Past::Published,
        };
        let (copy, (nobody, _)) = (copy.to_message()?, mpsc::unbounded_channel());
        let is_entitled = |&&id: &&QueueId| {
            vhost.record().tracing || self.catalog.queue_by_id(id).is_some_and(|queue| is_a_tap(&queue.name))
        };
        for &id in
            RoutableMessage::open(&copy)?.route(&mut Routes::default(), vhost, EXCHANGE).iter().filter(is_entitled)
        {
            let queue = self.open(id);
            if queue.has_room()
                && broker.alarm().is_none()
                && let Some(reservation) = queue.try_reserve(copy_bytes(&copy))
            {
                queue.publish(vec![copy.clone()], reservation, &nobody, 0);
            } else {
                broker.observer().traces_dropped().inc();
            }
        }
        Ok(())
    }
}

/// Whether tracing has made it, even if it has died since. To trace its delivery would never end.
fn is_a_copy(message: &Envelope<'_>) -> Result<bool, Error> {
    let first_death = message.read_properties()?.headers.and_then(|headers| headers.get("x-first-death-exchange"));
    let first_exchange = first_death.filter(|_| message.past == Past::Died).and_then(amqp091::Value::as_text);
    Ok(first_exchange.unwrap_or(message.exchange) == EXCHANGE.as_bytes())
}
