//! The segment files, numbered in the order of use.
//!
//! Invariants:
//! - A file gets its name only once it has its full size, so a short one is damaged.
//! - The segment after the one being written exists, so a missing last file is noticed.
//! - Files past the one being written are spares. Overwriting them is much cheaper than growing new ones, and
//!   they are the reserve that lets the log go on, and restart, when something else fills the disk.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Space;
pub(crate) use crate::fs::names::segment_name as name;
use crate::fs::names::segment_number;
use crate::fs::{File, FileSystem, is_full};

const DRAFT: &str = "segment.tmp";

/// The fewest spares of which one can be released.
pub(super) const SPARES_WITH_RESERVE: u32 = 2;

/// The segments in a directory. `writing` is the one that the manifest names, if that is known.
pub(crate) fn list(fs: &dyn FileSystem, writing: Option<u32>) -> io::Result<BTreeSet<u32>> {
    Ok(fs.list()?.iter().filter_map(|name| segment_number(name, writing)).collect())
}

pub(crate) struct Segments {
    fs: Arc<dyn FileSystem>,
    segment_bytes: u64,
    state: Mutex<State>,
}

struct State {
    files: BTreeSet<u32>,
    writing: u32,
    /// The segments from `writing` on that are known to have been written before.
    reused: BTreeSet<u32>,
}

impl State {
    fn spares(&self) -> u32 {
        self.next_free_number().saturating_sub(self.writing + 1)
    }

    /// The number that the next spare gets.
    fn next_free_number(&self) -> u32 {
        (self.writing..u32::MAX).find(|segment| !self.files.contains(segment)).expect("segment numbers last")
    }
}

impl Segments {
    pub(super) fn open(fs: Arc<dyn FileSystem>, segment_bytes: u32, writing: u32) -> io::Result<Self> {
        let state = Mutex::new(State { files: list(&*fs, Some(writing))?, writing, reused: BTreeSet::new() });
        Ok(Self { fs, segment_bytes: segment_bytes.into(), state })
    }

    /// Fails on a file system that cannot reserve blocks. A log that was copied there has spares, so it would otherwise
    /// start, and stop only when it needs another segment.
    pub(super) fn check_file_system(&self) -> io::Result<()> {
        let writing = self.state.lock().writing;
        // The segment has this byte already, so nothing changes.
        match self.fs.open(&name(writing))?.allocate(1) {
            Err(error) if is_full(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// Moves the writer on to `segment`.
    pub(super) fn enter(&self, segment: u32) -> io::Result<Box<dyn File>> {
        let mut state = self.state.lock();
        state.writing = segment;
        state.reused.retain(|&reused| reused >= segment);
        while state.spares() == 0 {
            self.add_spare(&mut state)?;
        }
        self.fs.open(&name(segment))
    }

    /// Whether the file system is known to have written the blocks of this segment or spare before.
    pub(super) fn is_reused(&self, segment: u32) -> bool {
        self.state.lock().reused.contains(&segment)
    }

    /// Makes spares until there are `spares_min`, as far as that leaves room on the disk.
    pub(crate) fn add_spares(&self, spares_min: u32) -> io::Result<()> {
        while self.state.lock().spares() < spares_min && self.fs.free_bytes()? >= 2 * self.segment_bytes {
            self.add_spare(&mut self.state.lock())?;
        }
        Ok(())
    }

    fn add_spare(&self, state: &mut State) -> io::Result<()> {
        let file = self.fs.create(DRAFT)?;
        let spare = state.next_free_number();
        if let Err(error) = file.allocate(self.segment_bytes) {
            self.fs.remove(DRAFT)?;
            return Err(error);
        }
        file.sync()?;
        self.fs.rename(DRAFT, &name(spare))?;
        self.fs.sync()?;
        state.files.insert(spare);
        Ok(())
    }

    /// Writes a small file, giving up a spare for it if the disk is full.
    pub(super) fn with_reserve(&self, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
        loop {
            let spares = self.state.lock().spares();
            match write() {
                Err(error) if is_full(&error) && spares >= SPARES_WITH_RESERVE => self.trim_spares(spares - 1)?,
                outcome => return outcome,
            }
        }
    }

    /// The segments before `segment` that the writer has left behind.
    pub(crate) fn sealed_before(&self, segment: u32) -> Vec<u32> {
        let state = self.state.lock();
        state.files.range(..segment.min(state.writing)).copied().collect()
    }

    /// The free space of the disk, and of the spares.
    pub(super) fn space(&self) -> io::Result<Space> {
        let state = self.state.lock();
        let spare_bytes = u64::from(state.spares()) * self.segment_bytes;
        let segment = state.writing;
        drop(state);
        Ok(Space { free_bytes: self.fs.free_bytes()? + spare_bytes, segment })
    }

    /// Treats these segments as present even if their files are missing, so that reading them finds damage.
    pub(super) fn assume_present(&self, segments: impl Iterator<Item = u32>) {
        self.state.lock().files.extend(segments);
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
        let spare = state.next_free_number();
        if usual_size && spare <= state.writing + spares_max {
            self.fs.rename(&name(segment), &name(spare))?;
            self.fs.sync()?;
            state.files.insert(spare);
            state.reused.insert(spare);
            return Ok(());
        }
        // Freeing blocks is slow, and the writer need not wait for it.
        drop(state);
        self.fs.remove(&name(segment))
    }

    /// Deletes the spares beyond `spares_max`, which is at least one.
    pub(crate) fn trim_spares(&self, spares_max: u32) -> io::Result<()> {
        let mut state = self.state.lock();
        while let Some(&last) = state.files.last().filter(|&&last| last > state.writing + spares_max) {
            self.fs.remove(&name(last))?;
            self.fs.sync()?;
            state.files.remove(&last);
            state.reused.remove(&last);
        }
        Ok(())
    }
}
