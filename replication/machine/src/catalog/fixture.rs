//! Short constructors of commands and records, for tests.

use super::{
    ApplyTo, Binding, Catalog, Command, DEFAULT_VHOST, ExchangeRecord, Home, Outcome, Owner, Pattern, Policy,
    QueueDeclaration, Resource, Tier, UserUpdate, VhostUpdate,
};
use crate::routing::{ExchangeKind, Routable, Routes};
use crate::{Boot, NodeId, Origin, Table, Value};

pub(crate) const CLIENT: Owner = owner(1, 1, 1);

pub(crate) const fn owner(node: u64, boot: u64, connection: u64) -> Owner {
    Owner { origin: Origin { node: NodeId(node), boot: Boot(boot) }, connection }
}

pub(crate) fn table(entries: &[(&str, Value)]) -> Table {
    entries.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect()
}

pub(crate) fn queue(name: &str) -> QueueDeclaration {
    QueueDeclaration {
        vhost: DEFAULT_VHOST.into(),
        name: name.into(),
        durable: true,
        auto_delete: false,
        arguments: Table::new(),
        settings: Box::default(),
        home: Home::Replicated(vec![NodeId(1)]),
    }
}

pub(crate) fn exchange(name: &str, kind: ExchangeKind) -> ExchangeRecord {
    ExchangeRecord {
        vhost: DEFAULT_VHOST.into(),
        name: name.into(),
        kind,
        delay: None,
        durable: true,
        auto_delete: false,
        internal: false,
        arguments: Table::new(),
    }
}

/// A destination whose name starts with `q` is a queue, and any other is an exchange.
pub(crate) fn binding(source: &str, destination: &str, key: &str) -> Binding {
    let resource = if destination.starts_with('q') { Resource::Queue } else { Resource::Exchange };
    Binding {
        vhost: DEFAULT_VHOST.into(),
        source: source.into(),
        destination: resource(destination.into()),
        key: key.into(),
        arguments: Table::new(),
    }
}

pub(crate) fn bind(binding: Binding) -> Command {
    Command::Bind { binding, by: CLIENT }
}

pub(crate) fn unbind(binding: Binding) -> Command {
    Command::Unbind { binding, by: CLIENT }
}

pub(crate) fn delete_exchange(name: &str, if_unused: bool) -> Command {
    Command::DeleteExchange { vhost: DEFAULT_VHOST.into(), name: name.into(), if_unused }
}

/// A message whose properties are its headers.
pub(crate) struct Sample<F> {
    pub(crate) headers: F,
    pub(crate) delayed: bool,
}

impl<F: Fn() -> Table> Routable for Sample<F> {
    fn is_delayed(&self) -> bool {
        self.delayed
    }

    fn headers(&self) -> Table {
        (self.headers)()
    }

    fn property(&self, name: &str) -> Option<Value> {
        self.headers().remove(name)
    }
}

impl Catalog {
    /// A bootstrapped catalog with the queues `q1`, `q2` and `q3`, whose ids are 1, 2 and 3.
    pub(crate) fn sample() -> Self {
        let mut catalog = Self::default();
        catalog.given([Command::NodeStarted(CLIENT.origin)]);
        catalog.given(["q1", "q2", "q3"].map(queue).map(Command::DeclareQueue));
        catalog
    }

    pub(crate) fn run(&mut self, command: Command) -> Outcome {
        self.apply(command, &mut Vec::new())
    }

    pub(crate) fn given(&mut self, commands: impl IntoIterator<Item = Command>) {
        for command in commands {
            self.run(command).unwrap();
        }
    }

    /// The names of the queues that a message reaches, with spaces between them.
    pub(crate) fn reached(&self, exchange: &str, keys: &[&str], headers: impl Fn() -> Table) -> String {
        self.reached_by(exchange, keys, &Sample { headers, delayed: false })
    }

    pub(crate) fn reached_by(&self, exchange: &str, keys: &[&str], message: &impl Routable) -> String {
        let mut routes = Routes::default();
        let ids = routes.find(self.vhost(DEFAULT_VHOST).unwrap(), exchange, keys, message);
        ids.iter().map(|id| self.queues[id].name.as_str()).collect::<Vec<_>>().join(" ")
    }
}

pub(crate) fn vhost(name: &str) -> VhostUpdate {
    VhostUpdate { name: name.into(), ..VhostUpdate::default() }
}

pub(crate) fn user(name: &str) -> UserUpdate {
    UserUpdate { name: name.into(), ..UserUpdate::default() }
}

pub(crate) fn policy(name: &str, pattern: &str, definition: &[(&str, Value)]) -> Policy {
    Policy {
        vhost: DEFAULT_VHOST.into(),
        tier: Tier::Regular,
        name: name.into(),
        pattern: Pattern::new(pattern).unwrap(),
        apply_to: ApplyTo::All,
        priority: 0,
        definition: table(definition),
    }
}

pub(crate) fn delete_policy(name: &str) -> Command {
    Command::DeletePolicy { vhost: DEFAULT_VHOST.into(), tier: Tier::Regular, name: name.into() }
}
