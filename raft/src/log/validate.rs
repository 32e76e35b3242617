//! Checks what a checksum cannot: whether intact bytes could have been written by this log.
//!
//! Records and manifests are validated as they are read, and so is whatever another node sends to be stored. All other
//! code may then add to numbers and slice by lengths without checking. No check here may be stricter than the format,
//! or good data would be taken for damage, so debug builds validate all that they write.

use std::ops::Range;

use super::frame::{ALIGNMENT, Position};
use super::index::Index;
use super::manifest::Manifest;
use super::record::{Change, Checkpoint, Content, Entry, EntryId, Location};
use super::{GroupIndex, StoredBlock};

/// No count of entries, bodies or frames comes near this.
pub(super) const NUMBER_MAX: u64 = 1 << 62;

/// Whether one block could cover these ids.
pub(super) fn fit_a_block(ids: &Range<u64>) -> bool {
    ids.end <= NUMBER_MAX && ids.end.checked_sub(ids.start).is_some_and(|count| count <= 1 << u32::BITS)
}

impl EntryId {
    pub(crate) fn is_valid(&self) -> bool {
        self.index <= NUMBER_MAX
    }
}

impl Entry {
    fn is_valid(&self) -> bool {
        self.id.is_valid() && if let Content::Block { ids, .. } = &self.content { fit_a_block(ids) } else { true }
    }
}

impl Checkpoint {
    pub(crate) fn is_valid(&self) -> bool {
        let ids = [Some(self.last), self.members_since];
        ids.iter().flatten().all(EntryId::is_valid) && self.next_body <= NUMBER_MAX && self.live.is_valid()
    }
}

impl Change {
    pub(super) fn is_valid(&self) -> bool {
        match self {
            Self::Append(entry) => entry.is_valid(),
            Self::Commit(Some(id)) | Self::Purge(id) => id.is_valid(),
            Self::Checkpoint(checkpoint) | Self::Install(checkpoint) => checkpoint.is_valid(),
            Self::Bodies(ids) | Self::Stage { ids, .. } => fit_a_block(ids),
            Self::Create(_)
            | Self::Drop
            | Self::Vote(_)
            | Self::Commit(None)
            | Self::Truncate(_)
            | Self::MoveEntry(_)
            | Self::MoveCheckpoint
            | Self::MoveStaged(_)
            | Self::Summary(_)
            | Self::MarkForRebuild(_) => true,
        }
    }
}

impl Manifest {
    pub(super) fn is_valid(&self) -> bool {
        let Position { segment, offset, sequence } = self.resume;
        let leaves_room = segment <= u32::MAX / 2 && sequence <= NUMBER_MAX && self.segment_bytes >= ALIGNMENT;
        leaves_room && offset % ALIGNMENT == 0 && self.index.is_valid(self.resume)
    }
}

impl Index {
    /// All data that the index names must lie before `end`.
    pub(super) fn is_valid(&self, end: Position) -> bool {
        self.groups.values().all(|group| group.is_valid(end))
    }
}

