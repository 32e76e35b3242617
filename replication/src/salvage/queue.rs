//! What is left of a queue.

use warren_machine::catalog::QueueRecord;
use warren_machine::queue::{self, EnqueueOptions, Op, Queue, Settings};
use warren_machine::session::Entry;
use warren_machine::{MessageId, Version};
use warren_raft::{GroupId, HistoryExtent, HistoryItem, SalvageReader, StorageError};

use super::QueueFindings;
use crate::codec;

/// The queue with only messages that can be read, and the first number that none of their bodies has.
pub(crate) async fn read(
    reader: &mut SalvageReader,
    record: &QueueRecord,
) -> Result<(Queue, u64, QueueFindings), StorageError> {
    let (mut queue, extent) = replay(reader, record).await?;
    let readable = reader.intact_bodies(GroupId(record.id.0)).await?;

    let known = queue.messages().count();
    queue.forget(|id| readable.binary_search_by_key(&id.0, |&(id, _)| id).is_err());
    let intact = queue.messages().count();
    let strays =
        if extent.whole { &[] } else { &readable[readable.partition_point(|&(id, _)| id < extent.next_body)..] };
    adopt(&mut queue, record, strays);

    let (vhost, name) = (record.vhost.clone(), record.name.clone());
    let findings =
        QueueFindings { vhost, name, intact, uncertain: strays.len(), lost: known - intact, whole: extent.whole };
    Ok((queue, strays.last().map_or(extent.next_body, |&(id, _)| id + 1), findings))
}

/// The queue as its checkpoint and entries leave it, as far as those can be read. No body is looked at.
pub(crate) async fn replay(
    reader: &mut SalvageReader,
    record: &QueueRecord,
) -> Result<(Queue, HistoryExtent), StorageError> {
    let (group, mut queue) = (GroupId(record.id.0), Queue::new(record));
    let replay = |item: HistoryItem<'_>| match item {
        HistoryItem::State(state) => codec::decode(state).map(|(_, restored)| queue = restored).is_ok(),
        HistoryItem::Entry(_, block) => {
            let bodies = block.ids().map(MessageId).zip(block.sizes());
            codec::decode_entry(block.command()).map(|entry| queue.apply(entry, bodies)).is_ok()
        }
    };
    let extent = reader.follow(group, replay).await?;
    Ok((queue, extent))
}

/// Adds bodies that no readable entry accounts for, as plain messages that no limit may refuse.
fn adopt(queue: &mut Queue, record: &QueueRecord, strays: &[(u64, u32)]) {
    // A source may be salvaged at an earlier point than this queue, and would then use its numbers again.
    let forget = queue::LeaderOp::ForgetSources { sources: queue.sources().collect(), catalog_index: 0 };
    let leader_ops = vec![forget, queue::LeaderOp::TimeOfDay(queue.time_of_day())];
    let mut batches = Vec::new();
    // So may the catalog, whose next revisions of the settings would then look old.
    if !strays.is_empty() || queue.revision() > record.settings_revision {
        let wanted = record.wanted_settings(Version::LATEST);
        let lenient = Settings {
            dead_letters: wanted.dead_letters.clone(),
            priority_max: wanted.priority_max,
            quorum: wanted.quorum,
            ..Settings::default()
        };
        let publish = Op::Publish(vec![EnqueueOptions::default(); strays.len()]);
        let ops = vec![Op::Configure(Box::new(lenient)), publish, Op::Configure(Box::new(wanted))];
        batches.push(queue.own_batch(ops));
    }
    let entry = Entry { version: Version::LATEST, stamp: queue.now(), leader_ops, batches };
    queue.apply(entry, strays.iter().map(|&(id, size)| (MessageId(id), size)));
}
