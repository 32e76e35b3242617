//! A queue as a state machine. No clock, randomness or I/O, and no bodies: only their ids and sizes.
//!
//! Its effects are part of its state. What a node has yet to hear, outcomes and deliveries alike, stays here until that
//! node acknowledges it, and so does what another queue has yet to take. So any leader can carry on, after any break.
//!
//! Invariants:
//! - A live message is in one place: ready, delayed, held by one node, or in the outbox.
//! - No message is ready while a consumer can take one, unless the next in line has expired and is about to die, or
//!   the entry has done its share of work. The queue then asks for another entry at once.
//! - Nothing happens before its deadline, and no message is delivered after its own.
//! - Unflagged deliveries reach clients in the queue's order.
//! - Equal entries give equal states on every replica.

mod chunk_map;
mod consumers;
mod dedup;
mod delayed;
mod delivery;
mod enqueue;
mod enqueue_times;
mod entry_context;
mod fifo;
mod handoff;
mod lifetime;
mod limits;
mod listing;
mod message;
mod moves;
mod op;
mod order;
mod outbox;
mod purge;
mod ready;
mod requeues;
mod restore;
mod salvage;
mod settings;
mod size;
mod sorted_chunks;
mod stats;
#[cfg(test)]
mod tests;
mod time;
mod unacked;
mod unstored;
mod work_counter;

use std::mem::take;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::chunk_map::ChunkMap;
use self::consumers::Consumers;
use self::dedup::DedupKeys;
use self::delayed::Delayed;
use self::enqueue::BodySizes;
use self::enqueue_times::EnqueueTimes;
use self::entry_context::EntryContext;
pub use self::handoff::{LeaderOp, Offer, Receipt, Room};
use self::lifetime::{ConsumerEnd, SinceSubscribe};
pub use self::limits::Blockage;
pub use self::listing::{Listed, Location, Part, Position};
pub use self::message::{Message, Returns, Stored};
pub use self::op::{
    CREDIT_BYTES, Counts, EnqueueOptions, Fingerprint, Op, Outcome, Reason, Refusal, Settlement, Subscription, Timeout,
    cost,
};
use self::order::LatestConsumer;
pub use self::outbox::{Item, Outbox};
use self::purge::OutboxPurge;
use self::ready::Ready;
use self::requeues::Requeues;
pub use self::settings::{DeadLetters, Deduplication, Overflow, Retry, RetryAfter, Settings};
pub use self::size::Load;
pub use self::stats::{QueueStats, Totals};
pub use self::time::AHEAD_MS_TOLERATED;
use self::unacked::Unacked;
pub use self::unacked::{Held, Holder};
use self::unstored::Unstored;
use crate::catalog::{QueueRecord, Role};
use crate::session::{Batch, Entry, Sessions};
use crate::version::{NewUnitVariant, Since};
use crate::{Boot, MessageId, NodeId, Origin, QueueId, Timestamp, Version};

/// A queue's replicated state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    kind: Kind,
    settings: Settings,
    /// Which of the catalog's revisions the settings are.
    revision: u64,
    sealed: bool,
    now: Timestamp,
    /// `None` until the first entry.
    used_at: Option<Timestamp>,
    sessions: Sessions<Outcome>,
    ready: Ready,
    delayed: Delayed,
    consumers: Consumers,
    unacked: Unacked,
    dedup_keys: DedupKeys,
    /// The last message that was brought to it.
    newest: MessageId,
    enqueue_times: EnqueueTimes,
    totals: Totals,
    outbox: Outbox,
    /// The last number taken from each queue that has handed something to this one.
    sources: ChunkMap<QueueId, u64>,
    /// Every source that has been forgotten was gone from the catalog by this index.
    sources_forgotten_at: u64,
    /// The highest version of its record and of its entries so far. What `apply` does goes by this alone.
    #[serde(with = "Since::<2>")]
    version: Version,
    /// How far `now` is ahead of the time of day, after a clock has been set back.
    #[serde(with = "Since::<2>")]
    ahead_ms: u64,
    #[serde(with = "Since::<2>")]
    since_subscribe: SinceSubscribe,
    #[serde(with = "Since::<2>")]
    latest_consumer: LatestConsumer,
    #[serde(with = "Since::<2>")]
    delivery_floor: u64,
    #[serde(with = "Since::<2>")]
    requeues: Requeues,
    #[serde(with = "Since::<2>")]
    outbox_purge: Option<OutboxPurge>,
    #[serde(skip)]
    entry: Unstored<EntryContext>,
}

/// What cannot be changed about a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Kind {
    #[default]
    Plain,
    /// It seals itself when its last consumer goes.
    AutoDelete,
    /// It is a delayed exchange's: every message waits out its delay, and then goes to the outbox.
    Delay,
    /// It seals itself when its last consumer leaves, but waits for another if that one is lost with its node.
    #[serde(with = "NewUnitVariant::<2>")]
    DurableAutoDelete,
}

