//! A machine's data directory. It records which messages have been synced on it, so that each confirm can be checked.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::random_range;
use rand::seq::IteratorRandom;
use warren_raft::{File, FileSystem, SimulatedDisk};

use crate::checks::body;

/// Clones are the same disk.
#[derive(Clone, Default)]
pub(crate) struct Disk {
    pub(crate) files: SimulatedDisk,
    messages: Arc<Mutex<StoredMessages>>,
}

#[derive(Default)]
struct StoredMessages {
    /// The messages that have been written to each file since its last sync.
    written: BTreeMap<String, Vec<u64>>,
    synced: BTreeSet<u64>,
}

impl Disk {
    /// Whether this message was ever synced here, even if the disk has since been wiped or restored.
    pub(crate) fn has_synced(&self, message: u64) -> bool {
        self.messages.lock().synced.contains(&message)
    }

    /// Limits the free space, as if another program had taken the rest. `None` lifts the limit.
    pub(crate) fn set_free_bytes(&self, free_bytes: Option<usize>) {
        self.files.set_capacity(free_bytes.map(|free_bytes| self.files.bytes_used() + free_bytes));
    }

    /// Loses a random part of what was not synced.
    pub(crate) fn lose_power(&mut self) {
        self.files.fail_from_step(0);
        self.files = self.files.after_power_cut(&mut rand::rng());
    }

    pub(crate) fn wipe(&mut self) {
        self.files = SimulatedDisk::default();
    }

    /// Flips bits in some of the log's files, or cuts them short.
    pub(crate) fn damage(&self) {
        let names = self.files.list().expect("the disk is in memory");
        let log_files = names.iter().filter(|name| name.starts_with('0') || *name == "manifest.a");
        for name in log_files.choose_multiple(&mut rand::rng(), random_range(1..4)) {
            self.files.tamper(name, |bytes| match random_range(0..30) {
                _ if bytes.is_empty() => {}
                0..3 => bytes.truncate(random_range(0..bytes.len())),
                flips => {
                    for _ in 0..flips {
                        let at = random_range(0..bytes.len());
                        bytes[at] ^= 1 << random_range(0..8);
                    }
                }
            });
        }
    }

    fn watch(&self, name: &str, file: Box<dyn File>) -> Box<dyn File> {
        Box::new(WatchedFile { file, name: name.to_owned(), messages: self.messages.clone() })
    }
}

impl FileSystem for Disk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.files.list()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(self.watch(name, self.files.open(name)?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(self.watch(name, self.files.create(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.files.rename(from, to)
    }

    fn set_aside(&self, names: &[String], folder: &str) -> io::Result<()> {
        self.files.set_aside(names, folder)
    }

    fn discard(&self, folder: &str) -> io::Result<()> {
        self.files.discard(folder)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files.remove(name)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.files.free_bytes()
    }

    fn sync(&self) -> io::Result<()> {
        self.files.sync()
    }
}

struct WatchedFile {
    file: Box<dyn File>,
    name: String,
    messages: Arc<Mutex<StoredMessages>>,
}

impl File for WatchedFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.file.allocate(size)
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.file.read(offset, len)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write(offset, bytes)?;
        self.messages.lock().written.entry(self.name.clone()).or_default().extend(body::find_all(bytes));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()?;
        let StoredMessages { written, synced, .. } = &mut *self.messages.lock();
        synced.extend(written.remove(&self.name).unwrap_or_default());
        Ok(())
    }
}
