//! The operations that a queue's leader puts first in an entry, before time passes for the machine. They ensure that no
//! outage deletes the queue, no wrong clock makes a message early, and no restore has a number used twice.

use warren_machine::catalog::QueueRecord;
use warren_machine::queue::{LeaderOp, Op, Queue};
use warren_machine::{Timestamp, Version};

use super::QueueServices;
use crate::context::NodeContext;
use crate::ids::to_raft_id;
use crate::leader::{Prerequisites, Reading};

/// How long after an outage an empty, durable auto-delete queue waits for the cluster version to be raised.
const VERSION_WAIT_MS_MAX: u64 = 30_000;
/// No queue makes so many deliveries or hand-offs in a second.
const NUMBERS_A_SECOND_MAX: u64 = 1 << 24;

/// `is_idle` says that no entry is in flight, so that `queue` is the state that the next one meets.
pub(super) fn prerequisites(
    services: &QueueServices,
    record: &QueueRecord,
    queue: &Queue,
    version: Version,
    now: Reading,
    is_idle: bool,
) -> Prerequisites<Op, LeaderOp> {
    let needs_marking = record.durable && record.home.owner().is_none() && queue.ends_with_lost_consumer();
    let outage = if queue.can_expire() || needs_marking { outage_end(services, record, queue, now) } else { None };
    if version >= Version::V2 {
        let mut leader_ops = Vec::new();
        leader_ops.extend(skip_ops(&services.context, record, queue));
        if needs_marking {
            leader_ops.push(LeaderOp::MarkDurable);
        }
        if let Some(ended_at) = outage {
            leader_ops.push(LeaderOp::Outage { ended_at });
        }
        if now.time_of_day < now.stamp {
            leader_ops.push(LeaderOp::TimeOfDay(now.time_of_day));
        }
        return Prerequisites::LeaderOps(leader_ops);
    }

    // Version 1 has none of those operations, and the first start after an upgrade may well end an outage.
    let Some(ended_at) = outage else { return Prerequisites::LeaderOps(Vec::new()) };
    let is_worth_waiting = queue.live_bytes() > 0 || now.stamp.0 - ended_at.0 < VERSION_WAIT_MS_MAX;
    if needs_marking && is_worth_waiting && is_saved_by_upgrade(&services.context, queue) {
        Prerequisites::Wait
    } else if !queue.is_expiring() {
        Prerequisites::LeaderOps(Vec::new())
    } else if is_idle {
        Prerequisites::Entries(queue.restart_expiry(now.stamp).into())
    } else {
        Prerequisites::Wait
    }
}

/// The operations that take the queue's numbers above all that a restore can have made it forget.
fn skip_ops(context: &NodeContext, record: &QueueRecord, queue: &Queue) -> Vec<LeaderOp> {
    let mut leader_ops = Vec::new();
    let restore_floor = context.node.last_restore() * NUMBERS_A_SECOND_MAX;
    if restore_floor > queue.delivery_floor() {
        leader_ops.push(LeaderOp::SkipDeliveries(restore_floor));
    }
    // A restore of all nodes can go unnoticed, and leave a target newer than its source. It does bring new boots.
    let hand_off_floor = restore_floor.max(context.origin.boot.0 * NUMBERS_A_SECOND_MAX);
    if record.hands_off() && hand_off_floor > queue.outbox().last_number() {
        leader_ops.push(LeaderOp::SkipHandOffs(hand_off_floor));
    }
    leader_ops
}

/// The stamp since which the queue is known to have had a majority, if its last entry is older than that.
fn outage_end(services: &QueueServices, record: &QueueRecord, queue: &Queue, now: Reading) -> Option<Timestamp> {
    let idle_ms = now.stamp.0.saturating_sub(queue.now().0);
    let unbroken_ms = services.majorities.read().unbroken_ms(record.nodes(), now.time_of_day, idle_ms);
    if unbroken_ms < idle_ms { Some(Timestamp(now.stamp.0 - unbroken_ms)) } else { None }
}

/// Whether all of the queue's consumers are about to be evicted, and no node that is up holds the version back.
fn is_saved_by_upgrade(context: &NodeContext, queue: &Queue) -> bool {
    let view = context.view.borrow();
    let has_live_user = queue.sessions().iter().any(|(origin, _)| {
        let is_running = view.member(to_raft_id(origin.node)).is_some_and(|it| it.up && it.boot == origin.boot.0);
        is_running && queue.is_used_by(origin.node)
    });
    let has_old_node = view.members().any(|(_, it)| it.up && it.protocol == 1);
    queue.counts().consumers > 0 && !has_live_user && !has_old_node
}
