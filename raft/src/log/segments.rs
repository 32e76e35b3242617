//! The segment files, numbered in the order of use.
//!
//! Invariants:
//! - A file gets its name only once it has its full size, so a short one is damaged.
//! - The segment after the one being written exists, so a missing last file is noticed.
//! - Files past the one being written are spares. Overwriting them is much cheaper than growing new ones.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::fs::{File, FileSystem};

const DRAFT: &str = "segment.tmp";

pub(super) fn name(segment: u32) -> String {
    format!("{segment:010}.log")
}

pub(super) fn list(fs: &dyn FileSystem) -> io::Result<BTreeSet<u32>> {
    Ok(fs.list()?.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect())
}

pub(super) struct Segments {
    fs: Arc<dyn FileSystem>,
    segment_bytes: u64,
    state: Mutex<State>,
}

struct State {
    files: BTreeSet<u32>,
    writing: u32,
}

impl State {
    fn spares(&self) -> u32 {
        self.vacancy().saturating_sub(self.writing + 1)
    }

    /// The number that the next spare gets.
    fn vacancy(&self) -> u32 {
        (self.writing..u32::MAX).find(|segment| !self.files.contains(segment)).expect("segment numbers last")
    }
}

impl Segments {
    pub(super) fn open(fs: Arc<dyn FileSystem>, segment_bytes: u32, writing: u32) -> io::Result<Self> {
        let state = Mutex::new(State { files: list(&*fs)?, writing });
        Ok(Self { fs, segment_bytes: segment_bytes.into(), state })
    }

    /// Moves the writer on to `segment`.
    pub(super) fn enter(&self, segment: u32) -> io::Result<Box<dyn File>> {
        let mut state = self.state.lock();
        state.writing = segment;
        while state.vacancy() <= segment + 1 {
            let (file, new) = (self.fs.create(DRAFT)?, state.vacancy());
            file.allocate(self.segment_bytes)?;
            file.sync()?;
            self.fs.rename(DRAFT, &name(new))?;
            self.fs.sync()?;
            state.files.insert(new);
        }
        self.fs.open(&name(segment))
    }

    /// The segments before `segment` that the writer has left behind.
    pub(super) fn sealed_before(&self, segment: u32) -> Vec<u32> {
        let state = self.state.lock();
        state.files.range(..segment.min(state.writing)).copied().collect()
    }

    /// The free space of the disk, and of the spares.
    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        let spares = self.state.lock().spares();
        Ok(self.fs.free_bytes()? + u64::from(spares) * self.segment_bytes)
    }

    /// Whether `segment` still holds what was written to it. Once false, it stays so.
    pub(super) fn exists(&self, segment: u32) -> bool {
        self.state.lock().files.contains(&segment)
    }

    /// Turns a segment that no durable manifest names into a spare, or deletes it if there are enough.
    pub(super) fn release(&self, segment: u32, spares_max: u32) -> io::Result<()> {
        let usual_size = self.fs.open(&name(segment))?.size()? == self.segment_bytes;
        let mut state = self.state.lock();
        state.files.remove(&segment);
        let spare = state.vacancy();
        if usual_size && spare <= state.writing + spares_max {
            self.fs.rename(&name(segment), &name(spare))?;
            self.fs.sync()?;
            state.files.insert(spare);
            return Ok(());
        }
        // Freeing blocks is slow, and the writer need not wait for it.
        drop(state);
        self.fs.remove(&name(segment))
    }

    /// Deletes the spares beyond `spares_max`, which is at least one.
    pub(super) fn shed(&self, spares_max: u32) -> io::Result<()> {
        let mut state = self.state.lock();
        while let Some(&last) = state.files.last().filter(|&&last| last > state.writing + spares_max) {
            self.fs.remove(&name(last))?;
            self.fs.sync()?;
            state.files.remove(&last);
        }
        Ok(())
    }
}
