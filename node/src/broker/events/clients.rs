//! The events of connections, channels and consumers. Where RabbitMQ gives the id of a process, they give a name.

use warren_machine::Value;

use super::BrokerEvent;
use crate::observe::{ConsumerProfile, Registration};

impl BrokerEvent {
    pub(in crate::broker) fn login(has_succeeded: bool, user: &str) -> Self {
        let key = if has_succeeded { "user.authentication.success" } else { "user.authentication.failure" };
        // A failure has a log line of its own, with the reason.
        Self::new(key).with("name", user).with("connection_type", "network").routine()
    }

    pub(in crate::broker) fn connection_created(connection: &Registration, node: &str) -> Self {
        let profile = connection.profile();
        let event = Self::of_connection("connection.created", connection, node)
            .with("protocol", profile.protocol.as_str())
            .with_unlogged("type", "network")
            .with_unlogged("host", profile.local.ip().to_string().as_str())
            .with_unlogged("port", i64::from(profile.local.port()))
            .with_unlogged("peer_host", profile.peer.ip().to_string().as_str())
            .with_unlogged("peer_port", i64::from(profile.peer.port()))
            .with_unlogged("ssl", profile.tls.is_some())
            .with_unlogged("auth_mechanism", profile.mechanism.as_str())
            .with_unlogged("client_properties", Value::Table(profile.client_properties.clone()));
        match profile.client_properties.get("connection_name").and_then(Value::as_str) {
            Some(name) => event.with("user_provided_name", name),
            None => event,
        }
    }

    pub(in crate::broker) fn connection_closed(connection: &Registration, node: &str) -> Self {
        Self::of_connection("connection.closed", connection, node)
    }

    fn of_connection(key: &'static str, connection: &Registration, node: &str) -> Self {
        Self::about(key, &connection.profile().vhost, connection.name())
            .with_unlogged("pid", connection.name())
            .with_unlogged("user", connection.profile().user.as_str())
            .with_unlogged("node", node)
    }

    /// `key` is `channel.created` or `channel.closed`.
    pub(in crate::broker) fn of_channel(key: &'static str, connection: &Registration, number: u16) -> Self {
        let name = connection.channel_name(number);
        Self::about(key, &connection.profile().vhost, &name)
            .with_unlogged("pid", name.as_str())
            .with_unlogged("connection", connection.name())
            .with_unlogged("number", i64::from(number))
            .with_unlogged("user", connection.profile().user.as_str())
            .routine()
    }

    /// `key` is `consumer.created` or `consumer.deleted`.
    pub(in crate::broker) fn of_consumer(
        key: &'static str,
        connection: &Registration,
        consumer: &ConsumerProfile,
        queue: &str,
    ) -> Self {
        Self::new(key)
            .with("vhost", connection.profile().vhost.as_str())
            .with("queue", queue)
            .with("consumer_tag", consumer.tag.as_str())
            .with("channel", connection.channel_name(consumer.channel).as_str())
            .with("exclusive", consumer.exclusive)
            .with("ack_required", consumer.prefetch.is_some())
            .with("prefetch_count", i64::from(consumer.prefetch.unwrap_or_default()))
            .with_unlogged("arguments", Value::Table(consumer.arguments.clone()))
            .routine()
    }
}
