//! The two tasks that look after unloaded replicas.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use warren_machine::placement::MemberStates;
use warren_machine::{QueueId, Timestamp};
use warren_raft::LoadKind;

use super::ReplicaTable;
use crate::context::TICK;
use crate::ids::to_machine_id;

/// A replica is loaded this long before its deadline, so that it has a leader by then.
pub(super) const HEAD_START_MS: u64 = 1000;
/// One policy, deadline or returning node can concern every queue. This limit leaves time for the clients.
const LOADS_A_TICK_MAX: usize = 128;
/// After a node has gone up or down, the queues in use have this long to themselves.
const SETTLING_PAUSE: Duration = Duration::from_millis(200);

/// Loads the replicas in the load queue as they fall due.
pub(super) async fn load_due_replicas(table: Arc<ReplicaTable>) {
    let context = &table.context;
    loop {
        sleep(TICK).await;
        let horizon = Timestamp(context.node.now().saturating_add(HEAD_START_MS));
        let fit: Vec<_> = {
            let view = context.view.borrow();
            view.members().map(|(node, _)| node).filter(|&node| view.is_fit(node)).map(to_machine_id).collect()
        };
        for _ in 0..LOADS_A_TICK_MAX {
            let Some(id) = table.next_to_load(horizon, &fit) else { break };
            let Some(permit) = context.node.loads().try_acquire(LoadKind::Background) else { break };
            table.load(id, Some(permit));
        }
    }
}

/// Marks an unloaded queue as changed when this node becomes, or ceases to be, its expected leader.
pub(super) async fn track_unloaded_leaders(table: Arc<ReplicaTable>) {
    let here = Some(table.context.origin.node);
    let mut states = table.placement.watch_member_states();
    let mut before = MemberStates::default();
    states.mark_changed();
    while states.changed().await.is_ok() {
        sleep(SETTLING_PAUSE).await;
        let now = states.borrow_and_update().clone();
        let mut after = Some(QueueId::default());
        while let Some(id) = after {
            let page = table.unloaded_after(id);
            for (record, summary) in page.items.iter().filter(|(_, summary)| summary.stats.totals.published > 0) {
                let led_before = summary.expected_leader(record, &before) == here;
                let leads_now = summary.expected_leader(record, &now) == here;
                if led_before != leads_now {
                    table.mark_changed_with(record.id, summary.stats);
                }
            }
            after = page.last;
            tokio::task::yield_now().await;
        }
        before = now;
    }
}
