//! The one table of this node's queues, with their replicas and sessions.
//!
//! The table is locked by callers that already hold the catalog's lock or a session's. So nothing here takes either of
//! those under the table's lock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::{Catalog, QueueRecord};
use warren_machine::queue::{Queue, QueueStats};
use warren_machine::{QueueId, Timestamp};
use warren_raft::{GroupId, LoadPermit, NodeId, PeerMessage};

use super::entry::ReplicaEntry;
use super::load_queue::LoadQueue;
use super::replica::{QueueReplica, RunningReplica};
use super::summary::Summary;
use super::task::TaskSignals;
use crate::catalog::QueueListener;
use crate::context::NodeContext;
use crate::placement::Placement;
use crate::queue::{QueueHandle, QueueServices, QueueTable};
use crate::recovery::RecoverySource;

/// A walk over the table releases the lock after this many queues, so that no message has to wait for it.
const PAGE_QUEUES: usize = 1024;

pub(crate) struct ReplicaTable {
    pub(super) context: Arc<NodeContext>,
    pub(crate) services: Arc<QueueServices>,
    pub(super) placement: Arc<Placement>,
    pub(super) recovery: RecoverySource,
    pub(super) unload_after: Duration,
    state: RwLock<State>,
    running_count: AtomicUsize,
    /// The queues that may have changed under this node's lead, each with its statistics at the first such change.
    changed: Mutex<BTreeMap<QueueId, QueueStats>>,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<QueueId, ReplicaEntry>,
    load_queue: LoadQueue,
    /// The stored replicas of queues that this node's catalog has not known since the start, having lost entries.
    unlisted: BTreeSet<QueueId>,
}

/// What was selected from some consecutive queues.
pub(crate) struct Page<T> {
    pub(crate) items: Vec<T>,
    /// The queue after which the next page begins. `None` at the end of the table.
    pub(crate) last: Option<QueueId>,
}

/// Lists a replica as running, until it is dropped.
pub(super) struct RunningGuard<'a> {
    table: &'a ReplicaTable,
    replica: Arc<RunningReplica>,
}

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        let id = self.replica.machine.record().id;
        self.table.change(id, |entry, _| entry.set_running(None));
        self.table.running_count.fetch_sub(1, Ordering::Relaxed);
        self.table.mark_changed_with(id, self.replica.machine.read(Queue::stats));
    }
}

