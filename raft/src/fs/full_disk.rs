//! Waits for room when the disk is full during a start, as a running log does.

use std::time::Duration;

use super::is_full;
use crate::StorageError;

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// Repeats a write for as long as the disk has no room for it.
pub(crate) async fn retry_while_disk_full<T, F>(write: impl Fn() -> F) -> Result<T, StorageError>
where
    F: Future<Output = Result<T, StorageError>>,
{
    let mut has_warned = false;
    loop {
        match write().await {
            Err(StorageError::Io(error)) if is_full(&error) => {
                if !has_warned {
                    has_warned = true;
                    tracing::warn!("waiting for room on the disk to start: {error}");
                }
            }
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}
