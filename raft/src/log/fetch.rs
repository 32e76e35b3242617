//! Reads records' data back: from memory if it is recent, and otherwise from its segment.

use std::io;
use std::io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::record::{Checkpoint, Content, Entry, Location};
use super::segments::name;
use super::{Block, Log};
use crate::fs::File;
use crate::{GroupId, StorageError};

/// How much of an entry's block to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BlockPart {
    Head,
    Whole,
}

/// A checkpoint whose state and bodies are kept until this value is dropped.
pub(crate) struct Pinned {
    log: Log,
    group: GroupId,
    location: Location,
    pub(crate) checkpoint: Arc<Checkpoint>,
}

impl Pinned {
    pub(crate) async fn state(&self) -> Result<Bytes, StorageError> {
        let state = self.log.fetch(&[self.location]).await?.and_then(|mut data| data.pop());
        let state = state.ok_or_else(|| io::Error::new(NotFound, "the group has been removed"))?;
        if crc32fast::hash(&state) != self.checkpoint.state_crc {
            return Err(damage_error(self.group, "the checkpoint", self.location));
        }
        Ok(state)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.log.write(|state| {
            let group = state.group_mut(self.group);
            state.garbage_events += u64::from(group.is_some_and(|group| group.unpin(&self.checkpoint, self.location)));
        });
    }
}

impl Log {
    /// The entries among `indexes`, as far as they fit in `bytes_max`, but at least one if there is any.
    pub(crate) async fn entries(
        &self,
        group: GroupId,
        indexes: Range<u64>,
        part: BlockPart,
        bytes_max: usize,
    ) -> Result<Vec<(Entry, Option<Block>)>, StorageError> {
        loop {
            let mut entries = Vec::new();
            let mut locations = Vec::new();
            let mut bytes = 0;
            self.inspect(group, |index| {
                for (entry, location) in index.entries_in(indexes.clone()) {
                    if let Content::Block { head_len, .. } = entry.content {
                        let len = if part == BlockPart::Head { head_len.min(location.len) } else { location.len };
                        bytes += len as usize;
                        if bytes > bytes_max && !entries.is_empty() {
                            break;
                        }
                        locations.push(Location { len, ..*location });
                    }
                    entries.push(entry.clone());
                }
            });
            // Bodies from the disk are checked, so that a damaged body is not replicated to other nodes.
            let is_cold = self.recent(&locations).contains(&None);
            let is_intact = |block: &Block| !is_cold || block.bodies(|_| true).all(|body| body.intact().is_some());
            let Some(data) = self.fetch(&locations).await? else { continue };
            let mut data = data.into_iter().zip(locations);
            let with_block = |entry: Entry| {
                let Content::Block { .. } = entry.content else { return Ok((entry, None)) };
                let (bytes, location) = data.next().expect("each block was read");
                let block = if part == BlockPart::Head {
                    Block::parse_head(bytes)
                } else {
                    Block::parse(bytes).filter(is_intact)
                };
                // A disk can put an intact block in the wrong place.
                let block = block.filter(|block| Content::of(block) == entry.content);
                Ok((entry, Some(block.ok_or_else(|| damage_error(group, "an entry", location))?)))
            };
            return entries.into_iter().map(with_block).collect();
        }
    }

    /// Pins the group's checkpoint, if it has one.
    pub(crate) fn pin(&self, group: GroupId) -> Option<Pinned> {
        let (checkpoint, location) = self.0.state.lock().group_mut(group)?.pin()?;
        Some(Pinned { log: self.clone(), group, location, checkpoint })
    }

    /// The data at each location, or `None` if some has moved since it was looked up.
    pub(super) async fn fetch(&self, locations: &[Location]) -> io::Result<Option<Vec<Bytes>>> {
        if let Some(data) = self.recent(locations).into_iter().collect() {
            return Ok(Some(data));
        }
        let log = self.clone();
        let locations = locations.to_vec();
        tokio::task::spawn_blocking(move || log.fetch_blocking(&locations)).await?
    }

    pub(super) fn recent(&self, locations: &[Location]) -> Vec<Option<Bytes>> {
        let state = self.0.state.lock();
        locations
            .iter()
            .map(|&location| if location.len == 0 { Some(Bytes::new()) } else { state.tail.read(location) })
            .collect()
    }

    pub(super) fn fetch_blocking(&self, locations: &[Location]) -> io::Result<Option<Vec<Bytes>>> {
        let mut open: Option<(u32, Box<dyn File>)> = None;
        let mut read = |location: &Location| {
            let file = match &mut open {
                Some((segment, file)) if *segment == location.segment => file,
                other => &other.insert((location.segment, self.0.fs.open(&name(location.segment))?)).1,
            };
            file.read(location.offset.into(), location.len as usize).map(Bytes::from)
        };
        // Data that is missing, or lies in a bad sector, is read as empty, and fails its checksum like other damage.
        let mut read = |location| match read(location) {
            Err(error) if matches!(error.kind(), NotFound | UnexpectedEof | InvalidData) => Ok(Bytes::new()),
            read => read,
        };
        let recent = self.recent(locations);
        let mut cold_segments = Vec::new();
        let data = locations.iter().zip(recent).map(|(location, recent)| {
            if let Some(bytes) = recent {
                return Ok(bytes);
            }
            cold_segments.push(location.segment);
            read(location)
        });
        let data: io::Result<_> = data.collect();
        // A segment that was reused during the read has given another record's bytes, or an error.
        cold_segments.dedup();
        if !cold_segments.into_iter().all(|segment| self.0.segments.exists(segment)) {
            return Ok(None);
        }
        data.map(Some)
    }
}

pub(crate) fn damage_error(group: GroupId, what: &str, location: Location) -> StorageError {
    let file = name(location.segment);
    let offset = location.offset;
    StorageError::Damaged(format!("{what} of group {group} fails its checksum, at byte {offset} of {file}"))
}
