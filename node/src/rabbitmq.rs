//! What Warren tells tools that take it for RabbitMQ.

/// The release whose API and definitions these are. Tools choose their requests by it.
pub(crate) const VERSION: &str = "4.2.0";

/// The plugins whose work is built in.
pub(crate) const PLUGINS: [&str; 7] = [
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_management",
    "rabbitmq_management_agent",
    "rabbitmq_prometheus",
    "rabbitmq_web_dispatch",
];
