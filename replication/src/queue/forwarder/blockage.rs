//! Tells the machine when its outbox is blocked, so that it counts towards the queue's limits and goes with a purge.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use warren_machine::QueueId;
use warren_machine::catalog::Role;
use warren_machine::queue::{Blockage, Outbox, Queue};

use super::Forwarder;
use crate::queue::QueueMachine;
use crate::quorum_timeout::QUORUM_TIMEOUT;

/// How often the targets are checked, while any has items waiting.
const CHECK_PAUSE: Duration = Duration::from_millis(200);

/// What the forwarder of the latest leadership on this node has found.
#[derive(Default)]
pub(in crate::queue) struct Findings {
    /// The targets that had no room for their next item, each with the `chain` of its answer.
    pub(super) full_targets: BTreeMap<QueueId, u8>,
    /// The targets that have no quorum, or have taken nothing for a long time without saying that they are full.
    silent_targets: Vec<QueueId>,
    /// The unrouted items up to this number have been skipped, since they wait for a binding.
    pub(super) skipped_through: u64,
}

impl Findings {
    fn blockage(&self, outbox: &Outbox) -> Option<Blockage> {
        let has_items = |target| outbox.items_for(target, 0).next().is_some();
        let awaits_binding = outbox.unrouted(0).next().is_some_and(|item| item.number <= self.skipped_through);
        if awaits_binding || self.silent_targets.iter().any(|&target| has_items(target)) {
            return Some(Blockage::Waiting { chain: 0 });
        }
        let full = self.full_targets.iter().filter(|&(&target, _)| has_items(target));
        full.map(|(_, &chain)| chain).min().map(|chain| Blockage::Waiting { chain })
    }
}

/// The blockage to report in the next entry, if there is one.
pub(in crate::queue) fn find(source: &QueueMachine) -> Option<Blockage> {
    if !source.read(Queue::depends_on_blockage) {
        return None;
    }
    let record = source.record();
    if record.role == Role::Delay {
        return None;
    }
    let (exchange, revision) = source.read(|queue| (queue.outbox().address().exchange.clone(), queue.revision()));
    // Dead letters may be dropped on the strength of this, so neither the catalog nor the settings may be stale.
    let is_current = source.services.context.node.has_lease() && record.settings_revision <= revision;
    let has_exchange =
        source.services.catalog.read().vhost(&record.vhost).and_then(|it| it.exchange(&exchange)).is_ok();
    // A queue that has lost its dead-letter exchange keeps the address only for the letters that are not yet routed.
    if !has_exchange && source.read(Queue::needs_dead_letter_exchange) {
        return Some(if is_current { Blockage::NoExchange } else { Blockage::Waiting { chain: 0 } });
    }
    source.read(|queue| source.findings().blockage(queue.outbox()))
}

/// Keeps the list of silent targets up to date. The sender cannot, since it waits for an answer however long that
/// takes.
pub(super) async fn watch_targets(forwarder: &Forwarder) -> Infallible {
    let mut entries = forwarder.leader.entries();
    // The number of each target's next item, and since when that has been next.
    let mut fronts = BTreeMap::<QueueId, (u64, Instant)>::new();
    loop {
        let numbers: Vec<_> = forwarder.outbox(|outbox| {
            outbox.targets().filter_map(|target| Some((target, outbox.items_for(target, 0).next()?.number))).collect()
        });
        let before = std::mem::take(&mut fronts);
        let mut silent_targets = Vec::new();
        for (target, number) in numbers {
            let is_full = forwarder.source.findings().full_targets.contains_key(&target);
            let since = match before.get(&target) {
                Some(&(front, since)) if front == number && !is_full => since,
                _ => Instant::now(),
            };
            fronts.insert(target, (number, since));
            if since.elapsed() >= QUORUM_TIMEOUT || lacks_quorum(forwarder, target) {
                silent_targets.push(target);
            }
        }
        forwarder.source.findings().silent_targets = silent_targets;
        if fronts.is_empty() {
            entries.applied().await;
        } else {
            sleep(CHECK_PAUSE).await;
        }
    }
}

fn lacks_quorum(forwarder: &Forwarder, target: QueueId) -> bool {
    let catalog = forwarder.services().catalog.read();
    catalog.latest_queue(target).is_some_and(|record| !forwarder.source.table.open(record).has_quorum())
}
