//! One virtual host: its exchanges, queue names, permissions and policies. `bindings.rs` has its bindings.

use std::cmp::Reverse;
use std::sync::Arc;

use super::exchange::Exchange;
use super::policy::Subject;
use super::{
    Cost, EffectivePolicy, ExchangeRecord, Permission, Policy, QUEUE_TYPE, QueueDeclaration, QueueRecord, QueueType,
    Record, Refusal, Resource, Role, Tier, TopicPermission, VhostRecord,
};
use crate::maps::{OrdMap, OrdSet};
use crate::matching::ExchangeId;
use crate::multiset::Multimap;
use crate::{QueueId, Table};

/// A namespace of exchanges and queues.
#[derive(Clone, Debug, Default)]
pub struct Vhost {
    pub(super) record: Arc<VhostRecord>,
    pub(super) exchanges: OrdMap<String, Arc<Exchange>>,
    /// How many exchanges have been added since the catalog was loaded. It gives each its serial number.
    exchanges_added: u64,
    pub(super) queues: OrdMap<String, QueueId>,
    /// The hidden queue of each delayed exchange.
    pub(super) delays: OrdMap<String, QueueId>,
    /// All its queues, including the hidden and the draining ones.
    pub(super) queue_ids: OrdSet<QueueId>,
    /// For each queue that has been recovered since the catalog was loaded: the id by which routers know it.
    pub(super) routed_ids: OrdMap<QueueId, QueueId>,
    /// The reverse of `routed_ids`.
    pub(super) current_ids: OrdMap<QueueId, QueueId>,
    /// The exchanges that are bound to each destination.
    pub(super) inbound: Multimap<Arc<Resource>, Arc<ExchangeId>>,
    /// The exchanges whose routers still hold bindings to deleted destinations.
    pub(super) unswept: OrdSet<String>,
    /// By user.
    pub(super) permissions: OrdMap<String, Permission>,
    /// By user, then by exchange. No inner map is empty.
    topic_permissions: OrdMap<String, OrdMap<String, TopicPermission>>,
    /// By tier, then by name.
    policies: [OrdMap<String, Policy>; 2],
    /// The total cost of the patterns of `policies`.
    policy_cost: Cost,
}

impl Vhost {
    /// The virtual host's own properties.
    pub fn record(&self) -> &VhostRecord {
        &self.record
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// Its exchanges, in order of name.
    pub fn exchanges(&self) -> impl Iterator<Item = &ExchangeRecord> {
        self.exchanges.values().map(|exchange| &*exchange.record)
    }

    /// How many queues its clients can see.
    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// How many exchanges it has.
    pub fn exchange_count(&self) -> usize {
        self.exchanges.len()
    }

    /// A user's permission in this virtual host. A user without one may not connect to it.
    pub fn permission(&self, user: &str) -> Option<&Permission> {
        self.permissions.get(user)
    }

    /// Its permissions, in order of user.
    pub fn permissions(&self) -> impl Iterator<Item = &Permission> {
        self.permissions.values()
    }

    /// A user's topic permission on an exchange.
    pub fn topic_permission(&self, user: &str, exchange: &str) -> Option<&TopicPermission> {
        self.topic_permissions.get(user)?.get(exchange)
    }

    /// Its topic permissions, in order of user and exchange.
    pub fn topic_permissions(&self) -> impl Iterator<Item = &TopicPermission> {
        self.topic_permissions.values().flat_map(OrdMap::values)
    }

    /// One user's topic permissions, in order of exchange.
    pub fn topic_permissions_of(&self, user: &str) -> impl Iterator<Item = &TopicPermission> + use<'_> {
        self.topic_permissions.get(user).into_iter().flat_map(OrdMap::values)
    }

    /// The policy of this tier and name.
    pub fn policy(&self, tier: Tier, name: &str) -> Option<&Policy> {
        self.policies[tier as usize].get(name)
    }

    /// The policies of a tier, in order of name.
    pub fn policies(&self, tier: Tier) -> impl Iterator<Item = &Policy> {
        self.policies[tier as usize].values()
    }

    /// The effective policy of an exchange, if the exchange exists.
    pub fn effective_policy_of_exchange(&self, name: &str) -> Option<&EffectivePolicy> {
        self.exchanges.get(name).map(|exchange| &*exchange.effective_policy)
    }

    /// The effective policy that a queue with this name and these arguments would have.
    pub fn effective_policy_for_queue(&self, name: &str, arguments: &Table) -> EffectivePolicy {
        self.effective_policy_for(Subject::Queue(QueueType::of(arguments)), name)
    }

    pub(super) fn effective_policy_for(&self, subject: Subject, name: &str) -> EffectivePolicy {
        let [regular, operator] = self.policies.each_ref().map(|policies| {
            // Only the default exchange has no name, and no policy applies to it.
            let matching = policies.values().filter(|policy| !name.is_empty() && policy.applies_to(subject, name));
            matching.min_by_key(|policy| Reverse(policy.priority))
        });
        EffectivePolicy::of(regular, operator)
    }

    /// What matching one name against all its policies can cost.
    pub fn policy_cost(&self) -> Cost {
        self.policy_cost
    }

