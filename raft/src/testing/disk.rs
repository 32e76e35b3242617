//! A file system in memory whose power can be cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::Rng;

use crate::fs::{File, FileSystem};

/// What a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

/// A data directory in memory. Clones are the same directory.
#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

/// One atomic change to the directory: a name that goes, and a name that comes.
type Rename = (Option<String>, Option<(String, usize)>);

#[derive(Default)]
struct State {
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    unsynced_renames: Vec<Rename>,
    inodes: Vec<Inode>,
    steps: u64,
    fails_from_step: Option<u64>,
    capacity: Option<usize>,
    stalled: bool,
    bytes_read: usize,
}

impl State {
    fn bytes_used(&self) -> usize {
        self.names.values().map(|&number| self.inodes[number].bytes.len()).sum()
    }

    fn free_bytes(&self) -> usize {
        self.capacity.unwrap_or(1 << 40).saturating_sub(self.bytes_used())
    }
}

#[derive(Clone, Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

impl SimulatedDisk {
    /// Makes all steps fail from `step` on. Every change and every sync is a step.
    pub fn fail_from_step(&self, step: u64) {
        self.0.lock().fails_from_step = Some(step);
    }

    /// How many steps have been taken.
    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    /// The disk as it is found once the power is back: all that was synced, and a random choice of the rest.
    #[must_use]
    pub fn after_power_cut(&self, rng: &mut impl Rng) -> Self {
        let state = self.0.lock();
        let odds = [0.0, 0.5, 0.9, 1.0][rng.random_range(0..4)];
        let mut names = state.synced_names.clone();
        for (gone, new) in state.unsynced_renames.iter().filter(|_| rng.random_bool(odds)) {
            if let Some(name) = gone {
                names.remove(name);
            }
            names.extend(new.clone());
        }
        let inodes = state.inodes.iter().map(|inode| inode.after_power_cut(rng, odds)).collect();
        Self(Arc::new(Mutex::new(State {
            synced_names: names.clone(),
            names,
            inodes,
            capacity: state.capacity,
            ..State::default()
        })))
    }

    /// Damages a file.
    pub fn flip_bit(&self, name: &str, bit: usize) {
        self.tamper(name, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
    }

    /// Changes a file at will, durably.
    pub fn tamper(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.0.lock();
        let number = state.names[name];
        let inode = &mut state.inodes[number];
        change(&mut inode.bytes);
        inode.synced.clone_from(&inode.bytes);
    }

    /// How much has been read from all files.
    pub fn bytes_read(&self) -> usize {
        self.0.lock().bytes_read
    }

    /// The size of all files.
    pub fn bytes_used(&self) -> usize {
        self.0.lock().bytes_used()
    }

    /// Bounds the size of all files.
    pub fn set_capacity(&self, bytes: Option<usize>) {
        self.0.lock().capacity = bytes;
    }

    /// Makes the syncs of files hang, or lets them go on.
    pub fn set_stalled(&self, stalled: bool) {
        self.0.lock().stalled = stalled;
    }

    fn step<T>(&self, change: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.0.lock();
        if state.fails_from_step.is_some_and(|step| state.steps >= step) {
            return Err(io::Error::other("the power is off"));
        }
        state.steps += 1;
        change(&mut state)
    }
}

impl Inode {
    fn after_power_cut(&self, rng: &mut impl Rng, odds: f64) -> Self {
        let mut bytes = self.synced.clone();
        if self.bytes != bytes {
            if rng.random_bool(odds) {
                bytes.resize(self.bytes.len(), 0);
            }
            for (old, new) in bytes.chunks_mut(SECTOR_BYTES).zip(self.bytes.chunks(SECTOR_BYTES)) {
                if rng.random_bool(odds) {
                    old.copy_from_slice(&new[..old.len()]);
                }
            }
        }
        Self { synced: bytes.clone(), bytes }
    }
}

impl FileSystem for SimulatedDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let names: BTreeSet<_> =
            self.0.lock().names.keys().filter_map(|path| path.split('/').next()).map(Into::into).collect();
        Ok(names.into_iter().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let number = *self.0.lock().names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(SimulatedFile { fs: self.clone(), number }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.step(|state| {
            let number = state.inodes.len();
            state.inodes.push(Inode::default());
            state.names.insert(name.to_owned(), number);
            state.unsynced_renames.push((None, Some((name.to_owned(), number))));
            Ok(())
        })?;
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.step(|state| {
            let number = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
            state.names.insert(to.to_owned(), number);
            state.unsynced_renames.push((Some(from.to_owned()), Some((to.to_owned(), number))));
            Ok(())
        })
    }

    fn set_aside(&self, names: &[String], folder: &str) -> io::Result<()> {
        names.iter().try_for_each(|name| self.rename(name, &format!("{folder}/{name}")))?;
        self.sync()
    }

    fn discard(&self, folder: &str) -> io::Result<()> {
        let names: Vec<_> = self.0.lock().names.keys().filter(|name| name.starts_with(folder)).cloned().collect();
        names.iter().try_for_each(|name| self.remove(name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.step(|state| {
            state.names.remove(name).ok_or(io::ErrorKind::NotFound)?;
            state.unsynced_renames.push((Some(name.to_owned()), None));
            Ok(())
        })
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.0.lock().free_bytes() as u64)
    }

    fn sync(&self) -> io::Result<()> {
        self.step(|state| {
            let before = std::mem::replace(&mut state.synced_names, state.names.clone());
            let created = state.unsynced_renames.drain(..).filter_map(|(_, new)| new);
            // No power cut can bring back a file that has no name now, so its memory is freed.
            for (_, number) in created.chain(before) {
                if !state.names.values().any(|&named| named == number) {
                    state.inodes[number] = Inode::default();
                }
            }
            Ok(())
        })
    }
}

struct SimulatedFile {
    fs: SimulatedDisk,
    number: usize,
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.fs.0.lock().inodes[self.number].bytes.len() as u64)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.write(size, &[])
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let start = usize::try_from(offset).map_err(io::Error::other)?;
        let mut state = self.fs.0.lock();
        state.bytes_read += len;
        Ok(state.inodes[self.number].bytes.get(start..start + len).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn write(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        let start = usize::try_from(offset).map_err(io::Error::other)?;
        self.fs.step(|state| {
            let growth = (start + new.len()).saturating_sub(state.inodes[self.number].bytes.len());
            if growth > state.free_bytes() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            let bytes = &mut state.inodes[self.number].bytes;
            bytes.extend(vec![0; growth]);
            bytes[start..start + new.len()].copy_from_slice(new);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        while self.fs.0.lock().stalled {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        self.fs.step(|state| {
            let inode = &mut state.inodes[self.number];
            inode.synced.clone_from(&inode.bytes);
            Ok(())
        })
    }
}
