//! The manifest: a copy of the index as of some frame. A restart reads it, and replays only the frames after it.

use std::io;

use serde::{Deserialize, Serialize};

use super::frame::Position;
use super::index::Index;
use super::{Log, stopped};
use crate::StorageError;
use crate::fs::FileSystem;
use crate::fs::mirrored::{self, Format};
use crate::fs::names::MANIFEST;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) salt: u64,
    pub(super) segment_bytes: u32,
    /// The first frame that `index` does not cover.
    pub(super) resume: Position,
    pub(super) index: Index,
    /// Stored in the file's header, and not with the other fields.
    #[serde(skip)]
    pub(super) format: Format,
}

impl Manifest {
    pub(super) fn new(segment_bytes: u32) -> Self {
        let resume = Position { segment: 1, offset: 0, sequence: 1 };
        Self { salt: rand::random(), segment_bytes, resume, index: Index::default(), format: Format::default() }
    }

    pub(super) fn read(fs: &dyn FileSystem) -> Result<Option<Self>, StorageError> {
        let Some((format, manifest)) = mirrored::read::<Self>(fs, MANIFEST)? else { return Ok(None) };
        if !manifest.is_valid() {
            return Err(StorageError::Damaged("the manifest makes no sense".into()));
        }
        Ok(Some(Self { format, ..manifest }))
    }

    pub(crate) fn expect(fs: &dyn FileSystem) -> Result<Self, StorageError> {
        Self::read(fs)?.ok_or_else(|| StorageError::Damaged("both copies of the manifest are missing".to_owned()))
    }

    /// Every frame before `resume` must be durable.
    pub(super) fn write(&self, fs: &dyn FileSystem) -> io::Result<()> {
        debug_assert!(self.index.is_valid(self.resume));
        mirrored::write(fs, MANIFEST, self.format, self)
    }
}

impl Log {
    /// Makes the next manifests carry at least this format.
    pub(crate) fn raise_format(&self, format: Format) {
        let mut state = self.0.state.lock();
        state.format = state.format.max(format);
    }

    /// Writes all records so far, and a manifest that covers them. Only one thread may call this at a time.
    pub(crate) fn write_manifest(&self) -> io::Result<()> {
        let (resume, index) = self.write(|state| (state.tail.close(), state.index.clone())).ok_or_else(stopped)?;
        self.write_up_to(resume)?;
        let format = self.0.state.lock().format;
        let manifest = Manifest { salt: self.0.salt, segment_bytes: self.0.segment_bytes, resume, index, format };
        self.with_reserve(|| manifest.write(&*self.0.fs))?;
        self.0.state.lock().manifest_at = resume;
        Ok(())
    }
}
