//! Lets any part of a node stop the whole node.

use std::fmt::Display;

use tokio::sync::watch;

/// Signals a fatal error. It remembers only the first cause.
#[derive(Clone, Default)]
pub struct FatalSignal(watch::Sender<Option<StopCause>>);

/// Why a running node must stop, such as a failed disk.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct StopCause {
    reason: String,
    /// Whether starting the node again solves the problem, so that no operator is needed.
    pub wants_restart: bool,
}

impl FatalSignal {
    /// Stops the node, because going on could lose or corrupt data.
    pub fn stop_node(&self, reason: impl Display) {
        self.stop(StopCause { reason: reason.to_string(), wants_restart: false });
    }

    /// Stops the node, and asks for it to be started again at once, under a new boot number.
    pub fn restart(&self, reason: impl Display) {
        self.stop(StopCause { reason: reason.to_string(), wants_restart: true });
    }

    fn stop(&self, cause: StopCause) {
        self.0.send_modify(|first| {
            first.get_or_insert(cause);
        });
    }

    /// Waits until the node must stop, and returns the cause.
    pub async fn triggered(&self) -> StopCause {
        let mut watch = self.0.subscribe();
        let cause = watch.wait_for(Option::is_some).await.expect("`self` keeps the channel open");
        cause.clone().expect("it was waited for")
    }
}
