//! Reads single bodies out of their blocks. Delayed messages fall due in any order, and to read ahead for each would
//! cost a thousand times its size.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;

use super::block::FIXED_BYTES;
use super::record::Place;
use super::{Block, Body, Log};

/// Numbers that are further apart than this have little to gain from each other's reads.
const NEIGHBOURHOOD: u64 = 64;

/// Those of `ids` that lie far from the one before and the one after. `previous` came before the first.
pub(super) fn among(previous: Option<u64>, ids: &[u64]) -> impl Iterator<Item = u64> {
    ids.iter().enumerate().filter_map(move |(at, &id)| {
        let neighbours = [at.checked_sub(1).map_or(previous, |before| Some(ids[before])), ids.get(at + 1).copied()];
        neighbours.into_iter().flatten().all(|other| other.abs_diff(id) > NEIGHBOURHOOD).then_some(id)
    })
}

impl Log {
    /// Each body from the block at its place. One that has moved or is damaged is left out, for a full read to explain.
    pub(super) async fn pick(&self, strays: Vec<(u64, Place)>) -> io::Result<BTreeMap<u64, Bytes>> {
        if strays.is_empty() {
            return Ok(BTreeMap::new());
        }
        let log = self.clone();
        let pick = move |(id, block)| Some((id, log.pick_blocking(id, block)?));
        Ok(tokio::task::spawn_blocking(|| strays.into_iter().filter_map(pick).collect()).await?)
    }

    fn pick_blocking(&self, id: u64, block: Place) -> Option<Bytes> {
        let part = |start: usize, len: usize| {
            let (start, len) = (u32::try_from(start).ok()?, u32::try_from(len).ok()?);
            (start.checked_add(len)? <= block.len).then_some(())?;
            self.fetch_blocking(&[Place { offset: block.offset + start, len, ..block }]).ok()??.pop()
        };
        let head = Block::parse_head(part(0, Block::announced_head_len(&part(0, FIXED_BYTES)?)?)?)?;
        let (range, crc) = head.locate(id)?;
        Body::stored(id, crc, part(range.start, range.len())?).intact()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_without_a_neighbour_is_a_stray() {
        assert!(among(Some(0), &[1, 900, 5000, 5003, 70]).eq([900, 70]));
    }
}
