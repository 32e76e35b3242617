//! Asks every node what it leads, since only a leader knows how far the other replicas have come.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use warren_machine::{NodeId, QueueId};
use warren_raft::{Group, MemberProgress, NodeCondition};

use crate::context::NodeContext;
use crate::ids::to_machine_id;
use crate::replicas::ReplicaTable;
use crate::rpc::{Rpc, RpcService};

/// How long a follower gets to show that it keeps up, and how often it is checked meanwhile.
pub(super) const CATCH_UP_LIMIT: Duration = Duration::from_millis(300);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct GetLeaderReports;

impl Rpc for GetLeaderReports {
    const TOPIC: &'static str = "leads";
    type Answer = Vec<(QueueId, LeaderReport)>;
}

/// One group, as its leader sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LeaderReport {
    pub(super) leader: NodeId,
    /// The replicas that have a vote and have caught up.
    pub(super) current: Vec<NodeId>,
    /// The bytes that have been sent of the snapshots in transfer, and their whole size.
    pub(super) copy_bytes: (u64, u64),
}

pub(super) fn serve(replicas: &Arc<ReplicaTable>, catalog: Group) {
    replicas.services.rpc.answer_with(replicas.clone(), move |table, GetLeaderReports| report(table, catalog.clone()));
}

async fn report(table: Arc<ReplicaTable>, catalog: Group) -> Vec<(QueueId, LeaderReport)> {
    let context = table.services.context.clone();
    let list_led = move || {
        let queues = table.all().filter(|it| it.leads() && it.record().home.owner().is_none());
        queues.map(|it| (it.record().id, it.members(), it.group())).collect::<Vec<_>>()
    };
    let mut groups = tokio::task::spawn_blocking(list_led).await.unwrap_or_default();
    if catalog.lead().is_some() {
        groups.push((QueueId::default(), catalog.replicas(), Some(catalog)));
    }
    let deadline = Instant::now() + CATCH_UP_LIMIT;
    let mut reports = Vec::with_capacity(groups.len());
    for (id, replicas, group) in groups {
        let current = current_replicas(&context, &replicas, group.as_ref(), deadline).await;
        let copies = replicas.iter().filter_map(|replica| replica.transfer);
        let copy_bytes = copies.fold((0, 0), |(sent, total), copy| (sent + copy.0, total + copy.1));
        reports.push((id, LeaderReport { leader: context.origin.node, current, copy_bytes }));
    }
    reports
}

/// The voters that hold, by the deadline, all that their leader held when it listed `replicas`. One look is not enough:
/// a follower that keeps up with a busy leader lacks some entries at any moment, just as one that has got stuck does.
pub(super) async fn current_replicas(
    context: &NodeContext,
    replicas: &[MemberProgress],
    group: Option<&Group>,
    deadline: Instant,
) -> Vec<NodeId> {
    let leaders_last = replicas.iter().filter_map(|replica| replica.last_index).max();
    let is_current = |it: &MemberProgress| it.lag == Some(0) || (it.lag.is_some() && it.last_index >= leaders_last);
    let is_awaited = |it: &MemberProgress| it.voter && !is_current(it) && context.view.borrow().is_fit(it.node);
    let mut replicas = replicas.to_vec();
    if let Some(group) = group {
        while replicas.iter().any(is_awaited) {
            replicas = group.replicas();
            if Instant::now() >= deadline || !replicas.iter().any(is_awaited) {
                break;
            }
            sleep(CATCH_UP_PAUSE).await;
        }
    }
    let voters = replicas.iter().filter(|it| it.node == context.node.id() || (it.voter && is_current(it)));
    voters.map(|voter| to_machine_id(voter.node)).collect()
}

/// What each node that is up says of itself. One that has not said yet counts as recovering.
pub(super) fn conditions(context: &NodeContext) -> BTreeMap<NodeId, NodeCondition> {
    let view = context.view.borrow().clone();
    let unheard = NodeCondition { recovering: true, ..NodeCondition::default() };
    let up = view.members().map(|(node, _)| node).filter(|&node| view.is_up(node));
    up.map(|node| (to_machine_id(node), context.node.condition_of(node).unwrap_or_else(|| unheard.clone()))).collect()
}

/// Asks all nodes for their reports. The catalog has the id 0.
pub(super) async fn gather(rpc: &RpcService) -> BTreeMap<QueueId, LeaderReport> {
    let answers = rpc.ask_all(&GetLeaderReports).await.found;
    let mut reports: Vec<_> = answers.into_iter().flat_map(|(_, reports)| reports).collect();
    // A node that has been away may report on an unloaded queue, not knowing that it is behind. So of two reports on
    // one queue, the one with fewer current replicas is inserted last, and counts.
    reports.sort_by_key(|(_, report)| Reverse(report.current.len()));
    reports.into_iter().collect()
}
