//! Offers routed items to their targets. Each target has one run on its way at a time, and waits for no other.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use warren_machine::QueueId;
use warren_machine::queue::{Item, LeaderOp, Offer, Op, Outbox, Outcome, Receipt, Room};
use warren_raft::{Alarm, Reservation, StorageError};

use super::budget::Account;
use super::{Forwarder, one_run, run_bytes};
use crate::queue::QueueSession;
use crate::session::{Payload, Reply};

/// A target that takes nothing is asked again after a pause that doubles between these bounds.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// What this leader has learned of one target.
#[derive(Clone, Copy)]
struct TargetState {
    target: QueueId,
    /// The last number that the target has taken. It may be ahead of the log.
    taken: u64,
    room: Room,
    pause: Duration,
}

/// A target as this node's catalog has it.
enum TargetLookup {
    Reachable {
        session: Arc<QueueSession>,
        catalog_index: u64,
    },
    Deleted,
    /// The catalog here has yet to hear of it, or has already forgotten the source.
    Unknown,
}

pub(super) async fn run(forwarder: &Forwarder) -> Result<Infallible, StorageError> {
    let account = Account::new(&forwarder.services().read_budget);
    let mut entries = forwarder.leader.entries();
    let mut sending = FuturesUnordered::new();
    // A target's state is `None` here while a future in `sending` has it.
    let mut targets = BTreeMap::<QueueId, Option<TargetState>>::new();
    // Every item for a target takes a new number, so the targets are searched only when the last number has changed.
    let mut searched = None;
    loop {
        forwarder.outbox(|outbox| {
            if searched.replace(outbox.last_number()) == Some(outbox.last_number()) {
                return;
            }
            targets.retain(|&target, state| state.is_none() || outbox.items_for(target, 0).next().is_some());
            for target in outbox.targets() {
                let state = targets.entry(target).or_insert(Some(TargetState::new(target)));
                let with_work = state.take_if(|state| state.next_item(outbox).is_some());
                sending.extend(with_work.map(|state| state.send_run(forwarder, &account)));
            }
        });
        tokio::select! {
            () = entries.applied() => {}
            Some(state) = sending.next() => {
                let state: TargetState = state?;
                state.record_room(forwarder);
                if forwarder.outbox(|outbox| state.next_item(outbox)).is_some() {
                    sending.push(state.send_run(forwarder, &account));
                } else {
                    targets.insert(state.target, Some(state));
                }
            }
        }
    }
}

impl TargetState {
    fn new(target: QueueId) -> Self {
        Self { target, taken: 0, room: Room::ENDLESS, pause: Duration::ZERO }
    }

    /// The first item that the target has yet to take.
    fn next_item(self, outbox: &Outbox) -> Option<Item> {
        outbox.items_for(self.target, self.taken).next()
    }

    /// Offers one run, and commits to the log what the target has taken.
    async fn send_run(self, forwarder: &Forwarder, account: &Account<'_>) -> Result<Self, StorageError> {
        if !self.pause.is_zero() {
            tokio::time::sleep(self.pause).await;
        }
        let (receipt, is_short) = match self.look_up(forwarder) {
            TargetLookup::Reachable { session, catalog_index } => {
                (self.offer(forwarder, account, &session, catalog_index).await?, session.shortage().is_some())
            }
            TargetLookup::Deleted => return Ok(self.recall(forwarder).await),
            TargetLookup::Unknown => (None, false),
        };
        let Receipt { through, room } = receipt.unwrap_or(Receipt { through: self.taken, room: self.room });
        let next = forwarder.outbox(|outbox| self.next_item(outbox));
        if next.is_some_and(|item| item.number <= through) {
            let recorded = forwarder.leader.propose(LeaderOp::HandedOff { target: self.target, through });
            // The next run is sent meanwhile, unless room is short or the log would fall ever further behind.
            if is_short || forwarder.outbox(|outbox| outbox.items_for(self.target, 0).next()) != next {
                recorded.await;
            }
            return Ok(Self { taken: through, room, pause: Duration::ZERO, ..self });
        }
        let fits = |room: Room| next.is_some_and(|item| room.less(item.stored.body_bytes()).is_some());
        let has_opened = fits(room) && !fits(self.room);
        // Queues that wait for each other find that out by their rising chains.
        let pause = if has_opened || room.chain > self.room.chain {
            Duration::ZERO
        } else {
            (self.pause * 2).clamp(PAUSE_MIN, PAUSE_MAX)
        };
        Ok(Self { room, pause, ..self })
    }

    /// Records whether the target is full, for the machine and for operators.
    fn record_room(self, forwarder: &Forwarder) {
        let next = forwarder.outbox(|outbox| self.next_item(outbox));
        if next.is_some_and(|item| self.room.less(item.stored.body_bytes()).is_none()) {
            forwarder.source.findings().full_targets.insert(self.target, self.room.chain);
        } else {
            forwarder.source.findings().full_targets.remove(&self.target);
        }
    }

