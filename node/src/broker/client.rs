//! One user's connection to one virtual host, and the exclusive queues that last as long as it does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use warren_machine::QueueId;
use warren_machine::catalog::{Catalog, Command, Done, Owner, Refusal, Resource};
use warren_replication::Cluster;

use super::access::Authorizer;
use super::events::events_of;
use super::{Broker, BrokerEvent, Error, Subject, User};

/// A client that has logged in. Clones are the same client.
///
/// Its exclusive queues are deleted when its [`Connection`](super::Connection) closes.
#[derive(Clone)]
pub struct Client(Arc<Identity>);

struct Identity {
    broker: Broker,
    authorizer: Authorizer,
    owner: Owner,
    /// The exclusive queues that the client counts on. `None` until it first asks for one, even if that fails: a
    /// declaration that timed out may yet take effect.
    claims: Mutex<Option<BTreeMap<QueueId, Subject>>>,
    uncommitted_bytes: Arc<AtomicUsize>,
}

impl Broker {
    /// Lets `user` into a virtual host, if they have permissions there.
    pub async fn connect(&self, user: User, vhost: &str) -> Result<Client, Error> {
        let authorizer = self.read(|catalog| Authorizer::grant(catalog, user, vhost)).await??;
        let connection = self.next_client.fetch_add(1, Ordering::Relaxed);
        let owner = Owner { origin: self.cluster.origin(), connection };
        let identity = Identity {
            broker: self.clone(),
            authorizer,
            owner,
            claims: Mutex::default(),
            uncommitted_bytes: Arc::default(),
        };
        Ok(Client(Arc::new(identity)))
    }
}

impl Client {
    /// The broker that the client is connected to.
    pub fn broker(&self) -> &Broker {
        &self.0.broker
    }

    /// Who has logged in.
    pub fn user(&self) -> &User {
        &self.0.authorizer.user
    }

    /// A number that no other client of this node has.
    pub fn id(&self) -> u64 {
        self.0.owner.connection
    }

    /// The virtual host in which the client names queues and exchanges.
    pub fn vhost(&self) -> &str {
        &self.0.authorizer.vhost
    }

    /// Fails if the cluster has deleted one of the client's exclusive queues, which the client has no other way to
    /// learn of. One that expires, or that an operator deletes, goes like any other queue.
    pub(super) fn check_exclusive_queues(&self) -> Result<(), Error> {
        let mut claims = self.0.claims.lock();
        let Some(claims) = claims.as_mut() else { return Ok(()) };
        let Some(catalog) = self.cluster().catalog() else { return Ok(()) };
        for (id, queue) in claims.extract_if(.., |&id, _| catalog.queue_by_id(id).is_none()) {
            if catalog.was_abandoned(self.owner(), id) {
                return Err(Error::ExclusiveQueueLost(queue));
            }
        }
        Ok(())
    }

    /// Deletes the client's exclusive queues.
    pub(super) async fn leave(self) -> Result<(), Error> {
        let may_own_queues = self.0.claims.lock().take().is_some();
        if may_own_queues {
            self.change(Command::Disconnect(self.owner())).await?;
        }
        Ok(())
    }

    /// See [`Broker::announce`].
    pub(super) fn announce(&self, event: BrokerEvent) {
        self.broker().announce(self.user().name(), event);
    }

    pub(super) fn cluster(&self) -> &Cluster {
        self.0.broker.cluster()
    }

    pub(super) fn authorizer(&self) -> &Authorizer {
        &self.0.authorizer
    }

    pub(super) fn owner(&self) -> Owner {
        self.0.owner
    }

    /// The memory of all of the client's transactions.
    pub(super) fn uncommitted_bytes(&self) -> &Arc<AtomicUsize> {
        &self.0.uncommitted_bytes
    }

    /// Like [`Self::owner`], for an exclusive queue that the client is about to ask for.
    pub(super) fn become_owner(&self) -> Owner {
        self.0.claims.lock().get_or_insert_default();
        self.owner()
    }

    /// Notes that the client counts on an exclusive queue, and must be closed if the cluster gives that queue up.
    pub(super) fn claim(&self, id: QueueId, queue: Subject) {
        self.0.claims.lock().get_or_insert_default().insert(id, queue);
    }

    /// Stops counting on a queue, before doing something that may delete it. Returns the claim, if there was one.
    pub(super) fn release_claim(&self, id: QueueId) -> Option<Subject> {
        self.0.claims.lock().as_mut()?.remove(&id)
    }

    pub(super) fn subject(&self, resource: Resource) -> Subject {
        self.0.authorizer.subject(resource)
    }

    /// Reads the catalog, once it is known to be current.
    pub(super) async fn look_up<T>(&self, read: impl Fn(&Catalog) -> Result<T, Refusal>) -> Result<T, Error> {
        let mut checked = None;
        loop {
            match self.broker().read(&read).await? {
                Ok(found) => return Ok(found),
                Err(refusal) => checked = self.fail_or_retry(refusal, checked).await?,
            }
        }
    }

    /// Changes the catalog.
    ///
    /// A declaration or a binding that is in effect already writes nothing. Its answer still promises that every node
    /// routes by it, and another client's equal command may have got only as far as this node.
    pub(super) async fn change(&self, command: Command) -> Result<Done, Error> {
        let mut checked = None;
        loop {
            let preview = self.cluster().catalog().and_then(|catalog| catalog.preview(&command));
            let events = events_of(&command, &self.cluster().last_known_catalog());
            let outcome = match preview {
                Some(refused @ Err(_)) => refused,
                Some(Ok(done)) if self.may_skip_log(&command) => {
                    self.cluster().await_catalog_everywhere().await?;
                    Ok(done)
                }
                _ => self.cluster().change(command.clone()).await?,
            };
            match outcome {
                Ok(done @ Done::Queue { created: false, .. }) => return Ok(done),
                Ok(done) => {
                    for event in events {
                        self.announce(event);
                    }
                    return Ok(done);
                }
                Err(refusal) => checked = self.fail_or_retry(refusal, checked).await?,
            }
        }
    }

    /// Whether a command that this node finds in effect is not about to be undone by an earlier one.
    fn may_skip_log(&self, command: &Command) -> bool {
        let is_repeatable = match command {
            // A client that has just reconnected may be about to lose the exchange with its earlier exclusive queue.
            Command::DeclareExchange(exchange) => !exchange.auto_delete,
            Command::DeclareQueue(_) | Command::Bind { .. } => true,
            _ => false,
        };
        is_repeatable && !self.cluster().has_pending_changes()
    }

    /// Turns a refusal into an error, unless it is for an exclusive queue whose owner may be gone. In that case it
    /// waits until the owner's node has answered or the queue has ended, and the caller tries again. It returns the
    /// queue that it has `checked`, so that a second refusal for the same queue stands.
    async fn fail_or_retry(&self, refusal: Refusal, checked: Option<QueueId>) -> Result<Option<QueueId>, Error> {
        let Refusal::Locked { queue: name } = &refusal else { return Err(Error::from_catalog(self.vhost(), refusal)) };
        let find =
            |catalog: &Catalog| catalog.queue_named(self.vhost(), name).map(|queue| (queue.id, queue.home.owner()));
        let Ok((id, owner)) = self.broker().read(find).await? else { return Ok(None) };
        if checked == Some(id) {
            return Err(Error::from_catalog(self.vhost(), refusal));
        }
        if let Some(owner) = owner {
            self.cluster().await_owner(id, owner.origin).await?;
        }
        Ok(Some(id))
    }
}
