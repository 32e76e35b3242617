//! The RPC for the stats of queues, which each queue's leader answers from its applied state.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::queue::QueueStats;
use warren_machine::version::Since;
use warren_machine::{NodeId, QueueId, Timestamp, Version};
use warren_replication::{Cluster, QueueReplica, Rpc, RpcAnswers};

use super::history::History;
use super::registry::Registry;
use super::{Counters, Measure, Observer, Sampling, Trends};

/// The pauses before asking again about queues for which no node has answered.
const RETRY_PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(10), Duration::from_millis(40), Duration::from_millis(200)];

/// A queue's leader and stats.
#[derive(Debug, Serialize, Deserialize)]
pub struct QueueState {
    /// `None` if the queue has no leader. The stats then come from a follower, and may be a little behind.
    pub leader: Option<NodeId>,
    /// What the queue holds, and its totals.
    pub stats: QueueStats,
    /// The rates and samples, which start afresh with each leader.
    pub trends: Trends,
    /// When its leader last saw a message come, go out or be settled, to within a slot.
    #[serde(with = "Since::<2>")]
    pub active_at: Option<Timestamp>,
    /// Whether the replica that answers is loaded. Version 1 does not tell.
    #[serde(with = "Since::<2>")]
    pub is_loaded: bool,
}

impl QueueState {
    /// Of two answers about one queue, the one with the greater rank is the more recent.
    fn rank(&self) -> (bool, u64) {
        (self.leader.is_some(), activity(&self.stats))
    }
}

/// A number that rises with all that clients do to a queue's messages.
fn activity(stats: &QueueStats) -> u64 {
    let totals = stats.totals;
    totals.published + totals.delivered + totals.fetched + totals.acked
}

#[derive(Serialize, Deserialize)]
pub(super) struct GetQueueStates {
    queues: Vec<QueueId>,
    sampling: Sampling,
    /// Whether all followers answer too. Otherwise a follower answers only if it knows of no leader.
    include_followers: bool,
}

impl Rpc for GetQueueStates {
    const TOPIC: &'static str = "queues";
    type Answer = Vec<(QueueId, QueueState)>;
}

impl Observer {
    /// The states of these queues. A queue is left out if none of its replicas answers.
    pub async fn queues(&self, queues: Vec<QueueId>, sampling: Sampling) -> RpcAnswers<HashMap<QueueId, QueueState>> {
        let cluster = &self.0.cluster;
        let mut states = HashMap::with_capacity(queues.len());
        let mut request = GetQueueStates { queues, sampling, include_followers: false };
        let RpcAnswers { found, missing } = cluster.ask_all(&request).await;
        let (mut nodes, answers): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        keep_latest(&mut states, answers);

        // No node answers for a queue while its leadership is being transferred, or before its replicas have started.
        request.include_followers = true;
        for pause in RETRY_PAUSES {
            request.queues.retain(|&id| !states.contains_key(&id) && lives_on_any(cluster, id, &nodes));
            if request.queues.is_empty() {
                break;
            }
            sleep(pause).await;
            let ask = async |node| Some((node, cluster.ask(node, &request).await.ok()?));
            let answers: Vec<_>;
            (nodes, answers) = join_all(nodes.into_iter().map(ask)).await.into_iter().flatten().unzip();
            keep_latest(&mut states, answers);
        }
        RpcAnswers { found: states, missing }
    }

    pub(super) fn serve_queue_rpc(&self) {
        self.answer(Self::local_queue_states);
    }

    fn local_queue_states(
        &self,
        GetQueueStates { queues, sampling, include_followers }: GetQueueStates,
    ) -> Vec<(QueueId, QueueState)> {
        let cluster = &self.0.cluster;
        let now = self.now(&self.updated_registry());
        let here = cluster.origin().node;
        let describe = |id| {
            let replica = cluster.replica(id)?;
            let leader = replica.leads().then_some(here);
            if leader.is_none() && !include_followers && replica.leader().is_some() {
                return None;
            }
            let stats = replica.stats();
            let recorded = self.registry().queues.get(&id).map(|queue| queue.history.read(now, &sampling));
            let trends = recorded.unwrap_or_else(|| History::starting_at(&to_counters(&stats)).read(now, &sampling));
            let active_at = self.registry().queues.get(&id).map(|queue| queue.active_at);
            let is_version_2 = cluster.version() >= Version::V2;
            let active_at = active_at.filter(|_| is_version_2);
            Some((id, QueueState { leader, stats, trends, active_at, is_loaded: is_version_2 && replica.is_loaded() }))
        };
        queues.into_iter().filter_map(describe).collect()
    }
}

fn keep_latest(states: &mut HashMap<QueueId, QueueState>, answers: Vec<Vec<(QueueId, QueueState)>>) {
    for (id, state) in answers.into_iter().flatten() {
        if states.get(&id).is_none_or(|other| other.rank() < state.rank()) {
            states.insert(id, state);
        }
    }
}

fn lives_on_any(cluster: &Cluster, id: QueueId, nodes: &[NodeId]) -> bool {
    let catalog = cluster.last_known_catalog();
    catalog.queue_by_id(id).is_some_and(|queue| queue.nodes().iter().any(|node| nodes.contains(node)))
}

/// Records in the registry the queues whose stats or leader have changed.
pub(super) fn record_changed_queues(registry: &mut Registry, cluster: &Cluster) {
    for (id, first) in cluster.take_changed() {
        match cluster.replica(id).filter(QueueReplica::leads) {
            Some(replica) => {
                let stats = replica.stats();
                registry.update_queue(id, &replica.record().vhost, &to_counters(&first), &to_counters(&stats));
                registry.note_activity(id, activity(&stats), cluster.now());
            }
            None => registry.remove_queue(id),
        }
    }
}

fn to_counters(stats: &QueueStats) -> Counters {
    let QueueStats { ready, unacked, delayed, waiting, totals, .. } = stats;
    Counters::of([
        (Measure::Ready, ready.messages),
        (Measure::Unacked, unacked.messages),
        (Measure::Delayed, delayed.messages),
        (Measure::Waiting, waiting.messages),
        (Measure::Published, totals.published),
        (Measure::Delivered, totals.delivered),
        (Measure::Fetched, totals.fetched),
        (Measure::Redelivered, totals.redelivered),
        (Measure::Acked, totals.acked),
    ])
}
