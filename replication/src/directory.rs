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
use crate::placement::steward;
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
    /// Set once the latest replica here has been deleted. If the queue comes back, the next one waits for that.
    vacated: Option<CancellationToken>,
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
            Home::Replicated(_) => record.is_held_by(hub.origin.node),
            Home::Local(owner) => owner.origin == hub.origin,
        };
        let mut queues = self.queues.write();
        let listing = queues.entry(record.id).or_insert_with(|| {
            let (record, draining) = (watch::Sender::new(Arc::new(record.clone())), CancellationToken::new());
            Listing { record, host: None, vacated: None, session: None, draining }
        });
        if **listing.record.borrow() != *record {
            listing.record.send_replace(Arc::new(record.clone()));
        }
        if lives_here != listing.host.is_some() {
            listing.host = lives_here.then(|| listing.start_host(hub));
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

    /// Deletes the stored replicas of queues that have moved away. Only a catalog that is newer than this boot can say
    /// which those are: one that has been rebuilt may not know yet of a move to this node.
    pub(crate) fn drop_moved(&self, hub: &Arc<Hub>) {
        for group in hub.node.stored_groups() {
            if let Some(listing) = self.queues.write().get_mut(&QueueId(group.0)).filter(|it| it.host.is_none()) {
                listing.occupy(hub, async |_| {});
            }
        }
    }

    /// Catches up with a catalog that has changed in unknown ways.
    pub(crate) fn follow(&self, hub: &Arc<Hub>, catalog: &Catalog) {
        let known: Vec<_> = self.queues.read().keys().copied().collect();
        known.into_iter().filter(|&id| catalog.was_deleted(id)).for_each(|id| self.remove(id));
        catalog.queues().for_each(|record| self.add(hub, record));
    }
}

impl Listing {
    fn start_host(&mut self, hub: &Arc<Hub>) -> Inbox {
        let ((inbox, notes), record) = (host::inbox(), self.record.subscribe());
        let (first, service) = (record.borrow().clone(), QueueService::new(record.clone(), self.draining.clone()));
        self.occupy(hub, async move |hub| {
            let (id, machine) = (GroupId(first.id.0), Box::new(service.clone()));
            let opened = if first.home.owner().is_some() {
                Ok(hub.node.open_local(id, machine))
            } else {
                let founders: Vec<_> = first.founders_for(hub.origin.node).iter().copied().map(peer).collect();
                let _turn = hub.queues.opening.acquire().await;
                hub.node.open(id, &founders, machine).await
            };
            let group = match opened {
                Ok(group) => group,
                Err(error) => {
                    hub.node.fuse().blow(format_args!("cannot open {:?}: {error}", describe(&first)));
                    return std::future::pending().await;
                }
            };
            drop(first);
            let _enrolment = hub.roster.enrol(&service, &group);
            tokio::select! {
                biased;
                () = steward::tend(&hub, &group, record) => {}
                () = host::run(hub.clone(), id, group.clone(), service, notes) => {}
            }
        });
        inbox
    }

    /// Runs `tenant` once the last replica here is gone, and deletes the replica when it returns.
    fn occupy<F>(&mut self, hub: &Arc<Hub>, tenant: impl FnOnce(Arc<Hub>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let (id, vacated) = (GroupId(self.record.borrow().id.0), CancellationToken::new());
        let before = self.vacated.replace(vacated.clone());
        let task = async move |hub: Arc<Hub>| {
            if let Some(before) = before {
                before.cancelled().await;
            }
            tenant(hub.clone()).await;
            hub.node.remove(id).await;
            vacated.cancel();
        };
        hub.node.spawn(task(hub.clone()));
    }
}

fn replicas(record: &QueueRecord) -> Vec<NodeId> {
    record.nodes().iter().copied().map(peer).collect()
}

/// How texts refer to a queue.
pub(crate) fn describe(record: &QueueRecord) -> String {
    let kind = if record.role == Role::Delay { "delayed exchange" } else { "queue" };
    format!("{kind} '{}' in vhost '{}'", record.name, record.vhost)
}

fn destination(record: &QueueRecord) -> Destination {
    Destination::new(GroupId(record.id.0), describe(record), replicas(record), record.home.owner().is_some())
}
