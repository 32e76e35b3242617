//! Reading a stopped node's data as far as it can be read, and planting what is intact in a new directory.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::fs::{FileSystem, mirrored};
use crate::identity::{self, ClusterInfo, Identity};
use crate::log::record::{Change, Checkpoint, EntryId, InitialState, Members};
use crate::log::{BlockPart, Body, BodyRead, GroupIndex, Log, MANIFEST, Reader, Sizes};
use crate::membership::NodeInfo;
use crate::{Block, FORMAT_VERSION, GroupId, MachineImage, NodeId, StorageError};

const BATCH_BYTES: u64 = 512 << 10;

/// A data directory, opened only to be read.
pub struct SalvageReader {
    log: Log,
    /// What has been found damaged so far, in words.
    pub faults: Vec<String>,
}

/// How far a group's history could be followed.
pub struct HistoryExtent {
    /// The first body that no visited entry brought.
    pub next_body: u64,
    /// Whether it was followed to its end.
    pub whole: bool,
}

/// One step in a group's history.
pub enum HistoryItem<'a> {
    /// The state in its checkpoint. It comes first, if at all.
    State(&'a [u8]),
    /// An entry and its index. The last few may never have been committed.
    Entry(u64, &'a Block),
}

impl SalvageReader {
    /// Fails only if there is nothing to go by.
    pub fn open(fs: Arc<dyn FileSystem>) -> Result<Self, StorageError> {
        let mut faults = mirrored::faults(&*fs, MANIFEST)?;
        faults.extend(mirrored::faults(&*fs, identity::NAME)?);
        let log = Log::open_for_salvage(fs, &mut faults)?;
        Ok(Self { log, faults })
    }

    /// A survey of the log of a running node.
    pub(crate) fn of(log: Log) -> Self {
        Self { log, faults: Vec::new() }
    }

    pub(crate) fn reader(&self, group: GroupId) -> Reader {
        Reader::new(self.log.clone(), group)
    }

    /// The groups that it holds replicas of.
    pub fn groups(&self) -> Vec<GroupId> {
        self.log.groups()
    }

    /// Visits a group's history in order, up to the first damage or until `visit` refuses a step.
    pub async fn follow(
        &mut self,
        group: GroupId,
        mut visit: impl FnMut(HistoryItem<'_>) -> bool,
    ) -> Result<HistoryExtent, StorageError> {
        let (mut next, mut extent) = (0, HistoryExtent { next_body: 0, whole: false });
        if let Some(pinned) = self.log.pin(group)
            && self.record_damage(pinned.state().await)?.is_some_and(|state| visit(HistoryItem::State(&state)))
        {
            (next, extent.next_body) = (pinned.checkpoint.last.index + 1, pinned.checkpoint.next_body);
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

    /// Reads every body that the group keeps, and gives the number and size of each that is intact, in order.
    pub async fn intact_bodies(&mut self, group: GroupId) -> Result<Vec<(u64, u32)>, StorageError> {
        let (mut reader, mut intact) = (Reader::new(self.log.clone(), group), Vec::new());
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

/// A data directory in the making, for a new node that stands alone. It writes on the caller's thread.
pub struct SalvageWriter {
    fs: Arc<dyn FileSystem>,
    log: Log,
    identity: Identity,
}

impl SalvageWriter {
    /// `fs` must be empty.
    pub fn create(fs: Arc<dyn FileSystem>) -> Result<Self, StorageError> {
        Ok(Self { log: Log::create(fs.clone(), Sizes::default())?, fs, identity: Identity::new() })
    }

    /// The new node.
    pub fn node(&self) -> NodeId {
        self.identity.node
    }

    /// Adds a group in this state, as of `index`, with a copy of each body that it needs. They must all be intact.
    pub async fn add_group(
        &self,
        group: GroupId,
        index: u64,
        image: MachineImage,
        next_body: u64,
        from: &SalvageReader,
    ) -> Result<(), StorageError> {
        let seed = SeedGroup { node: self.node(), group, index, image, next_body };
        write_seed_group(&self.log, seed, from.reader(group), || std::future::ready(self.log.write_all())).await
    }

    /// Until this is done, no node will start on the directory.
    pub fn finish(mut self) -> Result<(), StorageError> {
        self.log.write_all()?;
        let info = NodeInfo { protocol: FORMAT_VERSION, ..NodeInfo::default() };
        self.identity.enter(ClusterInfo::alone(self.node(), info));
        Ok(self.identity.store(&*self.fs)?)
    }
}

/// A group of one replica that starts from a given state.
pub(crate) struct SeedGroup {
    pub(crate) node: NodeId,
    pub(crate) group: GroupId,
    /// The entry that the state is as of.
    pub(crate) index: u64,
    pub(crate) image: MachineImage,
    pub(crate) next_body: u64,
}

/// Adds the group to a log, with a copy of each body that it needs. `write_all` makes the records so far durable.
pub(crate) async fn write_seed_group<Written: Future<Output = io::Result<()>>>(
    log: &Log,
    seed: SeedGroup,
    mut reader: Reader,
    write_all: impl Fn() -> Written,
) -> Result<(), StorageError> {
    let SeedGroup { node, group, index, image, next_body } = seed;
    let replica = node.into();
    let members = Members { voters: vec![[replica].into()], ..Members::default() };
    let initial_state = InitialState::InitialMember { replica, leader: replica, members: members.clone() };
    log.add(group, Change::Create(initial_state), Bytes::new());
    for ids in image.live.batches(0, BATCH_BYTES) {
        let copy = |(&id, found)| match found {
            BodyRead::Intact(bytes) => Ok(Body::new(id, bytes)),
            _ => Err(StorageError::Damaged(format!("body {id} of group {group} could be read only once"))),
        };
        let bodies = ids.iter().zip(reader.read(&ids).await?).map(copy).collect::<Result<Vec<_>, _>>()?;
        let block = Block::pack(ids[0], &[], &bodies);
        log.add(group, Change::Bodies(block.ids()), block.bytes());
        write_all().await?;
    }
    let first = EntryId { term: 0, leader: replica, index: 0 };
    let (last, state_crc) = (EntryId { index, ..first }, crc32fast::hash(&image.state));
    let checkpoint = Checkpoint { last, members, members_since: Some(first), next_body, live: image.live, state_crc };
    log.add(group, Change::Install(Arc::new(checkpoint)), image.state.into());
    Ok(write_all().await?)
}
