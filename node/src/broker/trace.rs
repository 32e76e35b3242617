//! The firehose: while a virtual host is traced, a copy of each publish and each delivery goes to its trace exchange.
//!
//! Tracing holds up no client and fails none. A copy that its queue has no room for just now is dropped and counted.

use warren_machine::catalog::{Catalog, Role, TRACE_EXCHANGE, Vhost};
use warren_machine::routing::Routes;
use warren_machine::{QueueId, Table, Value};
use warren_replication::Delivery;

use super::message::message_from_table;
use super::routing::{RoutableMessage, Router};
use super::{Address, Client, Envelope, Error, Message};

/// How the name of a [`Tap`](super::Tap)'s queue begins. Such a queue gets copies even while tracing is off.
pub(super) const TAP_PREFIX: &str = "amq.tap-";

const KEY_BYTES_MAX: usize = u8::MAX as usize;
/// A wider fan-out would not fit into a header.
const ROUTED_QUEUES_MAX: usize = 256;

/// The connection and the channel by which a message came or went, as operators know them.
#[derive(Clone, Copy)]
pub(super) struct Via<'a> {
    pub(super) connection: &'a str,
    pub(super) channel: u16,
}

impl Client {
    /// Whether the client's virtual host is traced or tapped. Ask once for each batch.
    pub(super) fn is_traced(&self, catalog: &Catalog) -> bool {
        catalog.vhost(self.vhost()).is_ok_and(|vhost| vhost.record().tracing || is_tapped(vhost))
    }

    /// Traces a message that has been routed by `catalog`.
    pub(super) fn trace_publish(&self, catalog: &Catalog, via: Via<'_>, message: &Message) {
        self.count_failure(Router { client: self, catalog }.trace_publish(via, message));
    }

    /// Traces a delivery or a get.
    pub(super) fn trace_delivery(&self, catalog: &Catalog, via: Via<'_>, queue: QueueId, delivery: &Delivery) {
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
        let original = Envelope::open(&message.bytes)?;
        let mut routes = Routes::default();
        let queues = self.route(&mut routes, message)?.queues.iter().filter_map(|&id| self.catalog.queue_by_id(id));
        let names = queues.filter(|queue| queue.role == Role::Named).map(|queue| queue.name.as_str().into());
        let detail = ("routed_queues", Value::Array(names.take(ROUTED_QUEUES_MAX).collect()));
        self.send_copy(&format!("publish.{}", String::from_utf8_lossy(original.exchange)), via, original, detail)
    }

    fn trace_delivery(self, via: Via<'_>, queue: QueueId, delivery: &Delivery) -> Result<(), Error> {
        let original = Envelope::open(&delivery.bytes)?;
        // To trace the delivery of a copy, even of a dead-lettered one, would never end.
        if original.original_exchange()? == TRACE_EXCHANGE.as_bytes() {
            return Ok(());
        }
        let Some(queue) = self.catalog.queue_by_id(queue) else { return Ok(()) };
        let redelivered = ("redelivered", i64::from(delivery.returns.is_flagged()).into());
        self.send_copy(&format!("deliver.{}", queue.name), via, original, redelivered)
    }

    /// `detail` is the one header in which the copy of a publish differs from that of a delivery.
    fn send_copy(self, key: &str, via: Via<'_>, original: Envelope<'_>, detail: (&str, Value)) -> Result<(), Error> {
        let Ok(vhost) = self.catalog.vhost(self.client.vhost()) else { return Ok(()) };
        if !vhost.has_bindings_from(TRACE_EXCHANGE) {
            return Ok(());
        }
        let text = |bytes: &[u8]| Value::Text(bytes.to_vec());
        let headers = [
            ("exchange_name", text(original.exchange)),
            ("routing_keys", Value::Array(original.routing_keys().iter().map(|key| text(key)).collect())),
            ("properties", Value::Table(original.property_table()?)),
            ("node", self.client.broker().observer().node_name().into()),
            ("vhost", self.client.vhost().into()),
            ("connection", via.connection.into()),
            ("channel", i64::from(via.channel).into()),
            ("user", self.client.user().name().into()),
            detail,
        ];
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let properties = Table::from([("headers".to_owned(), Value::Table(headers))]);
        let routing_key = &key.as_bytes()[..key.floor_char_boundary(KEY_BYTES_MAX)];
        let address = Address { exchange: TRACE_EXCHANGE.as_bytes(), routing_key };
        let copy = message_from_table(address, &properties, original.body)?;

        let broker = self.client.broker();
        for &id in RoutableMessage::open(&copy)?.route(&mut Routes::default(), vhost, TRACE_EXCHANGE) {
            let Some(queue) = self.catalog.queue_by_id(id) else { continue };
            let is_tap = queue.name.starts_with(TAP_PREFIX);
            if (is_tap || vhost.record().tracing) && !broker.publish_without_waiting(queue, &copy) {
                broker.observer().traces_dropped().inc();
            }
        }
        Ok(())
    }
}

fn is_tapped(vhost: &Vhost) -> bool {
    vhost.is_bound_to_queue_with_prefix(TRACE_EXCHANGE, TAP_PREFIX)
}
