//! Fuzzes the log's recovery. The check itself is in the `raft` crate, since it needs the log's private parts.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

use crate::choices::Choices;
use crate::peak_bytes;

/// Several times what the largest of these logs takes, with the copies of its disk and its model.
const MEMORY_BYTES_MAX: usize = 64 << 20;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().expect("a runtime without I/O needs nothing"));

/// Builds a log, damages it, and recovers it.
pub fn check(choices: &mut Choices<'_>) {
    let ((), allocated) = peak_bytes(|| RUNTIME.block_on(warren_raft::fuzz::check_recovery(choices)));
    assert!(allocated <= MEMORY_BYTES_MAX, "{allocated} bytes of memory");
}
