//! A queue as a state machine.
//!
//! Each replica of a queue holds a [`Queue`], and calls [`Queue::apply`] with every committed entry of the queue's log.
//! An entry has the leader's timestamp, the leader's own [`LeaderOp`]s, and the [`Op`]s that nodes have sent for their
//! clients. The machine reads no clock and does no I/O. Of a message it knows only the id, the size and the
//! [`EnqueueOptions`]; the bytes stay in the log.
//!
//! `apply` returns nothing, because its effects are part of the state. An outcome or a delivery stays here until its
//! node acknowledges it, and a dead letter stays until its target queues have it. The leader reads the state after each
//! entry, and sends what is new. So after a failover or a broken link, any leader can carry on from the state alone.
//!
//! ```
//! use warren_machine::queue::{EnqueueOptions, Op, Queue, Settlement, Subscription};
//! use warren_machine::session::{Batch, Entry};
//! use warren_machine::{Boot, ConsumerId, DeliveryId, MessageId, NodeId, Origin, Timestamp, Version};
//!
//! let origin = Origin { node: NodeId(1), boot: Boot(1) };
//! let entry = |first, ops| Entry {
//!     version: Version::LATEST,
//!     stamp: Timestamp(0),
//!     leader_ops: Vec::new(),
//!     batches: vec![Batch { origin, first, seen: first, ops }],
//! };
//! let mut queue = Queue::default();
//!
//! // The node's operations 0 and 1 start a consumer, and publish message 7, which has 100 bytes.
//! let subscribe = Op::Subscribe(ConsumerId(1), Subscription::default());
//! let publish = Op::Publish(vec![EnqueueOptions::default()]);
//! queue.apply(entry(0, vec![subscribe, publish]), [(MessageId(7), 100)].into_iter());
//! assert_eq!(queue.progress(origin).next, 2); // The leader can now confirm the publish.
//!
//! // The leader finds the delivery in the state, and sends the message to the node.
//! let (delivery, unacked) = queue.unacked_after(origin, DeliveryId(0)).next().unwrap();
//! assert_eq!(unacked.message.stored.id, MessageId(7));
//!
//! // Operation 2 is the client's ack.
//! queue.apply(entry(2, vec![Op::Settle(vec![delivery], Settlement::Accept)]), std::iter::empty());
//! assert_eq!(queue.messages().count(), 0);
//! ```
//!
//! # Invariants
//!
//! - A live message is in exactly one place: ready, delayed, unacked on one node, or in the outbox.
//! - No message is ready while a consumer can take one. There are two exceptions, and in both the queue asks for
//!   another entry at once: the next message has expired and is yet to be removed, or the entry has reached its limit
//!   of work. Besides, a node with a lookahead hands out the next messages itself.
//! - Nothing happens before its deadline, and no message is delivered after it has expired.
//! - Deliveries that are not flagged as redelivered reach clients in the queue's order.
//! - Equal entries give equal states on every replica, whether or not a replica was loaded from a checkpoint.
//!
//! # The files
//!
//! Start at `apply.rs`, which passes each operation to the file that implements it.
//!
//! | Concern | Files |
//! | --- | --- |
//! | What an entry can hold | `op.rs`, `leader_op.rs`, `handoff.rs` |
//! | Queue arguments, and how to add one | `settings.rs` |
//! | The defaults of quorum queues | `quorum.rs`, `back.rs` |
//! | Messages come in | `enqueue.rs`, `limits.rs`, `dedup.rs` |
//! | Messages go out and come back | `delivery.rs`, `consumers.rs`, `bulk_requeue.rs`, `order.rs` |
//! | Shortcuts for clients that take one step at a time | `lookahead.rs`, `polling.rs` |
//! | The four places of a message | `ready.rs`, `delayed.rs`, `unacked.rs`, `outbox.rs` |
//! | Deadlines, and the end of a queue | `time.rs`, `lifetime.rs` |
//! | Operators' actions and views | `purge.rs`, `moves.rs`, `listing.rs`, `stats.rs`, `enqueue_times.rs` |
//! | After a loss of data | `restore.rs`, `salvage.rs` |
//! | Limits on the work of one entry | `entry_context.rs`, `work_counter.rs` |
//! | Basic types and collections | `message.rs`, `size.rs`, `fifo.rs`, `sorted_chunks.rs`, `chunk_map.rs`,
//! `unstored.rs` |

mod apply;
mod back;
mod bulk_requeue;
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
mod lookahead;
mod message;
mod moves;
mod op;
mod order;
mod outbox;
mod polling;
mod purge;
mod quorum;
mod ready;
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

use self::bulk_requeue::Requeues;
use self::enqueue_times::EnqueueTimes;
use self::entry_context::EntryContext;
pub use self::handoff::{Offer, Receipt, Room};
pub use self::leader_op::LeaderOp;
use self::lifetime::SinceSubscribe;
pub use self::limits::Blockage;
pub use self::listing::{Listed, Location, Part, Position};
pub use self::lookahead::{
    LOOKAHEAD_CONSUMERS_MAX, LOOKAHEAD_MESSAGES_MAX, LOOKAHEAD_MS, LookaheadOp, LookaheadStatus, Priorities, Taker,
};
use self::lookahead::{Lookahead, NextLookahead};
pub use self::message::{Message, RequeueCount, Stored};
pub use self::op::{
    CREDIT_BYTES, Counts, EnqueueOptions, Fingerprint, Op, Outcome, Reason, Refusal, Settlement, Subscription, Timeout,
    cost,
};
use self::order::LatestConsumer;
pub use self::outbox::{Item, Outbox};
use self::purge::OutboxPurge;
pub(crate) use self::quorum::DELIVERY_LIMIT_DEFAULT;
pub use self::quorum::QuorumSettings;
use self::ready::Ready;
pub use self::settings::{DeadLetters, Deduplication, Overflow, Retry, RetryAfter, Settings};
pub use self::size::Load;
pub use self::stats::{QueueStats, Totals};
pub use self::time::AHEAD_MS_TOLERATED;
use self::unacked::Unacked;
pub use self::unacked::{Holder, UnackedDelivery};
use self::unstored::Unstored;
use crate::session::Sessions;
use crate::version::{NewUnitVariant, Since};
use crate::{MessageId, QueueId, Timestamp, Version};

