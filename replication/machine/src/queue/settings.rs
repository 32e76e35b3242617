//! What a queue's arguments and policies ask of its machine. [`Settings`] says how to add a queue argument.

use serde::{Deserialize, Serialize};

use super::dedup::DedupKeys;
use super::{Queue, QuorumSettings};
use crate::version::Since;

/// A queue's behaviour. The default is a plain queue, which drops nothing. Every value is safe to apply, however large.
///
/// A change takes effect at its entry. Messages keep the deadline and the priority that they were enqueued with.
///
/// # Adding a queue argument
///
/// 1. Append a field here, marked with [`Since`] and the version of the coming release. Its
///    default must mean what earlier versions did.
/// 2. Read the argument into that field in `parse_settings`, in `catalog/queue_settings.rs`.
/// 3. Add it to `QUEUE_ARGUMENTS` in `catalog/equivalence.rs`, so that a redeclare must agree with it. If a policy may
///    set it, add it to `POLICY_KEYS` in `catalog/policy.rs`, and for operator policies also to `OPERATOR_KEYS` in
///    `node/src/broker/admin/policy.rs`.
/// 4. Act on `self.settings` in the file for its concern, which the table in `queue/mod.rs` names. If a change of the
///    value must reset some state, do that in `Queue::configure` below.
/// 5. Some arguments need more:
///    - One that makes `try_enqueue` refuse messages must change two more functions in `queue/enqueue.rs`, or messages
///      are lost. `may_refuse` decides whether a transaction can be undone, and `take_offer` whether another queue
///      keeps a refused message and offers it again.
///    - State for each message is a new field of `Message`, which `Queue::store` sets. `Message::is_plain` must check
///      it, or it is not kept.
///    - A new cause of dead letters is a variant of `Reason`, with a counter in `Totals`. The compiler does not point
///      to `cycle_queues`, the metrics or the console, so search for an existing reason, such as `delivery_limit`.
/// 6. Keep a cluster of an earlier version as it was, since its format can encode only the field's default:
///    - Refuse the argument and the policy key with `Cluster::require`, in `Client::declare_queue` for clients, and in
///      `Broker::submit` for policies and imports.
///    - Earlier releases stored unknown arguments unchecked, so a queue may already have this one, with any value.
///      Ignore that value in a queue whose `QueueRecord::version` is earlier, in `wanted_settings` and in
///      `equivalence::of_queue`. A policy key needs no such care, since unknown keys were refused.
/// 7. Add a script to `queue/tests/`, and the same rule to the reference model in `queue/tests/model/`. Generate values
///    for it in `compare.rs` there, and in `cluster-tests/fuzz/src/generate/tables.rs`.
/// 8. Describe it on its page in `docs/use/`, in `docs/use/policies.md` and in `CHANGELOG.md`. The console offers the
///    arguments in `node/src/ui/forms/known.js`, and explains those in `node/src/ui/parts/features.js`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// `x-message-ttl`: how long a message may wait. With 0 it goes to a waiting consumer, or expires at once.
    pub message_ttl_ms: Option<u64>,
    /// `x-expires`: the queue deletes itself after this long without a consumer, a get or a redeclare.
    pub unused_ttl_ms: Option<u64>,
    /// `x-dead-letter-exchange`: where rejected, expired and overflowing messages go. Without it they are dropped.
    pub dead_letters: Option<DeadLetters>,
    /// `x-max-length`: how many messages may be ready or delayed. Dead letters count too while there is a
    /// [`Blockage`](super::Blockage).
    pub length_max: Option<u64>,
    /// `x-max-length-bytes`: the total size of the bodies of those messages.
    pub bytes_max: Option<u64>,
    /// `x-overflow`: what happens at either limit.
    pub overflow: Overflow,
    /// `x-max-priority`: higher priorities count as this one. With 0 only a quorum queue has priorities.
    pub priority_max: u8,
    /// `x-delivery-limit`: a message that is requeued more often than this is dead-lettered or dropped.
    pub delivery_limit: Option<u32>,
    /// `x-delayed-retry-*`: how long a requeued message waits before it is ready again.
    pub retry: Option<Retry>,
    /// `x-consumer-timeout`: how long a delivery may stay unacked, unless its consumer has a limit of its own.
    pub consumer_timeout_ms: Option<u64>,
    /// `x-message-deduplication`: a message whose key has been seen is confirmed, but not stored.
    pub deduplication: Option<Deduplication>,
    /// `x-single-active-consumer`: one consumer gets every message. It is the earliest among those of the highest
    /// priority.
    pub single_active_consumer: bool,
    /// `x-queue-type` is `quorum`. No queue starts with this: its first leader of version 2 adds it.
    #[serde(with = "Since::<2>")]
    pub quorum: Option<QuorumSettings>,
}

