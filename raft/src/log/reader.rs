//! Reads one group's bodies by id, and reads ahead in that group alone.
//!
//! The read-ahead grows with the bytes that have been asked for in sequence. All other bodies get a [point
//! read](super::point_read). So in whatever order bodies are asked for, the bytes read stay in proportion to them.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};

use super::block::ROW_BYTES;
use super::point_read::Wanted;
use super::record::Change;
use super::{Block, Body, GroupIndex, Log, StoredBlock, damage_error};
use crate::{GroupId, StorageError};

/// The most that a reader reads ahead from the disk.
const AHEAD_BYTES_MAX: u64 = 1 << 20;
const AHEAD_BLOCKS_MAX: usize = 256;
/// A reader reads ahead this many times the bytes that it has been asked for in sequence.
const AHEAD_FACTOR: u64 = 2;
/// Ids are in sequence if they rise by no more than this step. Consumers on three nodes each get every third message.
const STEP_MAX: u64 = 3;

#[derive(Clone)]
pub(crate) enum BodyRead {
    /// The bytes may share a buffer with other bodies of the same read, and with nothing else.
    Intact(Bytes),
    Gone,
    /// The body, or the head of its block, fails its checksum.
    Damaged(StoredBlock),
}

impl BodyRead {
    pub(crate) fn undamaged(self) -> Result<Option<Bytes>, StoredBlock> {
        match self {
            Self::Intact(bytes) => Ok(Some(bytes)),
            Self::Gone => Ok(None),
            Self::Damaged(block) => Err(block),
        }
    }
}

pub(crate) struct Reader {
    log: Log,
    group: GroupId,
    /// The blocks that have been read ahead. A block is `None` if its head is damaged.
    ahead: VecDeque<(StoredBlock, Option<Block>)>,
    last_read: Option<u64>,
    /// The size of the bodies that have been asked for in sequence, up to `last_read`.
    sequential_bytes: u64,
}

impl Reader {
    pub(crate) fn new(log: Log, group: GroupId) -> Self {
        Self { log, group, ahead: VecDeque::new(), last_read: None, sequential_bytes: 0 }
    }

    pub(crate) async fn read(&mut self, ids: &[u64]) -> io::Result<Vec<BodyRead>> {
        if ids.is_sorted_by(|a, b| a < b) {
            return self.read_rising(ids).await;
        }
        let mut rising = ids.to_vec();
        rising.sort_unstable();
        rising.dedup();
        let found = self.read_rising(&rising).await?;
        Ok(ids.iter().map(|id| found[rising.partition_point(|other| other < id)].clone()).collect())
    }

    async fn read_rising(&mut self, ids: &[u64]) -> io::Result<Vec<BodyRead>> {
        let run_start = self.start_of_last_run(ids);
        if run_start.is_some() {
            self.sequential_bytes = 0;
        }
        let mut point_bodies = self.log.point_read(self.point_reads_for(ids)).await?;
        let mut all = Vec::with_capacity(ids.len());
        while let Some(id) = ids.get(all.len()) {
            match point_bodies.remove(id) {
                Some(bytes) => all.push(BodyRead::Intact(bytes)),
                None => self.read_from_one_block(ids, &mut all).await?,
            }
        }
        self.last_read = ids.last().copied().or(self.last_read);
        for found in &all[run_start.unwrap_or(0)..] {
            if let BodyRead::Intact(bytes) = found {
                self.sequential_bytes += (bytes.len() + ROW_BYTES) as u64;
            }
        }
        Ok(all)
    }

    /// Like [`Self::read`], for ids that rise. It reads their blocks whole, and so finds a damaged head too.
    pub(crate) async fn read_whole_blocks(&mut self, ids: &[u64]) -> io::Result<Vec<BodyRead>> {
        let mut all = Vec::with_capacity(ids.len());
        while all.len() < ids.len() {
            self.read_from_one_block(ids, &mut all).await?;
        }
        Ok(all)
    }

    /// Adds to `all` the first of `ids` that `all` lacks, and the following ones that are in the same block.
    async fn read_from_one_block(&mut self, ids: &[u64], all: &mut Vec<BodyRead>) -> io::Result<()> {
        let rest = &ids[all.len()..];
        let Some((located, block)) = self.seek(rest[0]).await? else {
            all.push(BodyRead::Gone);
            return Ok(());
        };
        let ids = &rest[..rest.partition_point(|&id| id < located.ids.end)];
        match block {
            Some(block) => unpack(&located, &block, ids, all),
            None => all.extend(ids.iter().map(|_| BodyRead::Damaged(located.clone()))),
        }
        Ok(())
    }

    /// The position of the last of `ids` that is not in sequence with the id before it, if there is one.
    fn start_of_last_run(&self, ids: &[u64]) -> Option<usize> {
        (0..ids.len()).rfind(|&at| {
            let before = if at == 0 { self.last_read } else { Some(ids[at - 1]) };
            !before.is_some_and(|before| before < ids[at] && ids[at] - before <= STEP_MAX)
        })
    }