impl Queue {
    /// The queue as it is before its first entry.
    pub fn new(record: &QueueRecord) -> Self {
        let kind = match record.role {
            Role::Delay => Kind::Delay,
            Role::Named if record.auto_delete => Kind::AutoDelete,
            Role::Named => Kind::Plain,
        };
        let mut queue = Self { kind, version: record.version, ..Self::default() };
        queue.configure((*record.settings).clone());
        queue
    }

    /// Applies a committed entry. `bodies` are the id and size of each message that it brings.
    pub fn apply(&mut self, entry: Entry<Op, LeaderOp>, mut bodies: impl Iterator<Item = (MessageId, u32)>) {
        self.version = self.version.max(entry.version);
        self.ahead_ms = 0;
        self.entry.0 = EntryContext::of(self);
        for step in &entry.steps {
            self.prepare_leader_op(step, entry.stamp);
        }
        // What comes back is judged by this entry's time.
        self.now = self.now.max(entry.stamp);
        self.continue_requeues();
        self.continue_outbox_purge();
        self.fire_due_timers();
        self.catch_up_on_deliveries();
        for step in entry.steps {
            self.apply_leader_op(step);
        }
        for batch in entry.batches {
            self.apply_batch(batch, &mut bodies);
        }
        self.catch_up_on_deliveries();
        self.drop_overflow(time::ITEMS_PER_ENTRY_MAX);
    }

    /// Version 1 never puts off a requeue or a dispatch.
    fn catch_up_on_deliveries(&mut self) {
        if self.version >= Version::V2 {
            self.continue_requeues();
            self.dispatch();
        }
    }

    fn apply_leader_op(&mut self, step: LeaderOp) {
        match step {
            LeaderOp::Route { address, fates } => self.outbox.route(address, fates),
            LeaderOp::Handed { target, through } => self.outbox.handed(target, through),
            LeaderOp::Recall { target, through } => self.recall(target, through),
            LeaderOp::Configure { revision, settings } => self.apply_settings_revision(revision, *settings),
            LeaderOp::Retire => self.seal(),
            LeaderOp::ForgetSources { sources, catalog_index } => self.forget_sources(&sources, catalog_index),
            LeaderOp::TimeOfDay(_)
            | LeaderOp::Outage { .. }
            | LeaderOp::MarkDurable
            | LeaderOp::SkipDeliveries(_)
            | LeaderOp::SkipHandOffs(_)
            | LeaderOp::Blocked(_) => {}
        }
    }

    fn apply_batch(&mut self, batch: Batch<Op>, bodies: &mut impl BodySizes) {
        let origin = batch.origin;
        if self.sessions.open(&batch) {
            self.evict(origin.node, 0);
            self.dispatch();
        }
        self.skip_to_session(&batch);
        for (number, op) in batch.numbered() {
            let mut bodies = bodies.take(op.bodies());
            if self.sessions.is_next(origin, number) {
                // Consumers that leave together are requeued together, and pass no messages on from one to the next.
                let is_leaving = op.ends_consumer() && self.version >= Version::V2;
                if !is_leaving {
                    self.catch_up_on_deliveries();
                }
                let outcome = self.apply_op(origin.node, op, &mut bodies);
                self.sessions.advance(origin.node, outcome.unwrap_or_else(|why| Some(Outcome::Refused(why))));
                if !is_leaving {
                    self.dispatch();
                }
            }
            bodies.for_each(drop);
        }
    }

    fn apply_op(&mut self, node: NodeId, op: Op, bodies: impl BodySizes) -> Result<Option<Outcome>, Refusal> {
        self.expect_open()?;
        match op {
            Op::Settle(deliveries, how) => return Ok(self.settle_all(node, deliveries, how)),
            Op::Commit(settlements, options) => self.commit(node, settlements, &options, bodies)?,
            Op::Configure(settings) => {
                self.revision = 0;
                self.configure(*settings);
            }
            Op::Subscribe(consumer, subscription) => {
                self.consumers.add((node, consumer), subscription)?;
                self.since_subscribe = SinceSubscribe::default();
            }
            Op::Credit(id, bytes) => {
                self.consumers.update((node, id), |it| it.credit_used = it.credit_used.saturating_sub(bytes));
            }
            Op::Prefetch(id, prefetch) => self.consumers.update((node, id), |it| it.subscription.prefetch = prefetch),
            Op::Cancel { consumer, passed_on, requeue } => {
                self.cancel((node, consumer), passed_on, requeue, ConsumerEnd::Left);
                self.expect_open()?;
            }
            Op::Abandon { consumer, passed_on } => {
                self.cancel((node, consumer), passed_on, true, ConsumerEnd::Lost);
                self.expect_open()?;
            }
            Op::Evict { origin, next } if self.sessions.is_next(origin, next) => self.evict(origin.node, next),
            Op::Forget(removed) if removed != node => self.remove_node(removed),
            Op::Evict { .. } | Op::Forget(_) => {}
            Op::Publish(options) => return Ok(self.publish(&options, bodies)),
            Op::Offer(offer) => return Ok(Some(Outcome::Receipt(self.take_offer(&offer, bodies)))),
            Op::Get(consumer) => return Ok(self.get(node, consumer).map(Outcome::Counts)),
            Op::Pause { consumer, passed_on } => {
                return Ok(Some(Outcome::Paused(self.pause((node, consumer), passed_on))));
            }
            Op::Inspect => return Ok(Some(Outcome::Counts(self.inspect()))),
            Op::Purge => return Ok(Some(Outcome::Counts(self.purge()))),
            Op::Move { messages, target, replay } => {
                let reason = if replay { Reason::Replayed } else { Reason::Moved };
                return Ok(Some(Outcome::Found(self.move_messages(&messages, target, reason))));
            }
            Op::Revoke(waits) => return Ok(Some(Outcome::Found(self.revoke(waits)))),
            Op::Seal { if_empty, if_unused } => return Ok(Some(Outcome::Counts(self.seal_if(if_empty, if_unused)?))),
        }
        Ok(None)
    }

