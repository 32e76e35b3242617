//! What sessions have submitted and no entry holds yet, and when that is worth an entry.
//!
//! A round of Raft costs about as much as fifty messages, whatever it carries. So a second entry is sent after one that
//! is in flight only if it is large, and settlements that nobody waits for ride with whatever comes next.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use warren_machine::NodeId;
use warren_machine::session::Batch;

/// An entry is closed once it has this much.
const ENTRY_BYTES_MAX: usize = 512 << 10;
/// So much is worth an entry while another is in flight.
const OVERLAP_BYTES_MIN: usize = 16 << 10;
/// How long settlements wait for company.
const HOLD: Duration = Duration::from_millis(50);

pub(super) struct Backlog<Op> {
    submitted: VecDeque<Submitted<Op>>,
    bytes: usize,
    /// When it calls for an entry at the latest. `None` while it is empty.
    due_at: Option<Instant>,
}

pub(super) struct Submitted<Op> {
    pub(super) batch: Batch<Op>,
    pub(super) bodies: Vec<Bytes>,
    pub(super) bytes: usize,
}

impl<Op> Default for Backlog<Op> {
    fn default() -> Self {
        Self { submitted: VecDeque::new(), bytes: 0, due_at: None }
    }
}

impl<Op> Backlog<Op> {
    pub(super) fn push(&mut self, submitted: Submitted<Op>, can_wait: bool, now: Instant) {
        self.bytes += submitted.bytes;
        self.submitted.push_back(submitted);
        self.due_at.get_or_insert(now + HOLD);
        if !can_wait {
            self.hurry(now);
        }
    }

    /// Somebody waits for what is here.
    pub(super) fn hurry(&mut self, now: Instant) {
        self.due_at = self.due_at.map(|due_at| due_at.min(now));
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    /// Whether it is worth an entry while another is in flight.
    pub(super) fn is_large(&self) -> bool {
        self.bytes >= OVERLAP_BYTES_MIN
    }

    pub(super) fn forget(&mut self, node: NodeId) {
        self.submitted.retain(|submitted| submitted.batch.origin.node != node);
        self.bytes = self.submitted.iter().map(|submitted| submitted.bytes).sum();
        self.due_at.take_if(|_| self.submitted.is_empty());
    }

    /// The batches and bodies of the next entry.
    pub(super) fn take(&mut self) -> (Vec<Batch<Op>>, Vec<Bytes>) {
        let (mut batches, mut bodies, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < ENTRY_BYTES_MAX
            && let Some(submitted) = self.submitted.pop_front()
        {
            batches.push(submitted.batch);
            bodies.extend(submitted.bodies);
            bytes += submitted.bytes;
        }
        self.bytes -= bytes;
        self.due_at.take_if(|_| self.submitted.is_empty());
        (batches, bodies)
    }
}

#[cfg(test)]
mod tests {
    use warren_machine::{Boot, Origin};

    use super::*;

    fn from(node: u64, bytes: usize) -> Submitted<()> {
        let batch = Batch { origin: Origin { node: NodeId(node), boot: Boot(1) }, first: 0, seen: 0, ops: Vec::new() };
        Submitted { batch, bodies: Vec::new(), bytes }
    }

    #[test]
    fn settlements_wait_for_company_but_no_longer_for_having_each_other() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        let later = start + HOLD / 2;
        backlog.push(from(1, 10), true, start);
        backlog.push(from(1, 10), true, later);
        assert_eq!(backlog.due_at(), Some(start + HOLD));
        backlog.push(from(2, 10), false, later);
        assert_eq!((backlog.due_at(), backlog.is_large()), (Some(later), false));
        assert_eq!((backlog.take().0.len(), backlog.due_at()), (3, None));
    }

    #[test]
    fn what_one_entry_has_no_room_for_stays_due() {
        let (mut backlog, now) = (Backlog::default(), Instant::now());
        for node in [1, 2, 3] {
            backlog.push(from(node, ENTRY_BYTES_MAX), false, now);
        }
        backlog.forget(NodeId(2));
        assert_eq!((backlog.take().0.len(), backlog.due_at(), backlog.is_large()), (1, Some(now), true));
        backlog.forget(NodeId(3));
        assert_eq!((backlog.due_at(), backlog.is_large()), (None, false));
    }
}
