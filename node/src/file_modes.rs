//! Keeps a node's data, which holds messages and password hashes, from the other users of its machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::Mode;
use rustix::process::umask;

const OTHERS: u32 = 0o077;
/// Marks a directory that is meant to be shared, such as `/tmp`.
const STICKY: u32 = 0o1000;

/// Sets the umask, so that every file that Warren or a library creates from now on is private to this user.
pub(crate) fn create_private_files() {
    umask(Mode::RWXG | Mode::RWXO);
}

/// Makes an existing directory private. Failure is only logged, because the directory may belong to someone else, as a
/// mounted volume can.
pub(crate) fn close_to_others(directory: &Path) {
    let closed = fs::metadata(directory).and_then(|found| match found.permissions().mode() {
        mode if mode & OTHERS == 0 || mode & STICKY != 0 => Ok(()),
        mode => fs::set_permissions(directory, Permissions::from_mode(mode & !OTHERS)),
    });
    if let Err(error) = closed {
        tracing::warn!(%error, "cannot make the data directory private; the files in it are private all the same");
    }
}