    fn apply_settings_revision(&mut self, revision: u64, settings: Settings) {
        if revision > self.revision && !self.sealed {
            self.configure(settings);
            self.dispatch();
        }
        self.revision = self.revision.max(revision);
    }

    fn configure(&mut self, settings: Settings) {
        let key_lifetime = |it: &Settings| (it.deduplication.is_some(), it.keys_go_with_messages());
        if key_lifetime(&settings) != key_lifetime(&self.settings) {
            self.dedup_keys = DedupKeys::default();
        }
        if settings.unused_ttl_ms != self.settings.unused_ttl_ms {
            self.used_at = self.used_at.and(Some(self.now));
        }
        if let Some(address) = &settings.dead_letters {
            self.outbox.set_address(address.clone());
        }
        self.settings = settings;
    }

    fn inspect(&mut self) -> Counts {
        self.mark_used();
        self.counts()
    }

    fn seal_if(&mut self, if_empty: bool, if_unused: bool) -> Result<Counts, Refusal> {
        let found = self.counts();
        if if_empty && found.ready + found.delayed > 0 {
            return Err(Refusal::NotEmpty);
        }
        if if_unused && found.consumers > 0 {
            return Err(Refusal::InUse);
        }
        self.seal();
        Ok(found)
    }

    /// Drops everything but the outbox.
    fn seal(&mut self) {
        let (sessions, outbox) = (take(&mut self.sessions), take(&mut self.outbox));
        let Self { revision, now, ahead_ms, newest, totals, version, delivery_floor, outbox_purge, entry, .. } = *self;
        *self = Self {
            sealed: true,
            revision,
            now,
            ahead_ms,
            newest,
            totals,
            version,
            delivery_floor,
            outbox_purge,
            entry,
            sessions,
            outbox,
            ..Self::default()
        };
    }

    fn expect_open(&self) -> Result<(), Refusal> {
        if self.sealed { Err(Refusal::Gone) } else { Ok(()) }
    }

    /// A batch for the next entry, of operations that come from no node.
    pub fn own_batch(&self, ops: Vec<Op>) -> Batch<Op> {
        let origin = Origin { node: NodeId(0), boot: Boot(0) };
        let first = self.sessions.progress(origin).map_or(0, |progress| progress.next);
        Batch { origin, first, seen: first, ops }
    }

    /// The queue at a glance.
    pub fn counts(&self) -> Counts {
        Counts {
            ready: self.ready.len(),
            consumers: self.consumers.len(),
            delayed: self.delayed.len(),
            leaving: self.outbox.load().messages,
            unroutable: self.outbox.unroutable(),
        }
    }

    /// The latest of the catalog's revisions of its settings that it has had.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The version that it goes by, which is also the format of its checkpoints.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether it only waits to be deleted.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// How far each node's operations have come.
    pub fn sessions(&self) -> &Sessions<Outcome> {
        &self.sessions
    }

    /// What it has yet to hand to other queues.
    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// The queues that have handed something to it, and that it has not forgotten.
    pub fn sources(&self) -> impl Iterator<Item = QueueId> {
        self.sources.iter().map(|(source, _)| source)
    }

    /// The total size of its [`Self::messages`].
    pub fn live_bytes(&self) -> u64 {
        self.ready.bytes() + self.delayed.bytes() + self.unacked.bytes() + self.outbox.bytes()
    }

    /// Every message whose bytes it still needs, in order of id.
    pub fn messages(&self) -> impl Iterator<Item = Stored> {
        let held = self.unacked.iter().map(|(.., stored)| stored);
        let mut scattered = Vec::with_capacity(usize::try_from(self.delayed.len()).unwrap_or_default());
        scattered.extend(self.delayed.iter().chain(self.outbox.iter()).chain(held));
        scattered.sort_unstable_by_key(|stored| stored.id);
        scattered.into_iter().dedup().merge_by(self.ready.iter(), |a, b| a.id < b.id)
    }
}
