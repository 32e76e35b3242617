//! Which unloaded replicas have to be loaded though nobody uses them, and in what order.

use std::collections::BTreeSet;

use warren_machine::{NodeId, QueueId, Timestamp};

/// When time alone calls for an entry of a queue.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub(super) due: Timestamp,
    /// The time of day at which `due` was worked out. If the clock is set back before this, `due` must be worked out
    /// again.
    pub(super) as_of: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct LoadQueue {
    deadlines: BTreeSet<(Timestamp, QueueId)>,
    deadlines_as_of: BTreeSet<(Timestamp, QueueId)>,
    outdated: BTreeSet<QueueId>,
    /// Each node that may lack entries, with the queue that they belong to.
    behind: BTreeSet<(NodeId, QueueId)>,
}

impl LoadQueue {
    pub(super) fn add(&mut self, id: QueueId, deadline: Option<Deadline>, behind: &[NodeId]) {
        if let Some(Deadline { due, as_of }) = deadline {
            self.deadlines.insert((due, id));
            self.deadlines_as_of.insert((as_of, id));
        }
        self.behind.extend(behind.iter().map(|&node| (node, id)));
    }

    pub(super) fn add_outdated(&mut self, id: QueueId) {
        self.outdated.insert(id);
    }

    /// Undoes [`Self::add`] and [`Self::add_outdated`].
    pub(super) fn remove(&mut self, id: QueueId, deadline: Option<Deadline>, behind: &[NodeId]) {
        if let Some(Deadline { due, as_of }) = deadline {
            self.deadlines.remove(&(due, id));
            self.deadlines_as_of.remove(&(as_of, id));
        }
        self.outdated.remove(&id);
        for &node in behind {
            self.behind.remove(&(node, id));
        }
    }

    /// The most urgent queue, given how far ahead to look and which nodes are `fit` to take entries.
    pub(super) fn next(&self, horizon: Timestamp, fit: &[NodeId]) -> Option<QueueId> {
        let lacked_by = |&node| self.behind.range((node, QueueId(0))..=(node, QueueId(u64::MAX))).next().map(|it| it.1);
        let due = self.deadlines.first().filter(|(deadline, _)| *deadline <= horizon).map(|it| it.1);
        let set_back = self.deadlines_as_of.last().filter(|(as_of, _)| *as_of > horizon).map(|it| it.1);
        due.or(set_back).or_else(|| fit.iter().find_map(lacked_by)).or_else(|| self.outdated.first().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEADLINE: Deadline = Deadline { due: Timestamp(50), as_of: Timestamp(30) };

    #[test]
    fn a_queue_with_a_deadline_is_loaded_when_the_clock_has_been_set_back() {
        let mut load_queue = LoadQueue::default();
        load_queue.add(QueueId(3), Some(DEADLINE), &[]);
        assert_eq!([29, 30].map(|horizon| load_queue.next(Timestamp(horizon), &[])), [Some(QueueId(3)), None]);
    }

    #[test]
    fn deadlines_come_first_then_missing_copies_then_settings_and_nothing_is_left_behind() {
        let mut load_queue = LoadQueue::default();
        let away = [NodeId(7)];
        load_queue.add_outdated(QueueId(1));
        load_queue.add(QueueId(2), None, &away);
        load_queue.add(QueueId(3), Some(DEADLINE), &[]);
        let next =
            |load_queue: &LoadQueue, horizon, fit: &[NodeId]| load_queue.next(Timestamp(horizon), fit).map(|id| id.0);
        assert_eq!(
            [next(&load_queue, 50, &away), next(&load_queue, 49, &away), next(&load_queue, 49, &[])],
            [3, 2, 1].map(Some)
        );

        load_queue.remove(QueueId(1), None, &[]);
        assert_eq!(next(&load_queue, 49, &[NodeId(6), NodeId(8)]), None);
        load_queue.remove(QueueId(2), None, &away);
        load_queue.remove(QueueId(3), Some(DEADLINE), &[]);
        assert_eq!(load_queue, LoadQueue::default());
    }
}
