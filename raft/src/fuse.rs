//! How any part of a node says that the whole must stop.

use std::fmt::Display;

use tokio::sync::watch;

/// Blows once, and remembers the first cause.
#[derive(Clone, Default)]
pub struct Fuse(watch::Sender<Option<String>>);

impl Fuse {
    /// Stops the node, because going on could lose or corrupt data.
    pub fn blow(&self, cause: impl Display) {
        self.0.send_modify(|first| _ = first.get_or_insert_with(|| cause.to_string()));
    }

    /// Waits until it has blown, and tells why.
    pub async fn blown(&self) -> String {
        let mut watch = self.0.subscribe();
        let cause = watch.wait_for(Option::is_some).await.expect("`self` keeps the channel open");
        cause.clone().unwrap_or_default()
    }
}