    /// The exchange of this name.
    pub fn exchange(&self, name: &str) -> Result<&ExchangeRecord, Refusal> {
        let exchange = self.find_exchange(name).map(|exchange| &*exchange.record);
        exchange.ok_or_else(|| Refusal::NotFound(Resource::Exchange(name.to_owned())))
    }

    /// The exchange of this name, if clients may publish to it.
    pub fn exchange_for_publishing(&self, name: &str) -> Result<&ExchangeRecord, Refusal> {
        match self.exchange(name)? {
            exchange if exchange.internal => Err(Refusal::InternalExchange { exchange: name.to_owned() }),
            exchange => Ok(exchange),
        }
    }

    /// The alternate exchange of an exchange, from its argument or a policy. It need not exist.
    pub fn alternate_of(&self, exchange: &str) -> Option<&str> {
        self.find_exchange(exchange)?.alternate.as_deref()
    }

    /// The id of the queue of this name.
    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.queues.get(name).copied()
    }

    /// The hidden queue of the delayed exchange of this name.
    pub fn delay_of(&self, exchange: &str) -> Option<QueueId> {
        self.delays.get(exchange).copied()
    }

    fn names(&mut self, queue: &QueueRecord) -> Option<&mut OrdMap<String, QueueId>> {
        match queue.role {
            _ if queue.draining => None,
            Role::Named => Some(&mut self.queues),
            Role::Delay => Some(&mut self.delays),
        }
    }

    pub(crate) fn find_exchange(&self, name: &str) -> Option<&Exchange> {
        self.exchanges.get(name).map(Arc::as_ref)
    }

    /// The virtual host's default queue type, if it applies to this declaration and is not classic. As in RabbitMQ, it
    /// applies only to a durable queue that is neither exclusive nor auto-delete.
    pub(super) fn default_type_for(&self, queue: &QueueDeclaration) -> Option<QueueType> {
        let lasts = queue.durable && !queue.auto_delete && queue.home.owner().is_none();
        let default_type = self.record.default_queue_type.filter(|&it| it != QueueType::default());
        default_type.filter(|_| lasts && !queue.arguments.contains_key(QUEUE_TYPE))
    }

    /// The records of the virtual host's permissions, policies and exchanges.
    pub(super) fn contents(&self) -> impl Iterator<Item = Record> {
        (self.permissions().cloned().map(Record::Permission))
            .chain(self.topic_permissions().cloned().map(Record::TopicPermission))
            .chain(self.policies.iter().flat_map(OrdMap::values).cloned().map(Record::Policy))
            .chain(self.exchanges().cloned().map(Record::Exchange))
    }

    pub(super) fn add_queue(&mut self, queue: &QueueRecord) {
        self.queue_ids.insert(queue.id);
        if let Some(names) = self.names(queue) {
            names.insert(queue.name.clone(), queue.id);
        }
    }

    pub(super) fn remove_queue(&mut self, queue: &QueueRecord) {
        self.queue_ids.remove(&queue.id);
        if let Some(routed) = self.routed_ids.remove(&queue.id) {
            self.current_ids.remove(&routed);
        }
        if let Some(names) = self.names(queue) {
            names.remove(&queue.name);
        }
    }

    /// Adds an exchange without an effective policy.
    pub(super) fn add_exchange(&mut self, record: ExchangeRecord) {
        self.exchanges_added += 1;
        self.exchanges.insert(record.name.clone(), Arc::new(Exchange::new(record, self.exchanges_added)));
    }

    pub(super) fn remove_exchange(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.unswept.remove(name);
    }

    pub(super) fn set_exchange_policy(&mut self, name: &str, effective_policy: Arc<EffectivePolicy>) {
        self.exchanges.get_mut(name).map(Arc::make_mut).expect("the exchange exists").set_policy(effective_policy);
    }

    /// The records of the effective policies of its exchanges, which are stored from version 2 on.
    pub(super) fn exchange_policy_records(&self) -> impl Iterator<Item = Record> {
        self.exchanges
            .values()
            .filter_map(|exchange| Record::of_exchange_policy(&exchange.record, &exchange.effective_policy))
    }

    /// Computes the effective policy of every exchange. Version 1 does not store them, and so does this on loading.
    pub(super) fn apply_policies_to_exchanges(&mut self) {
        for name in self.exchanges.clone().keys() {
            self.set_exchange_policy(name, Arc::new(self.effective_policy_for(Subject::Exchange, name)));
        }
    }

    /// Whether this user has a permission or a topic permission here.
    pub(super) fn has_grant(&self, user: &str) -> bool {
        self.permissions.contains_key(user) || self.topic_permissions.contains_key(user)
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

    pub(super) fn add_policy(&mut self, policy: Policy) {
        self.remove_policy(&policy);
        self.policy_cost = self.policy_cost + policy.pattern.cost();
        self.policies[policy.tier as usize].insert(policy.name.clone(), policy);
    }

    /// Removes the policy that has this one's tier and name.
    pub(super) fn remove_policy(&mut self, policy: &Policy) {
        if let Some(removed) = self.policies[policy.tier as usize].remove(&policy.name) {
            self.policy_cost = self.policy_cost - removed.pattern.cost();
        }
    }
}
