//! Events: who did what. Each is logged, and published to the event exchange with RabbitMQ's key and headers.
//!
//! `commands` has the events of changes to the catalog, `clients` those of connections, channels and consumers, and
//! `cluster` those that no user causes.

mod clients;
mod cluster;
mod commands;

use std::fmt::{self, Display};

use itertools::Itertools;
use warren_machine::catalog::{Catalog, DEFAULT_VHOST, EVENT_EXCHANGE, Vhost};
use warren_machine::routing::RoutingStep;
use warren_machine::{Table, Value};

pub(super) use self::commands::events_of;
use super::error_text::{lossy, text};
use super::message::message_from_table;
use super::routing::steps_of;
use super::{Address, Broker, Error};

/// The user of an event that no user has caused.
pub const SYSTEM_USER: &str = "(warren)";

const PERSISTENT: i64 = 2;

/// Something that has happened, in the terms of RabbitMQ's event exchange.
#[derive(Clone, Debug)]
pub struct BrokerEvent {
    /// The routing key, such as `queue.deleted`.
    key: &'static str,
    headers: Table,
    /// Further headers, which are too long for the log or may hold a secret.
    unlogged: Table,
    /// Whether it is so common that it is logged only at the level `debug`.
    is_routine: bool,
}

impl BrokerEvent {
    pub(super) fn new(key: &'static str) -> Self {
        Self { key, headers: Table::new(), unlogged: Table::new(), is_routine: false }
    }

    /// An event about something that has a name within a virtual host.
    pub fn about(key: &'static str, vhost: &str, name: &str) -> Self {
        Self::new(key).with("vhost", vhost).with("name", name)
    }

    /// Adds a header.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.headers.insert(name.to_owned(), value.into());
        self
    }

    fn with_unlogged(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.unlogged.insert(name.to_owned(), value.into());
        self
    }

    fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }

    fn log(&self, user: &str) {
        let event = self.key;
        let [vhost, name] = ["vhost", "name"].map(|header| self.headers.get(header).and_then(Value::as_str));
        let others = self.headers.iter().filter(|(header, _)| !["vhost", "name"].contains(&header.as_str()));
        let details = || {
            let details = others.clone().map(|(header, value)| format!("{header}={}", Quoted(value))).join(" ");
            if details.is_empty() { None } else { Some(tracing::field::display(details)) }
        };
        if self.is_routine {
            tracing::debug!(event, user, vhost, name, details = details());
        } else {
            tracing::info!(event, user, vhost, name, details = details());
        }
    }
}

/// A value in a log line. Text is in quotes, so that it cannot pass for another field.
struct Quoted<'a>(&'a Value);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Text(bytes) | Value::Binary(bytes) => write!(f, "{:?}", lossy(bytes)),
            Value::Array(values) => write!(f, "[{}]", values.iter().map(Quoted).format(",")),
            Value::Table(table) => {
                let fields = table.iter().map(|(name, value)| format!("{name:?}:{}", Quoted(value)));
                write!(f, "{{{}}}", fields.format(","))
            }
            other => f.write_str(&text(other)),
        }
    }
}

impl Broker {
    /// Logs and publishes what `user` has done. It never waits, so an event that a queue has no room for is dropped.
    /// The caller must not hold the catalog.
    pub fn announce(&self, user: &str, event: BrokerEvent) {
        event.log(user);
        let key = event.key;
        if let Err(error) = self.publish_event(&self.cluster.last_known_catalog(), user, event) {
            tracing::warn!(key, %error, "an event cannot be published");
        }
    }

    /// Whether an event that is logged only at the level `debug` would reach anybody.
    pub(super) fn wants_routine_events(&self) -> bool {
        tracing::enabled!(tracing::Level::DEBUG) || listening_vhost(&self.cluster.last_known_catalog()).is_some()
    }

    fn publish_event(&self, catalog: &Catalog, user: &str, event: BrokerEvent) -> Result<(), Error> {
        let Some(vhost) = listening_vhost(catalog) else { return Ok(()) };
        let publish =
            if event.key.starts_with("alarm.") { Self::publish_if_it_fits } else { Self::publish_without_waiting };
        let now = self.cluster.now().0;
        let event = event.with("user_who_performed_action", user).with("timestamp_in_ms", now.cast_signed());
        let properties = Table::from([
            ("headers".to_owned(), Value::Table(event.headers.into_iter().chain(event.unlogged).collect())),
            ("delivery_mode".to_owned(), PERSISTENT.into()),
            ("timestamp".to_owned(), Value::Timestamp(now / 1000)),
        ]);
        let address = Address { exchange: EVENT_EXCHANGE.as_bytes(), routing_key: event.key.as_bytes() };
        let message = message_from_table(address, &properties, &[])?;

        let steps = steps_of(vhost, EVENT_EXCHANGE, &message)?;
        // A policy can give the exchange an alternate, and its author may have no right to read events.
        if steps.iter().any(|step| matches!(step, (EVENT_EXCHANGE, RoutingStep::Alternate(_)))) {
            return Ok(());
        }
        let queues = steps.into_iter().filter_map(|(_, step)| match step {
            RoutingStep::Queue(id) => catalog.queue_by_id(id),
            _ => None,
        });
        for queue in queues.unique_by(|queue| queue.id) {
            if !publish(self, queue, &message) {
                tracing::warn!(
                    key = event.key,
                    queue = queue.name,
                    "an event is dropped, for an alarm or for want of room"
                );
            }
        }
        Ok(())
    }
}

/// The virtual host of the event exchange, if anything is bound to that.
fn listening_vhost(catalog: &Catalog) -> Option<&Vhost> {
    catalog.vhost(DEFAULT_VHOST).ok().filter(|vhost| vhost.has_bindings_from(EVENT_EXCHANGE))
}
