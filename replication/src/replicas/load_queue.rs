//! Which unloaded replicas have to be loaded though nobody uses them, and in what order.

use std::collections::BTreeSet;

use warren_machine::{NodeId, QueueId, Timestamp};

/// When time alone calls for an entry of a queue.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub(super) due: Timestamp,
    /// The time of day by which it was worked out. If the clock is set back before that, it must be worked out again.
    pub(super) as_of: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct LoadQueue {
    deadlines: BTreeSet<(Timestamp, QueueId)>,
    deadlines_as_of: BTreeSet<(Timestamp, QueueId)>,
    outdated: BTreeSet<QueueId>,
    /// The queues that a node may lack entries of.
    owed: BTreeSet<(NodeId, QueueId)>,
}

impl LoadQueue {
    pub(super) fn add(&mut self, id: QueueId, deadline: Option<Deadline>, behind: &[NodeId]) {
        if let Some(Deadline { due, as_of }) = deadline {
            self.deadlines.insert((due, id));
            self.deadlines_as_of.insert((as_of, id));
        }
        self.owed.extend(behind.iter().map(|&node| (node, id)));
    }

    pub(super) fn outdate(&mut self, id: QueueId) {
        self.outdated.insert(id);
    }

    /// Undoes both of the above.
    pub(super) fn remove(&mut self, id: QueueId, deadline: Option<Deadline>, behind: &[NodeId]) {
        if let Some(Deadline { due, as_of }) = deadline {
            self.deadlines.remove(&(due, id));
            self.deadlines_as_of.remove(&(as_of, id));
        }
        self.outdated.remove(&id);
        for &node in behind {
            self.owed.remove(&(node, id));
        }
    }

    /// The most pressing queue, given how far ahead to look and which nodes can take entries.
    pub(super) fn next(&self, horizon: Timestamp, fit: &[NodeId]) -> Option<QueueId> {
        let owed_to = |&node| self.owed.range((node, QueueId(0))..=(node, QueueId(u64::MAX))).next().map(|it| it.1);
        let due = self.deadlines.first().filter(|(deadline, _)| *deadline <= horizon).map(|it| it.1);
        let set_back = self.deadlines_as_of.last().filter(|(as_of, _)| *as_of > horizon).map(|it| it.1);
        due.or(set_back).or_else(|| fit.iter().find_map(owed_to)).or_else(|| self.outdated.first().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEADLINE: Deadline = Deadline { due: Timestamp(50), as_of: Timestamp(30) };

    #[test]
    fn a_queue_with_a_deadline_is_loaded_when_the_clock_has_been_set_back() {
        let mut agenda = LoadQueue::default();
        agenda.add(QueueId(3), Some(DEADLINE), &[]);
        assert_eq!([29, 30].map(|horizon| agenda.next(Timestamp(horizon), &[])), [Some(QueueId(3)), None]);
    }

    #[test]
    fn deadlines_come_first_then_missing_copies_then_settings_and_nothing_is_left_behind() {
        let (mut agenda, away) = (LoadQueue::default(), [NodeId(7)]);
        agenda.outdate(QueueId(1));
        agenda.add(QueueId(2), None, &away);
        agenda.add(QueueId(3), Some(DEADLINE), &[]);
        let next = |agenda: &LoadQueue, horizon, fit: &[NodeId]| agenda.next(Timestamp(horizon), fit).map(|id| id.0);
        assert_eq!([next(&agenda, 50, &away), next(&agenda, 49, &away), next(&agenda, 49, &[])], [3, 2, 1].map(Some));

        agenda.remove(QueueId(1), None, &[]);
        assert_eq!(next(&agenda, 49, &[NodeId(6), NodeId(8)]), None);
        agenda.remove(QueueId(2), None, &away);
        agenda.remove(QueueId(3), Some(DEADLINE), &[]);
        assert_eq!(agenda, LoadQueue::default());
    }
}