impl Settings {
    /// Whether a de-duplication key is forgotten when its message leaves.
    pub(super) fn frees_keys_with_messages(&self) -> bool {
        self.deduplication == Some(Deduplication::default())
    }
}

/// Where a queue's dead letters go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetters {
    /// An exchange in the queue's virtual host. While it does not exist, dead letters wait in the outbox.
    pub exchange: String,
    /// Replaces a message's own routing keys.
    pub routing_key: Option<Vec<u8>>,
    /// Whether a dead letter that reaches no queue waits for a binding, instead of being dropped and counted.
    pub keep_unroutable: bool,
}

/// What a queue does at its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    /// The messages at the head of the queue are dead-lettered or dropped.
    #[default]
    DropHead,
    /// The new message is refused.
    Refuse,
    /// The new message is refused, and dead-lettered.
    RefuseAndDeadLetter,
}

/// The back-off of requeued messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// Which requeues are followed by a wait.
    pub after: RetryAfter,
    /// The first wait.
    pub min_ms: u64,
    /// The longest wait. Less than `min_ms` counts as `min_ms`.
    pub max_ms: u64,
    /// Each wait is this many thousandths of the one before; less than 1000 counts as 1000. Without it, each wait is
    /// `min_ms` longer than the one before.
    pub growth_permille: Option<u32>,
}

/// Which requeues are followed by a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RetryAfter {
    /// Both kinds below.
    Any,
    /// [`Settlement::Fail`](super::Settlement::Fail), and the close of a consumer.
    Failure,
    /// [`Settlement::Requeue`](super::Settlement::Requeue), a consumer's time-out, and the loss of its node.
    Requeue,
}

impl Retry {
    /// The wait of a message that has been requeued `returns` times.
    pub(super) fn wait_ms(&self, returns: u32) -> u64 {
        let wait = match self.growth_permille {
            None => self.min_ms.saturating_mul(returns.into()),
            Some(permille) => grow(self.min_ms, permille, returns.saturating_sub(1)),
        };
        wait.min(self.max_ms).max(self.min_ms)
    }
}

/// `start * (permille / 1000) ^ times`, in fixed point, because floats may differ between replicas.
fn grow(start: u64, permille: u32, mut times: u32) -> u64 {
    const ONE: u128 = 1_000_000_000;
    let multiply = |a: u128, b: u128| a.checked_mul(b).map_or(u128::MAX, |product| product / ONE);
    let mut result = u128::from(start) * ONE;
    let mut factor = u128::from(permille.max(1000)) * (ONE / 1000);
    while times > 0 {
        if times % 2 == 1 {
            result = multiply(result, factor);
        }
        factor = multiply(factor, factor);
        times /= 2;
    }
    u64::try_from(result / ONE).unwrap_or(u64::MAX)
}

/// How long a de-duplication key is remembered.
///
/// With neither limit, it is remembered while its message is in the queue. With either, only the limits count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deduplication {
    /// `x-cache-ttl`: for this long after its message was enqueued.
    pub ttl_ms: Option<u64>,
    /// `x-cache-size`: while it is among this many latest keys.
    pub keys_max: Option<u64>,
}

impl Queue {
    /// Whether settings of this revision are new to the queue. They also are if they add the [`QuorumSettings`] to the
    /// revision that it has.
    pub fn lacks_settings(&self, revision: u64, has_quorum_settings: bool) -> bool {
        let adds_quorum_settings = has_quorum_settings && self.settings.quorum.is_none() && !self.sealed;
        revision > self.revision || (revision == self.revision && adds_quorum_settings)
    }

    /// Takes over the settings of a revision, if they are new to the queue.
    pub(super) fn apply_settings_revision(&mut self, revision: u64, settings: Settings) {
        if self.lacks_settings(revision, settings.quorum.is_some()) && !self.sealed {
            self.configure(settings);
            self.dispatch();
        }
        self.revision = self.revision.max(revision);
    }

    /// Replaces the settings, and resets the state that depends on those that change.
    pub(super) fn configure(&mut self, settings: Settings) {
        self.ask_to_end_lookahead();
        let key_lifetime = |it: &Settings| (it.deduplication.is_some(), it.frees_keys_with_messages());
        if key_lifetime(&settings) != key_lifetime(&self.settings) {
            self.dedup_keys = DedupKeys::default();
        }
        if settings.unused_ttl_ms != self.settings.unused_ttl_ms {
            self.used_at = self.used_at.and(Some(self.now));
        }
        if let Some(address) = &settings.dead_letters {
            self.outbox.set_address(address.clone());
        }
        let before = std::mem::replace(&mut self.settings, settings);
        if before.quorum.is_none() && self.raised_through.is_none() {
            self.raise_earlier_messages();
        }
    }
}
