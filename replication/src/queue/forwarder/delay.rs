//! Why an item is still in the outbox, for an operator who asks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::Item;
use warren_machine::routing::Routes;

use crate::context::NodeContext;
use crate::queue::QueueMachine;

/// What keeps a message from the queues that it is meant for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HandoffDelay {
    /// This dead-letter exchange does not exist.
    NoExchange(String),
    /// No binding of this one matches, and its queue keeps such letters.
    NoBinding(String),
    /// Its target is at its limit.
    TargetFull,
    /// Too few of its target's replicas answer.
    TargetWithoutQuorum,
    /// Too few of them have memory and disk to spare, so its lane may trickle, or wait for room on their disks.
    TargetUnderAlarm,
}

impl HandoffDelay {
    pub(in crate::queue) fn of_unrouted(
        hub: &NodeContext,
        source: &QueueMachine,
        item: Item,
        bytes: &[u8],
    ) -> Option<Self> {
        let address = source.look(|queue| queue.outbox().address().clone());
        let (departure, record) = (source.departure(item, &address), source.record());
        let catalog = hub.catalog_replica().read();
        let vhost = catalog.vhost(&record.vhost).ok()?;
        if vhost.exchange(departure.exchange).is_err() {
            return Some(Self::NoExchange(departure.exchange.to_owned()));
        }
        let message = address.keep_unroutable.then(|| hub.postmaster.readdress(bytes, &departure))??;
        let targets = hub.postmaster.route(&message, &departure, vhost, &mut Routes::default());
        targets.is_none().then(|| Self::NoBinding(departure.exchange.to_owned()))
    }

    pub(in crate::queue) fn of_lane(
        hub: &Arc<NodeContext>,
        source: &QueueMachine,
        target: &QueueRecord,
    ) -> Option<Self> {
        let session = hub.queues.open_session(hub, target);
        if !session.has_quorum() {
            Some(Self::TargetWithoutQuorum)
        } else if source.findings().full_targets.contains_key(&target.id) {
            Some(Self::TargetFull)
        } else {
            session.shortage().map(|_| Self::TargetUnderAlarm)
        }
    }
}
