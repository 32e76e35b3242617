//! The catalog machine that Raft feeds, that its host reads, and that every publish is routed by.
//!
//! An entry is applied to a clone of the catalog, which then takes the original's place. So publishes wait only for that
//! exchange, and for the directory to hear of the queues that are new or have changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::watch;
use warren_machine::catalog::{Catalog, Change, Command, Record};
use warren_machine::queue::Held;
use warren_machine::{DeliveryId, Origin, QueueId};
use warren_raft::{Block, GroupId, Machine, MachineImage, Member, View};

use super::edits::{Edits, Unstored};
use super::store::Store;
use super::{Applied, LeaderOp, Position, Replica, SWEEP_BINDINGS, image};
use crate::context::NodeContext;
use crate::group_machine::{Cleanup, GroupMachine, to_raft_id};
use crate::protocol::Report;
use crate::recovery::source;

/// Changes are gathered for this long before they go to sled. The log has them meanwhile.
const STORE_PAUSE: Duration = Duration::from_secs(1);
const SWEEP_PAUSE: Duration = Duration::from_millis(5);
/// An entry or a checkpoint of more than this is too much work for a thread that other tasks wait for.
const BRIEF_BYTES_MAX: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct CatalogMachine(Arc<Shared>);

/// `catalog` is locked before `state`.
struct Shared {
    hub: Arc<NodeContext>,
    catalog: RwLock<Catalog>,
    state: Mutex<State>,
    changes: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    position: Position,
    unstored: Unstored,
    /// The replay at a start passes through queues that are long gone, so the directory follows only after it.
    live: bool,
}

impl CatalogMachine {
    /// Starts from what sled holds, if that is intact. Raft then supplies whatever is newer.
    pub(crate) async fn load(hub: Arc<NodeContext>, (mut store, stored): (impl Store, Option<Replica>)) -> Self {
        let replica = match stored {
            Some(replica) if !hub.node.continues_root_from(replica.position.index) => {
                store.write(Edits::Replace(Replica::default())).await;
                Replica::default()
            }
            stored => stored.unwrap_or_default(),
        };
        let unstored = Unstored::since(&replica.position);
        let (catalog, state, changes) = Default::default();
        let service = Self(Arc::new(Shared { hub, catalog, state, changes }));
        service.replace(replica);
        service.0.state.lock().unstored = unstored;
        service.0.hub.node.spawn(service.clone().keep_stored(store));
        service.0.hub.node.spawn(service.clone().keep_swept());
        service
    }

