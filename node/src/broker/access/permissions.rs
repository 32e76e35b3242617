//! What a user may do in a virtual host. Every check goes by the catalog as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use warren_machine::Value;
use warren_machine::catalog::{
    ALTERNATE_EXCHANGE, Binding, Catalog, ExchangeRecord, Resource, Revision, Right, TopicPermission, Vhost,
};
use warren_machine::routing::ExchangeKind;

use super::{Denial, User};
use crate::broker::error_text::lossy;
use crate::broker::{Broker, Client, Envelope, Error, Subject};
use crate::observe::name_as_key;
use crate::observe::{ClientFilter, ConnectionCommand};

/// What permissions call the exchange that has no name.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// How much a client remembers of where it may publish. Each name counts for its length and for its place in a tree.
const CACHE_BYTES_MAX: usize = 64 << 10;
const CACHE_ENTRY_OVERHEAD_BYTES: usize = 48;

/// How many steps of matching a client's publishes may cost before it lets go of the catalog.
const STEPS_BEFORE_YIELD: u64 = 1_000_000;
/// What the keys of one message may cost to match.
const MESSAGE_STEPS_MAX: u64 = 10_000_000;

/// After connections have been told to review themselves, there is this much rest for each of them.
const RECHECK_PAUSE: Duration = Duration::from_micros(50);

/// One user's stay in one virtual host.
pub(in crate::broker) struct Authorizer {
    pub(in crate::broker) user: User,
    pub(in crate::broker) vhost: String,
    /// Tells the virtual host from a later one of its name.
    vhost_since: Revision,
    cache: Mutex<PublishCache>,
    /// What its publishes have cost in this turn.
    matching_steps: AtomicU64,
}

/// Where the user has been found to have the right to publish, so that a publish costs no pattern.
#[derive(Default)]
struct PublishCache {
    revision: Revision,
    /// Each exchange, with the keys that a topic permission has allowed on it.
    exchanges: BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>,
    bytes: usize,
}

impl Authorizer {
    pub(in crate::broker) fn grant(catalog: &Catalog, user: User, vhost: &str) -> Result<Self, Error> {
        let found = catalog.vhost(vhost).map_err(|refusal| Error::from_catalog(vhost, refusal))?;
        let permitted = user.record(catalog).is_some() && found.permission(user.name()).is_some();
        if !permitted && !user.is_operator() {
            return Err(Denial::Vhost { vhost: vhost.to_owned(), user: user.name().to_owned() }.into());
        }
        Ok(Self {
            user,
            vhost: vhost.to_owned(),
            vhost_since: found.record().since,
            cache: Mutex::default(),
            matching_steps: AtomicU64::new(0),
        })
    }

    /// The virtual host, unless it or the user has been deleted.
    pub(in crate::broker) fn vhost_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a Vhost, Error> {
        if !self.user.is_operator() && self.user.record(catalog).is_none() {
            return Err(Denial::UserDeleted(self.user.name().to_owned()).into());
        }
        let vhost = catalog.vhost(&self.vhost).ok().filter(|vhost| vhost.record().since == self.vhost_since);
        vhost.ok_or_else(|| Denial::VhostDeleted(self.vhost.clone()).into())
    }

    pub(in crate::broker) fn check(&self, catalog: &Catalog, right: Right, resource: &Resource) -> Result<(), Error> {
        let permission = self.vhost_in(catalog)?.permission(self.user.name());
        let (kind, name): (fn(_) -> _, &str) = match resource {
            Resource::Queue(name) => (Resource::Queue, name),
            Resource::Exchange(name) => (Resource::Exchange, if name.is_empty() { DEFAULT_EXCHANGE } else { name }),
        };
        if self.user.is_operator() || permission.is_some_and(|permission| permission.allows(right, name)) {
            return Ok(());
        }
        let subject = self.subject(kind(name.to_owned()));
        Err(Denial::Resource { right, subject, user: self.user.name().to_owned() }.into())
    }

    /// A binding moves messages from its source into its destination.
    pub(in crate::broker) fn check_binding(&self, catalog: &Catalog, binding: &Binding) -> Result<(), Error> {
        let Binding { source, destination, key, .. } = binding;
        self.check(catalog, Right::Write, destination)?;
        self.check(catalog, Right::Read, &Resource::Exchange(source.clone()))?;
        let vhost = self.vhost_in(catalog)?;
        match vhost.exchange(source).ok().and_then(|source| self.topic_permission(vhost, source)) {
            Some(permission) => self.check_topic(permission, Right::Read, key),
            None => Ok(()),
        }
    }

    /// Checks the right to read a queue or an exchange. Returns the topic permission that narrows it, if one does.
    pub(in crate::broker) fn check_reading(
        &self,
        catalog: &Catalog,
        resource: &Resource,
    ) -> Result<Option<TopicPermission>, Error> {
        self.check(catalog, Right::Read, resource)?;
        let Resource::Exchange(name) = resource else { return Ok(None) };
        let vhost = self.vhost_in(catalog)?;
        Ok(vhost.exchange(name).ok().and_then(|exchange| self.topic_permission(vhost, exchange)).cloned())
    }

    pub(in crate::broker) fn check_publish(&self, catalog: &Catalog, exchange: &str) -> Result<(), Error> {
        let mut cache = self.cache.lock();
        if cache.revision != catalog.revision() || cache.bytes > CACHE_BYTES_MAX {
            *cache = PublishCache { revision: catalog.revision(), ..PublishCache::default() };
        }
        if !cache.exchanges.contains_key(exchange.as_bytes()) {
            self.check(catalog, Right::Write, &Resource::Exchange(exchange.to_owned()))?;
            if let Some(permission) = self.vhost_in(catalog)?.permission(self.user.name()) {
                self.matching_steps.fetch_add(permission.write.cost().steps, Ordering::Relaxed);
            }
            cache.exchanges.insert(name_as_key(exchange.as_bytes()), BTreeSet::new());
            cache.bytes += exchange.len() + CACHE_ENTRY_OVERHEAD_BYTES;
        }
        Ok(())
    }

