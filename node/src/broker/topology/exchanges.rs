//! Declaring, deleting and binding exchanges.

use warren_machine::catalog::{
    ALTERNATE_EXCHANGE, Binding, Command, DELAYED_TYPE, ExchangeRecord, RESERVED_PREFIX, Resource, Right,
};
use warren_machine::routing::{ExchangeKind, HASH_HEADER, HASH_PROPERTY};
use warren_machine::{Table, Value};

use super::Arguments;
use crate::broker::error_text::lossy;
use crate::broker::message::HASHABLE_PROPERTIES;
use crate::broker::{Broker, Client, Error, Subject};

/// Types that RabbitMQ or its common plugins have, and Warren lacks.
const UNSUPPORTED_TYPES: [&str; 5] =
    ["x-local-random", "x-message-deduplication", "x-modulus-hash", "x-random", "x-recent-history"];

/// An exchange that a client asks for.
#[derive(Clone, Debug)]
pub struct ExchangeSpec {
    /// The exchange's name.
    pub name: String,
    /// The name of the exchange's type.
    pub kind: String,
    /// It changes nothing, but a later declaration must say the same.
    pub durable: bool,
    /// Whether the exchange is deleted with its last binding.
    pub auto_delete: bool,
    /// Whether only other exchanges may send to it.
    pub internal: bool,
    /// All arguments, known or not.
    pub arguments: Table,
}

/// A binding that a client asks for, or wants removed.
#[derive(Clone, Debug)]
pub struct BindingSpec {
    /// The exchange that messages come from.
    pub source: String,
    /// Where the messages go.
    pub destination: Resource,
    /// What a direct or topic exchange matches.
    pub key: String,
    /// What a headers exchange matches.
    pub arguments: Table,
}

impl Broker {
    /// The catalog's record for a new exchange. This checks no permission.
    pub fn exchange_record(&self, vhost: &str, spec: ExchangeSpec) -> Result<ExchangeRecord, Error> {
        let ExchangeSpec { name, kind, durable, auto_delete, internal, arguments } = spec;
        let vhost = vhost.to_owned();
        let delay = (kind == DELAYED_TYPE).then(|| self.cluster.place_hidden());
        let kind = if delay.is_some() { delayed_kind(&arguments)? } else { kind_named(kind)? };
        if kind == ExchangeKind::ConsistentHash {
            let subject = Subject { vhost: vhost.clone(), resource: Resource::Exchange(name.clone()) };
            check_hashing(Arguments { table: &arguments, subject: &subject })?;
        }
        Ok(ExchangeRecord { vhost, name, kind, delay, durable, auto_delete, internal, arguments })
    }
}

impl Client {
    /// Creates an exchange, unless an equivalent one exists.
    pub async fn declare_exchange(&self, spec: ExchangeSpec) -> Result<(), Error> {
        let exchange = self.broker().exchange_record(self.vhost(), spec)?;
        if exchange.name.is_empty() {
            return Err(Error::DefaultExchange);
        }
        let resource = Resource::Exchange(exchange.name.clone());
        self.permit(Right::Configure, &resource).await?;
        self.permit_forwarding(&resource, exchange.arguments.get(ALTERNATE_EXCHANGE).and_then(Value::as_str)).await?;
        self.change(Command::DeclareExchange(exchange.clone())).await?;
        // After a node has crashed, a change waits for its lease. The exclusive queues of that node end meanwhile, and
        // can take along the auto-delete exchange that their reconnected owner has just declared again.
        if exchange.auto_delete && self.check_exchange(&exchange.name).await.is_err() {
            self.change(Command::DeclareExchange(exchange)).await?;
        }
        Ok(())
    }

    /// Fails unless the exchange exists.
    pub async fn check_exchange(&self, name: &str) -> Result<(), Error> {
        if name.is_empty() {
            return Err(Error::DefaultExchange);
        }
        self.look_up(|catalog| catalog.vhost(self.vhost())?.exchange(name).map(drop)).await
    }

    /// Deletes an exchange, if it exists, with the bindings from and to it.
    pub async fn delete_exchange(&self, name: String, if_unused: bool) -> Result<(), Error> {
        // The catalog refuses to delete these, whoever asks.
        if !name.is_empty() && !name.starts_with(RESERVED_PREFIX) {
            self.permit(Right::Configure, &Resource::Exchange(name.clone())).await?;
        }
        self.change(Command::DeleteExchange { vhost: self.vhost().to_owned(), name, if_unused }).await.map(drop)
    }

    /// Adds a binding. When this returns, every node routes by it.
    pub async fn bind(&self, spec: BindingSpec) -> Result<(), Error> {
        self.change(Command::Bind { binding: self.binding(spec).await?, by: self.owner() }).await.map(drop)
    }

    /// Removes a binding, if it exists.
    pub async fn unbind(&self, spec: BindingSpec) -> Result<(), Error> {
        self.change(Command::Unbind { binding: self.binding(spec).await?, by: self.owner() }).await.map(drop)
    }

    /// The binding, if the client may add and remove it.
    async fn binding(&self, spec: BindingSpec) -> Result<Binding, Error> {
        let BindingSpec { source, destination, key, arguments } = spec;
        let binding = Binding { vhost: self.vhost().to_owned(), source, destination, key: key.into_bytes(), arguments };
        self.authorizer().check_binding(&self.broker().snapshot().await?, &binding)?;
        Ok(binding)
    }
}

fn kind_named(name: String) -> Result<ExchangeKind, Error> {
    match ExchangeKind::from_name(&name) {
        Some(kind) => Ok(kind),
        None if UNSUPPORTED_TYPES.contains(&name.as_str()) => {
            Err(Error::Unsupported(format!("exchange type '{name}'")))
        }
        None => Err(Error::UnknownExchangeType(name)),
    }
}

/// How a delayed exchange routes the messages whose delay is over.
fn delayed_kind(arguments: &Table) -> Result<ExchangeKind, Error> {
    match arguments.get("x-delayed-type").and_then(Value::as_str) {
        Some(DELAYED_TYPE) => Err(Error::DelayedTwice),
        name => name.and_then(ExchangeKind::from_name).ok_or(Error::InvalidDelayedType),
    }
}

fn check_hashing(arguments: Arguments<'_>) -> Result<(), Error> {
    match (arguments.short_text(HASH_HEADER)?, arguments.short_text(HASH_PROPERTY)?.map(lossy)) {
        (Some(_), Some(_)) => Err(Error::TwoThingsToHash),
        (_, Some(name)) if !HASHABLE_PROPERTIES.contains(&name.as_str()) => Err(Error::UnhashableProperty(name)),
        _ => Ok(()),
    }
}
