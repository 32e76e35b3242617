//! The catalog's state machine: Raft applies entries to it, and every publish is routed by it.
//!
//! An entry is applied to a clone of the catalog, which then replaces the original. So publishes wait only for that
//! swap, and for the [`QueueListener`] to hear of the queues that are new or have changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::sync::watch;
use warren_machine::catalog::{Catalog, Change, Command, QueueRecord, Record};
use warren_machine::queue::{LookaheadStatus, UnackedDelivery};
use warren_machine::{DeliveryId, Origin, QueueId};
use warren_raft::{Block, Machine, MachineImage, Member};

use super::edits::{Edits, Unstored};
use super::store::Store;
use super::{Applied, CatalogSession, LeaderOp, Position, Replica, SWEEP_BINDINGS, image};
use crate::context::NodeContext;
use crate::ids::to_raft_id;
use crate::leader::{Cleanup, GroupMachine};
use crate::long_work::run_maybe_long;
use crate::protocol::Report;

/// Changes are gathered for this long before they go to sled. The log has them meanwhile.
const STORE_PAUSE: Duration = Duration::from_secs(1);
const SWEEP_PAUSE: Duration = Duration::from_millis(5);

/// Is told of the catalog's changes to queues. It must not lock the catalog, which its caller may hold.
pub(crate) trait QueueListener: Send + Sync {
    /// A queue is new, or its record has changed.
    fn on_queue_put(self: Arc<Self>, record: &QueueRecord);
    /// `catalog` no longer has a queue with this id.
    fn on_queue_removed(self: Arc<Self>, catalog: &Catalog, id: QueueId);
    /// Any queue may have changed.
    fn on_catalog_replaced(self: Arc<Self>, catalog: &Catalog);
}

/// This node's copy of the catalog, and its session with the catalog's leader. Clones share both.
#[derive(Clone)]
pub(crate) struct CatalogMachine(Arc<Shared>);

/// `catalog` is locked before `state`.
struct Shared {
    context: Arc<NodeContext>,
    session: Arc<CatalogSession>,
    catalog: RwLock<Catalog>,
    state: Mutex<State>,
    changes: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    position: Position,
    unstored: Unstored,
    /// `None` during the replay at a start, which passes through queues that are long gone.
    listener: Option<Arc<dyn QueueListener>>,
}

impl CatalogMachine {
    /// Starts from what sled holds, if that is intact. Raft then supplies whatever is newer.
    pub(crate) async fn load(
        context: Arc<NodeContext>,
        session: Arc<CatalogSession>,
        (mut store, stored): (impl Store, Option<Replica>),
    ) -> Self {
        let replica = match stored {
            Some(replica) if !context.node.continues_root_from(replica.position.index) => {
                store.write(Edits::Replace(Replica::default())).await;
                Replica::default()
            }
            stored => stored.unwrap_or_default(),
        };
        let unstored = Unstored::since(&replica.position);
        let machine = Self(Arc::new(Shared {
            context,
            session,
            catalog: RwLock::default(),
            state: Mutex::default(),
            changes: watch::Sender::default(),
        }));
        machine.replace(replica);
        machine.0.state.lock().unstored = unstored;
        machine.0.context.node.spawn(machine.clone().keep_stored(store));
        machine.0.context.node.spawn(machine.clone().keep_swept());
        machine
    }