impl ReplicaTable {
    pub(crate) fn new(
        services: Arc<QueueServices>,
        placement: Arc<Placement>,
        recovery: RecoverySource,
        unload_after: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: services.context.clone(),
            services,
            placement,
            recovery,
            unload_after,
            state: RwLock::default(),
            running_count: AtomicUsize::new(0),
            changed: Mutex::default(),
        })
    }

    /// Passes a session's message to the replica here, if there is one. An unloaded replica is loaded for it.
    pub(crate) fn post(self: &Arc<Self>, id: QueueId, from: NodeId, message: PeerMessage) {
        {
            let state = self.state.read();
            let Some(entry) = state.entries.get(&id).filter(|entry| entry.has_replica()) else { return };
            if let Some(task) = entry.task() {
                return task.post(from, message);
            }
        }
        self.change(id, |entry, load_queue| {
            entry.load(self, load_queue, None);
            if let Some(task) = entry.task() {
                task.post(from, message);
            }
        });
    }

    /// Loads the replica here, if there is one. The token is cancelled once the replica runs.
    pub(crate) fn load(self: &Arc<Self>, id: QueueId, permit: Option<LoadPermit>) -> Option<CancellationToken> {
        self.change(id, |entry, load_queue| {
            entry.load(self, load_queue, permit);
            entry.task().map(|task| task.signals.opened.clone())
        })?
    }

    /// Stops a loaded replica, and loads it again.
    #[cfg(feature = "sim")]
    pub(crate) fn reload(self: &Arc<Self>, id: QueueId) {
        self.change(id, |entry, _| entry.reload(self));
    }

    /// The unloaded replica that should be loaded next. See [`LoadQueue::next`].
    pub(super) fn next_to_load(&self, horizon: Timestamp, fit: &[warren_machine::NodeId]) -> Option<QueueId> {
        self.state.read().load_queue.next(horizon, fit)
    }

    /// Lists a replica that its task has opened.
    pub(super) fn set_running(&self, replica: RunningReplica) -> RunningGuard<'_> {
        let id = replica.machine.record().id;
        let replica = Arc::new(replica);
        self.running_count.fetch_add(1, Ordering::Relaxed);
        self.change(id, |entry, _| entry.set_running(Some(replica.clone())));
        self.mark_changed(id);
        RunningGuard { table: self, replica }
    }

    /// Lists a replica as unloaded, unless it has new work. Returns whether it has done so.
    pub(super) fn try_unload(&self, id: QueueId, signals: &Arc<TaskSignals>, summary: &Arc<Summary>) -> bool {
        self.change(id, |entry, load_queue| entry.try_unload(load_queue, signals, summary)) == Some(true)
    }

    /// Returns `None` if the table has no such queue.
    fn change<T>(&self, id: QueueId, change: impl FnOnce(&mut ReplicaEntry, &mut LoadQueue) -> T) -> Option<T> {
        let State { entries, load_queue, .. } = &mut *self.state.write();
        entries.get_mut(&id).map(|entry| change(entry, load_queue))
    }

    /// The handle on a queue, if the queue has been used from this node.
    pub(crate) fn handle(&self, id: QueueId) -> Option<QueueHandle> {
        self.state.read().entries.get(&id)?.handle.clone()
    }

    pub(super) fn running(&self, id: QueueId) -> Option<Arc<RunningReplica>> {
        self.state.read().entries.get(&id)?.running()
    }

    pub(crate) fn running_count(&self) -> usize {
        self.running_count.load(Ordering::Relaxed)
    }

    /// This node's replica of a queue, whether it is loaded or not.
    pub(crate) fn replica(&self, id: QueueId) -> Option<QueueReplica> {
        let (record, summary) = {
            let state = self.state.read();
            let entry = state.entries.get(&id)?;
            if let Some(running) = entry.running() {
                return Some(QueueReplica::loaded(running));
            }
            entry.summary()?
        };
        let leader = summary.expected_leader(&record, &self.placement.watch_member_states().borrow());
        Some(QueueReplica::unloaded(record, summary, leader, self.context.origin.node))
    }

    /// All of this node's replicas. They are not all as of the same moment.
    pub(crate) fn all(&self) -> impl Iterator<Item = QueueReplica> {
        let ids_after = |id| self.page(id, |entry| entry.has_replica().then_some(entry.record.id));
        let pages = std::iter::successors(Some(ids_after(QueueId::default())), move |page| page.last.map(ids_after));
        pages.flat_map(|page| page.items).filter_map(|id| self.replica(id))
    }

    pub(super) fn unloaded_after(&self, id: QueueId) -> Page<(Arc<QueueRecord>, Arc<Summary>)> {
        self.page(id, |entry| entry.summary().filter(|_| entry.task().is_none()))
    }

    pub(crate) fn handles_after(&self, id: QueueId) -> Page<QueueHandle> {
        self.page(id, |entry| entry.handle.clone())
    }

    fn page<T>(&self, after: QueueId, select: impl Fn(&ReplicaEntry) -> Option<T>) -> Page<T> {
        let state = self.state.read();
        let mut page = Page { items: Vec::new(), last: None };
        for (&id, entry) in state.entries.range((Bound::Excluded(after), Bound::Unbounded)).take(PAGE_QUEUES) {
            page.items.extend(select(entry));
            page.last = Some(id);
        }
        page
    }

    pub(super) fn mark_changed_with(&self, id: QueueId, stats: QueueStats) {
        self.changed.lock().entry(id).or_insert(stats);
    }

    pub(crate) fn take_changed(&self) -> BTreeMap<QueueId, QueueStats> {
        std::mem::take(&mut self.changed.lock())
    }

    /// Deletes the stored replicas of queues that have moved away. Only a catalog that is newer than this boot can say
    /// which those are: one that has been rebuilt may not know yet of a move to this node.
    pub(crate) fn delete_moved(self: &Arc<Self>) {
        for group in self.context.node.stored_groups() {
            self.change(QueueId(group.0), |entry, _| {
                if !entry.has_replica() {
                    entry.delete_stored(self);
                }
            });
        }
    }

    /// Records the stored replicas that are newer than the catalog.
    pub(super) fn set_unlisted(&self, ids: BTreeSet<QueueId>) {
        self.state.write().unlisted = ids;
    }

    /// Deletes the stored replicas of queues whose whole life the catalog has skipped, by catching up from a
    /// checkpoint. The catalog must be newer than this boot.
    pub(crate) async fn delete_unlisted(&self) {
        let unlisted = std::mem::take(&mut self.state.write().unlisted);
        let catalog = self.services.catalog.snapshot();
        for id in unlisted.into_iter().filter(|&id| catalog.was_deleted(id)) {
            self.recovery.remove_replica(id).await;
        }
    }

    /// Tells Raft which groups have a replica here. The catalog must be newer than this boot.
    pub(crate) fn expect_replicas(&self) {
        let state = self.state.read();
        let entries = state.entries.values().filter(|entry| entry.has_replica() && entry.record.home.owner().is_none());
        self.context.node.expect_replicas(entries.map(|entry| GroupId(entry.record.id.0)));
    }
}

