//! Gathers what the sessions submit, and decides when that is worth an entry.
//!
//! A round of Raft costs about as much as fifty messages, whatever it carries. So while one entry is in flight, a
//! second is sent only if it is large. Acks that nobody waits for are held back, to share the next entry.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use warren_machine::session::Batch;
use warren_machine::{Boot, NodeId, Origin};

/// An entry is closed once it has this much.
const ENTRY_BYTES_MAX: usize = 512 << 10;
/// This much is worth an entry while another is in flight.
const OVERLAP_BYTES_MIN: usize = 16 << 10;
/// How long an operation that nobody waits for is held back.
const HOLD: Duration = Duration::from_millis(50);
/// On a node so busy that an entry takes longer than that, it is held back for as long as an entry takes, up to this.
const HOLD_MAX: Duration = Duration::from_millis(500);

pub(super) struct EntryBuilder<Op> {
    submitted: VecDeque<Submitted<Op>>,
    bytes: usize,
    /// When an entry is due at the latest. `None` while nothing is gathered.
    due_at: Option<Instant>,
    /// Whether somebody waits for anything that is gathered.
    is_awaited: bool,
    /// Each node's session, and its first operation that is neither here nor in an entry.
    expected: BTreeMap<NodeId, (Boot, u64)>,
}

pub(super) struct Submitted<Op> {
    pub(super) batch: Batch<Op>,
    pub(super) bodies: Vec<Bytes>,
    pub(super) bytes: usize,
}

impl<Op> Default for EntryBuilder<Op> {
    fn default() -> Self {
        Self { submitted: VecDeque::new(), bytes: 0, due_at: None, is_awaited: false, expected: BTreeMap::new() }
    }
}

impl<Op> EntryBuilder<Op> {
    /// A session has attached, and the machine expects its operation `next`. It will resend all from there on.
    pub(super) fn attach(&mut self, origin: Origin, next: u64) {
        match self.expected.get_mut(&origin.node) {
            Some((boot, expected)) if *boot == origin.boot => *expected = next.max(*expected),
            _ => {
                self.forget(origin.node);
                self.expected.insert(origin.node, (origin.boot, next));
            }
        }
    }

    /// Adds a batch if it is its session's next. The machine would skip any other too, but only after its bodies had
    /// been stored and replicated.
    pub(super) fn push(&mut self, submitted: Submitted<Op>, can_wait: bool, now: Instant) {
        let batch = &submitted.batch;
        let Some((_, expected)) = self.expected.get_mut(&batch.origin.node) else { return };
        let end = batch.first.saturating_add(batch.ops.len() as u64);
        if !(batch.first..end).contains(&batch.seen.max(*expected)) {
            return;
        }
        *expected = end;
        self.bytes += submitted.bytes;
        self.submitted.push_back(submitted);
        self.due_at.get_or_insert(now + HOLD);
        if !can_wait {
            self.make_due(now);
        }
    }

    /// Makes what is gathered due now, because somebody waits for it.
    pub(super) fn make_due(&mut self, now: Instant) {
        self.due_at = self.due_at.map(|due_at| due_at.min(now));
        self.is_awaited = self.due_at.is_some();
    }

    /// Called when an entry has been applied, which has `taken` this long. Its answers will soon bring new operations,
    /// and an entry of its own for what can wait would hold those up.
    pub(super) fn restart_hold(&mut self, taken: Duration, now: Instant) {
        if !self.is_awaited && taken > HOLD / 2 {
            self.due_at = self.due_at.map(|_| now + taken.clamp(HOLD, HOLD_MAX));
        }
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    /// Whether enough is gathered for an entry while another is in flight.
    pub(super) fn is_large(&self) -> bool {
        self.bytes >= OVERLAP_BYTES_MIN
    }

    fn forget(&mut self, node: NodeId) {
        self.submitted.retain(|submitted| submitted.batch.origin.node != node);
        self.bytes = self.submitted.iter().map(|submitted| submitted.bytes).sum();
        if self.submitted.is_empty() {
            self.due_at = None;
            self.is_awaited = false;
        }
    }

    /// The batches and bodies of the next entry.
    pub(super) fn take(&mut self) -> (Vec<Batch<Op>>, Vec<Bytes>) {
        let mut batches = Vec::new();
        let mut bodies = Vec::new();
        let mut bytes = 0;
        while bytes < ENTRY_BYTES_MAX
            && let Some(submitted) = self.submitted.pop_front()
        {
            batches.push(submitted.batch);
            bodies.extend(submitted.bodies);
            bytes += submitted.bytes;
        }
        self.bytes -= bytes;
        if self.submitted.is_empty() {
            self.due_at = None;
            self.is_awaited = false;
        }
        (batches, bodies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(node: u64) -> Origin {
        Origin { node: NodeId(node), boot: Boot(1) }
    }

    fn builder() -> EntryBuilder<()> {
        let mut builder = EntryBuilder::default();
        (1..=3).for_each(|node| builder.attach(origin(node), 0));
        builder
    }

    fn from(node: u64, first: u64, bytes: usize) -> Submitted<()> {
        let batch = Batch { origin: origin(node), first, seen: 0, ops: vec![()] };
        Submitted { batch, bodies: Vec::new(), bytes }
    }

    #[test]
    fn settlements_are_held_from_the_first_one_on_until_another_operation_comes() {
        let mut builder = builder();
        let start = Instant::now();
        let later = start + HOLD / 2;
        builder.push(from(1, 0, 10), true, start);
        builder.push(from(1, 1, 10), true, later);
        assert_eq!(builder.due_at(), Some(start + HOLD));
        builder.push(from(2, 0, 10), false, later);
        assert_eq!((builder.due_at(), builder.is_large()), (Some(later), false));
        assert_eq!((builder.take().0.len(), builder.due_at()), (3, None));
    }

    #[test]
    fn after_a_slow_entry_settlements_wait_for_the_operations_that_its_answers_bring() {
        let mut builder = builder();
        let start = Instant::now();
        let applied_at = start + 4 * HOLD;
        builder.push(from(1, 0, 10), true, start);
        builder.restart_hold(4 * HOLD, applied_at);
        assert_eq!(builder.due_at(), Some(applied_at + 4 * HOLD));
        builder.make_due(applied_at);
        builder.restart_hold(4 * HOLD, applied_at);
        assert_eq!(builder.due_at(), Some(applied_at));
    }

    #[test]
    fn what_one_entry_has_no_room_for_stays_due_unless_its_node_restarts() {
        let mut builder = builder();
        let now = Instant::now();
        for node in [1, 2, 3] {
            builder.push(from(node, 0, ENTRY_BYTES_MAX), false, now);
        }
        builder.attach(Origin { boot: Boot(2), ..origin(2) }, 0);
        assert_eq!((builder.take().0.len(), builder.due_at(), builder.is_large()), (1, Some(now), true));
        builder.attach(Origin { boot: Boot(2), ..origin(3) }, 0);
        assert_eq!((builder.due_at(), builder.is_large()), (None, false));
    }

    #[test]
    fn neither_a_resend_nor_what_follows_a_gap_gets_into_an_entry() {
        let mut builder = builder();
        let now = Instant::now();
        let mut send = |numbers: &[u64]| {
            builder.attach(origin(1), 0);
            for &number in numbers {
                builder.push(from(1, number, 10), false, now);
            }
            builder.take().0.iter().map(|batch| batch.first).collect::<Vec<_>>()
        };
        assert_eq!(send(&[0, 1, 3]), [0, 1]);
        assert_eq!(send(&[0, 1, 2, 3]), [2, 3]);
    }
}
