//! Finds the queues that an operator should look at. Each node checks the queues that it leads, and sends only those
//! that have a problem.

use serde::{Deserialize, Serialize};
use warren_machine::QueueId;
use warren_replication::{Rpc, RpcAnswers};

use super::registry::Queue;
use super::{Measure, Observer, Sampling, Span, Trend};

/// A backlog is compared with what it was this long ago.
const GROWTH_SECONDS: u32 = 60;
/// Messages count as stuck, and not merely in flight, if some were waiting at the start of this many slots in a row.
const STUCK_SLOTS: usize = 2;

/// What is wrong with a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProblemKind {
    /// The queue has no consumer, and more messages are ready than a minute ago.
    Growing,
    /// Dead letters, or due or moved messages, have been waiting for their target queues.
    Stuck,
}

/// One problem of one queue.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QueueProblem {
    /// The queue.
    pub queue: QueueId,
    /// What is wrong with it.
    pub kind: ProblemKind,
    /// How many messages are affected.
    pub messages: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListProblems;

impl Rpc for ListProblems {
    const TOPIC: &'static str = "concerns";
    type Answer = Vec<QueueProblem>;
}

impl Observer {
    /// The problems of all queues that have a leader.
    pub async fn problems(&self) -> RpcAnswers<Vec<QueueProblem>> {
        let answers = self.0.cluster.ask_all(&ListProblems).await;
        answers.map(|answers| answers.into_iter().flat_map(|(_, problems)| problems).collect())
    }

    pub(super) fn serve_problem_rpc(&self) {
        self.answer(|observer, ListProblems| observer.local_problems());
    }

    fn local_problems(&self) -> Vec<QueueProblem> {
        let registry = self.updated_registry();
        let holds_any = |it: &Queue| it.history.value(Measure::Ready) + it.history.value(Measure::Waiting) > 0;
        let candidates: Vec<_> = registry.queues.iter().filter(|(_, it)| holds_any(it)).map(|(&id, _)| id).collect();
        let now = self.now(&registry);
        let sampling = Sampling { depths: Span::new(GROWTH_SECONDS, 0), ..Sampling::default() };
        drop(registry);

        let mut problems = Vec::new();
        for queue in candidates {
            let Some(trends) = self.registry().queues.get(&queue).map(|it| it.history.read(now, &sampling)) else {
                continue;
            };
            let ready = trends.sum(&[Measure::Ready]);
            let waiting = trends.sum(&[Measure::Waiting]);
            if has_grown(&ready) && self.0.cluster.replica(queue).is_some_and(|it| it.stats().consumers == 0) {
                problems.push(QueueProblem { queue, kind: ProblemKind::Growing, messages: ready.value });
            }
            if is_stuck(&waiting) {
                problems.push(QueueProblem { queue, kind: ProblemKind::Stuck, messages: waiting.value });
            }
        }
        problems
    }
}

fn has_grown(depth: &Trend) -> bool {
    depth.samples.last().is_some_and(|&earliest| depth.value > earliest)
}

fn is_stuck(depth: &Trend) -> bool {
    depth.value > 0 && depth.samples.iter().take(STUCK_SLOTS).all(|&sample| sample > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_depth_is_judged_by_its_past() {
        let cases = [(5, [5, 5, 5], false, true), (5, [5, 0, 0], true, false), (0, [5, 5, 5], false, false)];
        for (value, samples, grown, stuck) in cases {
            let depth = Trend { value, rate: 0.0, samples: samples.into() };
            assert_eq!((has_grown(&depth), is_stuck(&depth)), (grown, stuck), "{depth:?}");
        }
    }
}
