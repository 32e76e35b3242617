//! Finds the end of the log after a restart, and tells a torn write from damage.
//!
//! One frame is written at a time, and the next only after its sync. So a bad frame with a later frame behind it had
//! been durable: that is damage, and it is reported. Only the very last frame can be torn, and nobody was told that it
//! was durable. An empty frame follows the last frame of a burst, so the last frame of an idle log holds nothing.

use std::collections::BTreeSet;
use std::io;

use super::frame::{ALIGNMENT, HEADER_BYTES, Header, Position};
use super::manifest::Manifest;
use super::record::{Change, InitialState, Location, Record};
use super::segments::{self, name};
use crate::fs::{File, FileSystem};
use crate::{ReplicaId, StorageError};

/// How much is read at a time in the search for a frame beyond a bad one.
const SEARCH_BYTES: u64 = 1 << 20;

/// Brings `manifest` up to the end of the log. Changes nothing on disk.
/// Returns the last frame that it replayed, which may not have been synced yet.
pub(super) fn replay(fs: &dyn FileSystem, manifest: &mut Manifest) -> Result<Option<Header>, StorageError> {
    replay_with(fs, manifest, |fault| Err(StorageError::Damaged(fault)))
}

/// Like [`replay`], but goes on past any damage for which `on_damage` returns `Ok`. The result is only good for
/// salvage.
pub(super) fn replay_with(
    fs: &dyn FileSystem,
    manifest: &mut Manifest,
    mut on_damage: impl FnMut(String) -> Result<(), StorageError>,
) -> Result<Option<Header>, StorageError> {
    let mut scan = Scan::new(fs, manifest)?;
    let mut last = scan.replay(manifest, false)?;
    while let Some(later) = scan.frame_after(manifest.resume)? {
        let file = name(manifest.resume.segment);
        let offset = manifest.resume.offset;
        on_damage(format!("the frame at byte {offset} of {file} is unreadable, and later ones follow it"))?;
        manifest.resume = later;
        last = scan.replay(manifest, true)?;
    }
    let end = manifest.resume;
    let in_use = end.segment..=end.segment + u32::from(end.offset > 0);
    for segment in manifest.index.segments().chain(in_use).collect::<BTreeSet<_>>() {
        if scan.read(segment, scan.segment_bytes - 1, 1)?.is_empty() {
            let fault = if scan.files.contains(&segment) { "has been cut short" } else { "is missing" };
            on_damage(format!("{} {fault}", name(segment)))?;
        }
    }
    scan.bad_sectors.into_iter().try_for_each(on_damage)?;
    // One sequence number is skipped, so that the remains of a torn frame are never taken for the next frame.
    manifest.resume.sequence += 1;
    Ok(last)
}

/// Writes a frame over itself and syncs it. After a failed sync, Linux serves data from its cache that it will never
/// write, so a sync alone would prove nothing.
pub(super) fn rewrite_and_sync(fs: &dyn FileSystem, header: &Header) -> Result<(), StorageError> {
    let file = fs.open(&name(header.position.segment))?;
    let offset = header.position.offset.into();
    file.write(offset, &file.read(offset, (HEADER_BYTES + header.data_len + header.directory_len) as usize)?)?;
    Ok(file.sync()?)
}

struct Scan<'a> {
    fs: &'a dyn FileSystem,
    salt: u64,
    segment_bytes: u64,
    files: BTreeSet<u32>,
    open: Option<(u32, Box<dyn File>, u64)>,
    /// A frame in a bad sector may have been synced, so a bad sector is damage, and never the end of the log.
    bad_sectors: BTreeSet<String>,
}

impl<'a> Scan<'a> {
    fn new(fs: &'a dyn FileSystem, manifest: &Manifest) -> Result<Self, StorageError> {
        let salt = manifest.salt;
        let segment_bytes = manifest.segment_bytes.into();
        let files = segments::list(fs, Some(manifest.resume.segment))?;
        Ok(Self { fs, salt, segment_bytes, files, open: None, bad_sectors: BTreeSet::new() })
    }

