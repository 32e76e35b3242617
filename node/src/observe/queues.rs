//! Questions about queues, which their leaders answer from what they have applied.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_machine::queue::QueueStats;
use warren_machine::{NodeId, QueueId};
use warren_replication::{Cluster, QueueReplica, Rpc, RpcAnswers};

use super::history::History;
use super::registry::Registry;
use super::{Counters, Measure, Observer, Sampling, Trends};

/// The pauses before queues that nobody has answered for are asked about again.
const RETRY_PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(10), Duration::from_millis(40), Duration::from_millis(200)];

/// How a queue stands.
#[derive(Debug, Serialize, Deserialize)]
pub struct QueueState {
    /// While there is none, the figures are those of a replica, which may be a little behind.
    pub leader: Option<NodeId>,
    /// What it holds, and has held.
    pub stats: QueueStats,
    /// They begin anew with each leader.
    pub trends: Trends,
}

impl QueueState {
    /// Of two accounts of a queue, the one with the greater rank is the later.
    fn rank(&self) -> (bool, u64) {
        let totals = self.stats.totals;
        (self.leader.is_some(), totals.published + totals.delivered + totals.fetched + totals.acked)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct GetQueueStates {
    queues: Vec<QueueId>,
    sampling: Sampling,
    /// Whether followers answer too. Otherwise only those do that have no leader.
    include_followers: bool,
}

impl Rpc for GetQueueStates {
    const TOPIC: &'static str = "queues";
    type Answer = Vec<(QueueId, QueueState)>;
}

impl Observer {
    /// How some queues stand. One is left out if no replica of it answers.
    pub async fn queues(&self, queues: Vec<QueueId>, sampling: Sampling) -> RpcAnswers<HashMap<QueueId, QueueState>> {
        let (cluster, mut states) = (&self.0.cluster, HashMap::with_capacity(queues.len()));
        let mut request = GetQueueStates { queues, sampling, include_followers: false };
        let RpcAnswers { found, missing } = cluster.ask_all(&request).await;
        let (mut nodes, answers): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        keep_latest(&mut states, answers);

        // A queue has nobody to speak for it while its lead changes hands, or before its replicas have started.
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
        let (cluster, now) = (&self.0.cluster, self.now(&self.updated_registry()));
        let here = cluster.origin().node;
        let describe = |id| {
            let replica = cluster.replica(id)?;
            let leader = replica.leads().then_some(here);
            (leader.is_some() || include_followers || replica.leader().is_none()).then(|| {
                let stats = replica.stats();
                let kept = self.registry().queues.get(&id).map(|queue| queue.history.read(now, &sampling));
                let trends = kept.unwrap_or_else(|| History::starting_at(&to_counters(&stats)).read(now, &sampling));
                (id, QueueState { leader, stats, trends })
            })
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

/// Books the queues that have changed.
pub(super) fn record_changed_queues(registry: &mut Registry, cluster: &Cluster) {
    for (id, first) in cluster.take_changed() {
        match cluster.replica(id).filter(QueueReplica::leads) {
            Some(replica) => {
                registry.update_queue(
                    id,
                    &replica.record().vhost,
                    &to_counters(&first),
                    &to_counters(&replica.stats()),
                );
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
