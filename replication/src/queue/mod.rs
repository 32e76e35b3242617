//! Queues: the handle that clients' connections use, and the replica behind it.
//!
//! On any node, `handle` and `consumer` turn a client's requests into operations of the queue's session. `owners` has
//! the rules for exclusive queues and consumers whose node has failed, and `browse` reads messages without taking them.
//!
//! On a node with a replica, `machine` fits the queue's state machine to Raft. Before each entry, its leader asks
//! `outage` what to say about lost time, going by the history in `majority`. `forwarder` hands dead letters and delayed
//! messages to other queues. `services` holds what all of these share on one node.

pub(crate) mod browse;
mod consumer;
mod forwarder;
mod handle;
mod machine;
pub(crate) mod majority;
mod outage;
pub(crate) mod owners;
mod services;

use warren_machine::QueueId;
use warren_machine::catalog::{QueueRecord, Role};
use warren_machine::queue::{Counts, LookaheadOp, Op, Outcome, Refusal};

pub use self::consumer::Consumer;
pub use self::forwarder::delay::HandoffDelay;
pub use self::handle::{Fetched, QueueHandle};
pub(crate) use self::machine::{QueueMachine, image};
pub use self::owners::Conflict;
pub(crate) use self::services::QueueServices;
use crate::error::{QueueError, Unavailable};
use crate::session::{Answer, Operation, Reply, Session};

pub(crate) type QueueSession = Session<Op, Outcome>;

/// What a queue's replica needs from the table of this node's queues.
pub(crate) trait QueueTable: Send + Sync {
    /// This node's one handle on a queue. If the queue has been deleted, the handle's session has ended.
    fn open(&self, record: &QueueRecord) -> QueueHandle;

    /// Records that this node may have gained or lost a queue's lead, or has applied an entry as its leader.
    fn mark_changed(&self, id: QueueId);
}

/// How error texts and log lines refer to a queue.
pub(crate) fn describe(record: &QueueRecord) -> String {
    let kind = if record.role == Role::Delay { "delayed exchange" } else { "queue" };
    format!("{kind} '{}' in vhost '{}'", record.name, record.vhost)
}

impl Operation for Op {
    fn as_queue_op(&self) -> Option<&Self> {
        Some(self)
    }

    fn from_lookahead(op: LookaheadOp) -> Option<Self> {
        Some(Self::Lookahead(op))
    }
}

impl Answer for Outcome {
    fn refused(&self) -> Vec<usize> {
        if let Self::Overflowed(indexes) = self { indexes.clone() } else { Vec::new() }
    }

    fn is_gone(&self) -> bool {
        matches!(self, Self::Refused(Refusal::Gone))
    }

    fn is_stale(&self) -> bool {
        matches!(self, Self::Stale)
    }
}

/// A queue's reply, with its refusals as errors.
fn outcome(reply: Reply<Outcome>) -> Result<Option<Outcome>, Refusal> {
    match reply {
        Reply::Applied(Some(Outcome::Refused(refusal))) => Err(refusal),
        Reply::Applied(outcome) => Ok(outcome),
        Reply::Gone => Err(Refusal::Gone),
    }
}

/// Waits for the reply to an operation that is answered with counts, if with anything.
async fn await_counts(
    reply: impl Future<Output = Result<Reply<Outcome>, Unavailable>>,
) -> Result<Option<Counts>, QueueError> {
    match outcome(reply.await?)? {
        Some(Outcome::Counts(counts)) => Ok(Some(counts)),
        _ => Ok(None),
    }
}
