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

mod apply;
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
mod leader_op;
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

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::chunk_map::ChunkMap;
use self::consumers::Consumers;
use self::dedup::DedupKeys;
use self::delayed::Delayed;

use self::enqueue_times::EnqueueTimes;
use self::entry_context::EntryContext;
pub use self::handoff::{Offer, Receipt, Room};
pub use self::leader_op::LeaderOp;
use self::lifetime::SinceSubscribe;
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
use crate::session::Sessions;
use crate::version::{NewUnitVariant, Since};
use crate::{MessageId, QueueId, Timestamp, Version};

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
pub(crate) enum Kind {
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
    /// An empty queue.
    pub(crate) fn with_settings(kind: Kind, version: Version, settings: Settings) -> Self {
        let mut queue = Self { kind, version, ..Self::default() };
        queue.configure(settings);
        queue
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
