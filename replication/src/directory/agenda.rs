//! Which unloaded replicas have to be loaded though nobody uses them, and in what order.

use std::collections::BTreeSet;

use warren_machine::{NodeId, QueueId, Timestamp};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Agenda {
    deadlines: BTreeSet<(Timestamp, QueueId)>,
    outdated: BTreeSet<QueueId>,
    /// The queues that a node may lack entries of.
    owed: BTreeSet<(NodeId, QueueId)>,
}

impl Agenda {
    pub(super) fn add(&mut self, id: QueueId, deadline: Option<Timestamp>, behind: &[NodeId]) {
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
        self.owed.extend(behind.iter().map(|&node| (node, id)));
    }

    pub(super) fn outdate(&mut self, id: QueueId) {
        self.outdated.insert(id);
    }

    /// Undoes both of the above.
    pub(super) fn remove(&mut self, id: QueueId, deadline: Option<Timestamp>, behind: &[NodeId]) {
        deadline.map(|deadline| self.deadlines.remove(&(deadline, id)));
        self.outdated.remove(&id);
        for &node in behind {
            self.owed.remove(&(node, id));
        }
    }

    /// The most pressing queue, given how far ahead to look and which nodes can take entries.
    pub(super) fn next(&self, horizon: Timestamp, fit: &[NodeId]) -> Option<QueueId> {
        let owed_to = |&node| self.owed.range((node, QueueId(0))..=(node, QueueId(u64::MAX))).next().map(|it| it.1);
        let due = self.deadlines.first().filter(|(deadline, _)| *deadline <= horizon).map(|it| it.1);
        due.or_else(|| fit.iter().find_map(owed_to)).or_else(|| self.outdated.first().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadlines_come_first_then_missing_copies_then_settings_and_nothing_is_left_behind() {
        let (mut agenda, away) = (Agenda::default(), [NodeId(7)]);
        agenda.outdate(QueueId(1));
        agenda.add(QueueId(2), None, &away);
        agenda.add(QueueId(3), Some(Timestamp(50)), &[]);
        let next = |agenda: &Agenda, horizon, fit: &[NodeId]| agenda.next(Timestamp(horizon), fit).map(|id| id.0);
        assert_eq!([next(&agenda, 50, &away), next(&agenda, 49, &away), next(&agenda, 49, &[])], [3, 2, 1].map(Some));

        agenda.remove(QueueId(1), None, &[]);
        assert_eq!(next(&agenda, 49, &[NodeId(6), NodeId(8)]), None);
        agenda.remove(QueueId(2), None, &away);
        agenda.remove(QueueId(3), Some(Timestamp(50)), &[]);
        assert_eq!(agenda, Agenda::default());
    }
}
