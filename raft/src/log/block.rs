//! A command and some bodies in one buffer: the form in which an entry is proposed, sent, stored and read.
//!
//! ```text
//! head:   first body id (u64), body count (u32), command length (u32),
//!         for each body: id - first id (u32), length (u32), CRC-32 (u32),
//!         the command, CRC-32 of the head so far (u32)
//! bodies: one after the other
//! ```
//!
//! Numbers are little-endian. Applying an entry needs only the head, and damage to a body spoils no other.

use std::fmt;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::to_u32;
use super::validate::fit_a_block;

/// How many bytes at the start of a head tell the head's length.
pub(super) const FIXED_BYTES: usize = 16;
/// The size of a body's row in the head.
pub(crate) const ROW_BYTES: usize = 12;

/// A command and the bodies that came with it.
///
/// Bodies get rising ids within their group, in the order of its log. An id is the same on every replica, and stays
/// with its body wherever that is moved.
#[derive(Clone)]
pub struct Block {
    /// The head and the bodies, or only the head if the block was read to be applied.
    bytes: Bytes,
    first: u64,
    count: usize,
    head_len: usize,
}

/// One body in a block, not yet checked.
#[derive(Clone)]
pub(crate) struct Body {
    pub(crate) id: u64,
    crc: u32,
    bytes: Bytes,
}

impl Body {
    pub(crate) fn new(id: u64, bytes: Bytes) -> Self {
        Self { id, crc: crc32fast::hash(&bytes), bytes }
    }

    pub(super) fn stored(id: u64, crc: u32, bytes: Bytes) -> Self {
        Self { id, crc, bytes }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Copies the body out of its block, so that the block can be freed.
    pub(crate) fn detach(self) -> Self {
        Self { bytes: Bytes::copy_from_slice(&self.bytes), ..self }
    }

    /// The body's bytes, if they match its checksum.
    pub(crate) fn intact(self) -> Option<Bytes> {
        (crc32fast::hash(&self.bytes) == self.crc).then_some(self.bytes)
    }
}

impl Block {
    /// A new entry, whose bodies are numbered from `first`.
    pub(crate) fn entry(first: u64, command: &[u8], bodies: Vec<Bytes>) -> Self {
        let bodies: Vec<_> = (first..).zip(bodies).map(|(id, bytes)| Body::new(id, bytes)).collect();
        Self::pack(first, command, &bodies)
    }

    /// Packs existing bodies, whose ids rise from `first`. They keep their checksums, so a move hides no damage.
    pub(crate) fn pack(first: u64, command: &[u8], bodies: &[Body]) -> Self {
        let head_len = FIXED_BYTES + bodies.len() * ROW_BYTES + command.len() + 4;
        let mut bytes = Vec::with_capacity(head_len + bodies.iter().map(Body::len).sum::<usize>());
        bytes.put_u64_le(first);
        bytes.put_u32_le(to_u32(bodies.len()));
        bytes.put_u32_le(to_u32(command.len()));
        for body in bodies {
            bytes.put_u32_le(to_u32(body.id - first));
            bytes.put_u32_le(to_u32(body.len()));
            bytes.put_u32_le(body.crc);
        }
        bytes.put_slice(command);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        for body in bodies {
            bytes.put_slice(&body.bytes);
        }
        Self { bytes: bytes.into(), first, count: bodies.len(), head_len }
    }

    /// Whether bodies with these ids can be packed into one block.
    pub(crate) fn can_hold(ids: &[u64]) -> bool {
        let (first, last) = ids.first().zip(ids.last()).unwrap_or((&0, &0));
        ids.is_sorted_by(|a, b| a < b) && fit_a_block(&(*first..last.saturating_add(1)))
    }

    /// Parses a whole block, and checks its head.
    pub(crate) fn parse(bytes: Bytes) -> Option<Self> {
        Self::parse_head(bytes).filter(Self::is_whole)
    }

    /// Parses a block that may stop after its head.
    pub(crate) fn parse_head(bytes: Bytes) -> Option<Self> {
        let mut fixed = bytes.get(..FIXED_BYTES)?;
        let first = fixed.get_u64_le();
        let count = fixed.get_u32_le();
        first.checked_add(1 << 32)?;
        let head_len = Self::announced_head_len(&bytes)?;
        let (checked, crc) = bytes.get(..head_len)?.split_last_chunk()?;
        if crc32fast::hash(checked) != u32::from_le_bytes(*crc) {
            return None;
        }
        let block = Self { bytes, first, count: count as usize, head_len };
        (block.rows().is_sorted_by(|a, b| a.0 < b.0) && fit_a_block(&block.ids())).then_some(block)
    }

