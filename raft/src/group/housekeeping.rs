//! Checkpoints the groups for which that pays, and purges their logs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::GroupContext;
use super::Replica;
use crate::log::GroupIndex;

const PERIOD: Duration = Duration::from_millis(200);
/// How much log all groups together keep for followers that are up but behind. Beyond it, and for followers that are
/// down, the log is purged: a snapshot sends only what is still live.
const HELD_BYTES_MAX: u64 = 128 << 20;

pub(crate) async fn run_housekeeping(context: Arc<GroupContext>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        let mut budget = HELD_BYTES_MAX;
        for replica in context.all_replicas() {
            // A replica whose disk is behind takes no commands. It is not worth holding up the others for.
            let _ = tokio::time::timeout(PERIOD, checkpoint_and_purge(&replica, &mut budget)).await;
        }
        let locals: Vec<_> = context.locals.lock().values().cloned().collect();
        for local in locals.iter().filter(|local| local.applier.checkpoint_is_due(u64::MAX)) {
            local.checkpoint().await;
        }
    }
}

async fn checkpoint_and_purge(replica: &Replica, budget: &mut u64) -> Option<()> {
    let log = &replica.slot.context.log;
    let trigger = replica.raft.trigger();
    let purgeable = |index: &GroupIndex| {
        let covered = index.checkpoint.as_ref()?.0.last.index;
        index.purged.is_none_or(|purged| purged.index < covered).then_some(covered)
    };
    if let Some(covered) = log.inspect(replica.slot.group, purgeable)? {
        let followers = replica.followers();
        let is_up = |node| replica.slot.context.peers.with_view(|view| view.is_up(node));
        let wanted = followers.iter().filter(|(follower, _)| is_up(follower.node));
        let mut keep_from = wanted.map(|(_, matched)| matched.map_or(0, |last| last + 1)).fold(covered + 1, u64::min);
        let sum = |index: &GroupIndex| index.entries_in(keep_from..covered + 1).map(|(_, at)| u64::from(at.len)).sum();
        match budget.checked_sub(log.inspect(replica.slot.group, sum)?) {
            Some(left) => *budget = left,
            None => keep_from = covered + 1,
        }
        if let Some(last) = keep_from.checked_sub(1) {
            replica.stop_if_fatal(trigger.purge_log(last).await)?;
            replica.keeps_from.fetch_max(keep_from, Ordering::Relaxed);
            // A stream that waits to retry holds on to its entries until it wakes.
            let behind = followers.iter().filter(|(_, matched)| *matched < Some(last)).map(|&(follower, _)| follower);
            replica.resume(behind.collect()).await;
        }
    }
    if replica.slot.applier.checkpoint_is_due(log.free_bytes()) {
        replica.stop_if_fatal(trigger.snapshot().await)?;
    }
    Some(())
}
