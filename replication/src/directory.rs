//! The queues that this node knows of. It follows the catalog: a host for each replica here, a session for each in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use warren_machine::QueueId;
use warren_machine::catalog::{Catalog, Home, QueueRecord, Role};
use warren_raft::GroupId;

use crate::host::{self, Inbox};
use crate::hub::Hub;
use crate::queue::{QueueService, QueueSession};
use crate::service::peer;
use crate::session::{Destination, Session};

/// How many replicas load their checkpoints at once.
const OPENING_MAX: usize = 8;

pub(crate) struct Directory {
    queues: RwLock<BTreeMap<QueueId, Listing>>,
    opening: Semaphore,
}

struct Listing {
    /// Dropping it ends the host, which then deletes the replica.
    host: Option<Inbox>,
    session: Option<Arc<QueueSession>>,
    /// Set once it is deleted as far as sessions are concerned, and only its hosts go on.
    draining: CancellationToken,
}

impl Default for Directory {
    fn default() -> Self {
        Self { queues: RwLock::default(), opening: Semaphore::new(OPENING_MAX) }
    }
}

impl Directory {
    pub(crate) fn host(&self, id: QueueId) -> Option<Inbox> {
        self.queues.read().get(&id)?.host.clone()
    }

    pub(crate) fn session(&self, id: QueueId) -> Option<Arc<QueueSession>> {
        self.queues.read().get(&id)?.session.clone()
    }

    pub(crate) fn sessions(&self) -> Vec<Arc<QueueSession>> {
        self.queues.read().values().filter_map(|listing| listing.session.clone()).collect()
    }

    /// This node's one session with a queue. If the queue has been deleted, it is one that has ended.
    pub(crate) fn open_session(&self, hub: &Arc<Hub>, record: &QueueRecord) -> Arc<QueueSession> {
        self.session(record.id).unwrap_or_else(|| {
            let session = Session::new(hub.clone(), destination(record));
            if let Some(listing) =
                self.queues.write().get_mut(&record.id).filter(|listing| !listing.draining.is_cancelled())
            {
                return listing.session.get_or_insert(session).clone();
            }
            session.end();
            session
        })
    }

    pub(crate) fn add(&self, hub: &Arc<Hub>, record: &QueueRecord) {
        let lives_here = match &record.home {
            Home::Replicated(replicas) => replicas.contains(&hub.origin.node),
            Home::Local(owner) => owner.origin == hub.origin,
        };
        let mut queues = self.queues.write();
        let listing = queues.entry(record.id).or_insert_with(|| {
            let draining = CancellationToken::new();
            Listing { host: lives_here.then(|| start_host(hub, record, draining.clone())), session: None, draining }
        });
        if record.draining {
            listing.draining.cancel();
            let session = listing.session.take();
            drop(queues);
            session.inspect(|session| session.end());
        }
    }

    pub(crate) fn remove(&self, id: QueueId) {
        let listing = self.queues.write().remove(&id);
        listing.and_then(|listing| listing.session).inspect(|session| session.end());
    }

    /// Catches up with a catalog that has changed in unknown ways.
    pub(crate) fn follow(&self, hub: &Arc<Hub>, catalog: &Catalog) {
        let known: Vec<_> = self.queues.read().keys().copied().collect();
        known.into_iter().filter(|&id| catalog.was_deleted(id)).for_each(|id| self.remove(id));
        catalog.queues().for_each(|record| self.add(hub, record));
    }
}

fn destination(record: &QueueRecord) -> Destination {
    let replicas = match &record.home {
        Home::Replicated(replicas) => replicas.iter().copied().map(peer).collect(),
        Home::Local(owner) => vec![peer(owner.origin.node)],
    };
    let kind = if record.role == Role::Delay { "delayed exchange" } else { "queue" };
    let name = format!("{kind} '{}' in vhost '{}'", record.name, record.vhost);
    Destination { group: GroupId(record.id.0), name, replicas, exclusive: record.home.owner().is_some() }
}

fn start_host(hub: &Arc<Hub>, record: &QueueRecord, draining: CancellationToken) -> Inbox {
    let (inbox, notes) = host::inbox();
    let (service, Destination { group: id, name, replicas, exclusive }) =
        (QueueService::new(record, draining), destination(record));
    let task = async move |hub: Arc<Hub>| {
        let machine = Box::new(service.clone());
        let opened = if exclusive {
            Ok(hub.node.open_local(id, machine))
        } else {
            let _turn = hub.queues.opening.acquire().await;
            hub.node.open(id, &replicas, machine).await
        };
        match opened {
            Ok(group) => host::run(hub.clone(), id, group, service, notes).await,
            Err(error) => return hub.node.fuse().blow(format_args!("cannot open {name:?}: {error}")),
        }
        hub.node.remove(id).await;
    };
    hub.node.spawn(task(hub.clone()));
    inbox
}
