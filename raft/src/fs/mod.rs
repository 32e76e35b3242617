//! The data directory, behind a trait so that tests can drop unsynced writes and flip bits.
//!
//! All stored data goes through [`FileSystem`] and [`File`]. `disk` implements them on the real file system, with
//! `descriptors` to wait out a shortage of file descriptors. `names` says which files are the node's own. `mirrored`
//! keeps a small value, such as the identity or the manifest, in two copies. `full_disk` retries a write until it fits.

mod descriptors;
mod disk;
mod error;
mod full_disk;
pub(crate) mod mirrored;
pub(crate) mod names;

use std::io;

pub use disk::Disk;
pub use error::StorageError;
pub(crate) use full_disk::retry_while_disk_full;

/// The latest version of what a data directory holds: files, frames, entries and checkpoints.
pub const FORMAT_VERSION: u32 = 2;

/// One flat directory. A name is durable only after [`Self::sync`].
pub trait FileSystem: Send + Sync + 'static {
    /// The names in the directory, in any order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens an existing file to read and write.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Makes an empty file, in place of any by that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Renames a file atomically, in place of any by the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Moves files into a folder, which is made if need be. The move is durable when the call returns.
    fn set_aside(&self, names: &[String], folder: &str) -> io::Result<()>;
    /// Deletes a folder that a log was set aside in. It fails, and deletes nothing, if the folder holds anything else.
    fn discard(&self, folder: &str) -> io::Result<()>;
    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// How many more bytes the directory can take.
    fn free_bytes(&self) -> io::Result<u64>;
    /// Makes all creations, renames and removals so far durable.
    fn sync(&self) -> io::Result<()>;
}

/// An open file. Its contents are durable only after [`Self::sync`].
pub trait File: Send + Sync {
    /// The file's length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Reserves blocks, so that writes up to `size` cannot run out of space. It fails with `Unsupported` on a file
    /// system that cannot do that.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Reads exactly `len` bytes. It fails with `UnexpectedEof` or `InvalidData` if they are not there to be read.
    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;
    /// Writes all of `bytes`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Makes all writes so far durable. After a failure, it is unknown which of them are.
    fn sync(&self) -> io::Result<()>;
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
