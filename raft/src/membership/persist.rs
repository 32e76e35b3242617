//! Keeps the membership on disk, and stops a node that is no longer a member.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::fs::FileSystem;
use crate::identity::IdentityStore;
use crate::lease::{LEASE_DURATION_FOR_OTHERS, Lease};
use crate::peer::Peers;
use crate::{FatalSignal, REMOVED_FILE, StartError};

const EXPLANATION: &str = "This node has been removed from its cluster, or replaced by a new one with its name.\n\
                           It will not start again. Delete this directory, and it can join as a new member.\n";
/// Time to tell whoever asked for the removal that it is done.
const STOP_DELAY: Duration = Duration::from_secs(2);

/// Stores each change of the membership. Once this node has been removed, it marks the directory and stops the node.
pub(crate) async fn persist(
    peers: Arc<Peers>,
    identity: Arc<IdentityStore>,
    fs: Arc<dyn FileSystem>,
    lease: watch::Sender<Lease>,
    leaving: CancellationToken,
    fatal: FatalSignal,
) {
    peers.removed.run_until_cancelled(store_changes(&peers, &identity)).await;

    lease.send_modify(Lease::release);
    leaving.cancel();
    let written = tokio::task::spawn_blocking(move || write_removed_file(&*fs)).await;
    if let Err(error) = written.map_err(io::Error::from).flatten() {
        tracing::warn!("cannot write the file {REMOVED_FILE:?}: {error}");
    }
    sleep(STOP_DELAY).await;
    fatal.stop_node(StartError::Removed);
}

async fn store_changes(peers: &Peers, identity: &Arc<IdentityStore>) {
    let mut memberships = peers.memberships();
    loop {
        let membership = memberships.borrow_and_update().clone();
        let has_shrunk = peers.removed_lease_until().is_some();
        let stored = identity.update(move |identity| {
            identity.membership = membership;
            identity.has_shrunk = has_shrunk;
        });
        // A failure is not fatal: the members are in the log too, and the other nodes list them in each hello.
        if let Err(error) = stored.await {
            tracing::warn!("cannot store the list of members: {error}");
        }
        let stale_after = if has_shrunk { LEASE_DURATION_FOR_OTHERS } else { Duration::MAX };
        let _ = timeout(stale_after, memberships.changed()).await;
    }
}

fn write_removed_file(fs: &dyn FileSystem) -> io::Result<()> {
    let file = fs.create(REMOVED_FILE)?;
    file.write(0, EXPLANATION.as_bytes())?;
    file.sync()?;
    fs.sync()
}
