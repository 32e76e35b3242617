//! Runs the planner while this node leads the catalog, and expels the nodes whose removal has been recorded.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use warren_machine::NodeId;
use warren_machine::catalog::{Command, Placing};
use warren_machine::placement::{Health, NodeMode, Order};
use warren_raft::Group;

use super::{describe, forlorn, groups, node_health};
use crate::context::NodeContext;
use crate::group_machine::to_raft_id;
use crate::session::Reply;

/// A round looks at every queue. After one, the director rests for so many times as long, but at least for so long.
const REST_BUSY: (u32, Duration) = (4, Duration::from_millis(20));
const REST_IDLE: (u32, Duration) = (50, Duration::from_millis(100));

pub(super) async fn run(hub: Arc<NodeContext>, catalog: Group) {
    let (mut leader, mut sites) = (catalog.watch(), hub.placement.lookout.watch());
    let mut changes = hub.catalog_replica().changes();
    loop {
        if catalog.lead().is_none() {
            leader.changed().await;
            continue;
        }
        changes.mark_unchanged();
        sites.mark_unchanged();
        let (began, planning) = (Instant::now(), hub.clone());
        let Ok(commands) = tokio::task::spawn_blocking(move || agenda(&planning)).await else { return };
        let (cost, has_work) = (began.elapsed(), !commands.is_empty());
        record(&hub, commands).await;
        let has_work = remove_node(&hub).await || has_work;

        let (times, least) = if has_work { REST_BUSY } else { REST_IDLE };
        let next = async {
            sleep(least.max(cost * times)).await;
            if !has_work {
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            () = next => {}
            _ = sites.changed() => {}
        }
    }
}

fn agenda(hub: &NodeContext) -> Vec<Command> {
    let (sites, roster) = (node_health::sites(hub), hub.catalog_replica().read().node_table().clone());
    let groups = groups(hub);
    let placings = roster.agenda(&sites, &groups).into_iter().map(Command::Place);
    let is_wiped = |node| sites.0.get(&node).is_some_and(|site| site.health == Health::Superseded);
    let burials = forlorn(hub, &groups, is_wiped).into_iter().map(Command::ForgetQueue);
    let is_news = |command: &Command| hub.catalog_replica().read().preview(command).is_none();
    placings.chain(burials).filter(is_news).collect()
}

/// Returns once this node has applied the commands, so that the next round builds on them.
async fn record(hub: &NodeContext, commands: Vec<Command>) {
    for reply in
        join_all(commands.into_iter().inspect(|it| log(hub, it)).map(|command| hub.catalog().call(command))).await
    {
        if let Ok(Reply::Applied(Some(applied))) = reply {
            hub.node.await_applied(applied.index).await;
        }
    }
}

/// Tells whether there was anyone to expel.
async fn remove_node(hub: &NodeContext) -> bool {
    let sites = node_health::sites(hub).0.into_iter();
    let mut removed: Vec<_> = sites.filter(|(_, site)| site.standing == NodeMode::Removed).map(|it| it.0).collect();
    removed.sort_by_key(|&node| node == hub.origin.node);
    for &node in &removed {
        hub.node.remove_node(to_raft_id(node)).await;
    }
    !removed.is_empty()
}

fn log(hub: &NodeContext, command: &Command) {
    let name =
        |&node: &NodeId| hub.view.borrow().member(to_raft_id(node)).map(|it| it.name.clone()).unwrap_or_default();
    let names = |nodes: &[NodeId]| nodes.iter().map(name).collect::<Vec<_>>().join(", ");
    let Command::Place(placing) = command else { return };
    match placing {
        Placing::WriteOff(node) => tracing::warn!("{} is taken for dead; spare nodes get its replicas", name(node)),
        Placing::Stand(nodes, NodeMode::Leaving) => tracing::info!("rebuilding what {} had before", names(nodes)),
        Placing::Stand(nodes, _) => tracing::info!("nothing is left on {}, so it is removed", names(nodes)),
        Placing::Evened(_) => tracing::info!("replicas and leaders have been evened out"),
        Placing::Order(Order { queue, goal, withdraws, .. }) => {
            tracing::debug!(withdraws, "moving {} to {}", describe(hub, *queue), names(goal));
        }
        _ => {}
    }
}
