//! One virtual host: its names, and its bindings indexed from both ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Binding, ExchangeRecord, QueueRecord, Refusal, Resource, Role};
use crate::QueueId;
use crate::routing::{Router, Target};

/// A namespace of exchanges and queues.
#[derive(Clone, Debug, Default)]
pub struct Vhost {
    pub(super) exchanges: BTreeMap<String, Exchange>,
    queues: BTreeMap<String, QueueId>,
    /// The hidden queue of each delayed exchange.
    delays: BTreeMap<String, QueueId>,
    /// Bindings by destination. No set is empty.
    inbound: BTreeMap<Resource, BTreeSet<Arc<Binding>>>,
}

/// An exchange with the bindings of which it is the source.
#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    pub(crate) record: ExchangeRecord,
    pub(crate) router: Router,
    pub(super) outbound: BTreeSet<Arc<Binding>>,
}

impl Exchange {
    pub(super) fn new(record: ExchangeRecord) -> Self {
        Self { router: Router::new(&record), record, outbound: BTreeSet::new() }
    }
}

impl Vhost {
    /// The exchange of this name.
    pub fn exchange(&self, name: &str) -> Result<&ExchangeRecord, Refusal> {
        let exchange = self.find_exchange(name).map(|exchange| &exchange.record);
        exchange.ok_or_else(|| Refusal::NotFound(Resource::Exchange(name.to_owned())))
    }

    /// The exchange of this name, if clients may publish to it.
    pub fn exchange_for_publishing(&self, name: &str) -> Result<&ExchangeRecord, Refusal> {
        match self.exchange(name)? {
            exchange if exchange.internal => Err(Refusal::InternalExchange { exchange: name.to_owned() }),
            exchange => Ok(exchange),
        }
    }

    /// The current declaration of the queue of this name.
    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.queues.get(name).copied()
    }

    /// The hidden queue of the delayed exchange of this name.
    pub fn delay_of(&self, exchange: &str) -> Option<QueueId> {
        self.delays.get(exchange).copied()
    }

    pub(super) fn names(&mut self, queue: &QueueRecord) -> Option<&mut BTreeMap<String, QueueId>> {
        match queue.role {
            _ if queue.draining => None,
            Role::Named => Some(&mut self.queues),
            Role::Delay => Some(&mut self.delays),
        }
    }

    pub(crate) fn find_exchange(&self, name: &str) -> Option<&Exchange> {
        self.exchanges.get(name)
    }

    pub(super) fn has_binding(&self, binding: &Binding) -> bool {
        self.exchanges.get(&binding.source).is_some_and(|source| source.outbound.contains(binding))
    }

    pub(super) fn bindings_to(&self, destination: &Resource) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        self.inbound.get(destination).into_iter().flatten()
    }

    pub(super) fn link(&mut self, binding: Arc<Binding>) {
        let (source, target) = self.ends(&binding);
        source.router.add(&binding, target);
        source.outbound.insert(Arc::clone(&binding));
        self.inbound.entry(binding.destination.clone()).or_default().insert(binding);
    }

    pub(super) fn unlink(&mut self, binding: &Binding) {
        let (source, target) = self.ends(binding);
        source.router.remove(binding, target);
        source.outbound.remove(binding);
        let inbound = self.inbound.get_mut(&binding.destination).expect("a binding is indexed from both ends");
        inbound.remove(binding);
        if inbound.is_empty() {
            self.inbound.remove(&binding.destination);
        }
    }

    fn ends(&mut self, binding: &Binding) -> (&mut Exchange, Target) {
        let target = match &binding.destination {
            Resource::Queue(name) => Target::Queue(self.queues[name]),
            Resource::Exchange(name) => Target::Exchange(name.clone()),
        };
        (self.exchanges.get_mut(&binding.source).expect("a binding's source exists"), target)
    }
}
