//! The tasks that look after the replicas that are unloaded.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use warren_machine::placement::Sites;
use warren_machine::{QueueId, Timestamp};
use warren_raft::LoadKind;

use crate::context::{NodeContext, TICK};
use crate::group_machine::to_machine_id;

/// A replica is loaded this long before its deadline, so that it has a leader by then.
pub(super) const HEAD_START_MS: u64 = 1000;
/// One policy, deadline or returning node can concern every queue. This leaves time for the clients.
const LOADS_A_TICK_MAX: usize = 128;
/// After a change among the nodes, the queues in use have this long to themselves.
const SETTLING_PAUSE: Duration = Duration::from_millis(200);

/// Loads the replicas that are on the agenda.
pub(super) async fn keep_appointments(hub: Arc<NodeContext>) {
    loop {
        sleep(TICK).await;
        let horizon = Timestamp(hub.node.now().saturating_add(HEAD_START_MS));
        let fit: Vec<_> = {
            let view = hub.view.borrow();
            view.members().map(|(node, _)| node).filter(|&node| view.is_fit(node)).map(to_machine_id).collect()
        };
        for _ in 0..LOADS_A_TICK_MAX {
            let next = hub.queues.state.read().agenda.next(horizon, &fit);
            let Some(id) = next else { break };
            let Some(permit) = hub.node.loads().try_acquire(LoadKind::Background) else { break };
            hub.queues.load(&hub, id, Some(permit));
        }
    }
}

/// Tells those who keep histories when this node begins or ceases to speak for an unloaded queue.
pub(super) async fn follow_keepers(hub: Arc<NodeContext>) {
    let (mut sites, mut before, here) = (hub.placement.sites(), Sites::default(), Some(hub.origin.node));
    sites.mark_changed();
    while sites.changed().await.is_ok() {
        sleep(SETTLING_PAUSE).await;
        let (now, mut after) = (sites.borrow_and_update().clone(), Some(QueueId::default()));
        while let Some(id) = after {
            let page;
            (page, after) = hub.queues.unloaded_after(id);
            for (record, summary) in page.iter().filter(|(_, summary)| summary.stats.totals.published > 0) {
                if (summary.keeper(record, &before) == here) != (summary.keeper(record, &now) == here) {
                    hub.roster.mark_changed_with(record.id, summary.stats);
                }
            }
            tokio::task::yield_now().await;
        }
        before = now;
    }
}
