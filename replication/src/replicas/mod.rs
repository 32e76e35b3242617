//! The queues that this node knows of. It follows the catalog: a replica for each that lives here, a session for each
//! that has been used from here.
//!
//! A replica is either loaded, and has a `tenant`, or is unloaded, and has only a `summary`. A note, a request from
//! another replica or the `agenda` loads it.

mod entry;
mod idleness;
mod load_queue;
mod loader;
mod majority;
mod restores;
pub(crate) mod stats;
mod summary;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use warren_machine::QueueId;
use warren_machine::catalog::{Catalog, QueueRecord, Role};
use warren_raft::{GroupId, LoadPermit, NodeId, Note};

use self::entry::ReplicaEntry;
use self::load_queue::LoadQueue;
use self::majority::MajorityHistory;
pub(crate) use self::summary::Summary;
use self::task::Signs;
use crate::context::NodeContext;
use crate::group_machine::to_raft_id;
use crate::queue::QueueSession;
use crate::session::{Destination, Session};

/// The directory is let go of after this many queues, so that no note has to wait.
const PAGE_QUEUES: usize = 1024;

pub(crate) struct ReplicaTable {
    state: RwLock<State>,
    unload_after: Duration,
    pub(crate) majorities: RwLock<MajorityHistory>,
}

#[derive(Default)]
struct State {
    queues: BTreeMap<QueueId, ReplicaEntry>,
    agenda: LoadQueue,
}

/// What one page of queues has of something, and the queue after which the next page begins, if there is one.
type Page<T> = (Vec<T>, Option<QueueId>);

pub(crate) fn start(hub: &Arc<NodeContext>) {
    hub.node.spawn(loader::keep_appointments(hub.clone()));
    hub.node.spawn(restores::resume_sessions(hub.clone()));
    hub.node.spawn(loader::follow_keepers(hub.clone()));
    hub.node.spawn(majority::sample(hub.clone()));
}

impl ReplicaTable {
    pub(crate) fn new(unload_after: Duration) -> Self {
        Self { state: RwLock::default(), unload_after, majorities: RwLock::default() }
    }

    /// Hands a note to the replica here, if there is one.
    pub(crate) fn post(&self, hub: &Arc<NodeContext>, id: QueueId, from: NodeId, note: Note) {
        match self.state.read().queues.get(&id).filter(|listing| listing.has_replica()).map(ReplicaEntry::host) {
            Some(Some(host)) => return host.post(from, note),
            Some(None) => {}
            None => return,
        }
        self.change(id, |listing, agenda| {
            listing.load(hub, agenda, None);
            listing.host().map(|host| host.post(from, note))
        });
    }

    /// Loads the replica here, if there is one. The token is set once that runs.
    pub(crate) fn load(
        &self,
        hub: &Arc<NodeContext>,
        id: QueueId,
        permit: Option<LoadPermit>,
    ) -> Option<CancellationToken> {
        self.change(id, |listing, agenda| {
            listing.load(hub, agenda, permit);
            listing.host().map(|host| host.signs.opened.clone())
        })?
    }

    pub(crate) fn reload(&self, hub: &Arc<NodeContext>, id: QueueId) {
        self.change(id, |listing, _| listing.reload(hub));
    }

    fn list_as_unloaded(&self, record: &QueueRecord, signs: &Arc<Signs>, summary: &Arc<Summary>) -> bool {
        self.change(record.id, |listing, agenda| listing.unload(agenda, signs, summary)) == Some(true)
    }

    fn change<T>(&self, id: QueueId, change: impl FnOnce(&mut ReplicaEntry, &mut LoadQueue) -> T) -> Option<T> {
        let State { queues, agenda } = &mut *self.state.write();
        queues.get_mut(&id).map(|listing| change(listing, agenda))
    }

    /// How the replica here stood when it was last unloaded, if it has been.
    pub(crate) fn summary(&self, id: QueueId) -> Option<(Arc<QueueRecord>, Arc<Summary>)> {
        self.state.read().queues.get(&id)?.summary()
    }

    fn unloaded_after(&self, id: QueueId) -> Page<(Arc<QueueRecord>, Arc<Summary>)> {
        self.page(id, |listing| listing.summary().filter(|_| listing.host().is_none()))
    }

    /// The queues that have a replica here.
    pub(crate) fn replicas_after(&self, id: QueueId) -> Page<QueueId> {
        self.page(id, |listing| listing.has_replica().then_some(listing.record.id))
    }

