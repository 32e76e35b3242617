//! Writes groups with a given state into a log, with copies of the bodies that they need.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::SalvageReader;
use crate::identity::{ClusterInfo, Identity};
use crate::log::record::{Change, Checkpoint, EntryId, InitialState, Members};
use crate::log::{Body, BodyRead, Log, Reader, Sizes};
use crate::view::NodeInfo;
use crate::{Block, FORMAT_VERSION, FileSystem, GroupId, MachineImage, NodeId, StorageError};

const BATCH_BYTES: u64 = 512 << 10;

/// Writes a new data directory, for a single node. It writes on the caller's thread.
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

    /// The id of the new node.
    pub fn node(&self) -> NodeId {
        self.identity.node
    }

    /// Adds a group with the state `image`, as of `index`, and copies the bodies that it needs. They must all be
    /// intact.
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

    /// Writes the identity. Until then, no node starts on the directory.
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
    /// The index of the last entry that the state includes.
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
    let last = EntryId { index, ..first };
    let state_crc = crc32fast::hash(&image.state);
    let checkpoint = Checkpoint { last, members, members_since: Some(first), next_body, live: image.live, state_crc };
    log.add(group, Change::Install(Arc::new(checkpoint)), image.state.into());
    Ok(write_all().await?)
}
