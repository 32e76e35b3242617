//! A review matches a changed policy against the queues of a virtual host. This file continues the reviews that are too
//! long for one entry, and waits for their end.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use warren_machine::catalog::Command;
use warren_raft::Group;

use super::CatalogMachine;
use crate::context::NodeContext;
use crate::session::Reply;

/// After each step the leader rests for as long as the step took, but no longer than this.
const REST_MAX: Duration = Duration::from_millis(200);

/// While this node leads the catalog, proposes the next step for each virtual host under review in turn.
pub(crate) async fn run(context: Arc<NodeContext>, catalog: CatalogMachine, group: Group) {
    let mut leader = group.watch();
    let mut changes = catalog.changes();
    let mut last = String::new();
    loop {
        if group.lead().is_none() {
            leader.changed().await;
            continue;
        }
        changes.mark_unchanged();
        let next = catalog.read().next_review(&last).map(str::to_owned);
        let Some(vhost) = next else {
            let _ = changes.changed().await; // `catalog` holds the sender.
            continue;
        };
        let began = Instant::now();
        if let Ok(Reply::Applied(Some(applied))) = catalog.session().call(Command::ContinueReview(vhost.clone())).await
        {
            // The slowest node sets the pace, or it would fall behind and lose its lease.
            context.node.await_applied_everywhere(applied.index).await;
        }
        sleep(began.elapsed().min(REST_MAX)).await;
        last = vhost;
    }
}

/// Resolves once these virtual hosts have each been without a review, and every node knows that.
pub(crate) async fn await_end(context: &NodeContext, catalog: &CatalogMachine, vhosts: &[String]) {
    for vhost in vhosts {
        catalog.wait_until(|catalog| !catalog.is_under_review(vhost)).await;
    }
    context.node.await_applied_everywhere(catalog.index()).await;
}
