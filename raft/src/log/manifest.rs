//! A copy of the index as of some frame. A restart reads it and only the frames after it.

use std::io;

use serde::{Deserialize, Serialize};

use super::frame::Position;
use super::index::Index;
use super::{Log, stopped};
use crate::StorageError;
use crate::fs::{FileSystem, twin};

pub(crate) const NAME: &str = "manifest";

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(super) salt: u64,
    pub(super) segment_bytes: u32,
    /// The first frame that `index` does not cover.
    pub(super) resume: Position,
    pub(super) index: Index,
}

impl Manifest {
    pub(super) fn new(segment_bytes: u32) -> Self {
        let resume = Position { segment: 1, offset: 0, sequence: 1 };
        Self { salt: rand::random(), segment_bytes, resume, index: Index::default() }
    }

    pub(super) fn read(fs: &dyn FileSystem) -> Result<Option<Self>, StorageError> {
        match twin::read::<Self>(fs, NAME)? {
            Some(manifest) if !manifest.is_sound() => Err(StorageError::Damaged("the manifest makes no sense".into())),
            manifest => Ok(manifest),
        }
    }

    pub(super) fn expect(fs: &dyn FileSystem) -> Result<Self, StorageError> {
        Self::read(fs)?.ok_or_else(|| StorageError::Damaged("both copies of the manifest are missing".to_owned()))
    }

    /// Every frame before `resume` must be durable.
    pub(super) fn write(&self, fs: &dyn FileSystem) -> io::Result<()> {
        debug_assert!(self.index.is_sound(self.resume));
        twin::write(fs, NAME, self)
    }
}

impl Log {
    /// Writes all records so far, and a manifest that covers them. One thread at a time.
    pub(super) fn write_manifest(&self) -> io::Result<()> {
        let (resume, index) = self.write(|state| (state.tail.close(), state.index.clone())).ok_or_else(stopped)?;
        self.write_up_to(resume)?;
        let manifest = Manifest { salt: self.0.salt, segment_bytes: self.0.segment_bytes, resume, index };
        self.with_reserve(|| manifest.write(&*self.0.fs))?;
        self.0.state.lock().manifest_at = resume;
        Ok(())
    }
}
