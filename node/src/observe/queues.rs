//! Questions about queues, which their leaders answer from what they have applied.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use warren_machine::queue::Figures;
use warren_machine::{NodeId, QueueId};
use warren_replication::{Cluster, Gathered, Question, QueueReplica};

use super::books::Books;
use super::history::History;
use super::{Measure, Observer, Sampling, Tally, Trends};

/// Which queues are meant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Queues {
    /// Every one.
    All,
    /// Those of a virtual host.
    Vhost(String),
    /// Some.
    These(Vec<QueueId>),
}

/// How a queue stands.
#[derive(Debug, Serialize, Deserialize)]
pub struct QueueState {
    /// While there is none, the figures are those of a replica, which may be a little behind.
    pub leader: Option<NodeId>,
    /// What it holds, and has held.
    pub figures: Figures,
    /// They begin anew with each leader.
    pub trends: Trends,
}

impl QueueState {
    /// Of two accounts of a queue, the one with the greater rank is the later.
    fn rank(&self) -> (bool, u64) {
        let totals = self.figures.totals;
        (self.leader.is_some(), totals.published + totals.delivered + totals.fetched + totals.acked)
    }
}

#[derive(Serialize, Deserialize)]
struct Survey(Queues, Sampling);

impl Question for Survey {
    const TOPIC: &'static str = "queues";
    type Answer = Vec<(QueueId, QueueState)>;
}

impl Observer {
    /// How queues stand. One is left out if no replica of it answers.
    pub async fn queues(&self, which: Queues, sampling: Sampling) -> Gathered<HashMap<QueueId, QueueState>> {
        self.0.cluster.ask_all(&Survey(which, sampling)).await.map(|answers| {
            let mut states = HashMap::with_capacity(answers.iter().map(|(_, states)| states.len()).sum());
            for (id, state) in answers.into_iter().flat_map(|(_, states)| states) {
                if states.get(&id).is_none_or(|other: &QueueState| other.rank() < state.rank()) {
                    states.insert(id, state);
                }
            }
            states
        })
    }

    pub(super) fn answer_about_queues(&self) {
        self.answer(Self::survey_here);
    }

    fn survey_here(&self, Survey(which, sampling): Survey) -> Vec<(QueueId, QueueState)> {
        let (cluster, here) = (&self.0.cluster, self.0.cluster.origin().node);
        let (replicas, vhost) = match which {
            Queues::All => (cluster.replicas(), None),
            Queues::Vhost(vhost) => (cluster.replicas(), Some(vhost)),
            Queues::These(ids) => (ids.into_iter().filter_map(|id| cluster.replica(id)).collect(), None),
        };
        // Followers speak up for a single queue, whose leader may be changing, and otherwise only if they have none.
        let all_speak = replicas.len() == 1;
        let now = self.now(&self.current_books());
        let describe = |replica: &QueueReplica| {
            let record = Some(replica.record()).filter(|it| vhost.as_ref().is_none_or(|vhost| *vhost == it.vhost))?;
            let leader = replica.leads().then_some(here);
            (leader.is_some() || all_speak || replica.leader().is_none_or(|leader| leader == here)).then(|| {
                let figures = replica.figures();
                let kept = self.books().queues.get(&record.id).map(|queue| queue.history.read(now, &sampling));
                let trends = kept.unwrap_or_else(|| History::starting_at(&levels(&figures)).read(now, &sampling));
                (record.id, QueueState { leader, figures, trends })
            })
        };
        replicas.iter().filter_map(|replica| describe(replica)).collect()
    }
}

/// Books the queues that have changed.
pub(super) fn catch_up(books: &mut Books, cluster: &Cluster) {
    for (id, first) in cluster.take_stirred() {
        match cluster.replica(id).filter(|replica| replica.leads()) {
            Some(led) => books.follow_queue(id, &led.record().vhost, &levels(&first), &levels(&led.figures())),
            None => books.drop_queue(id),
        }
    }
}

fn levels(figures: &Figures) -> Tally {
    let Figures { ready, unacked, delayed, waiting, totals, .. } = figures;
    Tally::of([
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
