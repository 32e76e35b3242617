//! Reads a node's data as far as it can be read, and lists the damage.

use std::sync::Arc;

use crate::fs::names::MANIFEST;
use crate::fs::{FileSystem, mirrored};
use crate::log::{BlockPart, BodyRead, GroupIndex, Log, Reader};
use crate::{Block, GroupId, StorageError, identity};

/// A data directory, opened only to be read.
pub struct SalvageReader {
    log: Log,
    /// What has been found damaged so far, in words.
    pub faults: Vec<String>,
}

/// How far a group's history could be followed.
pub struct HistoryExtent {
    /// The first body id that no visited entry brought.
    pub next_body: u64,
    /// Whether the history was followed to its end.
    pub whole: bool,
}

/// One step in a group's history.
pub enum HistoryItem<'a> {
    /// The state in the group's checkpoint. It comes first, if at all.
    State(&'a [u8]),
    /// An entry and its index. The last few may never have been committed.
    Entry(u64, &'a Block),
}

impl SalvageReader {
    /// Opens a data directory, and lists the damage that it meets. Fails if no copy of the manifest can be read.
    pub fn open(fs: Arc<dyn FileSystem>) -> Result<Self, StorageError> {
        let mut faults = mirrored::faults(&*fs, MANIFEST)?;
        faults.extend(mirrored::faults(&*fs, identity::NAME)?);
        let log = Log::open_for_salvage(fs, &mut faults)?;
        Ok(Self { log, faults })
    }

    /// A reader for the log of a running node.
    pub(crate) fn of(log: Log) -> Self {
        Self { log, faults: Vec::new() }
    }

    pub(crate) fn reader(&self, group: GroupId) -> Reader {
        Reader::new(self.log.clone(), group)
    }

    /// The groups that the directory holds replicas of.
    pub fn groups(&self) -> Vec<GroupId> {
        self.log.groups()
    }

    /// Visits a group's history in order, up to the first damage or until `visit` refuses a step.
    pub async fn follow(
        &mut self,
        group: GroupId,
        mut visit: impl FnMut(HistoryItem<'_>) -> bool,
    ) -> Result<HistoryExtent, StorageError> {
        let mut next = 0;
        let mut extent = HistoryExtent { next_body: 0, whole: false };
        if let Some(pinned) = self.log.pin(group)
            && self.record_damage(pinned.state().await)?.is_some_and(|state| visit(HistoryItem::State(&state)))
        {
            next = pinned.checkpoint.last.index + 1;
            extent.next_body = pinned.checkpoint.next_body;
        }
        let end = self.log.inspect(group, GroupIndex::last_entry).flatten().map_or(0, |last| last.index + 1);
        for index in next..end {
            let read = self.log.entries(group, index..index + 1, BlockPart::Head, 0).await;
            match self.record_damage(read)?.and_then(|mut entries| entries.pop()) {
                Some((_, None)) => {}
                Some((_, Some(block))) if visit(HistoryItem::Entry(index, &block)) => {
                    extent.next_body = block.ids().end;
                }
                _ => return Ok(extent),
            }
        }
        Ok(HistoryExtent { whole: true, ..extent })
    }

    /// Reads every body that the group keeps, and gives the id and size of each intact one, in order.
    pub async fn intact_bodies(&mut self, group: GroupId) -> Result<Vec<(u64, u32)>, StorageError> {
        let mut reader = Reader::new(self.log.clone(), group);
        let mut intact = Vec::new();
        let blocks = |stored: &GroupIndex| stored.spans.blocks_from(0).collect::<Vec<_>>();
        for block in self.log.inspect(group, blocks).unwrap_or_default() {
            let ids: Vec<_> =
                self.log.inspect(group, |stored| stored.kept_in(&block.ids).collect()).unwrap_or_default();
            let mut damaged = false;
            for (&id, found) in ids.iter().zip(reader.read(&ids).await?) {
                match found {
                    BodyRead::Intact(bytes) => intact.push((id, u32::try_from(bytes.len()).unwrap_or(u32::MAX))),
                    BodyRead::Damaged(_) => damaged = true,
                    BodyRead::Gone => {}
                }
            }
            self.record_damage(if damaged { Err(reader.describe(&block)) } else { Ok(()) })?;
        }
        Ok(intact)
    }

    fn record_damage<T>(&mut self, outcome: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
        match outcome {
            Err(StorageError::Damaged(fault)) => self.faults.push(fault),
            outcome => return outcome.map(Some),
        }
        Ok(None)
    }
}
