//! Finds the targets of unrouted items, by the bindings of the moment.
//!
//! An item that has to wait for a binding is skipped, and tried again whenever the catalog has changed.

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
use super::{Forwarder, one_run, run_bytes};
use crate::replies::ReplyAddress;

/// Changes to the catalog are gathered for this long before skipped items are tried again.
const REVIEW_PAUSE: Duration = Duration::from_millis(200);

/// One entry makes no more copies than this, unless they are all of one item.
const COPIES_MAX: usize = 1 << 15;
/// For how long a wide fan-out waits for its last copies to leave before it makes more. Their target may be down.
const WIDE_PAUSE_MAX: Duration = Duration::from_secs(2);

/// Where the items of a run go.
#[derive(Default)]
struct RoutedRun {
    /// The number of each item that need not wait, and its targets.
    routes: Vec<(u64, Vec<QueueId>)>,
    /// The items that are direct replies. They are sent once `routes` is committed, and so at most once.
    replies: Vec<(ReplyAddress, Bytes)>,
    /// The number of the last item that was routed, if routing has stopped early at [`COPIES_MAX`].
    cut_after: Option<u64>,
}

struct Router<'a> {
    forwarder: &'a Forwarder,
    account: Account<'a>,
    bodies: BodyReader,
    routes: Routes,
    /// Every item up to this number that is still unrouted has been skipped.
    examined: u64,
    /// How far the skipped items have been tried again, while that is under way.
    reviewed: Option<u64>,
    /// Where dead letters went when the skipped items were last tried.
    address: DeadLetters,
}

pub(super) async fn run(forwarder: &Forwarder) -> Result<Infallible, StorageError> {
    let mut entries = forwarder.leader.entries();
    let mut changes = forwarder.services().catalog.changes();
    let mut router = Router {
        forwarder,
        account: Account::new(&forwarder.services().read_budget),
        bodies: forwarder.leader.bodies(),
        routes: Routes::default(),
        examined: 0,
        reviewed: None,
        address: DeadLetters::default(),
    };
    loop {
        if router.route_next_runs(&mut changes).await? {
            continue;
        }
        router.bodies.release_read_ahead();
        let any_waiting = forwarder.outbox(|outbox| outbox.unrouted(0).next().is_some());
        let mut catalog_changed = changes.clone();
        tokio::select! {
            () = entries.applied() => {}
            () = async { _ = catalog_changed.changed().await; sleep(REVIEW_PAUSE).await }, if any_waiting => {}
        }
    }
}

