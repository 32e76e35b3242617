//! Reads chosen bodies out of their blocks, and little else. Priorities, delays and consumers on several nodes take a
//! backlog in many passes, and to read whole blocks in each would cost the backlog's size every time.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::block::FIXED_BYTES;
use super::record::Place;
use super::row_index::{Row, RowGroup, RowIndex};
use super::{Block, Body, Located, Log};

/// A block that is no larger is read whole: its head and one body would cost as much.
const WHOLE_BYTES_MAX: u32 = 512;

/// Some of the bodies of one block, in rising order.
pub(super) struct Wanted {
    pub(super) block: Located,
    pub(super) ids: Vec<u64>,
}

impl Wanted {
    /// A small block, or one of which nothing would be left out.
    fn is_whole(&self) -> bool {
        self.block.place.len <= WHOLE_BYTES_MAX || self.ids.len() as u64 == self.block.ids.end - self.block.ids.start
    }
}

impl Log {
    /// The bodies by number. One that has moved or is damaged is left out, for a full read to explain.
    pub(super) async fn pick(&self, wanted: Vec<Wanted>) -> io::Result<BTreeMap<u64, Bytes>> {
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }
        let log = self.clone();
        let pick = move || {
            let (whole, in_part): (Vec<_>, Vec<_>) = wanted.into_iter().partition(Wanted::is_whole);
            let mut bodies = log.pick_from_whole(&whole);
            bodies.extend(log.read_bodies(&log.read_rows(&in_part)));
            bodies.into_iter().filter_map(|body| Some((body.id, body.intact()?))).collect()
        };
        Ok(tokio::task::spawn_blocking(pick).await?)
    }

    fn pick_from_whole(&self, wanted: &[Wanted]) -> Vec<Body> {
        let places: Vec<_> = wanted.iter().map(|it| it.block.place).collect();
        let mut bodies = Vec::new();
        for (Wanted { block, ids }, bytes) in wanted.iter().zip(self.try_fetch(&places)) {
            if let Some(block) = block.parse(bytes) {
                bodies.extend(block.bodies(|id| ids.binary_search(&id).is_ok()).map(Body::detach));
            }
        }
        bodies
    }

    /// Where each wanted body lies, in rising order.
    fn read_rows(&self, wanted: &[Wanted]) -> Vec<(Row, Place)> {
        let (mut groups, mut places) = (Vec::<(RowGroup, &Wanted)>::new(), Vec::new());
        for it in wanted {
            let Some(index) = self.row_index(&it.block) else { continue };
            for group in index.groups_of(&it.ids) {
                if let Some(place) = part_of(it.block.place, group.in_block.clone()) {
                    groups.push((group, it));
                    places.push(place);
                }
            }
        }
        let mut rows = Vec::new();
        for ((group, it), bytes) in groups.iter().zip(self.fetch_joined(&places)) {
            for row in group.parse(&bytes).filter(|row| it.ids.binary_search(&row.id).is_ok()) {
                if let Some(place) = part_of(it.block.place, row.in_block.clone()) {
                    rows.push((row, place));
                }
            }
        }
        rows
    }

    fn read_bodies(&self, rows: &[(Row, Place)]) -> Vec<Body> {
        let places: Vec<_> = rows.iter().map(|&(_, place)| place).collect();
        let bodies = rows.iter().zip(self.fetch_joined(&places));
        bodies.map(|((row, _), bytes)| Body::stored(row.id, row.crc, bytes)).collect()
    }

    fn row_index(&self, block: &Located) -> Option<Arc<RowIndex>> {
        if let Some(index) = self.0.row_indexes.lock().get(block.place) {
            return Some(index);
        }
        let start = |len| self.try_fetch(&[part_of(block.place, 0..len)?]).pop();
        let head = Block::parse_head(start(Block::announced_head_len(&start(FIXED_BYTES)?)?)?)?;
        // A disk can put an intact block in the wrong place.
        if head.ids().start != block.ids.start {
            return None;
        }
        let index = Arc::new(RowIndex::of(&head)?);
        self.0.row_indexes.lock().insert(block.place, index.clone());
        Some(index)
    }

    /// Like [`Self::try_fetch`], with one read for places that follow each other.
    fn fetch_joined(&self, places: &[Place]) -> Vec<Bytes> {
        let follows = |a: &Place, b: &Place| a.segment == b.segment && a.offset + a.len == b.offset;
        let join = |run: &[Place]| Place { len: run.iter().map(|place| place.len).sum(), ..run[0] };
        let joined: Vec<_> = places.chunk_by(follows).map(join).collect();
        let mut parts = Vec::with_capacity(places.len());
        for (run, mut bytes) in places.chunk_by(follows).zip(self.try_fetch(&joined)) {
            // What could not be read is short, and fails its checksum.
            parts.extend(run.iter().map(|place| bytes.split_to(bytes.len().min(place.len as usize))));
        }
        parts
    }

    /// The data at each place, or none at all if some has moved or cannot be read.
    fn try_fetch(&self, places: &[Place]) -> Vec<Bytes> {
        self.fetch_blocking(places).ok().flatten().unwrap_or_default()
    }
}

/// `None` if the block does not reach that far.
fn part_of(block: Place, bytes: Range<usize>) -> Option<Place> {
    let (start, end) = (u32::try_from(bytes.start).ok()?, u32::try_from(bytes.end).ok()?);
    if end > block.len {
        return None;
    }
    Some(Place { offset: block.offset + start, len: end - start, ..block })
}
