//! The catalog machine that Raft feeds, that its host reads, and that every publish is routed by.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;
use warren_machine::catalog::{Catalog, Change, Command, Record};
use warren_machine::queue::Held;
use warren_machine::{DeliveryId, Origin, QueueId};
use warren_raft::{Block, GroupId, Image, Machine, Member, View};

use super::store::{Edits, Store};
use super::{Applied, Item, Position, Step, image, items, take_apart};
use crate::hub::Hub;
use crate::note::Report;
use crate::recovery::survivor;
use crate::service::{Chore, Service, peer};

/// Changes are gathered for this long before they go to sled. The log has them meanwhile.
const STORE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct CatalogService(Arc<Shared>);

/// `catalog` is locked before `state`.
struct Shared {
    hub: Arc<Hub>,
    catalog: RwLock<Catalog>,
    state: Mutex<State>,
    changes: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    position: Position,
    unstored: Edits,
    /// The replay at a start passes through queues that are long gone, so the directory follows only after it.
    live: bool,
}

impl CatalogService {
    /// Starts from what sled holds, if that is intact. Raft then supplies whatever is newer.
    pub(crate) async fn load(hub: Arc<Hub>, (mut store, mut items): (impl Store, Vec<Item>)) -> Self {
        if items.iter().any(|item| matches!(item, Item::Position(at) if !hub.node.continues_root_from(at.index))) {
            items.clear();
            store.write(Edits::replacing_all(&items)).await;
        }
        let (catalog, state, changes) = Default::default();
        let service = Self(Arc::new(Shared { hub, catalog, state, changes }));
        service.replace(items);
        service.0.state.lock().unstored = Edits::default();
        service.0.hub.node.spawn(service.clone().keep_stored(store));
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
            survivor::remove_replica(hub, QueueId(group.0)).await;
        }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.0.catalog.read()
    }

    /// The index of the last entry applied. It stands still while [`Self::read`] is held.
    pub(crate) fn index(&self) -> u64 {
        *self.0.changes.borrow()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<u64> {
        self.0.changes.subscribe()
    }

    fn replace(&self, items: Vec<Item>) {
        let (mut catalog, mut state) = (self.0.catalog.write(), self.0.state.lock());
        state.unstored = Edits::replacing_all(&items);
        (*catalog, state.position) = take_apart(items);
        self.0.hub.codec.raise(catalog.version());
        if state.live {
            self.0.hub.queues.follow(&self.0.hub, &catalog);
        }
        self.0.changes.send_replace(state.position.index);
    }

    fn pass_on(&self, catalog: &Catalog, state: &mut State, change: Change) {
        let hub = &self.0.hub;
        // `catalog` is as the whole entry left it, so a queue that is removed only to be put back is not disturbed.
        match &change {
            Change::Put(Record::Queue(queue)) | Change::Remove(Record::Queue(queue))
                if state.live && catalog.was_deleted(queue.id) =>
            {
                hub.queues.remove(hub, catalog, queue.id);
            }
            Change::Put(Record::Queue(queue)) if state.live => hub.queues.add(hub, queue),
            // A new cluster has its version from the first entry on, which is no news.
            Change::Put(Record::Version(version)) if state.live && hub.node.founding_format().is_none() => {
                tracing::info!("the cluster is at version {version}");
            }
            _ => {}
        }
        match change {
            Change::Put(record) => state.unstored.put(&Item::Record(record)),
            Change::Remove(record) => state.unstored.remove(&Item::Record(record)),
        }
    }

    async fn keep_stored(self, mut store: impl Store) {
        let mut changes = self.changes();
        while changes.changed().await.is_ok() {
            tokio::time::sleep(STORE_PAUSE).await;
            changes.mark_unchanged();
            let edits = if store.is_open() {
                std::mem::take(&mut self.0.state.lock().unstored)
            } else {
                let (catalog, mut state) = (self.0.catalog.read(), self.0.state.lock());
                state.unstored = Edits::default();
                Edits::replacing_all(&items(&catalog, &state.position))
            };
            // An entry can be applied before it is synced here, and sled must never be ahead of the log.
            if self.0.hub.node.flush().await.is_ok() {
                store.write(edits).await;
            }
        }
    }
}

impl Machine for CatalogService {
    fn apply(&mut self, index: u64, entry: &Block) -> io::Result<()> {
        let (mut catalog, state) = (self.0.catalog.write(), &mut *self.0.state.lock());
        if index <= state.position.index {
            return Ok(());
        }
        state.unstored.remove(&Item::Position(state.position.clone()));
        let changes = state.position.apply(&mut catalog, index, entry)?;
        self.0.hub.codec.raise(catalog.version());
        state.unstored.put(&Item::Position(state.position.clone()));
        for change in changes {
            self.pass_on(&catalog, state, change);
        }
        self.0.changes.send_replace(index);
        Ok(())
    }

    fn live_bytes(&self) -> u64 {
        0
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> Image + Send> {
        let catalog = self.0.catalog.read();
        let version = catalog.version();
        let items = items(&catalog, &self.0.state.lock().position);
        Box::new(move || image(version, &items))
    }

    /// Every publish is routed by this state, so it stays. Entries and checkpoints that it covers are passed over.
    fn reset(&mut self) {}

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        let items: Vec<Item> = self.0.hub.codec.decode(state)?;
        let have = self.0.state.lock().position.index;
        if items.iter().any(|item| matches!(item, Item::Position(position) if position.index > have)) {
            self.replace(items);
        }
        Ok(())
    }
}

impl Service for CatalogService {
    type Op = Command;
    type Outcome = Applied;
    type Step = Step;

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

    fn chores(&self, view: &watch::Receiver<View>) -> Vec<Chore> {
        let (catalog, state, view) = (self.0.catalog.read(), self.0.state.lock(), view.borrow());
        let has_left = |origin: Origin| view.member(peer(origin.node)).is_none_or(Member::is_given_up);
        let left = state.position.sessions.iter().filter(|&(it, _)| has_left(it) && catalog.has_local_queues(it.node));
        left.map(|(origin, next)| Chore::ClearUp { origin, next }).collect()
    }

    fn begin(&self, chore: Chore, hub: &Arc<Hub>) {
        if let Chore::ClearUp { origin, .. } = chore {
            hub.catalog().tell(Command::Abandon(origin));
        }
    }
}
