//! The JSON bodies that create or change an object. The object's names come from the request's path, or from other
//! fields of an item in a definitions file.
//!
//! Unknown fields are ignored, so that the output of [`show`](super::show) can be sent back. A field that asks for
//! something is honoured or refused.

use std::collections::BTreeMap;
use std::mem;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use warren_machine::catalog::{
    self, ApplyTo, Command, GlobalParameter, Limit, LimitScope, PasswordHash, Pattern, PatternError, QUEUE_TYPE,
    QueueType, Resource, Tier, UserUpdate, VhostUpdate,
};

use super::lenient::{Nested, Secret, Tags};
use super::{Arguments, Flag, Whole};
use crate::broker::{BindingSpec, Broker, Error, ExchangeSpec, QueueSpec};

/// The component of the runtime parameters that are operator policies.
pub const OPERATOR_POLICY: &str = "operator_policy";
/// The component of the runtime parameter that holds a virtual host's limits.
pub const VHOST_LIMITS: &str = "vhost-limits";
/// The name of the parameter in [`VHOST_LIMITS`].
pub(super) const LIMITS: &str = "limits";
pub(super) const SHA_256: &str = "rabbit_password_hashing_sha256";

/// Reads a form out of JSON that is already parsed. An error names the field.
pub fn read<T: DeserializeOwned>(json: &Json) -> Result<T, Error> {
    expect_object(json)?;
    serde_path_to_error::deserialize(json).map_err(|error| Error::Unacceptable(error.to_string()))
}

/// Refuses any JSON but an object. serde would otherwise take a list as a form's fields in order.
pub fn expect_object(json: &Json) -> Result<(), Error> {
    if json.is_object() { Ok(()) } else { Err(Error::Unacceptable("expected an object".to_owned())) }
}

/// A user. With neither a password nor a hash, the user cannot log in by password.
#[derive(Deserialize)]
pub struct User {
    password: Option<Secret>,
    password_hash: Option<Secret>,
    hashing_algorithm: Option<String>,
    tags: Option<Tags>,
    #[serde(default)]
    limits: Arguments,
    /// By virtual host.
    permissions: Option<BTreeMap<String, Permission>>,
}

impl User {
    /// The commands that set the limits in the form. Other limits stay.
    pub fn take_limits(&mut self, name: &str) -> Result<Vec<Command>, Error> {
        set_limits(&LimitScope::User(name.to_owned()), mem::take(&mut self.limits))
    }

    /// The commands that grant the permissions in the form. Other permissions stay.
    pub fn take_permissions(&mut self, name: &str) -> Result<Vec<Command>, Error> {
        let permissions = self.permissions.take().unwrap_or_default();
        permissions.into_iter().map(|(vhost, permission)| permission.command(&vhost, name)).collect()
    }

    /// The command for the user of this name. An unchanged password keeps its hash, so that sending a form twice
    /// changes nothing.
    pub async fn command(self, broker: &Broker, name: &str) -> Result<Command, Error> {
        let given = |secret: Option<Secret>| secret.map(|it| it.0).filter(|text| !text.is_empty());
        let password = match (given(self.password), given(self.password_hash)) {
            (Some(_), Some(_)) => {
                return Err(Error::Unacceptable("both_password_and_password_hash_are_provided".into()));
            }
            (Some(password), None) => Some(match broker.read(|catalog| catalog.user(name)?.password.clone()).await? {
                Some(current) if broker.password_matches(&current, &password).await => current,
                _ => broker.hash_password(&password).await,
            }),
            (None, Some(hash)) => Some(decode_hash(&hash, self.hashing_algorithm)?),
            (None, None) => None,
        };
        let tags = self.tags.map(|tags| tags.0);
        Ok(Command::PutUser(UserUpdate { name: name.to_owned(), password: Some(password), tags }))
    }
}

fn decode_hash(base64: &str, algorithm: Option<String>) -> Result<PasswordHash, Error> {
    /// Four bytes of salt and the digest.
    const MD5_BYTES: usize = 20;
    let hash = BASE64_STANDARD.decode(base64.trim());
    let hash = hash.map_err(|_| Error::Unacceptable("password_hash is not base64".to_owned()))?;
    // Before 3.6, RabbitMQ had only MD5, and did not name it.
    let unnamed = if hash.len() == MD5_BYTES { "rabbit_password_hashing_md5" } else { SHA_256 };
    Ok(PasswordHash { algorithm: algorithm.unwrap_or_else(|| unnamed.to_owned()), hash })
}

/// A virtual host. Fields that are left out keep their values.
#[derive(Default, Deserialize)]
pub struct Vhost {
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    tracing: Option<Flag>,
    protected_from_deletion: Option<Flag>,
    #[serde(default)]
    limits: Arguments,
    /// Definitions files nest the same fields here.
    metadata: Option<Box<Self>>,
}

