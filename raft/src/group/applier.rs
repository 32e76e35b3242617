//! Applies entries to a machine, and works out when a checkpoint of it would pay.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Machine;
use crate::Block;
use crate::log::record::Checkpoint;

/// A checkpoint must save this many times its own size, so that a huge backlog is not rewritten for a small gain.
const PAYOFF: u64 = 8;
/// What an entry costs beyond its bytes: a place in memory, and a step in the replay.
const ENTRY_COST_BYTES: u64 = 1024;
/// A checkpoint is due at once if its gain is this large.
const URGENT_BYTES: u64 = 1 << 20;
/// A checkpoint with this gain is due once the last one is [`CHECKPOINT_INTERVAL`] old.
const WORTHWHILE_BYTES: u64 = 64 << 10;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Applier(Mutex<State>);

struct State {
    machine: Box<dyn Machine>,
    /// The index of the last entry or checkpoint that the machine was given.
    index: Option<u64>,
    next_body: u64,
    /// The first body id that this node has not used in a proposal.
    next_proposed: u64,
    /// Bytes that a checkpoint would spare a restart from replaying, plus those that it would free.
    saving_bytes: u64,
    checkpoint_bytes: u64,
    /// How many bytes of bodies the last checkpoint kept.
    checkpoint_live_bytes: u64,
    checkpoint_at: Instant,
}

impl State {
    /// The expected size of the next checkpoint. A state shrinks with its backlog, so the last size is scaled down.
    fn checkpoint_cost(&self) -> u64 {
        let live_then = u128::from(self.checkpoint_live_bytes);
        let live_now = u128::from(self.machine.live_bytes());
        let cost = (u128::from(self.checkpoint_bytes) * live_now.min(live_then)).checked_div(live_then);
        cost.and_then(|cost| u64::try_from(cost).ok()).unwrap_or(self.checkpoint_bytes)
    }

    /// The bytes that a checkpoint would save beyond [`PAYOFF`] times its cost.
    fn checkpoint_gain(&self) -> u64 {
        self.saving_bytes.saturating_sub(PAYOFF * self.checkpoint_cost())
    }
}

impl Applier {
    pub(super) fn new(machine: Box<dyn Machine>) -> Self {
        Self(Mutex::new(State {
            machine,
            index: None,
            next_body: 0,
            next_proposed: 0,
            saving_bytes: 0,
            checkpoint_bytes: 0,
            checkpoint_live_bytes: 0,
            checkpoint_at: Instant::now(),
        }))
    }

    pub(super) fn apply(&self, index: u64, entry: &Block) -> io::Result<()> {
        let mut state = self.0.lock();
        let ids = entry.ids();
        assert!(ids.start >= state.next_body, "bodies are numbered in the order of the log");
        let offered = state.machine.live_bytes() + entry.sizes().map(u64::from).sum::<u64>();
        state.machine.apply(index, entry)?;
        let freed = offered.saturating_sub(state.machine.live_bytes());
        state.saving_bytes += ENTRY_COST_BYTES + entry.whole_len() as u64 + freed;
        state.index = Some(index);
        state.next_body = ids.end;
        Ok(())
    }

    /// The index that the machine has come to, and its state as a checkpoint would hold it.
    #[cfg(any(test, feature = "sim"))]
    pub(crate) fn state(&self) -> Option<(u64, Vec<u8>)> {
        let state = self.0.lock();
        Some((state.index?, state.machine.freeze()().state))
    }

    /// The first id that no applied body has.
    pub(super) fn next_body(&self) -> u64 {
        self.0.lock().next_body
    }

    /// Reserves ids for the bodies of a proposal, and returns the first. A leader has applied all earlier entries
    /// except its own, so the ids rise along the log.
    pub(super) fn number_bodies(&self, count: usize) -> u64 {
        let mut state = self.0.lock();
        let first = state.next_body.max(state.next_proposed);
        state.next_proposed = first + count as u64;
        first
    }

    /// Whether to take a checkpoint now. One that does not fit into `free_bytes` is never due, since it would hold up
    /// the acks behind it.
    pub(super) fn checkpoint_is_due(&self, free_bytes: u64) -> bool {
        let state = self.0.lock();
        let gain = state.checkpoint_gain();
        let pays =
            gain >= URGENT_BYTES || (gain >= WORTHWHILE_BYTES && state.checkpoint_at.elapsed() >= CHECKPOINT_INTERVAL);
        pays && state.checkpoint_cost() <= free_bytes.max(URGENT_BYTES)
    }

    /// Whether time or free disk alone can make a checkpoint due, with no further entry.
    pub(super) fn checkpoint_may_become_due(&self) -> bool {
        self.0.lock().checkpoint_gain() >= WORTHWHILE_BYTES
    }

    /// The size of the last checkpoint's state.
    pub(super) fn checkpoint_bytes(&self) -> u64 {
        self.0.lock().checkpoint_bytes
    }

    pub(super) fn demand_checkpoint(&self) {
        self.0.lock().saving_bytes = u64::MAX / 2;
    }

    /// Copies the state now. The closure encodes the copy, and completes `position`, which says which entry it follows.
    pub(super) fn freeze(&self, position: Checkpoint) -> impl FnOnce() -> (Checkpoint, Bytes) + Send + use<> {
        let mut state = self.0.lock();
        state.saving_bytes = 0;
        state.checkpoint_at = Instant::now();
        state.checkpoint_live_bytes = state.machine.live_bytes();
        let encode = state.machine.freeze();
        let next_body = state.next_body;
        move || {
            let image = encode();
            let state_crc = crc32fast::hash(&image.state);
            (Checkpoint { next_body, live: image.live, state_crc, ..position }, image.state.into())
        }
    }

    pub(super) fn checkpointed(&self, state: &[u8]) {
        self.0.lock().checkpoint_bytes = state.len() as u64;
    }

    pub(super) fn reset(&self) {
        let mut state = self.0.lock();
        state.index = None;
        state.next_body = 0;
        state.saving_bytes = 0;
        state.checkpoint_bytes = 0;
        state.machine.reset();
    }

    pub(super) fn restore(&self, checkpoint: &Checkpoint, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.lock();
        state.next_body = checkpoint.next_body;
        state.saving_bytes = 0;
        state.checkpoint_bytes = bytes.len() as u64;
        state.machine.restore(bytes)?;
        state.index = Some(checkpoint.last.index);
        state.checkpoint_live_bytes = state.machine.live_bytes();
        Ok(())
    }
}