    /// Follows [`Self::check_publish`], under the same catalog. The keys in `CC` and `BCC` count too.
    pub(in crate::broker) fn check_routing_keys(
        &self,
        vhost: &Vhost,
        exchange: &ExchangeRecord,
        envelope: &Envelope<'_>,
    ) -> Result<(), Error> {
        let Some(permission) = self.topic_permission(vhost, exchange) else { return Ok(()) };
        let PublishCache { exchanges, bytes, .. } = &mut *self.cache.lock();
        let keys = exchanges.get_mut(exchange.name.as_bytes()).expect("the exchange is cleared first");
        let (routing_keys, steps) = (envelope.routing_keys(), permission.write.cost().steps);
        let keys_max = MESSAGE_STEPS_MAX / steps;
        if routing_keys.len() as u64 > keys_max {
            let reason = format!("the user's topic permission takes too long for more than {keys_max} routing keys");
            return Err(Error::Unacceptable(reason));
        }
        for &key in &*routing_keys {
            if !keys.contains(key) {
                self.matching_steps.fetch_add(steps, Ordering::Relaxed);
                self.check_topic(permission, Right::Write, key)?;
                keys.insert(key.to_vec());
                *bytes += key.len() + CACHE_ENTRY_OVERHEAD_BYTES;
            }
        }
        Ok(())
    }

    fn topic_permission<'a>(&self, vhost: &'a Vhost, exchange: &ExchangeRecord) -> Option<&'a TopicPermission> {
        let applies = exchange.kind == ExchangeKind::Topic && !self.user.is_operator();
        applies.then(|| vhost.topic_permission(self.user.name(), &exchange.name))?
    }

    fn check_topic(&self, permission: &TopicPermission, right: Right, key: &[u8]) -> Result<(), Error> {
        if permission.allows(right, key) {
            return Ok(());
        }
        let exchange = self.subject(Resource::Exchange(permission.exchange.clone()));
        Err(Denial::Topic { right, key: lossy(key), exchange, user: self.user.name().to_owned() }.into())
    }

    pub(in crate::broker) fn subject(&self, resource: Resource) -> Subject {
        Subject { vhost: self.vhost.clone(), resource }
    }
}

impl Broker {
    /// Has this node's connections review themselves whenever users, permissions or virtual hosts have changed.
    pub async fn review_access_forever(self) {
        let (mut changes, mut checked) = (self.cluster.catalog_changes(), Revision::default());
        while changes.changed().await.is_ok() {
            let revision = self.cluster.last_known_catalog().revision();
            if mem::replace(&mut checked, revision) != revision {
                // A run of changes, such as thousands of new users, then costs a few rounds and not one for each.
                let connections = self.observer.command_local(&ClientFilter::default(), &ConnectionCommand::Review);
                tokio::time::sleep(RECHECK_PAUSE * connections.try_into().unwrap_or(u32::MAX)).await;
            }
        }
    }
}

impl Client {
    /// Fails unless the client has this right on the queue or exchange, which need not exist.
    pub async fn permit(&self, right: Right, resource: &Resource) -> Result<(), Error> {
        self.clearance().check(&self.broker().snapshot().await?, right, resource)
    }

    /// A queue or an exchange that is to pass messages on to `target` is a binding by another name. As in RabbitMQ,
    /// one that exists may be declared again without these rights, but only with the outlet that it has: it may be gone
    /// by the time that the declaration is carried out.
    pub(in crate::broker) async fn permit_outlet(&self, source: &Resource, target: Option<&str>) -> Result<(), Error> {
        let Some(target) = target else { return Ok(()) };
        let (authorizer, catalog) = (self.clearance(), self.broker().snapshot().await?);
        let vhost = authorizer.vhost_in(&catalog)?;
        let current = match source {
            Resource::Queue(name) => {
                catalog.queue_named(vhost.name(), name).ok().and_then(|it| it.arguments.get("x-dead-letter-exchange"))
            }
            Resource::Exchange(name) => vhost.exchange(name).ok().and_then(|it| it.arguments.get(ALTERNATE_EXCHANGE)),
        };
        if current.and_then(Value::as_str) == Some(target) {
            return Ok(());
        }
        authorizer.check(&catalog, Right::Read, source)?;
        authorizer.check(&catalog, Right::Write, &Resource::Exchange(target.to_owned()))
    }

    /// Fails if its user or its virtual host has been deleted.
    pub fn review(&self) -> Result<(), Error> {
        self.clearance().vhost_in(&self.cluster().last_known_catalog()).map(drop)
    }

    /// Fails if it may no longer take messages from a queue.
    pub(in crate::broker) fn review_reading(&self, queue: &Subject) -> Result<(), Error> {
        let catalog = self.cluster().last_known_catalog().clone();
        self.clearance().check(&catalog, Right::Read, &queue.resource)
    }

    /// Whether its publishes have had so much matching done under the catalog's lock that others should have a turn.
    /// If so, the count begins anew.
    pub fn end_matching_turn(&self) -> bool {
        let steps = &self.clearance().matching_steps;
        let is_over = steps.load(Ordering::Relaxed) > STEPS_BEFORE_YIELD;
        if is_over {
            steps.store(0, Ordering::Relaxed);
        }
        is_over
    }
}
