//! The events of changes to the catalog.

use warren_machine::catalog::{
    Binding, Catalog, Command, LimitScope, Policy, QueueRecord, QueueType, Resource, Tier, UserUpdate, VhostUpdate,
};
use warren_machine::{Table, Value};

use super::BrokerEvent;

/// What to announce if `command` succeeds. `before` is the catalog without it. A command that is in effect already has
/// no events.
pub(in crate::broker) fn events_of(command: &Command, before: &Catalog) -> Vec<BrokerEvent> {
    match command {
        Command::Batch(commands) => commands.iter().flat_map(|command| events_of(command, before)).collect(),
        _ if matches!(before.preview(command), Some(Ok(_))) => Vec::new(),
        Command::Disconnect(owner) => {
            before.queues_of(*owner).filter_map(|id| before.queue_by_id(id)).map(BrokerEvent::queue_deleted).collect()
        }
        Command::PutUser(update) => of_user(update, before),
        other => {
            of_topology(other).or_else(|| of_access(other, before)).or_else(|| of_settings(other)).into_iter().collect()
        }
    }
}

impl BrokerEvent {
    pub(in crate::broker) fn queue_deleted(queue: &QueueRecord) -> Self {
        Self::about("queue.deleted", &queue.vhost, &queue.name).with("type", type_name(&queue.arguments))
    }
}

/// A queue's deletion is left out. Several parties may ask for it at once, and only they know who caused it.
fn of_topology(command: &Command) -> Option<BrokerEvent> {
    Some(match command {
        Command::DeclareQueue(queue) => BrokerEvent::about("queue.created", &queue.vhost, &queue.name)
            .with("type", type_name(&queue.arguments))
            .with("durable", queue.durable)
            .with("auto_delete", queue.auto_delete)
            .with("exclusive", queue.home.owner().is_some())
            .with_unlogged("arguments", Value::Table(queue.arguments.clone())),
        Command::DeclareExchange(exchange) => BrokerEvent::about("exchange.created", &exchange.vhost, &exchange.name)
            .with("type", exchange.type_name())
            .with("durable", exchange.durable)
            .with("auto_delete", exchange.auto_delete)
            .with("internal", exchange.internal)
            .with_unlogged("arguments", Value::Table(exchange.arguments.clone())),
        Command::DeleteExchange { vhost, name, .. } => BrokerEvent::about("exchange.deleted", vhost, name),
        Command::Bind { binding, .. } => of_binding("binding.created", binding),
        Command::Unbind { binding, .. } => of_binding("binding.deleted", binding),
        _ => return None,
    })
}

fn of_binding(key: &'static str, binding: &Binding) -> BrokerEvent {
    let (kind, name) = match &binding.destination {
        Resource::Queue(name) => ("queue", name),
        Resource::Exchange(name) => ("exchange", name),
    };
    BrokerEvent::new(key)
        .with("vhost", binding.vhost.as_str())
        .with("source_name", binding.source.as_str())
        .with_unlogged("source_kind", "exchange")
        .with("destination_name", name.as_str())
        .with("destination_kind", kind)
        .with("routing_key", Value::Text(binding.key.clone()))
        .with_unlogged("arguments", Value::Table(binding.arguments.clone()))
}

fn of_user(UserUpdate { name, password, tags }: &UserUpdate, before: &Catalog) -> Vec<BrokerEvent> {
    let event = |key| BrokerEvent::new(key).with("name", name.as_str());
    let old = before.user(name);
    let mut events = Vec::new();
    match (old, password) {
        (None, _) => events.push(event("user.created")),
        (Some(old), Some(new)) if old.password != *new => {
            events.push(event(if new.is_some() { "user.password.changed" } else { "user.password.cleared" }));
        }
        _ => {}
    }
    if let Some(tags) = tags.as_ref().filter(|&tags| old.is_none_or(|old| old.tags != *tags)) {
        events.push(event("user.tags.set").with("tags", words(tags)));
    }
    events
}

