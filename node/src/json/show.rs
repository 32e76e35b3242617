//! Catalog records as JSON objects, in RabbitMQ's form. A route may add live fields to them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};
use warren_machine::catalog::{
    Binding, ExchangeRecord, GlobalParameter, Limits, Permission, Policy, QUEUE_TYPE, QueueRecord, Resource, Tier,
    TopicPermission, UserRecord, Vhost, VhostRecord,
};

use super::form::{LIMITS, OPERATOR_POLICY, SHA_256, VHOST_LIMITS};
use super::{table_to_json, to_json};

/// A user, with the hash of their password.
pub fn user(user: &UserRecord) -> Json {
    let password = user.password.as_ref();
    json!({
        "name": user.name,
        "password_hash": password.map(|it| BASE64_STANDARD.encode(&it.hash)).unwrap_or_default(),
        "hashing_algorithm": password.map_or(SHA_256, |it| &it.algorithm),
        "tags": user.tags,
        "limits": limits(&user.limits),
    })
}

/// A virtual host, without what is in it.
pub fn vhost(vhost: &VhostRecord) -> Json {
    let default_queue_type = vhost.default_queue_type.unwrap_or_default().name();
    let mut metadata =
        json!({ "description": vhost.description, "tags": vhost.tags, "default_queue_type": default_queue_type });
    if vhost.protected {
        metadata["protected_from_deletion"] = true.into();
    }
    json!({
        "name": vhost.name,
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": default_queue_type,
        "protected_from_deletion": vhost.protected,
        "tracing": vhost.tracing,
        "metadata": metadata,
    })
}

/// The limits of a user or a virtual host.
pub fn limits(limits: &Limits) -> Json {
    limits.iter().map(|(limit, value)| (limit.name(), value)).collect()
}

/// A permission.
pub fn permission(permission: &Permission) -> Json {
    let Permission { user, vhost, configure, write, read } = permission;
    json!({
        "user": user,
        "vhost": vhost,
        "configure": configure.as_str(),
        "write": write.as_str(),
        "read": read.as_str(),
    })
}

/// A topic permission.
pub fn topic_permission(permission: &TopicPermission) -> Json {
    let TopicPermission { user, vhost, exchange, write, read } = permission;
    json!({ "user": user, "vhost": vhost, "exchange": exchange, "write": write.as_str(), "read": read.as_str() })
}

/// A policy of either tier.
pub fn policy(policy: &Policy) -> Json {
    let mut shown = policy_fields(policy);
    shown["vhost"] = policy.vhost.as_str().into();
    shown["name"] = policy.name.as_str().into();
    shown
}

fn policy_fields(policy: &Policy) -> Json {
    json!({
        "pattern": policy.pattern.as_str(),
        "apply-to": policy.apply_to.name(),
        "definition": table_to_json(&policy.definition),
        "priority": policy.priority,
    })
}

/// A virtual host's runtime parameters, which are its limits and its operator policies in another form.
pub fn parameters(vhost: &Vhost) -> Vec<Json> {
    let set = Some(&vhost.record().limits).filter(|it| !it.is_empty()).map(|it| (VHOST_LIMITS, LIMITS, limits(it)));
    let policies = vhost.policies(Tier::Operator).map(|it| (OPERATOR_POLICY, it.name.as_str(), policy_fields(it)));
    let parameter = |(component, name, value)| json!({ "vhost": vhost.name(), "component": component, "name": name, "value": value });
    set.into_iter().chain(policies).map(parameter).collect()
}

/// A global parameter.
pub fn global_parameter(parameter: &GlobalParameter) -> Json {
    json!({ "name": parameter.name, "value": to_json(&parameter.value) })
}

/// A queue as it was declared. Its arguments always name its type, so that no default can change it on import.
pub fn queue(queue: &QueueRecord) -> Json {
    let mut arguments = table_to_json(&queue.arguments);
    arguments[QUEUE_TYPE] = queue.queue_type().name().into();
    json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": arguments,
    })
}

/// An exchange as it was declared.
pub fn exchange(exchange: &ExchangeRecord) -> Json {
    json!({
        "name": exchange.name,
        "vhost": exchange.vhost,
        "type": exchange.type_name(),
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": table_to_json(&exchange.arguments),
    })
}

/// A queue or an exchange, by its name alone.
pub fn resource(resource: &Resource) -> Json {
    match resource {
        Resource::Queue(name) => json!({ "kind": "queue", "name": name }),
        Resource::Exchange(name) => json!({ "kind": "exchange", "name": name }),
    }
}

/// A binding.
pub fn binding(binding: &Binding) -> Json {
    let (destination_type, destination) = match &binding.destination {
        Resource::Queue(name) => ("queue", name),
        Resource::Exchange(name) => ("exchange", name),
    };
    json!({
        "source": binding.source,
        "vhost": binding.vhost,
        "destination": destination,
        "destination_type": destination_type,
        "routing_key": String::from_utf8_lossy(&binding.key),
        "arguments": table_to_json(&binding.arguments),
    })
}
