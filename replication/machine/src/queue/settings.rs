//! How a queue behaves. The default is a plain queue, which drops nothing.

use serde::{Deserialize, Serialize};

use super::Queue;
use super::dedup::DedupKeys;

/// A queue's behaviour. Every value is safe to apply, however large.
///
/// A change holds from its entry on. Messages keep the deadline and the priority that they were admitted with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How long a message may wait. With 0 it goes to a waiting consumer or expires at once.
    pub message_ttl_ms: Option<u64>,
    /// The queue deletes itself after this long without a consumer, a get or an inspection.
    pub unused_ttl_ms: Option<u64>,
    /// Where rejected, expired and displaced messages go. Without it they are dropped.
    pub dead_letters: Option<DeadLetters>,
    /// How many messages may be ready or delayed. Dead letters count while there is a [`Blockage`](super::Blockage).
    pub length_max: Option<u64>,
    /// How large their bodies may be in all. See [`EnqueueOptions::head_bytes`](super::EnqueueOptions::head_bytes).
    pub bytes_max: Option<u64>,
    /// What happens at either limit.
    pub overflow: Overflow,
    /// Higher priorities count as this one. With 0 the queue has no priorities.
    pub priority_max: u8,
    /// A message dies when it comes back more often than this.
    pub delivery_limit: Option<u32>,
    /// How long a message that comes back is kept from consumers.
    pub retry: Option<Retry>,
    /// How long a delivery may stay unsettled, unless its consumer has a limit of its own.
    pub consumer_timeout_ms: Option<u64>,
    /// Whether repeats are confirmed without being stored.
    pub deduplication: Option<Deduplication>,
    /// Whether one consumer gets everything: the earliest among those of the highest priority.
    pub single_active_consumer: bool,
}

impl Settings {
    /// Whether a de-duplication key is forgotten when its message leaves.
    pub(super) fn keys_go_with_messages(&self) -> bool {
        self.deduplication == Some(Deduplication::default())
    }
}

/// Where a queue's dead letters go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetters {
    /// In the queue's virtual host. While it does not exist, they wait.
    pub exchange: String,
    /// Replaces a message's own routing keys.
    pub routing_key: Option<Vec<u8>>,
    /// Whether one that reaches no queue waits for a binding, instead of being dropped and counted.
    pub keep_unroutable: bool,
}

/// What a queue does at its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    /// The messages that are next in line die.
    #[default]
    DropHead,
    /// The newcomer is refused.
    Refuse,
    /// The newcomer is refused, and dead-lettered.
    RefuseAndDeadLetter,
}

/// The back-off of messages that come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// Which of them wait.
    pub after: RetryAfter,
    /// The first wait.
    pub min_ms: u64,
    /// The longest wait. Less than `min_ms` counts as `min_ms`.
    pub max_ms: u64,
    /// Each wait is this many thousandths of the one before; less than 1000 counts as 1000. Without it, each wait is
    /// `min_ms` longer than the one before.
    pub growth_permille: Option<u32>,
}

/// Which returns are followed by a wait.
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
    /// The wait of a message that has come back `returns` times.
    pub(super) fn wait_ms(&self, returns: u32) -> u64 {
        let wait = match self.growth_permille {
            None => self.min_ms.saturating_mul(returns.into()),
            Some(permille) => grow(self.min_ms, permille, returns.saturating_sub(1)),
        };
        wait.min(self.max_ms).max(self.min_ms)
    }
}

/// Raises to a power by squaring, in fixed point: floats need not come out alike on every replica.
fn grow(start: u64, permille: u32, mut times: u32) -> u64 {
    const ONE: u128 = 1_000_000_000;
    let multiply = |a: u128, b: u128| a.checked_mul(b).map_or(u128::MAX, |product| product / ONE);
    let (mut result, mut factor) = (u128::from(start) * ONE, u128::from(permille.max(1000)) * (ONE / 1000));
    while times > 0 {
        if times % 2 == 1 {
            result = multiply(result, factor);
        }
        (factor, times) = (multiply(factor, factor), times / 2);
    }
    u64::try_from(result / ONE).unwrap_or(u64::MAX)
}

/// How long a key counts as seen. With neither bound: for as long as its message is in the queue. With either: within
/// the bounds, whatever has become of its message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deduplication {
    /// For this long after its message was admitted.
    pub ttl_ms: Option<u64>,
    /// While it is among the latest this many.
    pub keys_max: Option<u64>,
}

impl Queue {
    pub(super) fn apply_settings_revision(&mut self, revision: u64, settings: Settings) {
        if revision > self.revision && !self.sealed {
            self.configure(settings);
            self.dispatch();
        }
        self.revision = self.revision.max(revision);
    }

    pub(super) fn configure(&mut self, settings: Settings) {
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
}
