//! Where one group's bodies lie: 12 bytes of memory for each block.
//!
//! Invariants: spans are in order, not empty, and do not overlap. A block covers every id from its own first to the
//! next block's first, though it may hold only some of those bodies.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::record::Location;
use super::validate::fit_a_block;
use super::{Block, to_u32};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Spans(Vec<Span>);

/// Neighbouring blocks in one segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) segment: u32,
    base: u64,
    end: u64,
    /// Shared with copies of the index, so that those are cheap to take.
    blocks: Arc<Vec<Extent>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Extent {
    after_base: u32,
    offset: u32,
    len: u32,
}

/// A block's location, and the body ids that it covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredBlock {
    pub(crate) ids: Range<u64>,
    pub(crate) location: Location,
}

impl StoredBlock {
    /// Parses the bytes that were read from the location. Returns `None` if they are damaged, or are another block.
    pub(super) fn parse(&self, bytes: Bytes) -> Option<Block> {
        Block::parse(bytes).filter(|block| block.ids().start == self.ids.start)
    }
}

impl Spans {
    /// Whether the invariants hold.
    pub(super) fn is_valid(&self) -> bool {
        let is_a_span = |span: &Span| {
            let rises = || (0..span.blocks.len()).all(|at| span.start_of(at) < span.start_of(at + 1));
            fit_a_block(&(span.base..span.end)) && !span.blocks.is_empty() && rises()
        };
        self.0.iter().all(is_a_span) && self.0.is_sorted_by(|a, b| a.end <= b.ids().start)
    }

    /// Makes a block cover its ids, in place of the blocks that start among them.
    pub(crate) fn insert(&mut self, StoredBlock { ids, location }: StoredBlock) {
        if ids.is_empty() {
            return;
        }
        self.remove(&ids);
        let at = self.0.partition_point(|span| span.end <= ids.start);
        let extent = |base| Extent { after_base: to_u32(ids.start - base), offset: location.offset, len: location.len };
        match self.0[..at].last_mut() {
            Some(span) if span.segment == location.segment && u32::try_from(ids.end - span.base).is_ok() => {
                Arc::make_mut(&mut span.blocks).push(extent(span.base));
                span.end = ids.end;
            }
            previous => {
                if let Some(blocks) = previous.and_then(|span| Arc::get_mut(&mut span.blocks)) {
                    blocks.shrink_to_fit();
                }
                let blocks = Arc::new(vec![extent(ids.start)]);
                self.0.insert(at, Span { segment: location.segment, base: ids.start, end: ids.end, blocks });
            }
        }
    }

    /// Forgets the blocks that start among `ids`, and ends an earlier block before them.
    pub(crate) fn remove(&mut self, ids: &Range<u64>) {
        let from = self.0.partition_point(|span| span.end <= ids.start);
        let to = self.0.partition_point(|span| span.ids().start < ids.end);
        if from < to {
            let left = self.0[from].part(0..ids.start);
            let right = self.0[to - 1].part(ids.end..u64::MAX);
            self.0.splice(from..to, left.into_iter().chain(right));
        }
    }

    pub(crate) fn retain(&mut self, needed: impl Fn(&Range<u64>) -> bool) {
        self.0.retain(|span| needed(&span.ids()));
    }

    /// The block that covers `id`.
    pub(crate) fn find(&self, id: u64) -> Option<StoredBlock> {
        self.blocks_from(id).next().filter(|block| block.ids.contains(&id))
    }

    /// The blocks that cover `id` and later ids.
    pub(crate) fn blocks_from(&self, id: u64) -> impl Iterator<Item = StoredBlock> {
        let from = self.0.partition_point(|span| span.end <= id);
        self.0[from..].iter().flat_map(move |span| span.blocks_from(id))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Span> {
        self.0.iter()
    }
}

impl Span {
    pub(crate) fn ids(&self) -> Range<u64> {
        self.start_of(0)..self.end
    }

    pub(crate) fn blocks_from(&self, id: u64) -> impl Iterator<Item = StoredBlock> {
        let from = if id < self.end { self.starting_before(id + 1).saturating_sub(1) } else { self.blocks.len() };
        (from..self.blocks.len()).map(|at| {
            let Extent { offset, len, .. } = self.blocks[at];
            let location = Location { segment: self.segment, offset, len };
            StoredBlock { ids: self.start_of(at)..self.start_of(at + 1), location }
        })
    }

    fn start_of(&self, at: usize) -> u64 {
        self.blocks.get(at).map_or(self.end, |block| self.base + u64::from(block.after_base))
    }

    fn starting_before(&self, id: u64) -> usize {
        self.blocks.partition_point(|block| self.base + u64::from(block.after_base) < id)
    }

    /// The blocks that start among `ids`, if any do.
    fn part(&self, ids: Range<u64>) -> Option<Self> {
        let blocks = &self.blocks[self.starting_before(ids.start)..self.starting_before(ids.end)];
        (!blocks.is_empty()).then(|| Self { end: self.end.min(ids.end), blocks: Arc::new(blocks.to_vec()), ..*self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(blocks: &[(Range<u64>, u32)]) -> Vec<(Range<u64>, u32)> {
        let mut spans = Spans::default();
        for (ids, segment) in blocks.iter().cloned() {
            spans.insert(StoredBlock { ids, location: Location { segment, offset: 0, len: 1 } });
        }
        spans.blocks_from(0).map(|block| (block.ids, block.location.segment)).collect()
    }

    #[test]
    fn a_moved_block_replaces_only_those_that_it_covers() {
        let moved = spans(&[(0..2, 1), (2..4, 1), (4..6, 1), (6..8, 1), (2..6, 2)]);
        assert_eq!(moved, [(0..2, 1), (2..6, 2), (6..8, 1)]);
    }

    #[test]
    fn a_block_that_reaches_into_a_newer_one_is_cut_short() {
        assert_eq!(spans(&[(0..9, 1), (5..7, 2)]), [(0..5, 1), (5..7, 2)]);
    }
}
