//! Why an item is still in the outbox, for an operator who asks.

use serde::{Deserialize, Serialize};
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::Item;
use warren_machine::routing::Routes;

use crate::queue::QueueMachine;

/// What keeps a message from the queues that it is meant for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HandoffDelay {
    /// This dead-letter exchange does not exist.
    NoExchange(String),
    /// No binding of this exchange matches, and the source queue keeps such dead letters.
    NoBinding(String),
    /// The target queue is at its length limit.
    TargetFull,
    /// Too few of the target's replicas answer.
    TargetWithoutQuorum,
    /// Too few of the target's replicas have memory and disk to spare, so the hand-off is slowed down or waits.
    TargetUnderAlarm,
}

impl HandoffDelay {
    pub(in crate::queue) fn of_unrouted(source: &QueueMachine, item: Item, bytes: &[u8]) -> Option<Self> {
        let address = source.read(|queue| queue.outbox().address().clone());
        let handoff = source.handoff_source(item, &address);
        let record = source.record();
        let rewriter = &source.services.rewriter;
        let catalog = source.services.catalog.read();
        let vhost = catalog.vhost(&record.vhost).ok()?;
        if vhost.exchange(handoff.exchange).is_err() {
            return Some(Self::NoExchange(handoff.exchange.to_owned()));
        }
        if !address.keep_unroutable {
            return None;
        }
        let message = rewriter.readdress(bytes, &handoff)?;
        let targets = rewriter.route(&message, &handoff, vhost, &mut Routes::default());
        if targets.is_none() { Some(Self::NoBinding(handoff.exchange.to_owned())) } else { None }
    }

    pub(in crate::queue) fn of_routed(source: &QueueMachine, target: &QueueRecord) -> Option<Self> {
        let queue = source.table.open(target);
        let session = queue.session();
        if !session.has_quorum() {
            Some(Self::TargetWithoutQuorum)
        } else if source.findings().full_targets.contains_key(&target.id) {
            Some(Self::TargetFull)
        } else {
            session.shortage().map(|_| Self::TargetUnderAlarm)
        }
    }
}
