//! The queues that this node knows of. It follows the catalog: a host for each replica here, a session for each in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use warren_machine::QueueId;
use warren_machine::catalog::{Catalog, Home, QueueRecord, Role};
use warren_raft::{GroupId, NodeId};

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
    record: watch::Sender<Arc<QueueRecord>>,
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
            if let Some(listing) =
                self.queues.write().get_mut(&record.id).filter(|listing| !listing.draining.is_cancelled())
            {
                let to = destination(&listing.record.borrow());
                return listing.session.get_or_insert_with(|| Session::new(hub.clone(), to)).clone();
            }
            let session = Session::new(hub.clone(), destination(record));
            session.end();
            session
        })
    }

    /// Takes note of a queue's record, be it new or changed.
    pub(crate) fn add(&self, hub: &Arc<Hub>, record: &QueueRecord) {
        let lives_here = match &record.home {
            Home::Replicated(replicas) => replicas.contains(&hub.origin.node),
            Home::Local(owner) => owner.origin == hub.origin,
        };
        let mut queues = self.queues.write();
        let listing = queues.entry(record.id).or_insert_with(|| {
            let (record, draining) = (watch::Sender::new(Arc::new(record.clone())), CancellationToken::new());
            let host = lives_here.then(|| start_host(hub, record.subscribe(), draining.clone()));
            Listing { record, host, session: None, draining }
        });
        if **listing.record.borrow() != *record {
            listing.record.send_replace(Arc::new(record.clone()));
        }
        if record.draining {
            listing.draining.cancel();
        }
        let session = if record.draining { listing.session.take() } else { listing.session.clone() };
        drop(queues);
        session.inspect(|session| if record.draining { session.end() } else { session.follow(&replicas(record)) });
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

fn replicas(record: &QueueRecord) -> Vec<NodeId> {
    match &record.home {
        Home::Replicated(replicas) => replicas.iter().copied().map(peer).collect(),
        Home::Local(owner) => vec![peer(owner.origin.node)],
    }
}

fn destination(record: &QueueRecord) -> Destination {
    let kind = if record.role == Role::Delay { "delayed exchange" } else { "queue" };
    let name = format!("{kind} '{}' in vhost '{}'", record.name, record.vhost);
    Destination::new(GroupId(record.id.0), name, replicas(record), record.home.owner().is_some())
}

fn start_host(hub: &Arc<Hub>, record: watch::Receiver<Arc<QueueRecord>>, draining: CancellationToken) -> Inbox {
    let (inbox, notes) = host::inbox();
    let to = destination(&record.borrow());
    let (id, service) = (to.group, QueueService::new(record, draining));
    let task = async move |hub: Arc<Hub>| {
        let machine = Box::new(service.clone());
        let opened = if to.exclusive {
            Ok(hub.node.open_local(id, machine))
        } else {
            let _turn = hub.queues.opening.acquire().await;
            hub.node.open(id, &to.replicas(), machine).await
        };
        match opened {
            Ok(group) => {
                let _enrolment = hub.roster.enrol(&service, &group);
                host::run(hub.clone(), id, group, service, notes).await;
            }
            Err(error) => return hub.node.fuse().blow(format_args!("cannot open {:?}: {error}", to.name)),
        }
        hub.node.remove(id).await;
    };
    hub.node.spawn(task(hub.clone()));
    inbox
}