impl Vhost {
    /// The commands that set the limits in the form. Other limits stay.
    pub fn take_limits(&mut self, name: &str) -> Result<Vec<Command>, Error> {
        let mut commands = self.metadata.as_mut().map_or(Ok(Vec::new()), |metadata| metadata.take_limits(name))?;
        commands.extend(set_limits(&LimitScope::Vhost(name.to_owned()), mem::take(&mut self.limits))?);
        Ok(commands)
    }

    /// The command for the virtual host of this name.
    pub fn command(self, name: &str) -> Result<Command, Error> {
        let metadata = self.metadata.unwrap_or_default();
        let default_queue_type = match self.default_queue_type.or(metadata.default_queue_type).as_deref() {
            None | Some("" | "undefined") => None,
            Some(other) => Some(QueueType::from_any_name(other).ok_or_else(|| {
                Error::Unacceptable(format!("default_queue_type must be 'classic' or 'quorum', not '{other}'"))
            })?),
        };
        Ok(Command::PutVhost(VhostUpdate {
            name: name.to_owned(),
            description: self.description.or(metadata.description),
            tags: self.tags.or(metadata.tags).map(|tags| tags.0),
            default_queue_type,
            tracing: self.tracing.map(|flag| flag.0),
            protected: self.protected_from_deletion.or(metadata.protected_from_deletion).map(|flag| flag.0),
        }))
    }
}

/// The command that sets the limit of this name, or with `None` clears it.
pub fn limit(holder: LimitScope, name: &str, value: Option<i64>) -> Result<Command, Error> {
    let known = limits_of(&holder);
    match known.into_iter().find(|limit| limit.name() == name) {
        Some(limit) => Ok(Command::SetLimit { holder, limit, value }),
        None => Err(Error::invalid(format_args!("'{name}' is neither {} nor {}", known[0].name(), known[1].name()))),
    }
}

/// The command that replaces all limits by those in a JSON object.
pub fn limits(holder: &LimitScope, given: Json) -> Result<Command, Error> {
    let given: Arguments = given.try_into().map_err(|why| Error::invalid(format_args!("limits: {why}")))?;
    let left_out: Vec<_> = limits_of(holder).into_iter().filter(|limit| !given.0.contains_key(limit.name())).collect();
    let mut commands = set_limits(holder, given)?;
    commands.extend(left_out.into_iter().map(|limit| Command::SetLimit { holder: holder.clone(), limit, value: None }));
    Ok(Command::Batch(commands))
}

fn set_limits(holder: &LimitScope, given: Arguments) -> Result<Vec<Command>, Error> {
    let set = |(name, value): (String, _)| match value {
        warren_machine::Value::Int(value) => limit(holder.clone(), &name, Some(value)),
        _ => Err(Error::invalid(format_args!("{name} should be a whole number"))),
    };
    given.with_whole_numbers().into_iter().map(set).collect()
}

fn limits_of(holder: &LimitScope) -> [Limit; 2] {
    match holder {
        LimitScope::Vhost(_) => [Limit::Connections, Limit::Queues],
        LimitScope::User(_) => [Limit::Connections, Limit::Channels],
    }
}

/// A permission.
#[derive(Deserialize)]
pub struct Permission {
    configure: String,
    write: String,
    read: String,
}

impl Permission {
    /// The command for this user in this virtual host.
    pub fn command(self, vhost: &str, user: &str) -> Result<Command, Error> {
        Ok(Command::PutPermission(catalog::Permission {
            user: user.to_owned(),
            vhost: vhost.to_owned(),
            configure: pattern("configure", Pattern::new(&self.configure))?,
            write: pattern("write", Pattern::new(&self.write))?,
            read: pattern("read", Pattern::new(&self.read))?,
        }))
    }
}

/// A topic permission.
#[derive(Deserialize)]
pub struct TopicPermission {
    exchange: String,
    write: String,
    read: String,
}

impl TopicPermission {
    /// The command for this user in this virtual host.
    pub fn command(self, vhost: &str, user: &str) -> Result<Command, Error> {
        Ok(Command::PutTopicPermission(catalog::TopicPermission {
            user: user.to_owned(),
            vhost: vhost.to_owned(),
            exchange: self.exchange,
            write: pattern("write", catalog::TopicPermission::pattern(&self.write, user, vhost))?,
            read: pattern("read", catalog::TopicPermission::pattern(&self.read, user, vhost))?,
        }))
    }
}

fn pattern(field: &str, checked: Result<Pattern, PatternError>) -> Result<Pattern, Error> {
    checked.map_err(|why| Error::invalid(format_args!("{field} should be regular expression but is invalid: {why}")))
}

/// A policy of either tier.
#[derive(Deserialize)]
pub struct Policy {
    pattern: String,
    definition: Arguments,
    #[serde(rename = "apply-to", alias = "apply_to")]
    apply_to: Option<String>,
    priority: Option<Whole>,
}