    /// Applies frames for as long as they follow one another, and returns the last. If `after_a_gap` is set, the record
    /// that created a group may be lost, so unknown groups are created.
    fn replay(&mut self, manifest: &mut Manifest, after_a_gap: bool) -> Result<Option<Header>, StorageError> {
        let mut last = None;
        let mut next = self.header_from(manifest.resume)?;
        while let Some(header) = next {
            let end = header.position.after(header.frame_len());
            next = self.header_from(end)?;
            // Only the last frame's data is checked here. Damage to earlier data is found later, by the checksums
            // within it.
            let Some(records) = self.records(&header, next.is_none())? else { break };
            for (record, location) in records {
                if after_a_gap && !manifest.index.groups.contains_key(&record.group) {
                    manifest.index.apply(
                        record.group,
                        Change::Create(InitialState::Empty(ReplicaId::default())),
                        location,
                    );
                }
                manifest.index.apply(record.group, record.change, location);
            }
            manifest.resume = end;
            last = Some(header);
        }
        Ok(last)
    }

    /// Up to `len` bytes: fewer where the file ends, and none if it does not exist or cannot be read.
    fn read(&mut self, segment: u32, offset: u64, len: u64) -> Result<Vec<u8>, StorageError> {
        if self.open.as_ref().is_none_or(|(open, ..)| *open != segment) && self.files.contains(&segment) {
            let file = self.fs.open(&name(segment))?;
            let size = file.size()?;
            self.open = Some((segment, file, size));
        }
        match &self.open {
            Some((open, file, size)) if *open == segment && offset < *size => {
                match file.read(offset, super::to_u32(len.min(size - offset)) as usize) {
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        self.bad_sectors
                            .insert(format!("{} has a bad sector at or after byte {offset}", name(segment)));
                        Ok(Vec::new())
                    }
                    read => Ok(read?),
                }
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The header of the frame that is due at `position`, or at the start of the next segment.
    fn header_from(&mut self, position: Position) -> Result<Option<Header>, StorageError> {
        for at in [position, position.in_next_segment()] {
            let bytes = self.read(at.segment, at.offset.into(), HEADER_BYTES.into())?;
            let header = Header::parse(self.salt, at.segment, at.offset, &bytes);
            if let Some(header) = header.filter(|header| header.position == at) {
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    fn records(&mut self, header: &Header, is_last: bool) -> Result<Option<Vec<(Record, Location)>>, StorageError> {
        let Location { segment, offset, len } = header.position.location(0, header.data_len);
        if is_last && !header.matches_data(&self.read(segment, offset.into(), len.into())?) {
            return Ok(None);
        }
        Ok(header.records(&self.read(segment, (offset + len).into(), header.directory_len.into())?))
    }

    /// The first frame that was written after the one that is due at `end`.
    fn frame_after(&mut self, end: Position) -> Result<Option<Position>, StorageError> {
        for segment in self.files.clone().into_iter().filter(|&segment| segment >= end.segment) {
            let from = if segment == end.segment { end.offset.into() } else { 0 };
            // A writer that went past the next segment has begun each later one at its start, so only that is searched.
            let to = if segment <= end.segment + 1 { self.segment_bytes } else { HEADER_BYTES.into() };
            for start in (from..to).step_by(super::to_u32(SEARCH_BYTES) as usize) {
                let bytes = self.read(segment, start, SEARCH_BYTES.min(to - start))?;
                let offsets = (super::to_u32(start)..).step_by(ALIGNMENT as usize);
                let mut headers = (offsets.zip(bytes.chunks(ALIGNMENT as usize)))
                    .filter_map(|(offset, block)| Header::parse(self.salt, segment, offset, block));
                if let Some(header) = headers.find(|header| header.position.sequence > end.sequence) {
                    return Ok(Some(header.position));
                }
            }
        }
        Ok(None)
    }
}
