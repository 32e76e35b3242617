//! Runs beside a replica: aims its group at what the record says, reports when it is there, and passes the lead on.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use warren_machine::NodeId;
use warren_machine::catalog::{Command, Placing, QueueRecord};
use warren_raft::{Group, TargetMembers};

use super::catalog_group;
use crate::context::NodeContext;
use crate::group_machine::to_raft_id;

/// Between two hand-overs in one of a node's slots, so that clients' traffic has the upper hand.
const HAND_OVER_PAUSE: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Never returns.
pub(crate) async fn tend(hub: &NodeContext, replica: &Group, mut record: watch::Receiver<Arc<QueueRecord>>) {
    let (mut leader, mut sites) = (replica.watch(), hub.placement.lookout.watch());
    let (mut aimed, mut reported) = (None, None);
    loop {
        let Some(group) = record.borrow_and_update().group() else { return std::future::pending().await };
        if aimed.replace(group.epoch) != Some(group.epoch) {
            replica.set_target_members(TargetMembers {
                epoch: group.epoch,
                nodes: group.destination().iter().copied().map(to_raft_id).collect(),
            });
        }
        let leads = replica.lead().is_some();
        let has_arrived = leads && group.under_way.is_some() && replica.settled() == Some(group.epoch);
        if has_arrived && reported.replace(group.epoch) != Some(group.epoch) {
            hub.catalog().tell(Command::Place(Placing::Moved { queue: group.id, epoch: group.epoch }));
        }
        let heir = leads.then(|| group.heir(&sites.borrow_and_update(), hub.origin.node)).flatten();
        // With 100,000 replicas, what is seldom needed must take no room.
        let turn = async { Some((heir?, Box::pin(hub.placement.hand_overs.acquire()).await)) };
        tokio::select! {
            biased;
            Ok(()) = record.changed() => {}
            _ = sites.changed(), if leads => {}
            () = leader.changed() => {}
            Some((heir, turn)) = turn => Box::pin(hand_over(replica, heir, turn)).await,
        }
    }
}

/// The catalog has no preferred leader, but a node that is to lead nothing gives it up too.
pub(super) async fn tend_catalog(hub: Arc<NodeContext>, replica: Group) {
    let (mut leader, mut sites, here) = (replica.watch(), hub.placement.lookout.watch(), hub.origin.node);
    loop {
        let group = catalog_group(&hub.view.borrow());
        let relief = group.relief(&sites.borrow_and_update(), here).filter(|_| replica.lead().is_some());
        if let Some(heir) = relief {
            hand_over(&replica, heir, ()).await;
            continue;
        }
        tokio::select! {
            _ = sites.changed() => {}
            () = leader.changed() => {}
        }
    }
}

/// Holds `turn` for as long as it takes.
async fn hand_over<T>(replica: &Group, heir: NodeId, turn: T) {
    let has_worked = replica.transfer_leadership(to_raft_id(heir)).await;
    sleep(HAND_OVER_PAUSE).await;
    drop(turn);
    if !has_worked {
        sleep(RETRY_PAUSE).await;
    }
}