    fn look_up(self, forwarder: &Forwarder) -> TargetLookup {
        let source = forwarder.source.record().id;
        let catalog = forwarder.services().catalog.read();
        match catalog.latest_queue(self.target) {
            Some(record) if !catalog.was_deleted(source) => TargetLookup::Reachable {
                session: forwarder.source.table.open(record).session().clone(),
                catalog_index: forwarder.services().catalog.index(),
            },
            None if catalog.has_issued(self.target) => TargetLookup::Deleted,
            _ => TargetLookup::Unknown,
        }
    }

    async fn offer(
        self,
        forwarder: &Forwarder,
        account: &Account<'_>,
        session: &QueueSession,
        catalog_index: u64,
    ) -> Result<Option<Receipt>, StorageError> {
        session.await_window().await;
        let Some((run, reservation)) = self.read_run(forwarder, account, session).await? else { return Ok(None) };
        let next = forwarder.outbox(|outbox| self.next_item(outbox));
        let first = run.iter().map(|&(item, _)| item).next().or(next);
        let moved = first.is_some_and(|item| item.reason.is_move());
        let messages = run.into_iter().map_while(|(item, bytes)| {
            let address = forwarder.outbox(|outbox| outbox.address_of(item).clone());
            let message =
                forwarder.services().rewriter.readdress(&bytes, &forwarder.source.handoff_source(item, &address))?;
            Some(((item.number, message.options), message.bytes))
        });
        let (items, bodies) = messages.unzip();
        let offer = Offer { source: forwarder.source.record().id, catalog_index, moved, items };
        Ok(match session.call_without_timeout(Op::Offer(offer), Payload::new(bodies, reservation)).await {
            Reply::Applied(Some(Outcome::Receipt(receipt))) => Some(receipt),
            // The target is sealed or gone. Until the catalog says so too, recalled items would only be routed to it
            // again.
            Reply::Applied(_) | Reply::Gone => None,
        })
    }

    /// Reads as many items as the target last had room for. A target that is full or has no quorum gets an empty run,
    /// which only asks for its room. Returns `None` if the run is not admitted for now.
    async fn read_run(
        self,
        forwarder: &Forwarder,
        account: &Account<'_>,
        session: &QueueSession,
    ) -> Result<Option<(Vec<(Item, Bytes)>, Reservation)>, StorageError> {
        let aliases = self.aliases(forwarder);
        let planned = forwarder.outbox(|outbox| {
            let fronts = aliases.iter().filter_map(|&alias| outbox.items_for(alias, 0).next());
            self.run_that_fits(outbox, fronts.map(|item| item.number).min().unwrap_or(u64::MAX))
        });
        let Some(last) = planned.last().filter(|_| session.has_quorum()) else {
            return Ok(Some((Vec::new(), Reservation::empty(session.context.node.admission()))));
        };
        if session.shortage() == Some(Alarm::Memory) {
            account.pace(run_bytes(&planned)).await;
        }
        let Some(reservation) = account.reserve(run_bytes(&planned), session).await else { return Ok(None) };
        let run = forwarder.load(&mut forwarder.leader.bodies(), |it| self.run_that_fits(it, last.number)).await?;
        Ok(Some((run, reservation)))
    }

    /// The other ids of a target that has been recovered. Items may wait under each id, but the target skips every
    /// number below the last that it took. So no run may reach beyond the first item under another of these ids.
    fn aliases(self, forwarder: &Forwarder) -> Vec<QueueId> {
        let catalog = forwarder.services().catalog.read();
        let latest = catalog.latest_id(self.target);
        let earlier = catalog.recoveries_into(latest).map(|recovery| recovery.old);
        earlier.chain([latest]).filter(|&id| id != self.target).collect()
    }

    /// A target has other room for moved messages than for the rest, so no run has both kinds.
    fn run_that_fits(self, outbox: &Outbox, through: u64) -> Vec<Item> {
        let mut items = outbox.items_for(self.target, self.taken).peekable();
        let moved = items.peek().is_some_and(|item| item.reason.is_move());
        let waiting = items.take_while(|item| item.number <= through && item.reason.is_move() == moved);
        let fitting = waiting.scan(self.room, |room, item| {
            *room = room.less(item.stored.body_bytes())?;
            Some(item)
        });
        one_run(fitting)
    }

    /// Returns one run to the unrouted items, because its target is gone.
    async fn recall(self, forwarder: &Forwarder) -> Self {
        let run = forwarder.outbox(|outbox| one_run(outbox.items_for(self.target, self.taken)));
        let through = run.last().map_or(self.taken, |item| item.number);
        forwarder.leader.propose(LeaderOp::Recall { target: self.target, through }).await;
        Self { pause: Duration::ZERO, ..self }
    }
}
