//! Queues: the handle that clients' connections use, and the replica behind it.

mod consumer;
mod forwarder;
mod handle;
mod service;

use warren_machine::queue::{Counts, Op, Outcome, Refusal};

pub use self::consumer::Consumer;
pub(crate) use self::forwarder::budget::Budget;
pub use self::handle::{Fetched, Message, QueueHandle};
pub(crate) use self::service::{QueueService, image};
use crate::session::{Answer, Reply, Session};
use crate::{QueueError, Unavailable};

pub(crate) type QueueSession = Session<Op, Outcome>;

impl Answer for Outcome {
    fn refused(&self) -> Vec<usize> {
        if let Self::Overflowed(places) = self { places.clone() } else { Vec::new() }
    }
}

/// What a queue said, with its refusals as errors.
async fn answer(
    reply: impl Future<Output = Result<Reply<Outcome>, Unavailable>>,
) -> Result<Option<Counts>, QueueError> {
    match reply.await? {
        Reply::Applied(None | Some(Outcome::Overflowed(_) | Outcome::Receipt(_) | Outcome::Found(_))) => Ok(None),
        Reply::Applied(Some(Outcome::Counts(counts))) => Ok(Some(counts)),
        Reply::Applied(Some(Outcome::Refused(refusal))) => Err(refusal.into()),
        Reply::Gone => Err(Refusal::Gone.into()),
    }
}
