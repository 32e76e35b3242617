//! Takes checkpoints where they pay, and purges the entries that a checkpoint covers.
//!
//! A round visits only the groups in [`GroupContext::housekeeping`]. A group is put there when it starts, applies an
//! entry or gets a checkpoint, and stays for as long as it has work left. So idle groups cost nothing here.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::errors::Fatal;
use tokio::time::{sleep, timeout};

use super::types::Types;
use super::{GroupContext, Replica};
use crate::log::GroupIndex;

const PERIOD: Duration = Duration::from_millis(200);
/// How many bytes of entries all groups together keep for followers that are up but behind. Beyond that, and for
/// followers that are down, the entries are purged: a snapshot sends only the bodies that are still live.
const HELD_BYTES_MAX: u64 = 128 << 20;

pub(crate) async fn run_housekeeping(context: Arc<GroupContext>) {
    loop {
        sleep(PERIOD).await;
        housekeeping_round(&context).await;
    }
}

/// Returns how many groups it has visited.
pub(crate) async fn housekeeping_round(context: &GroupContext) -> usize {
    let groups = context.housekeeping.take();
    let mut budget = HELD_BYTES_MAX;
    for replica in groups.iter().filter_map(|&group| context.replica(group)) {
        // A replica whose disk is behind takes no commands, and must not hold up the others.
        if let Ok(outcome) = timeout(PERIOD, checkpoint_and_purge(&replica, &mut budget)).await {
            replica.stop_if_fatal(outcome);
        }
        if purgeable_up_to(&replica).is_some() || replica.slot.applier.checkpoint_may_become_due() {
            context.housekeeping.insert(replica.slot.group);
        }
    }
    for group in &groups {
        let Some(local) = context.locals.lock().get(group).cloned() else { continue };
        if local.applier.checkpoint_is_due(u64::MAX) {
            local.checkpoint().await;
        }
        if local.applier.checkpoint_may_become_due() {
            context.housekeeping.insert(local.group);
        }
    }
    groups.len()
}

async fn checkpoint_and_purge(replica: &Replica, budget: &mut u64) -> Result<(), Fatal<Types>> {
    if let Some(covered) = purgeable_up_to(replica) {
        purge(replica, covered, budget).await?;
    }
    if replica.slot.applier.checkpoint_is_due(replica.slot.context.log.free_bytes()) {
        replica.raft.trigger().snapshot().await?;
    }
    Ok(())
}

/// The last index that the checkpoint covers, unless the entries up to there have been purged.
fn purgeable_up_to(replica: &Replica) -> Option<u64> {
    let purgeable = |stored: &GroupIndex| {
        let (checkpoint, _) = stored.checkpoint.as_ref()?;
        let covered = checkpoint.last.index;
        stored.purged.is_none_or(|purged| purged.index < covered).then_some(covered)
    };
    replica.slot.context.log.inspect(replica.slot.group, purgeable).flatten()
}

/// Purges the entries up to `covered`. It keeps those that a follower lacks, if that one is up and they fit `budget`.
async fn purge(replica: &Replica, covered: u64, budget: &mut u64) -> Result<(), Fatal<Types>> {
    let context = &replica.slot.context;
    let followers = replica.followers();
    let mut keep_from = covered + 1;
    for (follower, matched) in &followers {
        if context.peers.with_view(|view| view.is_up(follower.node)) {
            keep_from = keep_from.min(matched.map_or(0, |last| last + 1));
        }
    }
    let size = |stored: &GroupIndex| {
        stored.entries_in(keep_from..covered + 1).map(|(_, location)| u64::from(location.len)).sum()
    };
    let Some(held_bytes) = context.log.inspect(replica.slot.group, size) else { return Ok(()) };
    match budget.checked_sub(held_bytes) {
        Some(left) => *budget = left,
        None => keep_from = covered + 1,
    }
    let Some(last) = keep_from.checked_sub(1) else { return Ok(()) };
    replica.raft.trigger().purge_log(last).await?;
    replica.keeps_from.fetch_max(keep_from, Ordering::Relaxed);
    // A replication stream that waits to retry holds on to its entries until it wakes.
    let behind = followers.iter().filter(|(_, matched)| *matched < Some(last)).map(|&(follower, _)| follower);
    replica.resume(behind.collect()).await;
    Ok(())
}