    pub(crate) fn sessions_after(&self, id: QueueId) -> Page<Arc<QueueSession>> {
        self.page(id, |listing| listing.session.clone())
    }

    fn page<T>(&self, after: QueueId, select: impl Fn(&ReplicaEntry) -> Option<T>) -> Page<T> {
        let (state, mut last) = (self.state.read(), None);
        let listings = state.queues.range((Bound::Excluded(after), Bound::Unbounded)).take(PAGE_QUEUES);
        let found = listings.inspect(|&(&id, _)| last = Some(id)).filter_map(|(_, it)| select(it)).collect();
        (found, last)
    }

    pub(crate) fn session(&self, id: QueueId) -> Option<Arc<QueueSession>> {
        self.state.read().queues.get(&id)?.session.clone()
    }

    /// This node's one session with a queue. If the queue has been deleted, it is one that has ended.
    pub(crate) fn open_session(&self, hub: &Arc<NodeContext>, record: &QueueRecord) -> Arc<QueueSession> {
        let open = |ReplicaEntry { record, session, .. }: &mut ReplicaEntry, _: &mut LoadQueue| {
            let new = || Session::new(hub.clone(), destination(record));
            (!record.draining).then(|| session.get_or_insert_with(new).clone())
        };
        self.session(record.id).or_else(|| self.change(record.id, open)?).unwrap_or_else(|| {
            let session = Session::new(hub.clone(), destination(record));
            session.end();
            session
        })
    }

    /// Takes note of a queue's record, be it new or changed.
    pub(crate) fn add(&self, hub: &Arc<NodeContext>, record: &QueueRecord) {
        let session = {
            let State { queues, agenda } = &mut *self.state.write();
            let listing = queues.entry(record.id).or_insert_with(|| ReplicaEntry::new(record));
            listing.follow(hub, agenda, record);
            if record.draining { listing.session.take() } else { listing.session.clone() }
        };
        session.inspect(|session| if record.draining { session.end() } else { session.follow(&replicas(record)) });
    }

    /// Lets go of a queue whose id `catalog` has ended.
    pub(crate) fn remove(&self, hub: &Arc<NodeContext>, catalog: &Catalog, id: QueueId) {
        let session = {
            let State { queues, agenda } = &mut *self.state.write();
            let Some(mut listing) = queues.remove(&id) else { return };
            listing.evict(hub, agenda);
            listing.session
        };
        match session {
            Some(session) if catalog.recovery_of(id).is_some() => session.end_for_recovery(),
            Some(session) => session.end(),
            None => {}
        }
    }

    /// Deletes the stored replicas of queues that have moved away. Only a catalog that is newer than this boot can say
    /// which those are: one that has been rebuilt may not know yet of a move to this node.
    pub(crate) fn drop_moved(&self, hub: &Arc<NodeContext>) {
        for group in hub.node.stored_groups() {
            self.change(QueueId(group.0), |listing, _| (!listing.has_replica()).then(|| listing.delete_stored(hub)));
        }
    }

    /// Tells the node which groups have a replica here, by a catalog that is newer than this boot.
    pub(crate) fn expect_replicas(&self, hub: &NodeContext) {
        let state = self.state.read();
        let listings = state.queues.values().filter(|it| it.has_replica() && it.record.home.owner().is_none());
        hub.node.expect_replicas(listings.map(|listing| GroupId(listing.record.id.0)));
    }

    /// Catches up with a catalog that has changed in unknown ways.
    pub(crate) fn follow(&self, hub: &Arc<NodeContext>, catalog: &Catalog) {
        let known: Vec<_> = self.state.read().queues.keys().copied().collect();
        known.into_iter().filter(|&id| catalog.was_deleted(id)).for_each(|id| self.remove(hub, catalog, id));
        catalog.queues().for_each(|record| self.add(hub, record));
    }
}

fn replicas(record: &QueueRecord) -> Vec<NodeId> {
    record.nodes().iter().copied().map(to_raft_id).collect()
}

/// How texts refer to a queue.
pub(crate) fn describe(record: &QueueRecord) -> String {
    let kind = if record.role == Role::Delay { "delayed exchange" } else { "queue" };
    format!("{kind} '{}' in vhost '{}'", record.name, record.vhost)
}

fn destination(record: &QueueRecord) -> Destination {
    let mut destination = Destination::new(GroupId(record.id.0), describe(record), replicas(record));
    destination.is_exclusive = record.home.owner().is_some();
    destination
}
