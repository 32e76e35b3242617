//! Reading entries, checkpoints and bodies back: from memory if they are recent, otherwise from their segments.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::block::Body;
use super::record::{Checkpoint, Content, Entry, Place};
use super::segments::name;
use super::spans::Located;
use super::{Block, Log};
use crate::fs::File;
use crate::{GroupId, StorageError};

/// How far a [`BodyReader`] that has to go to the disk reads ahead, in its own group only.
const AHEAD_BYTES_MAX: u32 = 1 << 20;
const AHEAD_BLOCKS_MAX: usize = 256;

/// How much of an entry's block to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Head,
    Whole,
}

/// A checkpoint whose bodies stay for as long as this lives.
pub(crate) struct Pinned {
    log: Log,
    group: GroupId,
    pub(crate) checkpoint: Arc<Checkpoint>,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.log.write(|state| {
            state.releases += 1;
            state.index.group_mut(self.group).map(|group| group.unpin(&self.checkpoint))
        });
    }
}

impl Log {
    /// The entries among `indexes`, as far as they fit in `bytes_max`, but at least one if there is any.
    pub(crate) async fn entries(
        &self,
        group: GroupId,
        indexes: Range<u64>,
        part: Part,
        bytes_max: usize,
    ) -> Result<Vec<(Entry, Option<Block>)>, StorageError> {
        loop {
            let (mut entries, mut places, mut bytes) = (Vec::new(), Vec::new(), 0);
            self.inspect(group, |index| {
                for (entry, place) in index.entries_in(indexes.clone()) {
                    if let Content::Block { head_len, .. } = entry.content {
                        let len = if part == Part::Head { head_len } else { place.len };
                        bytes += len as usize;
                        if bytes > bytes_max && !entries.is_empty() {
                            break;
                        }
                        places.push(Place { len, ..*place });
                    }
                    entries.push(entry.clone());
                }
            });
            let Some(data) = self.fetch(&places).await? else { continue };
            let mut blocks = data.into_iter().zip(places).map(|(bytes, place)| {
                let block = if part == Part::Head { Block::parse_head(bytes) } else { Block::parse(bytes) };
                block.ok_or_else(|| damaged(group, "an entry", place))
            });
            let with_block = |entry: Entry| match entry.content {
                Content::Block { .. } => Ok((entry, blocks.next().transpose()?)),
                _ => Ok((entry, None)),
            };
            return entries.into_iter().map(with_block).collect();
        }
    }

    /// The group's checkpoint and its state.
    pub(crate) async fn checkpoint(&self, group: GroupId) -> Result<Option<(Pinned, Bytes)>, StorageError> {
        loop {
            let Some((checkpoint, place)) = self.write(|state| state.index.group_mut(group)?.pin()).flatten() else {
                return Ok(None);
            };
            let pinned = Pinned { log: self.clone(), group, checkpoint };
            let Some(state) = self.fetch(&[place]).await?.and_then(|mut data| data.pop()) else { continue };
            if crc32fast::hash(&state) != pinned.checkpoint.state_crc {
                return Err(damaged(group, "the checkpoint", place));
            }
            return Ok(Some((pinned, state)));
        }
    }

    /// The data at each place, or `None` if some has moved since it was looked up.
    async fn fetch(&self, places: &[Place]) -> io::Result<Option<Vec<Bytes>>> {
        if let Some(data) = self.recent(places).into_iter().collect() {
            return Ok(Some(data));
        }
        let (log, places) = (self.clone(), places.to_vec());
        tokio::task::spawn_blocking(move || log.fetch_blocking(&places)).await?
    }

    fn recent(&self, places: &[Place]) -> Vec<Option<Bytes>> {
        let state = self.0.state.lock();
        places.iter().map(|&place| if place.len == 0 { Some(Bytes::new()) } else { state.tail.read(place) }).collect()
    }

    pub(super) fn fetch_blocking(&self, places: &[Place]) -> io::Result<Option<Vec<Bytes>>> {
        let mut open: Option<(u32, Box<dyn File>)> = None;
        let mut read = |place: &Place| {
            let file = match &mut open {
                Some((segment, file)) if *segment == place.segment => file,
                other => &other.insert((place.segment, self.0.fs.open(&name(place.segment))?)).1,
            };
            match file.read(place.offset.into(), place.len as usize) {
                // What has been cut off fails its checksum like any other damage.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Bytes::new()),
                read => read.map(Bytes::from),
            }
        };
        let (recent, mut cold_segments) = (self.recent(places), Vec::new());
        let data = places.iter().zip(recent).map(|(place, recent)| {
            cold_segments.extend(recent.is_none().then_some(place.segment));
            recent.map_or_else(|| read(place), Ok)
        });
        let data: io::Result<_> = data.collect();
        // A segment that was reused during the read gave somebody else's bytes, or an error.
        cold_segments.dedup();
        cold_segments.into_iter().all(|segment| self.0.segments.exists(segment)).then_some(data).transpose()
    }
}

