//! Runs the planner while this node leads the catalog, and removes the nodes that the catalog marks as removed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use warren_machine::NodeId;
use warren_machine::catalog::{Command, PlacementChange};
use warren_machine::placement::{Health, NodeMode, Order};
use warren_raft::Group;

use super::Placement;
use crate::ids::to_raft_id;
use crate::session::Reply;

/// A round looks at every queue. The pause after it is this many times as long as the round, and at least this long.
const PAUSE_WHEN_BUSY: (u32, Duration) = (4, Duration::from_millis(20));
const PAUSE_WHEN_IDLE: (u32, Duration) = (50, Duration::from_millis(100));

pub(super) async fn run(placement: Arc<Placement>, catalog_group: Group) {
    let mut leader = catalog_group.watch();
    let mut states = placement.watch_member_states();
    let mut changes = placement.catalog.changes();
    loop {
        if catalog_group.lead().is_none() {
            leader.changed().await;
            continue;
        }
        changes.mark_unchanged();
        states.mark_unchanged();
        let began = Instant::now();
        let planning = placement.clone();
        let Ok(commands) = tokio::task::spawn_blocking(move || plan(&planning)).await else { return };
        let planning_time = began.elapsed();
        let has_commands = !commands.is_empty();
        commit(&placement, commands).await;
        let has_removed = remove_nodes(&placement).await;
        let has_work = has_commands || has_removed;

        let (factor, pause_min) = if has_work { PAUSE_WHEN_BUSY } else { PAUSE_WHEN_IDLE };
        let next_round = async {
            sleep(pause_min.max(planning_time * factor)).await;
            if !has_work {
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            () = next_round => {}
            _ = states.changed() => {}
        }
    }
}

/// The commands that the planner wants now, without those that would change nothing.
fn plan(placement: &Placement) -> Vec<Command> {
    let states = placement.states();
    let node_table = placement.catalog.read().node_table().clone();
    let groups = placement.groups();
    let changes = node_table.next_changes(&states, &groups).into_iter().map(Command::Place);
    let is_wiped = |node| states.0.get(&node).is_some_and(|state| state.health == Health::Superseded);
    let deletions = placement.stuck_deleted_queues(&groups, is_wiped).into_iter().map(Command::ForgetQueue);
    let has_effect = |command: &Command| placement.catalog.read().preview(command).is_none();
    changes.chain(deletions).filter(has_effect).collect()
}

/// Returns once this node has applied the commands, so that the next round builds on them.
async fn commit(placement: &Placement, commands: Vec<Command>) {
    let mut calls = Vec::new();
    for command in commands {
        log(placement, &command);
        calls.push(placement.catalog.session().call(command));
    }
    for reply in join_all(calls).await {
        if let Ok(Reply::Applied(Some(applied))) = reply {
            placement.context.node.await_applied(applied.index).await;
        }
    }
}

/// Takes the removed nodes out of the cluster, this node last. Returns whether there were any.
async fn remove_nodes(placement: &Placement) -> bool {
    let states = placement.states().0.into_iter();
    let mut removed: Vec<_> =
        states.filter(|(_, state)| state.mode == NodeMode::Removed).map(|(node, _)| node).collect();
    removed.sort_by_key(|&node| node == placement.context.origin.node);
    for &node in &removed {
        placement.context.node.remove_node(to_raft_id(node)).await;
    }
    !removed.is_empty()
}

fn log(placement: &Placement, command: &Command) {
    let name = |&node: &NodeId| {
        let view = placement.context.view.borrow();
        view.member(to_raft_id(node)).map(|member| member.name.clone()).unwrap_or_default()
    };
    let names = |nodes: &[NodeId]| nodes.iter().map(name).collect::<Vec<_>>().join(", ");
    let Command::Place(change) = command else { return };
    match change {
        PlacementChange::DeclareDead(node) => {
            tracing::warn!("{} is considered dead; spare nodes get its replicas", name(node));
        }
        PlacementChange::SetMode(nodes, NodeMode::Leaving) => {
            tracing::info!("rebuilding what {} had before", names(nodes));
        }
        PlacementChange::SetMode(nodes, _) => tracing::info!("nothing is left on {}, so it is removed", names(nodes)),
        PlacementChange::EndRebalance(_) => tracing::info!("replicas and leaders have been rebalanced"),
        PlacementChange::Order(Order { queue, goal, withdraws, .. }) => {
            tracing::debug!(withdraws, "moving {} to {}", placement.describe(*queue), names(goal));
        }
        _ => {}
    }
}
