//! Remembers enough of a block's head to find one body without reading all of the head again.
//!
//! A head has a row for each body. An index has an entry for each group of sixteen rows, with a checksum of its own, so
//! it takes under a byte for each body.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Block;
use super::block::{FIXED_BYTES, ROW_BYTES, parse_rows};
use super::record::Location;

const GROUP_ROWS: usize = 16;
const GROUP_BYTES: usize = GROUP_ROWS * ROW_BYTES;
/// For all row indexes of a node together. It is enough for ten million bodies in large blocks.
const CACHE_BYTES_MAX: usize = 8 << 20;
/// About what an index takes in the cache, apart from its groups.
const OVERHEAD_BYTES: usize = 128;

/// The index of one block's rows, made from a head whose checksum was right.
pub(super) struct RowIndex {
    first: u64,
    /// Where in the block the rows end.
    rows_end: usize,
    groups: Vec<GroupStart>,
}

#[derive(Clone, Copy)]
struct GroupStart {
    /// The id of the group's first body, less the block's first id.
    after_first: u32,
    /// Where in the block that body starts.
    body_at: u32,
    /// The checksum of the group's rows.
    crc: u32,
}

/// Rows that have yet to be read.
pub(super) struct RowGroup {
    pub(super) in_block: Range<usize>,
    first: u64,
    start: GroupStart,
}

/// One body, as a head describes it.
pub(super) struct Row {
    pub(super) id: u64,
    pub(super) in_block: Range<usize>,
    pub(super) crc: u32,
}

impl RowIndex {
    /// `None` if the head describes more bytes than a block can have.
    pub(super) fn of(head: &Block) -> Option<Self> {
        let first = head.ids().start;
        let table = head.row_table();
        let mut body_at = u32::try_from(head.head_len()).ok()?;
        let mut groups = Vec::with_capacity(table.len().div_ceil(GROUP_BYTES));
        for rows in table.chunks(GROUP_BYTES) {
            let (id, ..) = parse_rows(first, rows).next()?;
            groups.push(GroupStart {
                after_first: u32::try_from(id - first).ok()?,
                body_at,
                crc: crc32fast::hash(rows),
            });
            for (_, len, _) in parse_rows(first, rows) {
                body_at = body_at.checked_add(len)?;
            }
        }
        Some(Self { first, rows_end: FIXED_BYTES + table.len(), groups })
    }

    /// The row groups that would have these ids, which must rise. Each group comes once.
    pub(super) fn groups_of(&self, ids: &[u64]) -> impl Iterator<Item = RowGroup> {
        let index_of = |&id: &u64| {
            self.groups.partition_point(|group| self.first + u64::from(group.after_first) <= id).checked_sub(1)
        };
        let mut indexes: Vec<_> = ids.iter().filter_map(index_of).collect();
        indexes.dedup();
        indexes.into_iter().map(|index| {
            let from = FIXED_BYTES + index * GROUP_BYTES;
            let in_block = from..self.rows_end.min(from + GROUP_BYTES);
            RowGroup { in_block, first: self.first, start: self.groups[index] }
        })
    }

    fn memory_bytes(&self) -> usize {
        OVERHEAD_BYTES + size_of_val(self.groups.as_slice())
    }
}

impl RowGroup {
    /// Parses the bytes that were read for this group. Damaged bytes give no row.
    pub(super) fn parse(&self, bytes: &[u8]) -> impl Iterator<Item = Row> {
        let intact = if crc32fast::hash(bytes) == self.start.crc { bytes } else { &[] };
        let mut end = self.start.body_at as usize;
        parse_rows(self.first, intact).map(move |(id, len, crc)| {
            let start = end;
            end += len as usize;
            Row { id, in_block: start..end, crc }
        })
    }
}

/// The row indexes of blocks, by their locations, which are never used twice.
///
/// When the cache is full, a random index is evicted. Evicting the least recently used would make every pass miss if
/// the backlog is a little too large.
#[derive(Default)]
pub(super) struct RowIndexCache {
    by_hash: BTreeMap<u64, Arc<RowIndex>>,
    bytes: usize,
}

impl RowIndexCache {
    pub(super) fn get(&self, block: Location) -> Option<Arc<RowIndex>> {
        self.by_hash.get(&hash(block)).cloned()
    }

    pub(super) fn insert(&mut self, block: Location, index: Arc<RowIndex>) {
        let key = hash(block);
        while self.bytes + index.memory_bytes() > CACHE_BYTES_MAX
            && let Some((&next, _)) = self.by_hash.range(key..).chain(&self.by_hash).next()
        {
            self.remove(next);
        }
        self.remove(key);
        self.bytes += index.memory_bytes();
        self.by_hash.insert(key, index);
    }

    fn remove(&mut self, key: u64) {
        if let Some(index) = self.by_hash.remove(&key) {
            self.bytes -= index.memory_bytes();
        }
    }
}

/// The factor is odd, so no two locations share a hash.
fn hash(block: Location) -> u64 {
    (u64::from(block.segment) << 32 | u64::from(block.offset)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn a_full_cache_stays_within_its_bound_and_still_serves_passes_that_are_too_long_for_it() {
        let index = Arc::new(RowIndex::of(&Block::entry(0, &[], vec![Bytes::new(); 10_000])).unwrap());
        let blocks = u32::try_from(CACHE_BYTES_MAX / index.memory_bytes() * 5 / 4).unwrap();
        let mut cache = RowIndexCache::default();
        let mut hits = 0;
        for block in (0..blocks).chain(0..blocks) {
            let location = Location { segment: block / 100, offset: block % 100 * 200_000, len: 200_000 };
            match cache.get(location) {
                Some(_) => hits += 1,
                None => cache.insert(location, index.clone()),
            }
            assert!(cache.bytes <= CACHE_BYTES_MAX);
        }
        assert!(hits > blocks / 3, "{hits} of {blocks}");
    }
}
