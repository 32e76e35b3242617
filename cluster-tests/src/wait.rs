//! Waiting, with a deadline that only a hang can miss.

use std::time::Duration;

use tokio::time::{sleep, timeout};

pub(crate) const DEADLINE: Duration = Duration::from_secs(90);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Awaits `future`, and fails the test if it hangs.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("timed out after {DEADLINE:?} waiting for {what}"))
}

/// Waits until `condition` holds, and fails the test if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !condition().await {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}
