//! Keeps the decoding of a large entry or checkpoint from holding up a node's other tasks.

use tokio::runtime::{Handle, RuntimeFlavor};

/// More than this is too much work for a thread that other tasks wait for.
const INLINE_BYTES_MAX: usize = 256 << 10;

/// Does work that grows with `bytes`. If it is long, the other tasks of this thread move to another meanwhile.
pub(crate) fn run_maybe_long<T>(bytes: &[u8], work: impl FnOnce() -> T) -> T {
    let has_other_threads = || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes.len() > INLINE_BYTES_MAX && has_other_threads() { tokio::task::block_in_place(work) } else { work() }
}
