//! Reads single bodies out of their blocks, and little else.
//!
//! Priorities, delays and consumers on several nodes take a backlog in many passes. Reading whole blocks in each pass
//! would read the whole backlog every time.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::block::FIXED_BYTES;
use super::record::Location;
use super::row_index::{Row, RowGroup, RowIndex};
use super::{Block, Body, Log, StoredBlock};

/// A block up to this size is read whole, since its head and one body would cost as much.
const WHOLE_BYTES_MAX: u32 = 512;

/// Some of the bodies of one block, in rising order.
pub(super) struct Wanted {
    pub(super) block: StoredBlock,
    pub(super) ids: Vec<u64>,
}

impl Wanted {
    /// Whether to read the whole block: it is small, or all of its bodies are wanted.
    fn is_whole(&self) -> bool {
        self.block.location.len <= WHOLE_BYTES_MAX || self.ids.len() as u64 == self.block.ids.end - self.block.ids.start
    }
}

impl Log {
    /// Reads the wanted bodies, by id. A body that has moved or is damaged is left out, and a full read finds out
    /// which.
    pub(super) async fn point_read(&self, wanted: Vec<Wanted>) -> io::Result<BTreeMap<u64, Bytes>> {
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }
        let log = self.clone();
        let point_read = move || {
            let (whole, in_part): (Vec<_>, Vec<_>) = wanted.into_iter().partition(Wanted::is_whole);
            let mut bodies = log.read_from_whole_blocks(&whole);
            bodies.extend(log.read_bodies(&log.read_rows(&in_part)));
            bodies.into_iter().filter_map(|body| Some((body.id, body.intact()?))).collect()
        };
        Ok(tokio::task::spawn_blocking(point_read).await?)
    }

    fn read_from_whole_blocks(&self, wanted: &[Wanted]) -> Vec<Body> {
        let locations: Vec<_> = wanted.iter().map(|request| request.block.location).collect();
        let mut bodies = Vec::new();
        for (Wanted { block, ids }, bytes) in wanted.iter().zip(self.try_fetch(&locations)) {
            if let Some(block) = block.parse(bytes) {
                bodies.extend(block.bodies(|id| ids.binary_search(&id).is_ok()).map(Body::detach));
            }
        }
        bodies
    }

    /// Where each wanted body lies, in rising order.
    fn read_rows(&self, wanted: &[Wanted]) -> Vec<(Row, Location)> {
        let mut groups = Vec::<(RowGroup, &Wanted)>::new();
        let mut locations = Vec::new();
        for request in wanted {
            let Some(index) = self.row_index(&request.block) else { continue };
            for group in index.groups_of(&request.ids) {
                if let Some(location) = part_of(request.block.location, group.in_block.clone()) {
                    groups.push((group, request));
                    locations.push(location);
                }
            }
        }
        let mut rows = Vec::new();
        for ((group, request), bytes) in groups.iter().zip(self.fetch_joined(&locations)) {
            for row in group.parse(&bytes).filter(|row| request.ids.binary_search(&row.id).is_ok()) {
                if let Some(location) = part_of(request.block.location, row.in_block.clone()) {
                    rows.push((row, location));
                }
            }
        }
        rows
    }

    fn read_bodies(&self, rows: &[(Row, Location)]) -> Vec<Body> {
        let locations: Vec<_> = rows.iter().map(|&(_, location)| location).collect();
        let bodies = rows.iter().zip(self.fetch_joined(&locations));
        bodies.map(|((row, _), bytes)| Body::stored(row.id, row.crc, bytes)).collect()
    }

    fn row_index(&self, block: &StoredBlock) -> Option<Arc<RowIndex>> {
        if let Some(index) = self.0.row_indexes.lock().get(block.location) {
            return Some(index);
        }
        let start = |len| self.try_fetch(&[part_of(block.location, 0..len)?]).pop();
        let head = Block::parse_head(start(Block::announced_head_len(&start(FIXED_BYTES)?)?)?)?;
        // A disk can put an intact block in the wrong place.
        if head.ids().start != block.ids.start {
            return None;
        }
        let index = Arc::new(RowIndex::of(&head)?);
        self.0.row_indexes.lock().insert(block.location, index.clone());
        Some(index)
    }

    /// Like [`Self::try_fetch`], with one read for locations that follow each other.
    fn fetch_joined(&self, locations: &[Location]) -> Vec<Bytes> {
        let follows = |a: &Location, b: &Location| a.segment == b.segment && a.offset + a.len == b.offset;
        let join = |run: &[Location]| Location { len: run.iter().map(|location| location.len).sum(), ..run[0] };
        let joined: Vec<_> = locations.chunk_by(follows).map(join).collect();
        let mut parts = Vec::with_capacity(locations.len());
        for (run, mut bytes) in locations.chunk_by(follows).zip(self.try_fetch(&joined)) {
            // Data that could not be read comes out short, and fails its checksum.
            parts.extend(run.iter().map(|location| bytes.split_to(bytes.len().min(location.len as usize))));
        }
        parts
    }

    /// The data at each location, or an empty list if some has moved or cannot be read.
    fn try_fetch(&self, locations: &[Location]) -> Vec<Bytes> {
        self.fetch_blocking(locations).ok().flatten().unwrap_or_default()
    }
}

/// The location of some bytes of a block, or `None` if the block does not reach that far.
fn part_of(block: Location, bytes: Range<usize>) -> Option<Location> {
    let start = u32::try_from(bytes.start).ok()?;
    let end = u32::try_from(bytes.end).ok()?;
    if end > block.len {
        return None;
    }
    Some(Location { offset: block.offset + start, len: end - start, ..block })
}
