//! One queue's replicas, as each of them and their leader see it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::QueueStats;
use warren_machine::{NodeId, QueueId};
use warren_raft::{MemberProgress, NodeCondition};

use super::leader_reports;
use crate::cluster::Cluster;
use crate::ids::{to_machine_id, to_raft_id};
use crate::replicas::ReplicaTable;
use crate::rpc::Rpc;

/// Where a queue lives, and the state of each replica.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueStatus {
    /// How many replicas it should have in this cluster.
    pub wanted: usize,
    /// Whether most of them answer.
    pub available: bool,
    /// The preferred leader comes first, and a node that is being added last.
    pub replicas: Vec<ReplicaStatus>,
}

/// One replica.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    /// The name of its node.
    pub node: String,
    /// That node's zone.
    pub zone: Option<String>,
    /// `leader`, `follower`, `behind`, `unknown` while there is no leader to ask, or `down`.
    pub state: String,
    /// `joining` or `leaving`, during a move.
    pub change: Option<String>,
    /// How many entries it lacks, if its leader knows.
    pub lag: Option<u64>,
    /// How many messages it holds, if it answers.
    pub messages: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetReplicaReport(QueueId);

impl Rpc for GetReplicaReport {
    const TOPIC: &'static str = "replica";
    type Answer = Option<ReplicaReport>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReplicaReport {
    messages: u64,
    /// Only the leader has these: each replica's lag, and whether it counts as current.
    progress: Option<Vec<(NodeId, Option<u64>, bool)>>,
}

pub(super) fn serve(replicas: &Arc<ReplicaTable>) {
    replicas.services.rpc.answer_with(replicas.clone(), |table, GetReplicaReport(id)| report(table, id));
}

async fn report(table: Arc<ReplicaTable>, id: QueueId) -> Option<ReplicaReport> {
    let replica = table.replica(id)?;
    let mut progress = None;
    if replica.leads() {
        let members = replica.members();
        let deadline = Instant::now() + leader_reports::CATCH_UP_LIMIT;
        let current =
            leader_reports::current_replicas(&table.services.context, &members, replica.group().as_ref(), deadline)
                .await;
        let row = |it: &MemberProgress| (to_machine_id(it.node), it.lag, current.contains(&to_machine_id(it.node)));
        progress = Some(members.iter().map(row).collect());
    }
    let QueueStats { ready, unacked, delayed, .. } = replica.stats();
    Some(ReplicaReport { messages: ready.messages + unacked.messages + delayed.messages, progress })
}

impl Cluster {
    /// Asks the replicas of a queue for their state.
    pub async fn queue_status(&self, record: &QueueRecord) -> QueueStatus {
        let reports = self.ask_all(&GetReplicaReport(record.id)).await.found;
        let report_of = |node| reports.iter().find(|(from, _)| *from == node)?.1.as_ref();
        let lead = reports.iter().find_map(|(node, report)| Some((*node, report.as_ref()?.progress.as_ref()?)));
        let states = self.placement.states();
        let group = record.group();
        let conditions = leader_reports::conditions(&self.context);
        let view = self.context.view.borrow();

        let replica = |node: NodeId| {
            let progress = lead.and_then(|(_, all)| all.iter().find(|it| it.0 == node));
            let state = match (lead, progress) {
                _ if !states.is_up(node) => "down",
                (None, _) => "unknown",
                (Some((leader, _)), _) if leader == node => "leader",
                (_, Some((.., true))) if conditions.get(&node).is_some_and(NodeCondition::is_reliable) => "follower",
                _ => "behind",
            };
            let stays = group.as_ref().is_none_or(|group| group.destination().contains(&node));
            let change = if stays { (record.new_node() == Some(node)).then_some("joining") } else { Some("leaving") };
            let member = view.member(to_raft_id(node));
            ReplicaStatus {
                node: member.map_or_else(|| to_raft_id(node).to_string(), |it| it.name.clone()),
                zone: member.and_then(|it| it.zone.clone()),
                state: state.to_owned(),
                change: change.map(str::to_owned),
                lag: progress.and_then(|it| it.1),
                messages: report_of(node).map(|report| report.messages),
            }
        };
        QueueStatus {
            wanted: group.as_ref().map_or(1, |group| states.possible_size(group.size)),
            available: states.has_quorum(record.nodes()),
            replicas: record.nodes().iter().copied().chain(record.new_node()).map(replica).collect(),
        }
    }
}
