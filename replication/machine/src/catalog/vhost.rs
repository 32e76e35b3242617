//! One virtual host: its names, its bindings indexed from both ends, its permissions and its policies.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::policy::Kind;
use super::{
    ALTERNATE_EXCHANGE, Binding, ExchangeRecord, Permission, Policy, QUEUE_TYPE, QueueDeclaration, QueueRecord,
    QueueType, Record, Refusal, Resource, Role, Ruling, Tier, TopicPermission, VhostRecord,
};
use crate::routing::{Router, Target};
use crate::{QueueId, Table, Value};

/// A namespace of exchanges and queues.
#[derive(Clone, Debug, Default)]
pub struct Vhost {
    pub(super) record: VhostRecord,
    pub(super) exchanges: BTreeMap<String, Exchange>,
    pub(super) queues: BTreeMap<String, QueueId>,
    /// The hidden queue of each delayed exchange.
    delays: BTreeMap<String, QueueId>,
    /// Bindings by destination. No set is empty.
    inbound: BTreeMap<Resource, BTreeSet<Arc<Binding>>>,
    /// By user.
    pub(super) permissions: BTreeMap<String, Permission>,
    /// By user, then by exchange. No inner map is empty.
    topic_permissions: BTreeMap<String, BTreeMap<String, TopicPermission>>,
    /// By tier, then by name.
    policies: [BTreeMap<String, Policy>; 2],
}

/// An exchange with the bindings of which it is the source.
#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    pub(crate) record: ExchangeRecord,
    pub(crate) router: Router,
    pub(super) outbound: BTreeSet<Arc<Binding>>,
    ruling: Ruling,
    /// Where it sends what none of its bindings match. That exchange need not exist.
    pub(crate) alternate: Option<String>,
}

impl Exchange {
    fn submit_to(&mut self, ruling: Ruling) {
        let alternate = ruling.effective(ALTERNATE_EXCHANGE, &self.record.arguments);
        self.alternate = alternate.and_then(Value::as_str).map(str::to_owned);
        self.ruling = ruling;
    }
}

impl Vhost {
    /// What is known of the virtual host itself.
    pub fn record(&self) -> &VhostRecord {
        &self.record
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// Its exchanges, in order of name.
    pub fn exchanges(&self) -> impl Iterator<Item = &ExchangeRecord> {
        self.exchanges.values().map(|exchange| &exchange.record)
    }

    /// How many queues its clients can see.
    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// Its bindings, in order of source. Those of the default exchange are implied, and not among them.
    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.exchanges.values().flat_map(|exchange| &exchange.outbound)
    }

