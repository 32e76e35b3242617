//! Reads all stored data slowly, over and over, to find damage while the other copies are still good.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{GroupContext, ReplicaSlot, bodies};
use crate::log::{BlockPart, BodyRead, GroupIndex, Reader};
use crate::{GroupId, StorageError};

const FIRST_PASS_AFTER: Duration = Duration::from_secs(20);
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_hours(6);
const GROUP_PAUSE: Duration = Duration::from_millis(20);
const BYTES_PER_S: u32 = 4 << 20;
const BATCH_BYTES: u32 = 1 << 20;

pub(crate) async fn run_scrub(context: Arc<GroupContext>) {
    sleep(FIRST_PASS_AFTER).await;
    loop {
        for group in context.log.groups() {
            let is_unloaded = context.log.inspect(group, |stored| stored.summary.is_some()) == Some(true);
            if is_unloaded && check(&context, group, None).await.is_err() {
                context.load(group).await;
            }
            if let Some(slot) = context.slot(group) {
                scrub(&slot).await;
            }
            sleep(GROUP_PAUSE).await;
        }
        sleep(PAUSE_BETWEEN_PASSES).await;
    }
}

pub(crate) async fn scrub(slot: &Arc<ReplicaSlot>) {
    let _stays_loaded = slot.keep_loaded.token();
    match check(&slot.context, slot.group, Some(slot)).await {
        // With no replica to rebuild from, stopping would not help. The damaged data may never be needed again.
        Err(error) if !slot.others_have_quorum() => tracing::error!("{}", error.with_advice()),
        Err(error) => drop(slot.fail(error)),
        Ok(()) => {}
    }
}

/// Reads the group's checkpoint, entries and bodies. Damaged bodies are repaired only if there is a `slot`.
async fn check(context: &GroupContext, group: GroupId, slot: Option<&ReplicaSlot>) -> Result<(), StorageError> {
    let log = &context.log;
    if let Some(pinned) = log.pin(group) {
        pace(pinned.state().await?.len()).await;
    }
    let mut next = 0;
    let end = log.inspect(group, GroupIndex::last_entry).flatten().map_or(0, |last| last.index + 1);
    while let Some((last, _)) = log.entries(group, next..end, BlockPart::Head, BATCH_BYTES as usize).await?.pop() {
        next = last.id.index + 1;
        pace(0).await;
    }
    let end = slot.map_or(u64::MAX, |slot| slot.applier.next_body());
    let mut reader = Reader::new(log.clone(), group);
    let mut next = 0;
    while let Some(block) = log.inspect(group, |stored| stored.spans.blocks_from(next).next()).flatten()
        && block.ids.start < end
    {
        next = block.ids.end;
        let ids: Vec<_> = log.inspect(group, |stored| stored.kept_in(&block.ids).collect()).unwrap_or_default();
        let Err(damaged) =
            reader.read_whole_blocks(&ids).await?.into_iter().map(BodyRead::undamaged).collect::<Result<Vec<_>, _>>()
        else {
            pace(if ids.is_empty() { 0 } else { block.location.len as usize }).await;
            continue;
        };
        if !bodies::repair(slot.ok_or_else(|| reader.describe(&damaged))?, &damaged).await? {
            tracing::error!("{}; no replica that answers has it intact", reader.describe(&damaged));
        }
    }
    Ok(())
}

async fn pace(bytes: usize) {
    sleep(Duration::from_secs(bytes as u64) / BYTES_PER_S).await;
}
