//! Finds the targets of unrouted items, by the bindings of the moment.
//!
//! An item that has to wait for a binding is passed over, and looked at again whenever the catalog has changed.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use warren_machine::QueueId;
use warren_machine::queue::{DeadLetters, Item, LeaderOp, Outbox};
use warren_machine::routing::Routes;
use warren_raft::{BodyReader, StorageError};

use super::budget::Account;
use super::{Forwarder, one_run, weight};

/// Changes to the catalog are gathered for this long before waiting items are looked at again.
const REVIEW_PAUSE: Duration = Duration::from_millis(200);

/// One entry makes no more copies than this, unless they are all of one item.
const COPIES_MAX: usize = 1 << 15;
/// For how long a wide fan-out waits for its last copies to leave before it makes more. Their target may be down.
const WIDE_PAUSE_MAX: Duration = Duration::from_secs(2);

/// The number of each item that need not wait, and its targets.
type Fates = Vec<(u64, Vec<QueueId>)>;

struct Router<'a> {
    forwarder: &'a Forwarder,
    account: Account<'a>,
    bodies: BodyReader,
    routes: Routes,
    /// Every item up to this number that is still unrouted has been passed over.
    examined: u64,
    /// How far a second look at those has come, while one is under way.
    reviewed: Option<u64>,
    /// Where dead letters went when the last look began.
    address: DeadLetters,
}

pub(super) async fn run(forwarder: &Forwarder) -> Result<Infallible, StorageError> {
    let (mut entries, mut changes) = (forwarder.helm.entries(), forwarder.helm.hub.catalog_replica().changes());
    let (routes, examined, reviewed, address) = Default::default();
    let (account, bodies) = (Account::with(&forwarder.helm.hub.hand_offs), forwarder.helm.bodies());
    let mut sorter = Router { forwarder, account, bodies, routes, examined, reviewed, address };
    loop {
        if sorter.take_turn(&mut changes).await? {
            continue;
        }
        sorter.bodies.release_read_ahead();
        let any_waiting = forwarder.outbox(|outbox| outbox.unrouted(0).next().is_some());
        let mut news = changes.clone();
        tokio::select! {
            () = entries.applied() => {}
            () = async { _ = news.changed().await; sleep(REVIEW_PAUSE).await }, if any_waiting => {}
        }
    }
}

impl Router<'_> {
    /// Sorts one run of waiting items and one of new ones, so that neither holds up the other. Returns whether there
    /// may be more to do at once.
    async fn take_turn(&mut self, changes: &mut watch::Receiver<u64>) -> Result<bool, StorageError> {
        if self.reviewed.is_none() {
            let moved = self.forwarder.outbox(|it| (*it.address() != self.address).then(|| it.address().clone()));
            let news = changes.borrow_and_update().has_changed();
            self.reviewed = (news || moved.is_some()).then_some(0);
            if let Some(address) = moved {
                self.address = address;
            }
        }
        if let Some(reviewed) = self.reviewed {
            self.reviewed = self.sort(reviewed, self.examined).await?;
        }
        let sorted = self.sort(self.examined, u64::MAX).await?;
        self.examined = sorted.unwrap_or(self.examined);
        self.forwarder.source.findings().passed_over = self.examined;
        Ok(sorted.or(self.reviewed).is_some())
    }

    /// Sorts the first run among these numbers, and tells its last. `None` if there is none, or all of it must wait.
    async fn sort(&mut self, after: u64, through: u64) -> Result<Option<u64>, StorageError> {
        let forwarder = self.forwarder;
        let Some(first) = forwarder.outbox(|it| it.unrouted(after).next().filter(|item| item.number <= through)) else {
            return Ok(None);
        };
        let address = forwarder.outbox(|outbox| outbox.address().clone());
        if self.awaits_exchange(forwarder.source.departure(first, &address).exchange) {
            return Ok(None);
        }
        let select = |it: &_, through| one_run(Outbox::unrouted(it, after).take_while(|item| item.number <= through));
        let planned = forwarder.outbox(|outbox| select(outbox, through));
        let (node, last) = (&forwarder.helm.hub.node, planned.last().unwrap_or(&first).number);
        // No grant is kept while waiting for the lease, or for the log.
        let (fates, cut_after) = loop {
            node.await_lease().await;
            let _grant = self.account.draw(weight(&planned)).await;
            let run = forwarder.load(&mut self.bodies, |outbox| select(outbox, last)).await?;
            if node.has_lease() {
                break self.route(&run, &address);
            }
        };
        let last_target = fates.last().and_then(|(_, targets)| targets.last().copied());
        if !fates.is_empty() {
            forwarder.helm.propose(LeaderOp::Route { address, fates }).await;
        }
        if let (Some(_), Some(target)) = (cut_after, last_target) {
            let _ = timeout(WIDE_PAUSE_MAX, self.await_empty_lane(target)).await;
        }
        Ok(Some(cut_after.unwrap_or(last)))
    }

    /// Routing is much faster than copying, and every copy that waits in a lane takes memory.
    async fn await_empty_lane(&self, target: QueueId) {
        let mut entries = self.forwarder.helm.entries();
        while self.forwarder.outbox(|outbox| outbox.lane(target, 0).next().is_some()) {
            entries.applied().await;
        }
    }

    /// Spares the reading of items that would all have to wait.
    fn awaits_exchange(&self, exchange: &str) -> bool {
        let (record, catalog) = (self.forwarder.source.record(), self.forwarder.helm.hub.catalog_replica().read());
        catalog.queue_by_id(record.id).is_some()
            && catalog.vhost(&record.vhost).and_then(|it| it.exchange(exchange)).is_err()
    }

    /// Also tells the last item that it has come to, if it stopped for the number of copies. Nothing waits for a route
    /// once its queue has been deleted.
    fn route(&mut self, run: &[(Item, Bytes)], address: &DeadLetters) -> (Fates, Option<u64>) {
        let (hub, record) = (&self.forwarder.helm.hub, self.forwarder.source.record());
        let readdress = |(item, bytes): &(Item, Bytes)| {
            let departure = self.forwarder.source.departure(*item, address);
            let message = hub.postmaster.readdress(bytes, &departure);
            if message.is_none() {
                tracing::error!("a message that is to leave {:?} cannot be read, and stays there", record.name);
            }
            Some((item.number, message?, departure))
        };
        let letters: Vec<_> = run.iter().filter_map(readdress).collect();
        let catalog = hub.catalog_replica().read();
        let (vhost, may_wait) = (catalog.vhost(&record.vhost).ok(), catalog.queue_by_id(record.id).is_some());
        let (mut fates, mut copies) = (Fates::new(), 0);
        for (number, message, departure) in letters {
            let vhost = vhost.filter(|vhost| vhost.exchange(departure.exchange).is_ok());
            let targets = vhost.and_then(|vhost| hub.postmaster.route(&message, &departure, vhost, &mut self.routes));
            if may_wait && targets.is_none() && (vhost.is_none() || address.keep_unroutable) {
                continue;
            }
            let targets = targets.unwrap_or_default();
            copies += targets.len();
            fates.push((number, targets));
            if copies >= COPIES_MAX {
                return (fates, Some(number));
            }
        }
        (fates, None)
    }
}
