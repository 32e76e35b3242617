//! Keeps the roster on disk, and stops a node that is no longer on it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::StartError;
use crate::fs::FileSystem;
use crate::lease::{Lease, TERM_FOR_OTHERS};
use crate::shared::Core;

/// No node starts on a data directory that has a file by this name.
pub const REMOVED_FILE: &str = "removed";
const EXPLANATION: &str = "This node has been removed from its cluster, or replaced by a new one with its name.\n\
                           It will not start again. Delete this directory, and it can join as a new member.\n";
/// Time to tell whoever asked for the removal that it is done.
const STOP_DELAY: Duration = Duration::from_secs(2);

pub(crate) async fn keep(core: Arc<Core>) {
    let mut memberships = core.peers.memberships();
    let store = async {
        loop {
            let (membership, has_shrunk) =
                (memberships.borrow_and_update().clone(), core.peers.removed_lease_until().is_some());
            let stored = core
                .update_identity(move |identity| (identity.membership, identity.has_shrunk) = (membership, has_shrunk));
            // The members are in the log too, and the others will say who they are.
            stored.await.unwrap_or_else(|error| tracing::warn!("cannot store the list of members: {error}"));
            let stale_after = if has_shrunk { TERM_FOR_OTHERS } else { Duration::MAX };
            let _ = timeout(stale_after, memberships.changed()).await;
        }
    };
    core.peers.removed.run_until_cancelled(store).await;

    core.lease.send_modify(Lease::give_up);
    core.leaving.cancel();
    let fs = core.fs.clone();
    let marked = tokio::task::spawn_blocking(move || mark(&*fs)).await.map_err(io::Error::from).flatten();
    marked.unwrap_or_else(|error| tracing::warn!("cannot write the file {REMOVED_FILE:?}: {error}"));
    sleep(STOP_DELAY).await;
    core.fatal.stop_node(StartError::Removed);
}

fn mark(fs: &dyn FileSystem) -> io::Result<()> {
    let file = fs.create(REMOVED_FILE)?;
    file.write(0, EXPLANATION.as_bytes())?;
    file.sync()?;
    fs.sync()
}
