//! Asks every node what it leads, since only a leader knows how far the other replicas have come.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use warren_machine::{NodeId, QueueId};
use warren_raft::{Group, MemberProgress, NodeCondition};

use crate::Rpc;
use crate::context::NodeContext;
use crate::group_machine::to_machine_id;

/// How long a follower gets to show that it keeps up, and how often it is looked at meanwhile.
pub(super) const CATCH_UP_LIMIT: Duration = Duration::from_millis(300);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct Survey;

impl Rpc for Survey {
    const TOPIC: &'static str = "leads";
    type Answer = Vec<(QueueId, Lead)>;
}

/// One group, as its leader sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lead {
    pub(super) leader: NodeId,
    /// The replicas that have a vote and have caught up.
    pub(super) current: Vec<NodeId>,
    /// What has been sent of the copies that are being made, and their whole size.
    pub(super) copy_bytes: (u64, u64),
}

pub(super) fn answer(hub: &Arc<NodeContext>, catalog: Group) {
    let answering = hub.clone();
    hub.answer(move |Survey| survey(answering.clone(), catalog.clone()));
}

async fn survey(hub: Arc<NodeContext>, catalog: Group) -> Vec<(QueueId, Lead)> {
    let looking = hub.clone();
    let look = move || {
        let queues = looking.replicas().filter(|it| it.leads() && it.record().home.owner().is_none());
        queues.map(|it| (it.record().id, it.members(), it.group())).collect::<Vec<_>>()
    };
    let mut groups = tokio::task::spawn_blocking(look).await.unwrap_or_default();
    if catalog.lead().is_some() {
        groups.push((QueueId::default(), catalog.replicas(), Some(catalog)));
    }
    let deadline = Instant::now() + CATCH_UP_LIMIT;
    let mut leads = Vec::with_capacity(groups.len());
    for (id, replicas, group) in groups {
        let current = current_replicas(&hub, &replicas, group.as_ref(), deadline).await;
        let copies = replicas.iter().filter_map(|replica| replica.transfer);
        let copy_bytes = copies.fold((0, 0), |(sent, total), copy| (sent + copy.0, total + copy.1));
        leads.push((id, Lead { leader: hub.origin.node, current, copy_bytes }));
    }
    leads
}

/// The voters that hold, by the deadline, all that their leader held when it listed `replicas`. One that keeps up with
/// a busy leader lacks some entries at any moment, but so does one that has just got stuck.
pub(super) async fn current_replicas(
    hub: &NodeContext,
    replicas: &[MemberProgress],
    group: Option<&Group>,
    deadline: Instant,
) -> Vec<NodeId> {
    let leaders_last = replicas.iter().filter_map(|replica| replica.last_index).max();
    let is_current = |it: &MemberProgress| it.lag == Some(0) || (it.lag.is_some() && it.last_index >= leaders_last);
    let is_awaited = |it: &MemberProgress| it.voter && !is_current(it) && hub.view.borrow().is_fit(it.node);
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
    let voters = replicas.iter().filter(|it| it.node == hub.node.id() || (it.voter && is_current(it)));
    voters.map(|voter| to_machine_id(voter.node)).collect()
}

/// What each node that is up says of itself. One that has not said yet counts as recovering.
pub(super) fn conditions(hub: &NodeContext) -> BTreeMap<NodeId, NodeCondition> {
    let view = hub.view.borrow().clone();
    let unheard = NodeCondition { recovering: true, ..NodeCondition::default() };
    let up = view.members().map(|(node, _)| node).filter(|&node| view.is_up(node));
    up.map(|node| (to_machine_id(node), hub.node.condition_of(node).unwrap_or_else(|| unheard.clone()))).collect()
}

/// The catalog goes by the id 0.
pub(super) async fn leads(hub: &Arc<NodeContext>) -> BTreeMap<QueueId, Lead> {
    let mut leads: Vec<_> = hub.ask_all(&Survey).await.found.into_iter().flat_map(|(_, leads)| leads).collect();
    // A node that has been away may speak for an unloaded queue, not knowing that it is behind. The last word counts.
    leads.sort_by_key(|(_, lead)| Reverse(lead.current.len()));
    leads.into_iter().collect()
}
