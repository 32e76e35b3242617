//! Runs beside a replica. It sets the group's target members from the catalog, reports a finished move, and transfers
//! the leadership when another node should lead.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use warren_machine::NodeId;
use warren_machine::catalog::{Command, PlacementChange, QueueRecord};
use warren_raft::{Group, TargetMembers};

use super::{Placement, catalog_group};
use crate::ids::to_raft_id;

/// A transfer's permit is kept for this long after it, so that clients' traffic comes first.
const TRANSFER_PAUSE: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Reconciles one queue's group. It never returns.
pub(crate) async fn run(placement: &Placement, replica: &Group, mut record: watch::Receiver<Arc<QueueRecord>>) {
    let mut leader = replica.watch();
    let mut states = placement.watch_member_states();
    let mut target_epoch = None;
    let mut reported_epoch = None;
    loop {
        let Some(group) = record.borrow_and_update().group() else { return std::future::pending().await };
        if target_epoch != Some(group.epoch) {
            target_epoch = Some(group.epoch);
            replica.set_target_members(TargetMembers {
                epoch: group.epoch,
                nodes: group.destination().iter().copied().map(to_raft_id).collect(),
            });
        }
        let leads = replica.lead().is_some();
        let has_moved = leads && group.under_way.is_some() && replica.settled() == Some(group.epoch);
        if has_moved && reported_epoch != Some(group.epoch) {
            reported_epoch = Some(group.epoch);
            placement
                .catalog
                .session()
                .tell(Command::Place(PlacementChange::Moved { queue: group.id, epoch: group.epoch }));
        }
        let here = placement.context.origin.node;
        let transferee = if leads { group.next_leader(&states.borrow_and_update(), here) } else { None };
        // The futures that are seldom needed are boxed, since a node may run this for 100,000 replicas.
        let next_transfer = async { Some((transferee?, Box::pin(placement.transfers.acquire()).await)) };
        tokio::select! {
            biased;
            Ok(()) = record.changed() => {}
            _ = states.changed(), if leads => {}
            () = leader.changed() => {}
            Some((transferee, permit)) = next_transfer => Box::pin(transfer(replica, transferee, permit)).await,
        }
    }
}

/// The catalog has no preferred leader, but a node that must lead nothing gives up that leadership too.
pub(super) async fn run_for_catalog(placement: Arc<Placement>, replica: Group) {
    let here = placement.context.origin.node;
    let mut leader = replica.watch();
    let mut states = placement.watch_member_states();
    loop {
        let group = catalog_group(&placement.context.view.borrow());
        let transferee =
            group.replacement_leader(&states.borrow_and_update(), here).filter(|_| replica.lead().is_some());
        if let Some(transferee) = transferee {
            transfer(&replica, transferee, ()).await;
            continue;
        }
        tokio::select! {
            _ = states.changed() => {}
            () = leader.changed() => {}
        }
    }
}

/// Transfers the leadership, and holds `permit` meanwhile.
async fn transfer<T>(replica: &Group, transferee: NodeId, permit: T) {
    let has_worked = replica.transfer_leadership(to_raft_id(transferee)).await;
    sleep(TRANSFER_PAUSE).await;
    drop(permit);
    if !has_worked {
        sleep(RETRY_PAUSE).await;
    }
}