fn of_access(command: &Command, before: &Catalog) -> Option<BrokerEvent> {
    let grant = |key, vhost: &str, user: &str| BrokerEvent::new(key).with("vhost", vhost).with("user", user);
    Some(match command {
        Command::PutVhost(update) => of_vhost(update, before),
        Command::DeleteVhost(name) => BrokerEvent::new("vhost.deleted").with("name", name.as_str()),
        Command::DeleteUser(name) => BrokerEvent::new("user.deleted").with("name", name.as_str()),
        Command::PutPermission(it) => grant("permission.created", &it.vhost, &it.user)
            .with("configure", it.configure.as_str())
            .with("write", it.write.as_str())
            .with("read", it.read.as_str()),
        Command::DeletePermission { user, vhost } => grant("permission.deleted", vhost, user),
        Command::PutTopicPermission(it) => grant("topic.permission.created", &it.vhost, &it.user)
            .with("exchange", it.exchange.as_str())
            .with("write", it.write.as_str())
            .with("read", it.read.as_str()),
        Command::DeleteTopicPermissions { user, vhost, exchange } => {
            let event = grant("topic.permission.deleted", vhost, user);
            exchange.iter().fold(event, |event, exchange| event.with("exchange", exchange.as_str()))
        }
        Command::SetLimit { holder, limit, value } => {
            let event = match (holder, value) {
                (LimitScope::Vhost(vhost), Some(_)) => BrokerEvent::about("vhost.limits.set", vhost, "limits"),
                (LimitScope::Vhost(vhost), None) => BrokerEvent::about("vhost.limits.cleared", vhost, "limits"),
                (LimitScope::User(user), _) => {
                    let key = if value.is_some() { "user.limits.set" } else { "user.limits.cleared" };
                    BrokerEvent::new(key).with("name", "limits").with("username", user.as_str())
                }
            };
            event.with(limit.name(), value.map_or(Value::Void, Value::Int))
        }
        _ => return None,
    })
}

fn of_vhost(update: &VhostUpdate, before: &Catalog) -> BrokerEvent {
    let key = if before.vhost(&update.name).is_ok() { "vhost.updated" } else { "vhost.created" };
    let fields = [
        ("description", update.description.as_deref().map(Value::from)),
        ("tags", update.tags.as_deref().map(words)),
        ("default_queue_type", update.default_queue_type.map(|it| it.name().into())),
        ("tracing", update.tracing.map(Value::from)),
        ("protected_from_deletion", update.protected.map(Value::from)),
    ];
    let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    given.fold(BrokerEvent::new(key).with("name", update.name.as_str()), |event, (name, value)| event.with(name, value))
}

fn of_settings(command: &Command) -> Option<BrokerEvent> {
    let global = |key, name: &str| BrokerEvent::new(key).with("component", "global").with("name", name);
    Some(match command {
        Command::PutPolicy(policy) => of_policy(policy),
        Command::DeletePolicy { vhost, tier: Tier::Regular, name } => BrokerEvent::about("policy.cleared", vhost, name),
        Command::DeletePolicy { vhost, name, .. } => BrokerEvent::about("operator.policy.cleared", vhost, name),
        Command::PutGlobalParameter(it) => global("parameter.set", &it.name),
        Command::DeleteGlobalParameter(name) => global("parameter.cleared", name),
        _ => return None,
    })
}

fn of_policy(policy: &Policy) -> BrokerEvent {
    let key = if policy.tier == Tier::Regular { "policy.set" } else { "operator.policy.set" };
    BrokerEvent::about(key, &policy.vhost, &policy.name)
        .with("pattern", policy.pattern.as_str())
        .with("apply-to", policy.apply_to.name())
        .with("priority", policy.priority)
        .with("definition", Value::Table(policy.definition.clone()))
}

fn type_name(arguments: &Table) -> &'static str {
    QueueType::of(arguments).long_name()
}

fn words(words: &[String]) -> Value {
    Value::Array(words.iter().map(|word| word.as_str().into()).collect())
}