    /// The length that a head claims for itself, from its first [`FIXED_BYTES`].
    pub(super) fn announced_head_len(start: &[u8]) -> Option<usize> {
        let mut lengths = start.get(size_of::<u64>()..FIXED_BYTES)?;
        Some(FIXED_BYTES + lengths.get_u32_le() as usize * ROW_BYTES + lengths.get_u32_le() as usize + 4)
    }

    /// What the state machine is to apply.
    pub fn command(&self) -> &[u8] {
        &self.bytes[FIXED_BYTES + self.count * ROW_BYTES..self.head_len - 4]
    }

    /// The ids of the block's bodies. In an entry, every id in the range has a body.
    pub fn ids(&self) -> Range<u64> {
        self.first..self.rows().next_back().map_or(self.first, |(id, ..)| id + 1)
    }

    /// The length of each body.
    pub fn sizes(&self) -> impl Iterator<Item = u32> {
        self.rows().map(|(_, len, _)| len)
    }

    /// The bodies of a whole block for which `wanted` holds.
    pub(crate) fn bodies(&self, mut wanted: impl FnMut(u64) -> bool) -> impl Iterator<Item = Body> {
        let mut end = self.head_len;
        self.rows().filter_map(move |(id, len, crc)| {
            end += len as usize;
            wanted(id).then(|| Body { id, crc, bytes: self.bytes.slice(end - len as usize..end) })
        })
    }

    /// The whole block as it is stored and sent.
    pub(crate) fn bytes(&self) -> Bytes {
        assert!(self.is_whole(), "a head alone is only for applying");
        self.bytes.clone()
    }

    pub(crate) fn head_len(&self) -> usize {
        self.head_len
    }

    /// The length of the whole block, even if only its head is here.
    pub(crate) fn whole_len(&self) -> usize {
        self.head_len + self.sizes().map(|len| len as usize).sum::<usize>()
    }

    fn is_whole(&self) -> bool {
        self.bytes.len() == self.whole_len()
    }

    /// The part of the head that has a row for each body.
    pub(super) fn row_table(&self) -> &[u8] {
        &self.bytes[FIXED_BYTES..][..self.count * ROW_BYTES]
    }

    fn rows(&self) -> impl DoubleEndedIterator<Item = (u64, u32, u32)> {
        parse_rows(self.first, self.row_table())
    }
}

/// The id, length and checksum in each of `rows`, of a block whose ids start at `first`.
pub(super) fn parse_rows(first: u64, rows: &[u8]) -> impl DoubleEndedIterator<Item = (u64, u32, u32)> {
    let parse = move |mut row: &[u8]| (first + u64::from(row.get_u32_le()), row.get_u32_le(), row.get_u32_le());
    rows.chunks_exact(ROW_BYTES).map(parse)
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block with bodies {:?}", self.ids())
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flipped_bit_damages_the_head_or_exactly_one_body() {
        let whole = Block::entry(7, b"command", vec!["one".into(), "".into(), "three".into()]);
        assert_eq!((whole.command(), whole.ids()), (b"command".as_slice(), 7..10));
        for bit in 0..whole.whole_len() * 8 {
            let mut bytes = whole.bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let intact =
                Block::parse(bytes.into()).map(|block| block.bodies(|_| true).filter_map(Body::intact).count());
            assert_eq!(intact, (bit / 8 >= whole.head_len()).then_some(2), "bit {bit}");
        }
    }

    #[test]
    fn the_numbers_in_a_block_rise_and_lie_close_together() {
        let packed = |ids: [u64; 2]| Block::pack(0, &[], &ids.map(|id| Body::new(id, Bytes::new()))).bytes();
        for (ids, fit) in [([1, 2], true), ([0, u32::MAX.into()], true), ([2, 1], false), ([1, 1], false)] {
            assert_eq!((Block::can_hold(&ids), Block::parse(packed(ids)).is_some()), (fit, fit), "{ids:?}");
        }
        assert!(Block::can_hold(&[]) && !Block::can_hold(&[0, 1 << 32]) && !Block::can_hold(&[u64::MAX]));
    }
}
