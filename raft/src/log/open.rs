//! Creates a log, or opens one that exists.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::manifest::Manifest;
use super::segments::{self, Segments};
use super::tail::Tail;
use super::{Log, Phase, Shared, Sizes, State, metrics, recovery};
use crate::StorageError;
use crate::fs::FileSystem;
use crate::fs::names::{MANIFEST, is_copy_of};

impl Log {
    /// Makes an empty log, in place of one that was never used.
    pub(crate) fn create(fs: Arc<dyn FileSystem>, sizes: Sizes) -> Result<Self, StorageError> {
        let manifest = Manifest::new(sizes.segment_bytes);
        Segments::open(fs.clone(), sizes.segment_bytes, 0)?.enter(manifest.resume.segment)?;
        Self::resume(fs, sizes, manifest)
    }

    /// Recovers the log as it was left. If recovery finds damage, it changes nothing on disk.
    pub(crate) fn open(fs: Arc<dyn FileSystem>, sizes: Sizes) -> Result<Self, StorageError> {
        let mut manifest = Manifest::expect(&*fs)?;
        if let Some(last_frame) = recovery::replay(&*fs, &mut manifest)? {
            recovery::rewrite_and_sync(&*fs, &last_frame)?;
        }
        manifest.index.groups.retain(|_, group| group.replica.is_some());
        Self::resume(fs, sizes, manifest)
    }

    /// Whether the directory holds a log with any group in it.
    pub(crate) fn was_used(fs: &dyn FileSystem) -> Result<bool, StorageError> {
        let Some(mut manifest) = Manifest::read(fs)? else {
            return Ok(segments::list(fs, None)?.iter().any(|&segment| segment > 2));
        };
        Ok(recovery::replay(fs, &mut manifest)?.is_some() || !manifest.index.groups.is_empty())
    }

    /// Reads the log as far as it can be read, and adds the damage to `faults`. The result must not be written to.
    pub(crate) fn open_for_salvage(fs: Arc<dyn FileSystem>, faults: &mut Vec<String>) -> Result<Self, StorageError> {
        let mut manifest = Manifest::expect(&*fs)?;
        recovery::replay_with(&*fs, &mut manifest, |fault| {
            faults.push(fault);
            Ok(())
        })?;
        manifest.index.groups.retain(|_, group| group.replica.is_some());
        let segments = Segments::open(fs.clone(), manifest.segment_bytes, manifest.resume.segment)?;
        segments.assume_present(manifest.index.segments());
        Self::assemble(fs, Sizes::default(), segments, manifest)
    }

    fn resume(fs: Arc<dyn FileSystem>, sizes: Sizes, manifest: Manifest) -> Result<Self, StorageError> {
        // The last process may have been killed between naming a segment and syncing that name.
        fs.sync()?;
        let segments = Segments::open(fs.clone(), manifest.segment_bytes, manifest.resume.segment)?;
        segments.check_file_system()?;
        segments.with_reserve(|| manifest.write(&*fs))?;
        // Spares are made now: the disk may fill before the reclaimer runs, and without spares the node could not
        // restart.
        segments.add_spares(segments::SPARES_WITH_RESERVE)?;
        Self::assemble(fs, sizes, segments, manifest)
    }

    fn assemble(
        fs: Arc<dyn FileSystem>,
        sizes: Sizes,
        segments: Segments,
        manifest: Manifest,
    ) -> Result<Self, StorageError> {
        let Manifest { salt, segment_bytes, resume, index, format } = manifest;
        let state = Mutex::new(State {
            index,
            changed_groups: BTreeSet::new(),
            tail: Tail::new(Sizes { segment_bytes, ..sizes }, resume),
            manifest_at: resume,
            format,
            garbage_events: 1,
            last_frame_has_records: false,
            writing_since: None,
            is_out_of_room: false,
            space: segments.space()?,
            low_disk_since: None,
            phase: Phase::Running,
        });

        let syncs = metrics::sync_histogram();
        // Recovery skips one sequence number after the last frame that it finds.
        let last_synced_frame = AtomicU64::new(resume.sequence.saturating_sub(2));
        let shared = Shared {
            fs,
            salt,
            segment_bytes,
            segments,
            row_indexes: Mutex::default(),
            writer: Mutex::default(),
            state,
            wake_writer: Condvar::new(),
            wake_reclaimer: Condvar::new(),
            capacity_freed: Notify::new(),
            syncs,
            last_synced_frame,
        };
        Ok(Self(Arc::new(shared)))
    }

    /// Moves a damaged log into a folder, where it can still be salvaged. The manifest goes first, so that what is left
    /// after a crash is still seen to be damaged.
    pub(crate) fn set_aside(fs: &dyn FileSystem, folder: &str) -> io::Result<()> {
        let manifests = fs.list()?.into_iter().filter(|name| is_copy_of(name, MANIFEST));
        fs.set_aside(&manifests.collect::<Vec<_>>(), folder)?;
        fs.set_aside(&segments::list(fs, None)?.into_iter().map(segments::name).collect::<Vec<_>>(), folder)
    }
}