impl Router<'_> {
    /// Routes one run of skipped items and one of new items, so that neither kind holds up the other. Returns whether
    /// there may be more to do at once.
    async fn route_next_runs(&mut self, changes: &mut watch::Receiver<u64>) -> Result<bool, StorageError> {
        if self.reviewed.is_none() {
            let moved = self.forwarder.outbox(|it| (*it.address() != self.address).then(|| it.address().clone()));
            let catalog_changed = changes.borrow_and_update().has_changed();
            self.reviewed = (catalog_changed || moved.is_some()).then_some(0);
            if let Some(address) = moved {
                self.address = address;
            }
        }
        if let Some(reviewed) = self.reviewed {
            self.reviewed = self.route_run(reviewed, self.examined).await?;
        }
        let routed_through = self.route_run(self.examined, u64::MAX).await?;
        self.examined = routed_through.unwrap_or(self.examined);
        self.forwarder.source.findings().skipped_through = self.examined;
        Ok(routed_through.or(self.reviewed).is_some())
    }

    /// Routes the first run among these numbers, and returns its last number. Returns `None` if there is no such run,
    /// or all of it must wait.
    async fn route_run(&mut self, after: u64, through: u64) -> Result<Option<u64>, StorageError> {
        let forwarder = self.forwarder;
        let Some(first) = forwarder.outbox(|it| it.unrouted(after).next().filter(|item| item.number <= through)) else {
            return Ok(None);
        };
        let address = forwarder.outbox(|outbox| outbox.address().clone());
        if self.awaits_exchange(forwarder.source.handoff_source(first, &address).exchange) {
            return Ok(None);
        }
        let select = |it: &_, through| one_run(Outbox::unrouted(it, after).take_while(|item| item.number <= through));
        let planned = forwarder.outbox(|outbox| select(outbox, through));
        let node = &forwarder.services().context.node;
        let last = planned.last().unwrap_or(&first).number;
        // No permit is kept while waiting for the lease, or for the log.
        let RoutedRun { routes, replies, cut_after } = loop {
            node.await_lease().await;
            let _permit = self.account.acquire(run_bytes(&planned)).await;
            let run = forwarder.load(&mut self.bodies, |outbox| select(outbox, last)).await?;
            if node.has_lease() {
                break self.route(&run, &address);
            }
        };
        let last_target = routes.last().and_then(|(_, targets)| targets.last().copied());
        if !routes.is_empty() {
            forwarder.leader.propose(LeaderOp::Route { address, routes }).await;
        }
        for (to, bytes) in replies {
            forwarder.services().replies.send(to, bytes);
        }
        if let (Some(_), Some(target)) = (cut_after, last_target) {
            let _ = timeout(WIDE_PAUSE_MAX, self.await_handed_off(target)).await;
        }
        Ok(Some(cut_after.unwrap_or(last)))
    }

    /// Waits until a target has taken all its items. Routing is much faster than copying, and every waiting copy takes
    /// memory.
    async fn await_handed_off(&self, target: QueueId) {
        let mut entries = self.forwarder.leader.entries();
        while self.forwarder.outbox(|outbox| outbox.items_for(target, 0).next().is_some()) {
            entries.applied().await;
        }
    }

    /// Whether the exchange is missing, so that all items would have to wait and need not be read.
    fn awaits_exchange(&self, exchange: &str) -> bool {
        let record = self.forwarder.source.record();
        let catalog = self.forwarder.services().catalog.read();
        catalog.queue_by_id(record.id).is_some()
            && catalog.vhost(&record.vhost).and_then(|it| it.exchange(exchange)).is_err()
    }

    /// Finds the targets of a run. No item waits for a binding once its queue has been deleted.
    fn route(&mut self, run: &[(Item, Bytes)], address: &DeadLetters) -> RoutedRun {
        let services = self.forwarder.services();
        let record = self.forwarder.source.record();
        let readdress = |(item, bytes): &(Item, Bytes)| {
            let handoff = self.forwarder.source.handoff_source(*item, address);
            let message = services.rewriter.readdress(bytes, &handoff);
            if message.is_none() {
                tracing::error!("a message that is to leave {:?} cannot be read, and stays there", record.name);
            }
            Some((item.number, message?, handoff))
        };
        let messages: Vec<_> = run.iter().filter_map(readdress).collect();
        let catalog = services.catalog.read();
        let vhost = catalog.vhost(&record.vhost).ok();
        let may_wait = catalog.queue_by_id(record.id).is_some();
        let mut routed = RoutedRun::default();
        let mut copies = 0;
        for (number, message, handoff) in messages {
            let vhost = vhost.filter(|vhost| vhost.exchange(handoff.exchange).is_ok());
            let targets = vhost.and_then(|vhost| services.rewriter.route(&message, &handoff, vhost, &mut self.routes));
            let requesters = services.rewriter.reply_addresses(&message, &handoff);
            let is_unroutable = targets.is_none() && requesters.is_empty();
            if may_wait && is_unroutable && (vhost.is_none() || address.keep_unroutable) {
                continue;
            }
            routed.replies.extend(requesters.into_iter().map(|to| (to, message.bytes.clone())));
            let targets = targets.unwrap_or_default();
            copies += targets.len();
            routed.routes.push((number, targets));
            if copies >= COPIES_MAX {
                routed.cut_after = Some(number);
                break;
            }
        }
        routed
    }
}