    /// Starts the queues, once the replay is over, and deletes what is left of those that have gone.
    pub(crate) async fn go_live(&self) {
        let hub = &self.0.hub;
        let gone: Vec<_> = {
            let catalog = self.0.catalog.write();
            self.0.state.lock().live = true;
            hub.queues.follow(hub, &catalog);
            let is_gone = |&group: &GroupId| group != GroupId::ROOT && catalog.was_deleted(QueueId(group.0));
            hub.node.stored_groups().into_iter().filter(is_gone).collect()
        };
        for group in gone {
            source::remove_replica(hub, QueueId(group.0)).await;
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
        let (catalog, state) = (self.0.catalog.read(), self.0.state.lock());
        Replica { catalog: catalog.clone(), position: state.position.clone() }
    }

    fn replace(&self, replica: Replica) {
        // These are declared first, so that they are dropped after the locks.
        let (_old_catalog, _old_changes);
        let (mut catalog, mut state) = (self.0.catalog.write(), self.0.state.lock());
        _old_catalog = mem::replace(&mut *catalog, replica.catalog);
        _old_changes = mem::take(&mut state.unstored);
        state.position = replica.position;
        self.0.hub.codec.raise(catalog.version());
        if state.live {
            self.0.hub.queues.follow(&self.0.hub, &catalog);
        }
        self.0.changes.send_replace(state.position.index);
    }

    /// Puts a replica that is one entry further in the place of the current one.
    fn advance(&self, replica: Replica, changes: Vec<Change>) {
        let (hub, new, mut deleted) = (&self.0.hub, replica.catalog.clone(), Vec::new());
        // What is returned here may take long to drop.
        let _garbage = {
            let (mut catalog, mut state) = (self.0.catalog.write(), self.0.state.lock());
            let old = mem::replace(&mut *catalog, replica.catalog);
            state.position = replica.position;
            hub.codec.raise(new.version());
            if state.live {
                for change in &changes {
                    self.pass_on(&new, change, &mut deleted);
                }
            }
            self.0.changes.send_replace(state.position.index);
            (old, state.unstored.extend(changes))
        };
        // Nothing is routed to these any more, so publishes need not wait while they are stopped.
        for id in deleted {
            hub.queues.remove(hub, &new, id);
        }
    }

    /// Tells the directory of a change, but only lists a queue that has been `deleted`.
    fn pass_on(&self, catalog: &Catalog, change: &Change, deleted: &mut Vec<QueueId>) {
        let hub = &self.0.hub;
        // `catalog` is as the whole entry left it, so a queue that is removed only to be put back is not disturbed.
        match change {
            Change::Put(Record::Queue(queue)) | Change::Remove(Record::Queue(queue))
                if catalog.was_deleted(queue.id) =>
            {
                match catalog.recovery_of(queue.id) {
                    // Its old replica ends before its new one begins.
                    Some(_) => hub.queues.remove(hub, catalog, queue.id),
                    None => deleted.push(queue.id),
                }
            }
            Change::Put(Record::Queue(queue)) => hub.queues.add(hub, queue),
            // A new cluster has its version from the first entry on, which is no news.
            Change::Put(Record::Version(version)) if hub.node.bootstrap_format().is_none() => {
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
                let (catalog, mut state) = (self.0.catalog.read(), self.0.state.lock());
                let replica = Replica { catalog: catalog.clone(), position: state.position.clone() };
                state.unstored.take(replica, store.is_open())
            };
            // An entry can be applied before it is synced here, and sled must never be ahead of the log.
            if self.0.hub.node.flush().await.is_ok() {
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

/// Does the work for so many `bytes`. If it is long, the other tasks of this thread move to another meanwhile.
fn work_on<T>(bytes: &[u8], work: impl FnOnce() -> T) -> T {
    let has_other_threads = || Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    if bytes.len() > BRIEF_BYTES_MAX && has_other_threads() { tokio::task::block_in_place(work) } else { work() }
}

impl Machine for CatalogMachine {
    fn apply(&mut self, index: u64, entry: &Block) -> io::Result<()> {
        if index <= self.index() {
            return Ok(());
        }
        work_on(entry.command(), || {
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
        work_on(state, || {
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
        Report { progress, evicted_below: 0, timed_out: BTreeMap::new() }
    }

    fn listeners(&self) -> Vec<Origin> {
        self.0.state.lock().position.sessions.iter().map(|(origin, _)| origin).collect()
    }

    fn deliveries(&self, _: Origin, _: DeliveryId, _: u64) -> Vec<(DeliveryId, Held)> {
        Vec::new()
    }

    fn chores(&self, view: &watch::Receiver<View>) -> Vec<Cleanup> {
        let (catalog, state, view) = (self.0.catalog.read(), self.0.state.lock(), view.borrow());
        let has_left = |origin: Origin| view.member(to_raft_id(origin.node)).is_none_or(Member::is_given_up);
        let left = state.position.sessions.iter().filter(|&(it, _)| has_left(it) && catalog.has_local_queues(it.node));
        left.map(|(origin, next)| Cleanup::ClearUp { origin, next }).collect()
    }

    fn begin(&self, chore: Cleanup, hub: &Arc<NodeContext>) {
        if let Cleanup::ClearUp { origin, .. } = chore {
            hub.catalog().tell(Command::Abandon(origin));
        }
    }
}