    /// Tells `listener` of all queues now, and of each change from now on. Returns the catalog that it has been told
    /// of.
    pub(crate) fn set_listener(&self, listener: Arc<dyn QueueListener>) -> RwLockReadGuard<'_, Catalog> {
        let catalog = self.0.catalog.write();
        self.0.state.lock().listener = Some(listener.clone());
        listener.on_catalog_replaced(&catalog);
        RwLockWriteGuard::downgrade(catalog)
    }

    /// The way to change the catalog.
    pub(crate) fn session(&self) -> &Arc<CatalogSession> {
        &self.0.session
    }

    /// Waits until this node's copy meets a condition.
    pub(crate) async fn wait_until(&self, condition: impl Fn(&Catalog) -> bool) {
        let mut changes = self.changes();
        while !condition(&self.read()) {
            changes.changed().await.expect("this holds the sender");
        }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.0.catalog.read()
    }

    /// A clone, which holds up no change however long it is kept.
    pub(crate) fn snapshot(&self) -> Catalog {
        self.read().clone()
    }

    /// The index of the last entry applied. It stands still while [`Self::read`] is held.
    pub(crate) fn index(&self) -> u64 {
        *self.0.changes.borrow()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<u64> {
        self.0.changes.subscribe()
    }

    fn replica(&self) -> Replica {
        let catalog = self.0.catalog.read();
        let state = self.0.state.lock();
        Replica { catalog: catalog.clone(), position: state.position.clone() }
    }

    fn replace(&self, replica: Replica) {
        // These are declared first, so that they are dropped after the locks.
        let _old_catalog;
        let _old_changes;
        let mut catalog = self.0.catalog.write();
        let mut state = self.0.state.lock();
        _old_catalog = mem::replace(&mut *catalog, replica.catalog);
        _old_changes = mem::take(&mut state.unstored);
        state.position = replica.position;
        self.0.context.codec.raise(catalog.version());
        if let Some(listener) = state.listener.clone() {
            listener.on_catalog_replaced(&catalog);
        }
        self.0.changes.send_replace(state.position.index);
    }

    /// Replaces the current state with `replica`, which is one entry further.
    fn advance(&self, replica: Replica, changes: Vec<Change>) {
        let new = replica.catalog.clone();
        let mut deleted = Vec::new();
        let listener;
        // The old state may take long to drop, so it is dropped after the locks.
        let _garbage = {
            let mut catalog = self.0.catalog.write();
            let mut state = self.0.state.lock();
            let old = mem::replace(&mut *catalog, replica.catalog);
            state.position = replica.position;
            self.0.context.codec.raise(new.version());
            listener = state.listener.clone();
            if let Some(listener) = &listener {
                for change in &changes {
                    self.notify(listener, &new, change, &mut deleted);
                }
            }
            self.0.changes.send_replace(state.position.index);
            (old, state.unstored.extend(changes))
        };
        // Nothing is routed to these any more, so publishes need not wait while they are stopped.
        if let Some(listener) = listener {
            for id in deleted {
                listener.clone().on_queue_removed(&new, id);
            }
        }
    }

    /// Tells the listener of one change. A deleted queue is only added to `deleted`.
    fn notify(
        &self,
        listener: &Arc<dyn QueueListener>,
        catalog: &Catalog,
        change: &Change,
        deleted: &mut Vec<QueueId>,
    ) {
        // `catalog` is as the whole entry left it, so a queue that is removed only to be put back is not disturbed.
        match change {
            Change::Put(Record::Queue(queue)) | Change::Remove(Record::Queue(queue))
                if catalog.was_deleted(queue.id) =>
            {
                match catalog.recovery_of(queue.id) {
                    // The queue has been recovered. Its old replica must end before its new one starts.
                    Some(_) => listener.clone().on_queue_removed(catalog, queue.id),
                    None => deleted.push(queue.id),
                }
            }
            Change::Put(Record::Queue(queue)) => listener.clone().on_queue_put(queue),
            // A new cluster has its version from the first entry on, which is no news.
            Change::Put(Record::Version(version)) if self.0.context.node.bootstrap_format().is_none() => {
                tracing::info!("the cluster is at version {version}");
            }
            _ => {}
        }
    }

    async fn keep_stored(self, mut store: impl Store) {
        let mut changes = self.changes();
        while changes.changed().await.is_ok() {
            tokio::time::sleep(STORE_PAUSE).await;
            changes.mark_unchanged();
            let edits = {
                let catalog = self.0.catalog.read();
                let mut state = self.0.state.lock();
                let replica = Replica { catalog: catalog.clone(), position: state.position.clone() };
                state.unstored.take(replica, store.is_open())
            };
            // An entry can be applied before it is synced here, and sled must never be ahead of the log.
            if self.0.context.node.flush().await.is_ok() {
                store.write(edits).await;
            }
        }
    }

    /// Frees the bindings that entries have left over. A step that is made while an entry is being applied is lost,
    /// and made again.
    async fn keep_swept(self) {
        let mut changes = self.changes();
        loop {
            while !self.read().is_swept() {
                tokio::time::sleep(SWEEP_PAUSE).await;
                self.0.catalog.write().sweep(SWEEP_BINDINGS);
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }
}

impl Machine for CatalogMachine {
    fn apply(&mut self, index: u64, entry: &Block) -> io::Result<()> {
        if index <= self.index() {
            return Ok(());
        }
        run_maybe_long(entry.command(), || {
            let mut replica = self.replica();
            let changes = replica.apply(index, entry)?;
            self.advance(replica, changes);
            Ok(())
        })
    }

    fn live_bytes(&self) -> u64 {
        0
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> MachineImage + Send> {
        let replica = self.replica();
        Box::new(move || replica.image())
    }

    /// Every publish is routed by this state, so it stays. Entries and checkpoints that it covers are passed over.
    fn reset(&mut self) {}

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        run_maybe_long(state, || {
            if image::index_of(state)? > self.index() {
                self.replace(Replica::from_checkpoint(state)?);
            }
            Ok(())
        })
    }
}

impl GroupMachine for CatalogMachine {
    type Op = Command;
    type Outcome = Applied;
    type LeaderOp = LeaderOp;

    fn report(&self, origin: Origin) -> Report<Applied> {
        let progress = self.0.state.lock().position.sessions.progress(origin).cloned().unwrap_or_default();
        Report { progress, evicted_below: 0, timed_out: BTreeMap::new(), lookahead: LookaheadStatus::Unavailable }
    }

    fn sessions(&self) -> Vec<Origin> {
        self.0.state.lock().position.sessions.iter().map(|(origin, _)| origin).collect()
    }

    fn deliveries(&self, _: Origin, _: DeliveryId, _: u64) -> Vec<(DeliveryId, UnackedDelivery)> {
        Vec::new()
    }

    fn cleanups(&self) -> Vec<Cleanup> {
        let catalog = self.0.catalog.read();
        let state = self.0.state.lock();
        let view = self.0.context.view.borrow();
        let has_left = |origin: Origin| view.member(to_raft_id(origin.node)).is_none_or(Member::is_timed_out);
        let left = state.position.sessions.iter().filter(|&(it, _)| has_left(it) && catalog.has_local_queues(it.node));
        left.map(|(origin, next)| Cleanup::Evict { origin, next }).collect()
    }

    fn start_cleanup(&self, cleanup: Cleanup) {
        if let Cleanup::Evict { origin, .. } = cleanup {
            self.session().tell(Command::NodeTimedOut(origin));
        }
    }
}
