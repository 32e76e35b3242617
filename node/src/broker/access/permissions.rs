//! What a user may do in a virtual host. Every check uses the current catalog, so a change applies to open connections.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use warren_machine::Value;
use warren_machine::catalog::{
    ALTERNATE_EXCHANGE, Binding, Catalog, EVENT_EXCHANGE, ExchangeRecord, Resource, Revision, Right, TopicPermission,
    Vhost,
};
use warren_machine::routing::ExchangeKind;

use super::{Denial, User};
use crate::broker::error_text::lossy;
use crate::broker::{Broker, Client, Envelope, Error, Subject};
use crate::observe::name_as_key;
use crate::observe::{ClientFilter, ConnectionCommand};

/// What permissions call the exchange that has no name.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// The bound on one client's [`PublishCache`]. Each name counts with its length plus the overhead of a tree entry.
const CACHE_BYTES_MAX: usize = 64 << 10;
const CACHE_ENTRY_OVERHEAD_BYTES: usize = 48;

/// How many steps of pattern matching a client's publishes may take before it releases the catalog's lock.
const STEPS_BEFORE_YIELD: u64 = 1_000_000;
/// How many steps of pattern matching the routing keys of one message may take.
const MESSAGE_STEPS_MAX: u64 = 10_000_000;

/// The pause for each connection after all have been told to recheck their access.
const RECHECK_PAUSE: Duration = Duration::from_micros(50);

/// Checks the operations of one user in one virtual host, for the life of a connection.
pub(in crate::broker) struct Authorizer {
    pub(in crate::broker) user: User,
    pub(in crate::broker) vhost: String,
    /// When the virtual host was created. This tells it from a later one of the same name.
    vhost_since: Revision,
    cache: Mutex<PublishCache>,
    /// The steps of pattern matching that publishes have taken since the client last yielded.
    matching_steps: AtomicU64,
}

/// The exchanges and routing keys that the user is known to be allowed to publish to, so that most publishes match no
/// pattern. It is emptied when permissions change, or when it outgrows its bound.
#[derive(Default)]
struct PublishCache {
    revision: Revision,
    /// Each exchange, with the keys that a topic permission has allowed on it.
    exchanges: BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>,
    bytes: usize,
}

impl Authorizer {
    /// Fails if the virtual host does not exist, or the user has no permissions in it.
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

    /// Fails unless the user has `right` on the queue or exchange, which need not exist.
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

    /// A binding moves messages, so it needs the right to read its source and to write to its destination.
    pub(in crate::broker) fn check_binding(&self, catalog: &Catalog, binding: &Binding) -> Result<(), Error> {
        let Binding { source, destination, key, .. } = binding;
        self.check(catalog, Right::Write, destination)?;
        self.check(catalog, Right::Read, &Resource::Exchange(source.clone()))?;
        if source == EVENT_EXCHANGE && !self.user.may_monitor(catalog) {
            return Err(Denial::Events { user: self.user.name().to_owned() }.into());
        }
        let vhost = self.vhost_in(catalog)?;
        match vhost.exchange(source).ok().and_then(|source| self.topic_permission(vhost, source)) {
            Some(permission) => self.check_topic(permission, Right::Read, key),
            None => Ok(()),
        }
    }

    /// Checks the right to read a queue or an exchange. Returns the topic permission that restricts that right, if any.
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

    /// Checks the right to write to an exchange, and caches a success.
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

    /// Checks a message's routing keys, including those in `CC` and `BCC`, against the user's topic permission. Call
    /// [`Self::check_publish`] first, with the same catalog.
    pub(in crate::broker) fn check_routing_keys(
        &self,
        vhost: &Vhost,
        exchange: &ExchangeRecord,
        envelope: &Envelope<'_>,
    ) -> Result<(), Error> {
        let Some(permission) = self.topic_permission(vhost, exchange) else { return Ok(()) };
        let PublishCache { exchanges, bytes, .. } = &mut *self.cache.lock();
        let keys = exchanges.get_mut(exchange.name.as_bytes()).expect("check_publish has cached the exchange");
        let routing_keys = envelope.routing_keys();
        let steps = permission.write.cost().steps;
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
        if exchange.kind != ExchangeKind::Topic || self.user.is_operator() {
            return None;
        }
        vhost.topic_permission(self.user.name(), &exchange.name)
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
    /// Tells this node's connections to recheck their access whenever users, permissions or virtual hosts change.
    pub async fn review_access_forever(self) {
        let mut changes = self.cluster.catalog_changes();
        let mut checked = Revision::default();
        while changes.changed().await.is_ok() {
            let revision = self.cluster.last_known_catalog().revision();
            if mem::replace(&mut checked, revision) != revision {
                // With the pause, a series of changes, such as thousands of new users, costs a few rounds and not one
                // each.
                let connections = self.observer.command_local(&ClientFilter::default(), &ConnectionCommand::Review);
                tokio::time::sleep(RECHECK_PAUSE * connections.try_into().unwrap_or(u32::MAX)).await;
            }
        }
    }
}

impl Client {
    /// Fails unless the client has this right on the queue or exchange, which need not exist.
    pub async fn permit(&self, right: Right, resource: &Resource) -> Result<(), Error> {
        self.authorizer().check(&self.broker().snapshot().await?, right, resource)
    }

    /// Checks the rights to declare a queue or an exchange that passes messages on to the exchange `target`, as a
    /// dead-letter or alternate exchange. These are the rights that a binding needs.
    ///
    /// As in RabbitMQ, an existing `source` may be declared again without them. It must then name the target that it
    /// already has, because it may have been deleted by the time the declaration is applied.
    pub(in crate::broker) async fn permit_forwarding(
        &self,
        source: &Resource,
        target: Option<&str>,
    ) -> Result<(), Error> {
        let Some(target) = target else { return Ok(()) };
        let authorizer = self.authorizer();
        let catalog = self.broker().snapshot().await?;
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

    /// Fails if the client's user or virtual host has been deleted.
    pub fn review(&self) -> Result<(), Error> {
        self.authorizer().vhost_in(&self.cluster().last_known_catalog()).map(drop)
    }

    /// Fails if the client may no longer take messages from this queue.
    pub(in crate::broker) fn review_reading(&self, queue: &Subject) -> Result<(), Error> {
        let catalog = self.cluster().last_known_catalog().clone();
        self.authorizer().check(&catalog, Right::Read, &queue.resource)
    }

    /// Whether the client's publishes have matched patterns for so long under the catalog's lock that it should yield
    /// to other tasks. If so, the count starts again from zero.
    pub fn end_matching_turn(&self) -> bool {
        let steps = &self.authorizer().matching_steps;
        let is_over = steps.load(Ordering::Relaxed) > STEPS_BEFORE_YIELD;
        if is_over {
            steps.store(0, Ordering::Relaxed);
        }
        is_over
    }
}
