//! Publisher confirms: decides each publish once, when all of its queues have answered.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;

use bytes::Bytes;

use super::{ConfirmBatch, PublishId, PublishOutcome};

#[derive(Debug, Default)]
pub(super) struct Confirms {
    unconfirmed: BTreeMap<PublishId, Unconfirmed>,
    /// Not yet yielded.
    decided: Vec<(PublishId, PublishOutcome)>,
    /// The mandatory messages among `decided` whose queues were all deleted before they took them.
    returns: BTreeMap<PublishId, Bytes>,
}

#[derive(Debug)]
struct Unconfirmed {
    /// How many queues have yet to answer.
    copies: usize,
    /// Of the copies that have been answered. It starts as that of a message that no queue has.
    outcome: PublishOutcome,
    /// The message, if it is mandatory and may yet have to be returned.
    returnable: Option<Bytes>,
}

impl Confirms {
    /// How many publishes wait for their queues.
    pub(super) fn unconfirmed_count(&self) -> usize {
        self.unconfirmed.len()
    }

    /// Notes the outcome of a publish that waits for no queue.
    pub(super) fn decide(&mut self, id: PublishId, outcome: PublishOutcome) {
        self.decided.push((id, outcome));
    }

    /// Notes a publish that goes to at least one queue. A mandatory message is `returnable`.
    pub(super) fn await_copies(&mut self, id: PublishId, copies: usize, returnable: Option<Bytes>) {
        self.unconfirmed.insert(id, Unconfirmed { copies, outcome: PublishOutcome::Unroutable, returnable });
    }

    /// Notes what has become of one copy of a publish.
    pub(super) fn note_copy(&mut self, id: PublishId, outcome: PublishOutcome) {
        let Entry::Occupied(mut entry) = self.unconfirmed.entry(id) else { unreachable!("each copy is answered once") };
        let publish = entry.get_mut();
        publish.copies -= 1;
        publish.outcome = publish.outcome.and(outcome);
        if publish.outcome != PublishOutcome::Unroutable {
            publish.returnable = None;
        }
        if publish.copies == 0 {
            let Unconfirmed { outcome, returnable, .. } = entry.remove();
            self.returns.extend(returnable.map(|message| (id, message)));
            self.decide(id, outcome);
        }
    }

    /// The publishes that have been decided since the last call, if there are any.
    pub(super) fn take_decided(&mut self) -> Option<ConfirmBatch> {
        if self.decided.is_empty() {
            return None;
        }
        self.decided.sort_unstable_by_key(|&(id, _)| id);
        let outcomes = self.decided.clone();
        self.decided.clear();
        Some(ConfirmBatch { outcomes, lowest_unconfirmed: self.unconfirmed.keys().next().copied() })
    }

    /// The messages to return ahead of their confirms.
    pub(super) fn take_returns(&mut self) -> BTreeMap<PublishId, Bytes> {
        mem::take(&mut self.returns)
    }
}

#[cfg(test)]
mod tests {
    use super::PublishOutcome::{Refused, Routed, Unroutable};
    use super::*;

    #[test]
    fn a_publish_is_decided_by_its_last_copy_and_holds_up_no_other() {
        let mut confirms = Confirms::default();
        for (id, copies) in [(1, 2), (2, 1), (3, 1)] {
            confirms.await_copies(PublishId(id), copies, None);
        }
        confirms.note_copy(PublishId(1), Routed);
        assert!(confirms.take_decided().is_none());

        confirms.note_copy(PublishId(3), Routed);
        confirms.note_copy(PublishId(2), Refused);
        let batch = confirms.take_decided().unwrap();
        assert_eq!(batch.outcomes, [(PublishId(2), Refused), (PublishId(3), Routed)]);
        assert_eq!(batch.lowest_unconfirmed, Some(PublishId(1)));

        confirms.note_copy(PublishId(1), Routed);
        let batch = confirms.take_decided().unwrap();
        assert_eq!(batch.outcomes, [(PublishId(1), Routed)]);
        assert_eq!(batch.lowest_unconfirmed, None);
    }

    #[test]
    fn a_mandatory_message_is_returned_only_if_all_of_its_queues_have_gone() {
        let cases = [
            ([Unroutable, Unroutable], 1, Unroutable),
            ([Unroutable, Routed], 0, Routed),
            ([Routed, Unroutable], 0, Routed),
            ([Refused, Unroutable], 0, Refused),
            ([Routed, Refused], 0, Refused),
        ];
        for (copies, returns, expected) in cases {
            let mut confirms = Confirms::default();
            confirms.await_copies(PublishId(1), copies.len(), Some(Bytes::from_static(b"message")));
            for outcome in copies {
                confirms.note_copy(PublishId(1), outcome);
            }
            assert_eq!(confirms.take_returns().len(), returns, "{copies:?}");
            assert_eq!(confirms.take_decided().unwrap().outcomes, [(PublishId(1), expected)], "{copies:?}");
        }
    }
}