impl GroupIndex {
    fn is_valid(&self, end: Position) -> bool {
        let is_written = |location: &Location| {
            location
                .offset
                .checked_add(location.len)
                .is_some_and(|after| (location.segment, after) <= (end.segment, end.offset))
        };
        let is_a_block = |block: &StoredBlock| fit_a_block(&block.ids) && is_written(&block.location);
        self.committed.iter().chain(&self.purged).all(EntryId::is_valid)
            && self.entries.iter().all(|(entry, location)| entry.is_valid() && is_written(location))
            && self.checkpoint.iter().all(|(checkpoint, location)| checkpoint.is_valid() && is_written(location))
            && self.staged.iter().all(is_a_block)
            && self.spans.is_valid()
            && self.spans.blocks_from(0).all(|block| is_a_block(&block))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;

    use super::super::frame::{self, HEADER_BYTES};
    use super::super::record::{InitialState, Record};
    use super::super::{Block, BlockPart, BodyRead, Log, Reader};
    use super::*;
    use crate::fs::names::segment_name;
    use crate::fs::{FileSystem, mirrored};
    use crate::testing::log_model::{SIZES, reopen};
    use crate::{GroupId, ReplicaId, SimulatedDisk, StorageError};

    const GROUP: GroupId = GroupId(1);
    const FRAME_BYTES: usize = ALIGNMENT as usize;

    /// A frame that makes the group, then one for each of two entries that are alike but for their numbers.
    fn log_of_two_entries() -> (SimulatedDisk, Log) {
        let fs = SimulatedDisk::default();
        let log = Log::create(Arc::new(fs.clone()), SIZES).unwrap();
        log.add(GROUP, Change::Create(InitialState::Empty(ReplicaId::default())), Bytes::new());
        for index in 0..2 {
            log.write_all().unwrap();
            let block = Block::entry(index, b"command", vec!["body".into()]);
            let entry = Entry { id: EntryId { index, ..EntryId::default() }, content: Content::of(&block) };
            log.add(GROUP, Change::Append(entry), block.bytes());
        }
        log.write_all().unwrap();
        (fs, log)
    }

    #[tokio::test]
    async fn a_record_that_passes_its_checksum_but_makes_no_sense_is_damage() {
        let last = EntryId { index: u64::MAX, ..EntryId::default() };
        let live = postcard::from_bytes(&[1, 0, 0, 0]).unwrap();
        let cases = [
            (Change::Purge(last), 0),
            (Change::Bodies(0..u64::MAX), 0),
            (Change::Checkpoint(Arc::new(Checkpoint { live, ..Checkpoint::default() })), 0),
            (Change::Drop, u32::MAX),
        ];
        for (change, data_len) in cases {
            let (fs, log) = log_of_two_entries();
            let record = Record { group: GROUP, change, data_len };
            let second = Position { segment: 1, offset: ALIGNMENT, sequence: 2 };
            let forged = frame::encode(log.0.salt, second, &[], &postcard::to_stdvec(&record).unwrap());
            fs.open(&segment_name(1)).unwrap().write(ALIGNMENT.into(), &forged).unwrap();
            assert!(matches!(reopen(&fs).await, Err(StorageError::Damaged(_))), "{record:?}");
        }
    }

    #[tokio::test]
    async fn a_manifest_that_passes_its_checksum_but_makes_no_sense_is_damage() {
        let cases: [fn(&mut Manifest); 4] = [
            |manifest| manifest.segment_bytes = 0,
            |manifest| manifest.resume.segment = u32::MAX,
            |manifest| manifest.resume.sequence = u64::MAX,
            |manifest| manifest.index.group_mut(GROUP).unwrap().entries[0].1.len = u32::MAX,
        ];
        for (case, forge) in cases.into_iter().enumerate() {
            let (fs, log) = log_of_two_entries();
            log.write_manifest().unwrap();
            let mut manifest = Manifest::expect(&fs).unwrap();
            forge(&mut manifest);
            mirrored::write(&fs, crate::fs::names::MANIFEST, manifest.format, &manifest).unwrap();
            assert!(matches!(reopen(&fs).await, Err(StorageError::Damaged(_))), "case {case}");
        }
    }

    #[tokio::test]
    async fn an_intact_block_in_the_place_of_another_is_damage() {
        let (fs, log) = log_of_two_entries();
        log.write_manifest().unwrap();
        let second_entry = 2 * FRAME_BYTES + HEADER_BYTES as usize..3 * FRAME_BYTES;
        fs.tamper(&segment_name(1), |bytes| bytes.copy_within(second_entry, FRAME_BYTES + HEADER_BYTES as usize));
        let log = Log::open(Arc::new(fs), SIZES).unwrap();
        assert!(matches!(log.entries(GROUP, 0..1, BlockPart::Head, 0).await, Err(StorageError::Damaged(_))));
        let found = Reader::new(log, GROUP).read(&[0, 1]).await.unwrap();
        assert!(matches!(found[..], [BodyRead::Damaged(_), BodyRead::Intact(_)]));
    }
}
