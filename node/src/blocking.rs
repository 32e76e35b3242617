//! Keeps slow work off the threads that serve clients.

use std::{future, panic};

use tokio::task::{JoinError, spawn_blocking};

/// Runs `work` on a blocking thread. If `work` panics, so does the caller.
pub(crate) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(cause)) => panic::resume_unwind(cause),
        Err(Err(_)) => future::pending().await, // The process is ending.
    }
}
