//! Waits out a shortage of file descriptors.
//!
//! An open that fails for want of a descriptor has changed nothing on the disk, so unlike a write or a sync it is safe
//! to repeat. Meanwhile the node behaves as one whose disk is slow.

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use rustix::io::Errno;

const RETRY_AFTER: Duration = Duration::from_millis(50);

/// Repeats `open` for as long as the process or the system has no descriptor for `path`. It blocks its thread.
pub(super) fn wait_for_descriptor<T>(path: &Path, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let mut has_warned = false;
    loop {
        match open() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                if !has_warned {
                    tracing::warn!("waiting for a file descriptor to open {}: {error}", path.display());
                    has_warned = true;
                }
            }
            outcome => return outcome,
        }
        thread::sleep(RETRY_AFTER);
    }
}
