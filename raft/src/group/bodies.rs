//! Reading a group's bodies, and mending a bad one with a copy from another replica.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use warren_proto::peer::{Fetch, Fetched, Request, reply, request};

use super::Seat;
use crate::log::{Body, Found, Located, Reader, damaged};
use crate::{Block, StorageError};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Reads one group's bodies by number. It is quickest when they are asked for in order.
pub struct BodyReader {
    reader: Reader,
    /// `None` for a local group.
    seat: Option<Arc<Seat>>,
}

impl BodyReader {
    pub(super) fn new(reader: Reader, seat: Option<&Arc<Seat>>) -> Self {
        Self { reader, seat: seat.cloned() }
    }

    /// The bodies with these numbers, each checked. One that the state machine has let go of may be `None`.
    /// Neighbours may share a buffer, which holds nothing else.
    ///
    /// A damaged body is fetched from another replica, however long it takes for one to answer.
    pub async fn read(&mut self, ids: &[u64]) -> Result<Vec<Option<Bytes>>, StorageError> {
        let mut reported = false;
        loop {
            let spoiled = match self.reader.read(ids).await?.into_iter().map(Found::unspoiled).collect() {
                Ok(bodies) => return Ok(bodies),
                Err(spoiled) => spoiled,
            };
            let damage = self.reader.describe(&spoiled);
            let Some(seat) = self.seat.as_ref().filter(|seat| !seat.fellows().is_empty()) else { return Err(damage) };
            if !mend(seat, &spoiled).await? {
                if !std::mem::replace(&mut reported, true) {
                    tracing::error!("{damage}; waiting for a replica that has it intact");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// These bodies, which must rise, in one block. `None` if any is gone.
    pub(super) async fn repack(&mut self, ids: &[u64]) -> Result<Option<Block>, StorageError> {
        let bodies = ids.iter().zip(self.read(ids).await?).map(|(&id, bytes)| Some(Body::new(id, bytes?)));
        Ok(bodies.collect::<Option<Vec<_>>>().map(|bodies| Block::pack(ids[0], &[], &bodies)))
    }

    /// Lets go of what was read ahead.
    pub fn release_read_ahead(&mut self) {
        self.reader.release_read_ahead();
    }
}

/// Writes a spoiled block afresh from what is intact here and elsewhere. Returns false if that is not enough.
pub(super) async fn mend(seat: &Seat, spoiled: &Located) -> Result<bool, StorageError> {
    let (log, group) = (&seat.core.log, seat.group);
    let kept = |stored: &crate::log::GroupIndex| stored.kept_in(&spoiled.ids).collect::<Vec<_>>();
    let ids = log.inspect(group, kept).unwrap_or_default();
    let (mut intact, mut wanted) = (BTreeMap::new(), BTreeSet::new());
    for (&id, found) in ids.iter().zip(Reader::new(log.clone(), group).read(&ids).await?) {
        match found {
            Found::Intact(bytes) => _ = intact.insert(id, bytes),
            Found::Spoiled(_) => _ = wanted.insert(id),
            Found::Gone => {}
        }
    }
    let links = seat.fellows().into_iter().filter_map(|node| seat.core.peers.link(node));
    for link in links.collect::<Vec<_>>() {
        let kind = Some(request::Kind::Fetch(Fetch { ids: wanted.iter().copied().collect() }));
        let answer = link.ask_for_bulk(Request { group: group.0, kind, ..Request::default() }).await;
        let Some(reply::Kind::Fetched(Fetched { block, gone })) = answer else { continue };
        let copies = Block::parse(block).into_iter().flat_map(|block| block.bodies(|_| true).collect::<Vec<_>>());
        intact.extend(copies.filter_map(|body| Some((body.id, body.intact()?))).filter(|(id, _)| wanted.remove(id)));
        wanted.retain(|id| gone.binary_search(id).is_err());
        if wanted.is_empty() {
            let bodies: Vec<_> = intact.into_iter().map(|(id, bytes)| Body::new(id, bytes)).collect();
            log.replace(group, spoiled, &Block::pack(spoiled.ids.start, &[], &bodies));
            // The entry that brought it may still be in the log, and is as bad as ever.
            seat.applier.demand_checkpoint();
            tracing::warn!("{}; it has been fetched from another replica", damaged(group, "a body", spoiled.place));
            return Ok(true);
        }
    }
    Ok(false)
}

/// Answers a fetch. Only a body that has been applied here is sure to be the one that is meant.
pub(crate) async fn lend(seat: &Seat, Fetch { mut ids }: Fetch) -> Option<Fetched> {
    Block::can_hold(&ids).then_some(())?;
    let applied = seat.applier.next_body();
    ids.retain(|&id| id < applied);
    seat.replica()?;
    let (mut bodies, mut gone) = (Vec::new(), Vec::new());
    for (&id, found) in ids.iter().zip(Reader::new(seat.core.log.clone(), seat.group).read(&ids).await.ok()?) {
        match found {
            Found::Intact(bytes) => bodies.push(Body::new(id, bytes)),
            Found::Gone if !seat.core.log.inspect(seat.group, |stored| stored.keeps_any(&(id..id + 1)))? => {
                gone.push(id);
            }
            Found::Gone | Found::Spoiled(_) => {}
        }
    }
    // A replica that was emptied meanwhile would call everything gone.
    (seat.applier.next_body() >= applied).then_some(())?;
    Some(Fetched { block: Block::pack(ids.first().copied().unwrap_or_default(), &[], &bodies).bytes(), gone })
}
