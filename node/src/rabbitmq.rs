//! What Warren reports to tools that expect RabbitMQ.

/// The RabbitMQ release whose API and definitions format Warren has. Tools choose their requests by this version.
pub(crate) const VERSION: &str = "4.2.0";

/// The RabbitMQ plugins whose features are built in.
pub(crate) const PLUGINS: [&str; 8] = [
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_event_exchange",
    "rabbitmq_management",
    "rabbitmq_management_agent",
    "rabbitmq_prometheus",
    "rabbitmq_web_dispatch",
];
