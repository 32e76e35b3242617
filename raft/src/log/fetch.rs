//! Reading data back: from memory if they are recent, otherwise from their segments.

use std::io;
use std::io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::record::{Checkpoint, Content, Entry, Place};
use super::segments::name;
use super::{Block, Log};
use crate::fs::File;
use crate::{GroupId, StorageError};

/// How much of an entry's block to read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Head,
    Whole,
}

/// A checkpoint whose state and bodies stay for as long as this lives.
pub(crate) struct Pinned {
    log: Log,
    group: GroupId,
    place: Place,
    pub(crate) checkpoint: Arc<Checkpoint>,
}

impl Pinned {
    pub(crate) async fn state(&self) -> Result<Bytes, StorageError> {
        let state = self.log.fetch(&[self.place]).await?.and_then(|mut data| data.pop());
        let state = state.ok_or_else(|| io::Error::new(NotFound, "the group has been removed"))?;
        let intact = crc32fast::hash(&state) == self.checkpoint.state_crc;
        intact.then_some(state).ok_or_else(|| damaged(self.group, "the checkpoint", self.place))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.log.write(|state| {
            let group = state.index.group_mut(self.group);
            state.releases += u64::from(group.is_some_and(|group| group.unpin(&self.checkpoint, self.place)));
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
                        let len = if part == Part::Head { head_len.min(place.len) } else { place.len };
                        bytes += len as usize;
                        if bytes > bytes_max && !entries.is_empty() {
                            break;
                        }
                        places.push(Place { len, ..*place });
                    }
                    entries.push(entry.clone());
                }
            });
            // A body that has gone bad on this disk must not become the copy that others keep.
            let cold = self.recent(&places).contains(&None);
            let sound = |block: &Block| !cold || block.bodies(|_| true).all(|body| body.intact().is_some());
            let Some(data) = self.fetch(&places).await? else { continue };
            let mut data = data.into_iter().zip(places);
            let with_block = |entry: Entry| {
                let Content::Block { .. } = entry.content else { return Ok((entry, None)) };
                let (bytes, place) = data.next().expect("each block was read");
                let block =
                    if part == Part::Head { Block::parse_head(bytes) } else { Block::parse(bytes).filter(sound) };
                // A disk can put an intact block in the wrong place.
                let block = block.filter(|block| Content::of(block) == entry.content);
                Ok((entry, Some(block.ok_or_else(|| damaged(group, "an entry", place))?)))
            };
            return entries.into_iter().map(with_block).collect();
        }
    }

    /// The group's checkpoint, if it has one.
    pub(crate) fn pin(&self, group: GroupId) -> Option<Pinned> {
        let (checkpoint, place) = self.0.state.lock().index.group_mut(group)?.pin()?;
        Some(Pinned { log: self.clone(), group, place, checkpoint })
    }

    /// The data at each place, or `None` if some has moved since it was looked up.
    pub(super) async fn fetch(&self, places: &[Place]) -> io::Result<Option<Vec<Bytes>>> {
        if let Some(data) = self.recent(places).into_iter().collect() {
            return Ok(Some(data));
        }
        let (log, places) = (self.clone(), places.to_vec());
        tokio::task::spawn_blocking(move || log.fetch_blocking(&places)).await?
    }

    pub(super) fn recent(&self, places: &[Place]) -> Vec<Option<Bytes>> {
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
            file.read(place.offset.into(), place.len as usize).map(Bytes::from)
        };
        // What is missing, or lies in a bad sector, fails its checksum like any other damage.
        let mut read = |place| match read(place) {
            Err(error) if matches!(error.kind(), NotFound | UnexpectedEof | InvalidData) => Ok(Bytes::new()),
            read => read,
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

pub(crate) fn damaged(group: GroupId, what: &str, place: Place) -> StorageError {
    let (file, offset) = (name(place.segment), place.offset);
    StorageError::Damaged(format!("{what} of group {group} fails its checksum, at byte {offset} of {file}"))
}
