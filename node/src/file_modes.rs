//! Keeps a node's data from the other users of its machine. It holds messages and the hashes of passwords.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::Mode;
use rustix::process::umask;

const OTHERS: u32 = 0o077;
/// Marks a directory that is meant to be shared, such as `/tmp`.
const STICKY: u32 = 0o1000;

/// From here on, whatever the process creates is its user's alone, be it by Warren or by a library.
pub(crate) fn create_private_files() {
    umask(Mode::RWXG | Mode::RWXO);
}

/// For a directory that was there before. Someone else's, such as a mounted volume, may not be ours to change.
pub(crate) fn close_to_others(directory: &Path) {
    let closed = fs::metadata(directory).and_then(|found| match found.permissions().mode() {
        mode if mode & OTHERS == 0 || mode & STICKY != 0 => Ok(()),
        mode => fs::set_permissions(directory, Permissions::from_mode(mode & !OTHERS)),
    });
    if let Err(error) = closed {
        tracing::warn!(%error, "cannot make the data directory private; the files in it are private all the same");
    }
}