impl QueueTable for ReplicaTable {
    fn open(&self, record: &QueueRecord) -> QueueHandle {
        if let Some(handle) = self.handle(record.id) {
            return handle;
        }
        if let Some(handle) = self.change(record.id, |entry, _| entry.open(&self.services)).flatten() {
            return handle;
        }
        let deleted = QueueHandle::new(&self.services, record);
        deleted.session().end();
        deleted
    }

    fn mark_changed(&self, id: QueueId) {
        let is_marked = self.changed.lock().contains_key(&id);
        if !is_marked && let Some(replica) = self.running(id) {
            self.mark_changed_with(id, replica.machine.read(Queue::stats));
        }
    }
}

impl QueueListener for ReplicaTable {
    fn on_queue_put(self: Arc<Self>, record: &QueueRecord) {
        let handle = {
            let State { entries, load_queue, unlisted } = &mut *self.state.write();
            unlisted.remove(&record.id);
            let entry = entries.entry(record.id).or_insert_with(|| ReplicaEntry::new(record));
            entry.on_record(&self, load_queue, record);
            if record.draining { entry.handle.take() } else { entry.handle.clone() }
        };
        if let Some(handle) = handle {
            handle.on_record(record);
        }
    }

    fn on_queue_removed(self: Arc<Self>, catalog: &Catalog, id: QueueId) {
        let handle = {
            let State { entries, load_queue, .. } = &mut *self.state.write();
            let Some(mut entry) = entries.remove(&id) else { return };
            entry.delete_replica(&self, load_queue);
            entry.handle
        };
        match handle {
            Some(handle) if catalog.recovery_of(id).is_some() => handle.session().end_for_recovery(),
            Some(handle) => handle.session().end(),
            None => {}
        }
    }

    fn on_catalog_replaced(self: Arc<Self>, catalog: &Catalog) {
        let known: Vec<_> = self.state.read().entries.keys().copied().collect();
        for id in known {
            if catalog.was_deleted(id) {
                self.clone().on_queue_removed(catalog, id);
            }
        }
        for record in catalog.queues() {
            self.clone().on_queue_put(record);
        }
    }
}
