//! Reads one group's bodies by number, reading ahead in that group alone.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};

use super::record::{Change, Place};
use super::{Block, Body, GroupIndex, Located, Log, damaged, strays};
use crate::{GroupId, StorageError};

/// How far a reader that has to go to the disk reads ahead.
const AHEAD_BYTES_MAX: u32 = 1 << 20;
const AHEAD_BLOCKS_MAX: usize = 256;

pub(crate) enum Found {
    /// It shares a buffer with the other bodies from its block in the same read, and with nothing else.
    Intact(Bytes),
    Gone,
    /// It, or the head of this block, fails its checksum.
    Spoiled(Located),
}

impl Found {
    pub(crate) fn unspoiled(self) -> Result<Option<Bytes>, Located> {
        match self {
            Self::Intact(bytes) => Ok(Some(bytes)),
            Self::Gone => Ok(None),
            Self::Spoiled(block) => Err(block),
        }
    }
}

pub(crate) struct Reader {
    log: Log,
    group: GroupId,
    /// Blocks read and not yet passed; `None` if the head is damaged.
    ahead: VecDeque<(Located, Option<Block>)>,
    last_read: Option<u64>,
}

impl Reader {
    pub(crate) fn new(log: Log, group: GroupId) -> Self {
        Self { log, group, ahead: VecDeque::new(), last_read: None }
    }

    pub(crate) async fn read(&mut self, ids: &[u64]) -> io::Result<Vec<Found>> {
        let mut all = Vec::with_capacity(ids.len());
        let mut picked = self.log.pick(self.cold_strays(ids)).await?;
        self.last_read = ids.last().copied();
        while let Some(&id) = ids.get(all.len()) {
            if let Some(bytes) = picked.remove(&id) {
                all.push(Found::Intact(bytes));
                continue;
            }
            let Some((located, block)) = self.seek(id).await? else {
                all.push(Found::Gone);
                continue;
            };
            let rest = &ids[all.len()..];
            let more = rest.windows(2).take_while(|pair| pair[0] < pair[1] && pair[1] < located.ids.end).count();
            match block {
                Some(block) => unpack(&located, &block, &rest[..=more], &mut all),
                None => all.extend((0..=more).map(|_| Found::Spoiled(located.clone()))),
            }
        }
        Ok(all)
    }

    /// The strays among `ids` whose blocks are not in memory, each with the place of its block.
    fn cold_strays(&self, ids: &[u64]) -> Vec<(u64, Place)> {
        let place = |id| Some((id, self.log.inspect(self.group, |index| index.spans.find(id))??.place));
        let is_cold = |&(_, place): &(u64, Place)| {
            self.ahead.iter().all(|(ahead, _)| ahead.place != place) && self.log.recent(&[place]) == [None]
        };
        strays::among(self.last_read, ids).filter_map(place).filter(is_cold).collect()
    }

    /// Lets go of what was read ahead.
    pub(crate) fn rest(&mut self) {
        self.ahead = VecDeque::new();
    }

    pub(crate) fn describe(&self, spoiled: &Located) -> StorageError {
        damaged(self.group, "a body", spoiled.place)
    }

    async fn seek(&mut self, id: u64) -> io::Result<Option<(Located, Option<Block>)>> {
        loop {
            let Some(located) = self.log.inspect(self.group, |index| index.spans.find(id)).flatten() else {
                return Ok(None);
            };
            // Matching by place, not by number, passes over a block that was read ahead and then replaced.
            if let Some(at) = self.ahead.iter().position(|(ahead, _)| ahead.place == located.place) {
                self.ahead.drain(..at);
                return Ok(Some((located, self.ahead[0].1.clone())));
            }
            if let Some(bytes) = self.log.recent(&[located.place]).pop().flatten() {
                return Ok(Some((located.clone(), located.parse(bytes))));
            }
            let blocks = self.log.inspect(self.group, |index| within_reach(index, id)).unwrap_or_default();
            let places: Vec<_> = blocks.iter().map(|block| block.place).collect();
            if let Some(data) = self.log.fetch(&places).await? {
                self.ahead =
                    blocks.iter().zip(data).map(|(block, bytes)| (block.clone(), block.parse(bytes))).collect();
            }
        }
    }
}

fn within_reach(index: &GroupIndex, id: u64) -> Vec<Located> {
    let mut bytes = 0_u32;
    let near = |block: &Located| {
        let before = bytes;
        bytes = bytes.saturating_add(block.place.len);
        before < AHEAD_BYTES_MAX
    };
    index.spans.blocks_from(id).take(AHEAD_BLOCKS_MAX).take_while(near).collect()
}

/// Copies bodies out of their block, so that whoever keeps them does not keep the block.
fn unpack(located: &Located, block: &Block, ids: &[u64], all: &mut Vec<Found>) {
    let bodies: Vec<_> = block.bodies(|id| ids.binary_search(&id).is_ok()).collect();
    let mut buffer = BytesMut::with_capacity(bodies.iter().map(Body::len).sum());
    let mut bodies = bodies.into_iter().peekable();
    all.extend(ids.iter().map(|&id| match bodies.next_if(|body| body.id == id).map(Body::intact) {
        None => Found::Gone,
        Some(None) => Found::Spoiled(located.clone()),
        Some(Some(bytes)) => {
            buffer.extend_from_slice(&bytes);
            Found::Intact(buffer.split().freeze())
        }
    }));
}

impl Log {
    /// Puts a mended block in place of a spoiled one, unless that has moved or gone meanwhile.
    pub(crate) fn replace(&self, group: GroupId, spoiled: &Located, mended: &Block) {
        self.write(|state| {
            if state
                .index
                .groups
                .get(&group)
                .is_some_and(|now| now.spans.find(spoiled.ids.start).as_ref() == Some(spoiled))
            {
                state.add(group, Change::Bodies(spoiled.ids.clone()), mended.bytes());
            }
        });
    }
}
