//! Waiting for a node that may still be starting or stopping.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Api, Target};
use crate::cli::exit::Exit;

const WAIT_MAX: Duration = Duration::from_mins(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Target {
    /// Like [`Self::connect`], but fails unless the node serves clients.
    pub(in crate::cli) async fn connect_if_serving(&self) -> anyhow::Result<Api> {
        let api = self.connect().await?;
        api.check_serving().await?;
        Ok(api)
    }

    /// Repeats `attempt` while it fails with a temporary error, until the timeout.
    pub(in crate::cli) async fn retry<T>(&self, attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let limit = self.timeout_or(WAIT_MAX);
        let mut last = "the node is taking longer".to_owned();
        let attempts = async {
            loop {
                match attempt().await {
                    Err(error) if matches!(Exit::of(&error), Exit::Unavailable | Exit::TempFail) => {
                        last = error.to_string();
                    }
                    result => return result,
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        let result = timeout(limit, attempts).await;
        result.map_err(|_| Exit::TempFail.because(format_args!("timed out after {limit:?}: {last}")))?
    }
}
