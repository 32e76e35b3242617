//! Carries on the reviews of policies that one entry was too short for, and waits for their end.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use warren_machine::catalog::Command;
use warren_raft::Group;

use crate::context::NodeContext;
use crate::session::Reply;

/// After each step the leader rests for as long as the step took, but no longer than this.
const REST_MAX: Duration = Duration::from_millis(200);

/// While this node leads the catalog, it has the virtual hosts that are under review take turns.
pub(crate) async fn run(hub: Arc<NodeContext>, catalog: Group) {
    let (mut leader, mut changes) = (catalog.watch(), hub.catalog_replica().changes());
    let mut last = String::new();
    loop {
        if catalog.lead().is_none() {
            leader.changed().await;
            continue;
        }
        changes.mark_unchanged();
        let next = hub.catalog_replica().read().next_review(&last).map(str::to_owned);
        let Some(vhost) = next else {
            let _ = changes.changed().await; // The hub keeps the sender.
            continue;
        };
        let began = Instant::now();
        if let Ok(Reply::Applied(Some(applied))) = hub.catalog().call(Command::ContinueReview(vhost.clone())).await {
            // The slowest node sets the pace, or it would fall behind and lose its lease.
            hub.node.await_applied_everywhere(applied.index).await;
        }
        sleep(began.elapsed().min(REST_MAX)).await;
        last = vhost;
    }
}

/// Resolves once these virtual hosts have each been without a review, and every node knows that.
pub(crate) async fn await_end(hub: &NodeContext, vhosts: &[String]) {
    let replica = hub.catalog_replica();
    let mut changes = replica.changes();
    for vhost in vhosts {
        while replica.read().is_under_review(vhost) && changes.changed().await.is_ok() {}
    }
    hub.node.await_applied_everywhere(replica.index()).await;
}
