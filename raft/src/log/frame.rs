//! A frame: all that one write and one sync make durable.
//!
//! ```text
//! header:    sequence (u64), data length (u32), directory length (u32),
//!            CRC-32 of the data (u32), of the directory (u32), of the header so far (u32)
//! data:      the records' data, one after the other
//! directory: the records, in postcard
//! zeros, up to a multiple of 4 KiB
//! ```
//!
//! The header's CRC is seeded with the log's secret salt and the frame's own position, so neither the old contents of
//! a reused segment nor a crafted body can pass for a frame.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::record::{Location, Record};
use super::to_u32;
use super::validate::NUMBER_MAX;

pub(crate) const HEADER_BYTES: u32 = 28;
/// Frames never share a disk block, so a torn write cannot harm an earlier one.
pub(crate) const ALIGNMENT: u32 = 4096;

/// Where a frame starts, and its number in the whole log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) segment: u32,
    pub(crate) offset: u32,
    pub(super) sequence: u64,
}

impl Position {
    /// Where the same frame goes if this segment has no room for it.
    pub(super) fn in_next_segment(self) -> Self {
        Self { segment: self.segment + 1, offset: 0, ..self }
    }

    pub(super) fn after(self, frame_len: u32) -> Self {
        Self { offset: self.offset + frame_len, sequence: self.sequence + 1, ..self }
    }

    pub(super) fn location(self, data_offset: u32, len: u32) -> Location {
        Location { segment: self.segment, offset: self.offset + HEADER_BYTES + data_offset, len }
    }
}

pub(super) fn frame_len(contents: u32) -> u32 {
    (HEADER_BYTES + contents).next_multiple_of(ALIGNMENT)
}

pub(crate) fn encode(salt: u64, position: Position, data: &[Bytes], directory: &[u8]) -> Bytes {
    let data_len = data.iter().map(Bytes::len).sum::<usize>();
    let len = frame_len(to_u32(data_len + directory.len())) as usize;
    let mut frame = Vec::with_capacity(len);
    frame.put_bytes(0, HEADER_BYTES as usize);
    for part in data {
        frame.put_slice(part);
    }
    let mut header = Vec::with_capacity(HEADER_BYTES as usize);
    header.put_u64_le(position.sequence);
    header.put_u32_le(to_u32(data_len));
    header.put_u32_le(to_u32(directory.len()));
    header.put_u32_le(crc32fast::hash(&frame[HEADER_BYTES as usize..]));
    header.put_u32_le(crc32fast::hash(directory));
    header.put_u32_le(salted_crc(salt, position.segment, position.offset, &header));
    frame[..header.len()].copy_from_slice(&header);
    frame.put_slice(directory);
    frame.put_bytes(0, len - frame.len());
    frame.into()
}

pub(crate) fn salted_crc(salt: u64, segment: u32, offset: u32, header: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    for part in [&salt.to_le_bytes()[..], &segment.to_le_bytes(), &offset.to_le_bytes(), header] {
        crc.update(part);
    }
    crc.finalize()
}

/// A header that this log wrote at this very position.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) position: Position,
    pub(crate) data_len: u32,
    pub(crate) directory_len: u32,
    data_crc: u32,
    directory_crc: u32,
}

impl Header {
    pub(crate) fn parse(salt: u64, segment: u32, offset: u32, bytes: &[u8]) -> Option<Self> {
        let (mut fields, crc) = bytes.get(..HEADER_BYTES as usize)?.split_last_chunk()?;
        if salted_crc(salt, segment, offset, fields) != u32::from_le_bytes(*crc) {
            return None;
        }
        let header = Self {
            position: Position { segment, offset, sequence: fields.get_u64_le() },
            data_len: fields.get_u32_le(),
            directory_len: fields.get_u32_le(),
            data_crc: fields.get_u32_le(),
            directory_crc: fields.get_u32_le(),
        };
        // The frame must end at an offset that fits in 32 bits.
        [header.data_len, header.directory_len, HEADER_BYTES + ALIGNMENT]
            .into_iter()
            .try_fold(offset, u32::checked_add)?;
        (header.position.sequence <= NUMBER_MAX).then_some(header)
    }

    pub(crate) fn frame_len(&self) -> u32 {
        frame_len(self.data_len + self.directory_len)
    }

    pub(super) fn matches_data(&self, data: &[u8]) -> bool {
        crc32fast::hash(data) == self.data_crc
    }

    /// The records of an intact directory, and where the data of each lies.
    pub(super) fn records(&self, mut directory: &[u8]) -> Option<Vec<(Record, Location)>> {
        if crc32fast::hash(directory) != self.directory_crc {
            return None;
        }
        let mut records = Vec::new();
        let mut data_offset = 0;
        while !directory.is_empty() {
            let (record, rest) = postcard::take_from_bytes::<Record>(directory).ok()?;
            if !record.change.is_valid() || record.data_len > self.data_len - data_offset {
                return None;
            }
            let location = self.position.location(data_offset, record.data_len);
            data_offset += record.data_len;
            records.push((record, location));
            directory = rest;
        }
        Some(records)
    }
}
