//! Queues: the handle that clients' connections use, and the replica behind it.

pub(crate) mod browse;
mod consumer;
mod forwarder;
mod handle;
mod machine;
mod outage;
pub(crate) mod owners;

use warren_machine::queue::{Counts, Op, Outcome, Refusal};

pub use self::consumer::Consumer;
pub(crate) use self::forwarder::budget::Budget;
pub use self::forwarder::delay::HandoffDelay;
pub use self::handle::{Fetched, Message, QueueHandle};
pub(crate) use self::machine::{QueueMachine, image};
pub use self::owners::Conflict;
use crate::session::{Answer, Reply, Session};
use crate::{QueueError, Unavailable};

pub(crate) type QueueSession = Session<Op, Outcome>;

impl Answer for Outcome {
    fn refused(&self) -> Vec<usize> {
        if let Self::Overflowed(places) = self { places.clone() } else { Vec::new() }
    }

    fn is_gone(&self) -> bool {
        matches!(self, Self::Refused(Refusal::Gone))
    }

    fn is_stale(&self) -> bool {
        matches!(self, Self::Stale)
    }
}

/// What a queue said, with its refusals as errors.
fn outcome(reply: Reply<Outcome>) -> Result<Option<Outcome>, Refusal> {
    match reply {
        Reply::Applied(Some(Outcome::Refused(refusal))) => Err(refusal),
        Reply::Applied(outcome) => Ok(outcome),
        Reply::Gone => Err(Refusal::Gone),
    }
}

/// The same, for an operation that is answered with counts if at all.
async fn answer(
    reply: impl Future<Output = Result<Reply<Outcome>, Unavailable>>,
) -> Result<Option<Counts>, QueueError> {
    Ok(if let Some(Outcome::Counts(counts)) = outcome(reply.await?)? { Some(counts) } else { None })
}
