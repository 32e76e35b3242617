//! Reads a group's bodies, and repairs a damaged one with a copy from another replica.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use warren_proto::peer::{Fetch, Fetched, Request, reply, request};

use super::ReplicaSlot;
use crate::log::{Body, BodyRead, Reader, StoredBlock, damage_error};
use crate::{Block, StorageError};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Reads one group's bodies by id. It is quickest when they are asked for in order.
pub struct BodyReader {
    reader: Reader,
    /// `None` for a local group.
    slot: Option<Arc<ReplicaSlot>>,
}

impl BodyReader {
    pub(super) fn new(reader: Reader, slot: Option<&Arc<ReplicaSlot>>) -> Self {
        Self { reader, slot: slot.cloned() }
    }

    /// The bodies with these ids, each checked against its checksum. A body that the state machine no longer needs may
    /// be `None`. Neighbours may share a buffer, which holds nothing else.
    ///
    /// A damaged body is fetched from another replica, however long it takes for one to answer.
    pub async fn read(&mut self, ids: &[u64]) -> Result<Vec<Option<Bytes>>, StorageError> {
        let mut reported = false;
        loop {
            let damaged = match self.reader.read(ids).await?.into_iter().map(BodyRead::undamaged).collect() {
                Ok(bodies) => return Ok(bodies),
                Err(damaged) => damaged,
            };
            let damage = self.reader.describe(&damaged);
            let Some(slot) = self.slot.as_ref().filter(|slot| !slot.other_nodes().is_empty()) else {
                return Err(damage);
            };
            if !repair(slot, &damaged).await? {
                if !reported {
                    reported = true;
                    tracing::error!("{damage}; waiting for a replica that has it intact");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Packs the bodies with these ids, which must rise, into one block. Returns `None` if any is gone.
    pub(super) async fn repack(&mut self, ids: &[u64]) -> Result<Option<Block>, StorageError> {
        let bodies = ids.iter().zip(self.read(ids).await?).map(|(&id, bytes)| Some(Body::new(id, bytes?)));
        Ok(bodies.collect::<Option<Vec<_>>>().map(|bodies| Block::pack(ids[0], &[], &bodies)))
    }

    /// Frees the blocks that were read ahead.
    pub fn release_read_ahead(&mut self) {
        self.reader.release_read_ahead();
    }
}

/// Rewrites a damaged block from the bodies that are intact here and on other replicas. Returns false if some are
/// missing.
pub(super) async fn repair(slot: &ReplicaSlot, damaged: &StoredBlock) -> Result<bool, StorageError> {
    let log = &slot.context.log;
    let group = slot.group;
    let kept = |stored: &crate::log::GroupIndex| stored.kept_in(&damaged.ids).collect::<Vec<_>>();
    let ids = log.inspect(group, kept).unwrap_or_default();
    let mut intact = BTreeMap::new();
    let mut wanted = BTreeSet::new();
    for (&id, found) in ids.iter().zip(Reader::new(log.clone(), group).read(&ids).await?) {
        match found {
            BodyRead::Intact(bytes) => {
                intact.insert(id, bytes);
            }
            BodyRead::Damaged(_) => {
                wanted.insert(id);
            }
            BodyRead::Gone => {}
        }
    }
    let links = slot.other_nodes().into_iter().filter_map(|node| slot.context.peers.link(node));
    for link in links.collect::<Vec<_>>() {
        let kind = Some(request::Kind::Fetch(Fetch { ids: wanted.iter().copied().collect() }));
        let answer = link.call_bulk(Request { group: group.0, kind, ..Request::default() }).await;
        let Some(reply::Kind::Fetched(Fetched { block, gone })) = answer else { continue };
        let copies = Block::parse(block).into_iter().flat_map(|block| block.bodies(|_| true).collect::<Vec<_>>());
        for body in copies {
            let id = body.id;
            if let Some(bytes) = body.intact()
                && wanted.remove(&id)
            {
                intact.insert(id, bytes);
            }
        }
        wanted.retain(|id| gone.binary_search(id).is_err());
        if wanted.is_empty() {
            let bodies: Vec<_> = intact.into_iter().map(|(id, bytes)| Body::new(id, bytes)).collect();
            log.replace(group, damaged, &Block::pack(damaged.ids.start, &[], &bodies));
            // The damaged entry may still be in the log. A checkpoint lets it be purged.
            slot.applier.demand_checkpoint();
            slot.schedule_housekeeping();
            tracing::warn!(
                "{}; it has been fetched from another replica",
                damage_error(group, "a body", damaged.location)
            );
            return Ok(true);
        }
    }
    Ok(false)
}

/// Answers another replica's fetch. Only applied bodies are sent, since an uncommitted id may stand for another body.
pub(crate) async fn answer_fetch(slot: &ReplicaSlot, Fetch { mut ids }: Fetch) -> Option<Fetched> {
    if !Block::can_hold(&ids) {
        return None;
    }
    let applied = slot.applier.next_body();
    ids.retain(|&id| id < applied);
    slot.replica()?;
    let mut bodies = Vec::new();
    let mut gone = Vec::new();
    for (&id, found) in ids.iter().zip(Reader::new(slot.context.log.clone(), slot.group).read(&ids).await.ok()?) {
        match found {
            BodyRead::Intact(bytes) => bodies.push(Body::new(id, bytes)),
            BodyRead::Gone if !slot.context.log.inspect(slot.group, |stored| stored.keeps_any(&(id..id + 1)))? => {
                gone.push(id);
            }
            BodyRead::Gone | BodyRead::Damaged(_) => {}
        }
    }
    // A replica that was emptied during the read would report every body as gone.
    if slot.applier.next_body() < applied {
        return None;
    }
    Some(Fetched { block: Block::pack(ids.first().copied().unwrap_or_default(), &[], &bodies).bytes(), gone })
}