    fn read_ahead_bytes(&self) -> u64 {
        self.sequential_bytes.saturating_mul(AHEAD_FACTOR)
    }

    /// The ids that need a point read: their blocks are not in memory, and lie beyond the read-ahead.
    fn point_reads_for(&self, mut ids: &[u64]) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        let mut read_ahead_bytes = self.read_ahead_bytes();
        while let Some(&first) = ids.first() {
            let Some(block) = self.log.inspect(self.group, |index| index.spans.find(first)).flatten() else {
                ids = &ids[1..];
                continue;
            };
            let (in_block, later) = ids.split_at(ids.partition_point(|&id| id < block.ids.end));
            ids = later;
            if self.position_ahead(&block).is_some() || self.log.recent(&[block.location]) != [None] {
                continue;
            }
            match read_ahead_bytes.checked_sub(block.location.len.into()) {
                Some(left) => read_ahead_bytes = left,
                None => wanted.push(Wanted { block, ids: in_block.to_vec() }),
            }
        }
        wanted
    }

    /// Where a block is in `ahead`. It is matched by location, so a block that was read ahead and then replaced is not
    /// found.
    fn position_ahead(&self, block: &StoredBlock) -> Option<usize> {
        let at = self.ahead.partition_point(|(ahead, _)| ahead.ids.start < block.ids.start);
        self.ahead.get(at).filter(|(ahead, _)| ahead.location == block.location).map(|_| at)
    }

    /// Frees the blocks that were read ahead.
    pub(crate) fn release_read_ahead(&mut self) {
        self.ahead = VecDeque::new();
    }

    pub(crate) fn describe(&self, damaged: &StoredBlock) -> StorageError {
        damage_error(self.group, "a body", damaged.location)
    }

    async fn seek(&mut self, id: u64) -> io::Result<Option<(StoredBlock, Option<Block>)>> {
        loop {
            let Some(located) = self.log.inspect(self.group, |index| index.spans.find(id)).flatten() else {
                return Ok(None);
            };
            if let Some(at) = self.position_ahead(&located) {
                self.ahead.drain(..at);
                return Ok(Some((located, self.ahead[0].1.clone())));
            }
            if let Some(bytes) = self.log.recent(&[located.location]).pop().flatten() {
                return Ok(Some((located.clone(), located.parse(bytes))));
            }
            let bytes_max = self.read_ahead_bytes().min(AHEAD_BYTES_MAX);
            let blocks =
                self.log.inspect(self.group, |index| blocks_to_read_ahead(index, id, bytes_max)).unwrap_or_default();
            let locations: Vec<_> = blocks.iter().map(|block| block.location).collect();
            if let Some(data) = self.log.fetch(&locations).await? {
                self.ahead =
                    blocks.iter().zip(data).map(|(block, bytes)| (block.clone(), block.parse(bytes))).collect();
            }
        }
    }
}

/// The block of `id`, and those after it until they come to `bytes_max`.
fn blocks_to_read_ahead(index: &GroupIndex, id: u64, bytes_max: u64) -> Vec<StoredBlock> {
    let mut bytes = 0;
    let near = |block: &StoredBlock| {
        let before = bytes;
        bytes += u64::from(block.location.len);
        before <= bytes_max
    };
    index.spans.blocks_from(id).take(AHEAD_BLOCKS_MAX).take_while(near).collect()
}

/// Copies bodies out of their block, so that whoever keeps them does not keep the block.
fn unpack(located: &StoredBlock, block: &Block, ids: &[u64], all: &mut Vec<BodyRead>) {
    let bodies: Vec<_> = block.bodies(|id| ids.binary_search(&id).is_ok()).collect();
    let mut buffer = BytesMut::with_capacity(bodies.iter().map(Body::len).sum());
    let mut bodies = bodies.into_iter().peekable();
    all.extend(ids.iter().map(|&id| match bodies.next_if(|body| body.id == id).map(Body::intact) {
        None => BodyRead::Gone,
        Some(None) => BodyRead::Damaged(located.clone()),
        Some(Some(bytes)) => {
            buffer.extend_from_slice(&bytes);
            BodyRead::Intact(buffer.split().freeze())
        }
    }));
}

impl Log {
    /// Puts a repaired block in place of a damaged one, unless the damaged one has been moved or freed meanwhile.
    pub(crate) fn replace(&self, group: GroupId, damaged: &StoredBlock, repaired: &Block) {
        self.write(|state| {
            if state
                .index
                .groups
                .get(&group)
                .is_some_and(|now| now.spans.find(damaged.ids.start).as_ref() == Some(damaged))
            {
                state.add(group, Change::Bodies(damaged.ids.clone()), repaired.bytes());
            }
        });
    }
}
