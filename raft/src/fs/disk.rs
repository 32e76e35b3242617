//! The real file system.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use super::descriptors::wait_for_descriptor;
use super::names::is_log_file;
use super::{File, FileSystem};

/// A directory that this process alone may use, for as long as the value lives.
pub struct Disk {
    path: PathBuf,
    directory: fs::File,
}

impl Disk {
    /// Creates the directory if need be, private to this user, and locks it.
    pub fn lock(path: &Path) -> io::Result<Self> {
        let failed = |error| explain(&error, "open the data directory", path);
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let directory = fs::File::open(path).map_err(failed)?;
        match directory.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                let text = format!("the data directory {} is in use by another process", path.display());
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, text));
            }
        }
        // A new directory is durable only once each parent is synced. A parent that cannot be opened is not new.
        for parent in path.canonicalize().map_err(failed)?.ancestors().skip(1) {
            let _ = fs::File::open(parent).and_then(|parent| parent.sync_all());
        }
        Ok(Self { path: path.to_owned(), directory })
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Box<dyn File>> {
        let path = self.path.join(name);
        options.read(true).write(true);
        let file =
            wait_for_descriptor(&path, || options.open(&path)).map_err(|error| explain(&error, "open", &path))?;
        Ok(Box::new(DiskFile { path, file }))
    }
}

impl FileSystem for Disk {
    fn list(&self) -> io::Result<Vec<String>> {
        list(&self.path)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_with(name, &mut OpenOptions::new())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open_with(name, OpenOptions::new().create(true).truncate(true))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.path.join(from);
        fs::rename(&from, self.path.join(to)).map_err(|error| explain(&error, "rename", &from))
    }

    fn set_aside(&self, names: &[String], folder: &str) -> io::Result<()> {
        let path = self.path.join(folder);
        fs::create_dir_all(&path).map_err(|error| explain(&error, "create", &path))?;
        names.iter().try_for_each(|name| self.rename(name, &format!("{folder}/{name}")))?;
        let opened = wait_for_descriptor(&path, || fs::File::open(&path));
        opened.and_then(|folder| folder.sync_all()).map_err(|error| explain(&error, "sync", &path))?;
        self.sync()
    }

    fn discard(&self, folder: &str) -> io::Result<()> {
        let path = self.path.join(folder);
        if let Some(stray) = list(&path)?.into_iter().find(|name| !is_log_file(name)) {
            return Err(io::Error::other(format!("{} is kept, because {stray:?} is no part of a log", path.display())));
        }
        wait_for_descriptor(&path, || fs::remove_dir_all(&path)).map_err(|error| explain(&error, "remove", &path))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.path.join(name);
        fs::remove_file(&path).map_err(|error| explain(&error, "remove", &path))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = fstatvfs(&self.directory).map_err(|errno| explain(&errno.into(), "examine", &self.path))?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync_all().map_err(|error| explain(&error, "sync", &self.path))
    }
}

struct DiskFile {
    path: PathBuf,
    file: fs::File,
}

impl File for DiskFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(|error| explain(&error, "examine", &self.path))?.len())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            Ok(()) => Ok(()),
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => {
                let text = format!(
                    "the file system of {} does not support fallocate, which Warren needs to survive a full disk; put \
                     the data directory on one that does, such as ext4 or XFS",
                    self.path.parent().unwrap_or(&self.path).display()
                );
                Err(io::Error::new(io::ErrorKind::Unsupported, text))
            }
            Err(errno) => Err(explain(&errno.into(), "allocate", &self.path)),
        }
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, offset).map_err(|error| explain(&error, "read", &self.path))?;
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset).map_err(|error| explain(&error, "write", &self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(|error| explain(&error, "sync", &self.path))
    }
}

fn list(folder: &Path) -> io::Result<Vec<String>> {
    let names = wait_for_descriptor(folder, || fs::read_dir(folder))
        .and_then(|items| items.map(|item| Ok(item?.file_name().to_string_lossy().into_owned())).collect());
    names.map_err(|error| explain(&error, "list", folder))
}

fn explain(error: &io::Error, action: &str, path: &Path) -> io::Error {
    // The device reports a sector that it cannot read as EIO, for which the standard library has no kind.
    let bad_sector = action == "read" && Errno::from_io_error(error) == Some(Errno::IO);
    let kind = if bad_sector { io::ErrorKind::InvalidData } else { error.kind() };
    io::Error::new(kind, format!("cannot {action} {}: {error}", path.display()))
}