impl Policy {
    /// The command for the policy of this name.
    pub fn command(self, vhost: &str, tier: Tier, name: &str) -> Result<Command, Error> {
        let apply_to = self.apply_to.as_deref().unwrap_or(ApplyTo::All.name());
        let unknown = || {
            Error::invalid(format_args!(
                "apply-to '{apply_to}' unrecognised; should be one of: 'queues', 'classic_queues', 'quorum_queues', \
                 'streams', 'exchanges', or 'all'"
            ))
        };
        Ok(Command::PutPolicy(catalog::Policy {
            vhost: vhost.to_owned(),
            tier,
            name: name.to_owned(),
            pattern: pattern("pattern", Pattern::new(&self.pattern))?,
            apply_to: ApplyTo::from_name(apply_to).ok_or_else(unknown)?,
            priority: self.priority.unwrap_or_default().0,
            definition: self.definition.with_whole_numbers(),
        }))
    }
}

/// A runtime parameter or a global one.
#[derive(Deserialize)]
pub struct Parameter {
    value: Json,
}

impl Parameter {
    /// The command for a runtime parameter.
    pub fn command(self, component: &str, vhost: &str, name: &str) -> Result<Command, Error> {
        match (component, name) {
            (OPERATOR_POLICY, _) => read::<Policy>(&self.value)?.command(vhost, Tier::Operator, name),
            (VHOST_LIMITS, LIMITS) => limits(&LimitScope::Vhost(vhost.to_owned()), self.value),
            (VHOST_LIMITS, _) => Err(Error::invalid(format_args!("{VHOST_LIMITS} has only the parameter '{LIMITS}'"))),
            _ => Err(Error::Unsupported(format!("component '{component}'"))),
        }
    }

    /// The command that removes a runtime parameter.
    pub fn removal(component: &str, vhost: &str, name: &str) -> Result<Command, Error> {
        match component {
            OPERATOR_POLICY => {
                Ok(Command::DeletePolicy { vhost: vhost.to_owned(), tier: Tier::Operator, name: name.to_owned() })
            }
            _ => Self { value: Json::Null }.command(component, vhost, name),
        }
    }

    /// The command for a global parameter.
    pub fn global(self, name: &str) -> Result<Command, Error> {
        let Nested(value) = self.value.try_into().map_err(|why| Error::invalid(format_args!("value: {why}")))?;
        Ok(Command::PutGlobalParameter(GlobalParameter { name: name.to_owned(), value }))
    }
}

/// A queue.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Queue {
    durable: Flag,
    auto_delete: Flag,
    exclusive: Flag,
    arguments: Arguments,
    /// Some versions of RabbitMQ give the type here, and not among the arguments.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// The name of the node that should lead a new queue.
    pub node: Option<String>,
}

impl Queue {
    /// The declaration of the queue of this name.
    pub fn spec(self, name: &str) -> Result<QueueSpec, Error> {
        if self.exclusive.0 {
            return Err(Error::Unacceptable("only a connection can declare an exclusive queue".to_owned()));
        }
        let mut arguments = self.arguments.with_whole_numbers();
        arguments.retain(|name, value| name != QUEUE_TYPE || value.as_str() != Some("undefined"));
        if let Some(kind) = self.kind.filter(|kind| !["", "undefined"].contains(&kind.as_str())) {
            let known = QueueType::from_any_name(&kind);
            let name = known.map_or(kind.as_str(), |known| known.name());
            let given = arguments.entry(QUEUE_TYPE.to_owned()).or_insert_with(|| name.into());
            if given.as_str().and_then(QueueType::from_any_name) != known {
                return Err(Error::Unacceptable(format!("the type '{kind}' contradicts the argument {QUEUE_TYPE}")));
            }
        }
        let name = name.to_owned();
        Ok(QueueSpec { name, durable: self.durable.0, exclusive: false, auto_delete: self.auto_delete.0, arguments })
    }
}

/// An exchange.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Exchange {
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Flag,
    auto_delete: Flag,
    internal: Flag,
    arguments: Arguments,
}

impl Exchange {
    /// The declaration of the exchange of this name.
    pub fn spec(self, name: &str) -> ExchangeSpec {
        ExchangeSpec {
            name: name.to_owned(),
            kind: self.kind.unwrap_or_else(|| "direct".to_owned()),
            durable: self.durable.0,
            auto_delete: self.auto_delete.0,
            internal: self.internal.0,
            arguments: self.arguments.0,
        }
    }
}

/// A binding.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Binding {
    routing_key: Option<String>,
    arguments: Arguments,
}

impl Binding {
    /// The binding between these two ends.
    pub fn spec(self, source: &str, destination: Resource) -> BindingSpec {
        let key = self.routing_key.unwrap_or_default();
        BindingSpec { source: source.to_owned(), destination, key, arguments: self.arguments.0 }
    }
}