/// A queue's replicated state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    kind: Kind,
    settings: Settings,
    /// The catalog's revision of `settings`.
    revision: u64,
    /// The queue has ended, and refuses every operation. Only its outbox still drains.
    sealed: bool,
    /// The latest timestamp of any entry.
    now: Timestamp,
    /// When the queue was last used, for `x-expires`. `None` until the first entry.
    used_at: Option<Timestamp>,
    sessions: Sessions<Outcome>,
    ready: Ready,
    delayed: Delayed,
    consumers: Consumers,
    unacked: Unacked,
    dedup_keys: DedupKeys,
    /// The id of the last message that was published or offered, even if it was refused.
    newest: MessageId,
    enqueue_times: EnqueueTimes,
    totals: Totals,
    outbox: Outbox,
    /// For each queue that has handed off messages to this one, the number of the last item taken.
    sources: ChunkMap<QueueId, u64>,
    /// A catalog index at which every queue that has been removed from `sources` was already deleted.
    sources_forgotten_at: u64,
    /// The highest version of the queue's record and of its entries so far. `apply` checks no other version.
    #[serde(with = "Since::<2>")]
    version: Version,
    /// Whether a client's delete has sealed the queue. Version 1 does not record that.
    #[serde(with = "Since::<2>")]
    is_sealed_by_client: bool,
    /// How far `now` is ahead of the time of day, after a clock has been set back.
    #[serde(with = "Since::<2>")]
    ahead_ms: u64,
    #[serde(with = "Since::<2>")]
    since_subscribe: SinceSubscribe,
    #[serde(with = "Since::<2>")]
    latest_consumer: LatestConsumer,
    /// See [`Self::delivery_floor`].
    #[serde(with = "Since::<2>")]
    delivery_floor: u64,
    #[serde(with = "Since::<2>")]
    requeues: Requeues,
    #[serde(with = "Since::<2>")]
    outbox_purge: Option<OutboxPurge>,
    /// See [`Self::raise_earlier_messages`].
    #[serde(with = "Since::<2>")]
    raised_through: Option<MessageId>,
    #[serde(with = "Since::<2>")]
    lookahead: Option<Box<Lookahead>>,
    #[serde(with = "Since::<2>")]
    next_lookahead: NextLookahead,
    /// Meaningful only during `apply`.
    #[serde(skip)]
    entry: Unstored<EntryContext>,
}

/// How a queue ends, and whether it belongs to a delayed exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// Lasts until it is deleted or expires.
    #[default]
    Plain,
    /// Seals itself when its last consumer ends, for whatever reason.
    AutoDelete,
    /// The hidden queue of a delayed exchange. Every message waits for its delay, and then goes to the outbox.
    Delay,
    /// Seals itself when its last consumer leaves, but waits for a new one if that consumer was lost with its node.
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

    /// The numbers of messages and consumers.
    pub fn counts(&self) -> Counts {
        Counts {
            ready: self.ready_load().messages,
            consumers: self.consumers.len(),
            delayed: self.delayed.len(),
            leaving: self.outbox.load().messages,
            unroutable: self.outbox.unroutable(),
        }
    }

    /// What clients see as ready.
    fn ready_load(&self) -> Load {
        self.ready.load() + self.lookahead_load()
    }

    /// What clients see as unacked.
    fn unacked_load(&self) -> Load {
        self.unacked.load() - self.lookahead_load()
    }

    /// The latest revision of its settings that the queue has received from the catalog.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The version that decides what `apply` does. It is also the format of the queue's checkpoints.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether the queue has ended, and only waits to be deleted from the catalog.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// How far each node's operations have come.
    pub fn sessions(&self) -> &Sessions<Outcome> {
        &self.sessions
    }

    /// The messages that the queue has yet to hand off to other queues.
    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// The queues that have handed off messages to this one, until [`LeaderOp::ForgetSources`] removes them.
    pub fn sources(&self) -> impl Iterator<Item = QueueId> {
        self.sources.iter().map(|(source, _)| source)
    }

    /// The total size of [`Self::messages`].
    pub fn live_bytes(&self) -> u64 {
        self.ready.bytes() + self.delayed.bytes() + self.unacked.bytes() + self.outbox.bytes()
    }

    /// Every message whose bytes the log must keep, in order of id.
    pub fn messages(&self) -> impl Iterator<Item = Stored> {
        let held = self.unacked.iter().map(|(.., stored)| stored);
        let mut scattered = Vec::with_capacity(usize::try_from(self.delayed.len()).unwrap_or_default());
        scattered.extend(self.delayed.iter().chain(self.outbox.iter()).chain(held));
        scattered.sort_unstable_by_key(|stored| stored.id);
        scattered.into_iter().dedup().merge_by(self.ready.iter(), |a, b| a.id < b.id)
    }
}