/// Reads one group's bodies by number. It is quickest when they are asked for in order.
pub struct BodyReader {
    log: Log,
    group: GroupId,
    /// Blocks read and not yet passed.
    ahead: VecDeque<(Located, Block)>,
}

impl BodyReader {
    pub(crate) fn new(log: Log, group: GroupId) -> Self {
        Self { log, group, ahead: VecDeque::new() }
    }

    /// The bodies with these numbers, each checked. One that the state machine has let go of may be `None`.
    /// Neighbours share a buffer, which holds nothing else.
    pub async fn read(&mut self, ids: &[u64]) -> Result<Vec<Option<Bytes>>, StorageError> {
        let mut bodies = Vec::with_capacity(ids.len());
        while let Some(&id) = ids.get(bodies.len()) {
            let Some((located, block)) = self.seek(id).await? else {
                bodies.push(None);
                continue;
            };
            let rest = &ids[bodies.len()..];
            let here = rest.windows(2).take_while(|pair| pair[0] < pair[1] && pair[1] < located.ids.end).count() + 1;
            let found: Vec<_> = block.bodies(|id| rest[..here].binary_search(&id).is_ok()).collect();
            let mut buffer = BytesMut::with_capacity(found.iter().map(Body::len).sum());
            let mut found = found.into_iter().peekable();
            for &id in &rest[..here] {
                let Some(body) = found.next_if(|body| body.id == id) else {
                    bodies.push(None);
                    continue;
                };
                buffer.extend_from_slice(&body.intact().ok_or_else(|| damaged(self.group, "a body", located.place))?);
                bodies.push(Some(buffer.split().freeze()));
            }
        }
        Ok(bodies)
    }

    /// These bodies, which must rise, in one block. `None` if any is gone.
    pub(crate) async fn repack(&mut self, ids: &[u64]) -> Result<Option<Block>, StorageError> {
        let bodies = ids.iter().zip(self.read(ids).await?).map(|(&id, bytes)| Some(Body::new(id, bytes?)));
        Ok(bodies.collect::<Option<Vec<_>>>().map(|bodies| Block::pack(ids[0], &[], &bodies)))
    }

    /// Lets go of what was read ahead.
    pub fn rest(&mut self) {
        self.ahead = VecDeque::new();
    }

    async fn seek(&mut self, id: u64) -> Result<Option<(Located, Block)>, StorageError> {
        loop {
            let Some(located) = self.log.inspect(self.group, |index| index.spans.find(id)).flatten() else {
                return Ok(None);
            };
            // Matching by place, not by number, passes over a block that was read ahead and then taken back.
            if let Some(at) = self.ahead.iter().position(|(ahead, _)| ahead.place == located.place) {
                self.ahead.drain(..at);
                return Ok(Some((located, self.ahead[0].1.clone())));
            }
            let spoiled = || damaged(self.group, "a block of bodies", located.place);
            if let Some(bytes) = self.log.recent(&[located.place]).pop().flatten() {
                let block = Block::parse(bytes).ok_or_else(spoiled)?;
                return Ok(Some((located, block)));
            }
            let blocks = self.blocks_from(id);
            let places: Vec<_> = blocks.iter().map(|block| block.place).collect();
            let Some(data) = self.log.fetch(&places).await? else { continue };
            self.ahead =
                blocks.into_iter().zip(data).map_while(|(at, bytes)| Some((at, Block::parse(bytes)?))).collect();
            if self.ahead.is_empty() && places.first() == Some(&located.place) {
                return Err(spoiled());
            }
        }
    }

    fn blocks_from(&self, id: u64) -> Vec<Located> {
        let mut bytes = 0;
        let within_reach = |block: &Located| {
            let reached = bytes >= AHEAD_BYTES_MAX;
            bytes += block.place.len;
            !reached
        };
        let list = |index: &super::GroupIndex| {
            index.spans.blocks_from(id).take(AHEAD_BLOCKS_MAX).take_while(within_reach).collect()
        };
        self.log.inspect(self.group, list).unwrap_or_default()
    }
}

pub(super) fn damaged(group: GroupId, what: &str, place: Place) -> StorageError {
    let (file, offset) = (name(place.segment), place.offset);
    StorageError::Damaged(format!("{what} of group {group} fails its checksum, at byte {offset} of {file}"))
}
