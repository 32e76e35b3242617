//! Declaring, deleting and binding exchanges.

use warren_machine::Table;
use warren_machine::catalog::{Binding, Command, ExchangeRecord, Resource};
use warren_machine::routing::ExchangeKind;

use super::{Client, Error};

/// Types that RabbitMQ or its common plugins have, and Warren lacks.
const UNSUPPORTED_TYPES: [&str; 7] = [
    "x-consistent-hash",
    "x-delayed-message",
    "x-local-random",
    "x-message-deduplication",
    "x-modulus-hash",
    "x-random",
    "x-recent-history",
];

/// An exchange that a client asks for.
#[derive(Clone, Debug)]
pub struct ExchangeSpec {
    /// Its name.
    pub name: String,
    /// The name of its type.
    pub kind: String,
    /// Remembered and compared.
    pub durable: bool,
    /// Whether it goes with its last binding.
    pub auto_delete: bool,
    /// Whether only other exchanges may send to it.
    pub internal: bool,
    /// All of them, known or not.
    pub arguments: Table,
}

/// A binding that a client asks for, or wants removed.
#[derive(Clone, Debug)]
pub struct BindingSpec {
    /// The exchange that messages come from.
    pub source: String,
    /// Where they go.
    pub destination: Resource,
    /// What a direct or topic exchange matches.
    pub key: String,
    /// What a headers exchange matches.
    pub arguments: Table,
}

impl Client {
    /// Creates an exchange, unless an equivalent one exists.
    pub async fn declare_exchange(&self, spec: ExchangeSpec) -> Result<(), Error> {
        let ExchangeSpec { name, kind, durable, auto_delete, internal, arguments } = spec;
        let kind = match ExchangeKind::from_name(&kind) {
            Some(kind) => kind,
            None if UNSUPPORTED_TYPES.contains(&kind.as_str()) => {
                return Err(Error::Unsupported(format!("exchange type '{kind}'")));
            }
            None => return Err(Error::UnknownExchangeType(kind)),
        };
        let vhost = self.vhost().to_owned();
        let exchange = ExchangeRecord { vhost, name, kind, delay: None, durable, auto_delete, internal, arguments };
        self.change(Command::DeclareExchange(exchange)).await.map(drop)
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
        self.change(Command::DeleteExchange { vhost: self.vhost().to_owned(), name, if_unused }).await.map(drop)
    }

    /// Adds a binding. When this returns, every node routes by it.
    pub async fn bind(&self, spec: BindingSpec) -> Result<(), Error> {
        self.change(Command::Bind { binding: self.binding(spec), by: self.owner() }).await.map(drop)
    }

    /// Removes a binding, if it exists.
    pub async fn unbind(&self, spec: BindingSpec) -> Result<(), Error> {
        self.change(Command::Unbind { binding: self.binding(spec), by: self.owner() }).await.map(drop)
    }

    fn binding(&self, spec: BindingSpec) -> Binding {
        let BindingSpec { source, destination, key, arguments } = spec;
        Binding { vhost: self.vhost().to_owned(), source, destination, key: key.into_bytes(), arguments }
    }
}