    /// The bindings that lead out of an exchange.
    pub fn bindings_from(&self, source: &str) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        self.exchanges.get(source).into_iter().flat_map(|exchange| &exchange.outbound)
    }

    /// The bindings that lead into a queue or an exchange.
    pub fn bindings_to(&self, destination: &Resource) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        self.inbound.get(destination).into_iter().flatten()
    }

    /// What a user may do here. Without it they may not enter.
    pub fn permission(&self, user: &str) -> Option<&Permission> {
        self.permissions.get(user)
    }

    /// Its permissions, in order of user.
    pub fn permissions(&self) -> impl Iterator<Item = &Permission> {
        self.permissions.values()
    }

    /// What narrows a user's keys on an exchange.
    pub fn topic_permission(&self, user: &str, exchange: &str) -> Option<&TopicPermission> {
        self.topic_permissions.get(user)?.get(exchange)
    }

    /// Its topic permissions, in order of user and exchange.
    pub fn topic_permissions(&self) -> impl Iterator<Item = &TopicPermission> {
        self.topic_permissions.values().flat_map(BTreeMap::values)
    }

    /// One user's topic permissions, in order of exchange.
    pub fn topic_permissions_of(&self, user: &str) -> impl Iterator<Item = &TopicPermission> + use<'_> {
        self.topic_permissions.get(user).into_iter().flat_map(BTreeMap::values)
    }

    /// The policy of this tier and name.
    pub fn policy(&self, tier: Tier, name: &str) -> Option<&Policy> {
        self.policies[tier as usize].get(name)
    }

    /// The policies of a tier, in order of name.
    pub fn policies(&self, tier: Tier) -> impl Iterator<Item = &Policy> {
        self.policies[tier as usize].values()
    }

    /// What the policies say about an exchange, if it exists.
    pub fn ruling_of_exchange(&self, name: &str) -> Option<&Ruling> {
        self.exchanges.get(name).map(|exchange| &exchange.ruling)
    }

    /// What the policies would say about a queue that was declared so.
    pub fn ruling_for_queue(&self, name: &str, arguments: &Table) -> Ruling {
        rule(&self.policies, Kind::Queue(QueueType::of(arguments)), name)
    }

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

    /// Where an exchange sends what none of its bindings match, given the policies. That one need not exist.
    pub fn alternate_of(&self, exchange: &str) -> Option<&str> {
        self.find_exchange(exchange)?.alternate.as_deref()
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

    /// The type that a declaration takes from the virtual host, if that is not the one it would have anyway. As in
    /// RabbitMQ, only a queue that is meant to last can become a quorum queue so.
    pub(super) fn default_type_for(&self, queue: &QueueDeclaration) -> Option<QueueType> {
        let lasts = queue.durable && !queue.auto_delete && queue.home.owner().is_none();
        let default_type = self.record.default_queue_type.filter(|&it| it != QueueType::default());
        default_type.filter(|_| lasts && !queue.arguments.contains_key(QUEUE_TYPE))
    }

    /// The records of everything in it but its queues.
    pub(super) fn contents(&self) -> impl Iterator<Item = Record> {
        (self.permissions().cloned().map(Record::Permission))
            .chain(self.topic_permissions().cloned().map(Record::TopicPermission))
            .chain(self.policies.iter().flat_map(BTreeMap::values).cloned().map(Record::Policy))
            .chain(self.exchanges().cloned().map(Record::Exchange))
            .chain(self.bindings().cloned().map(Record::Binding))
    }

    pub(super) fn add_exchange(&mut self, record: ExchangeRecord) {
        let (router, (outbound, ruling, alternate)) = (Router::new(&record), Default::default());
        let mut exchange = Exchange { record, router, outbound, ruling, alternate };
        exchange.submit_to(rule(&self.policies, Kind::Exchange, &exchange.record.name));
        self.exchanges.insert(exchange.record.name.clone(), exchange);
    }

    pub(super) fn add_topic_permission(&mut self, new: TopicPermission) {
        self.topic_permissions.entry(new.user.clone()).or_default().insert(new.exchange.clone(), new);
    }

    pub(super) fn remove_topic_permission(&mut self, old: &TopicPermission) {
        let of_user = self.topic_permissions.get_mut(&old.user).expect("only what was put is removed");
        of_user.remove(&old.exchange);
        if of_user.is_empty() {
            self.topic_permissions.remove(&old.user);
        }
    }

    pub(super) fn add_policy(&mut self, policy: &Policy) {
        self.policies[policy.tier as usize].insert(policy.name.clone(), policy.clone());
        self.review_exchanges(policy);
    }

    pub(super) fn remove_policy(&mut self, policy: &Policy) {
        self.policies[policy.tier as usize].remove(&policy.name);
        self.review_exchanges(policy);
    }

    fn review_exchanges(&mut self, changed: &Policy) {
        for (name, exchange) in &mut self.exchanges {
            if exchange.ruling.depends_on(changed, Kind::Exchange, name) {
                exchange.submit_to(rule(&self.policies, Kind::Exchange, name));
            }
        }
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

fn rule(tiers: &[BTreeMap<String, Policy>; 2], kind: Kind, name: &str) -> Ruling {
    let [regular, operator] = tiers.each_ref().map(|policies| {
        // Only the default exchange has no name, and no policy applies to it.
        let matching = policies.values().filter(|policy| !name.is_empty() && policy.applies_to(kind, name));
        matching.min_by_key(|policy| Reverse(policy.priority))
    });
    Ruling::of(regular, operator)
}
