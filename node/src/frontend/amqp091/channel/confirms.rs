//! Publisher confirms: numbers a channel's publishes, and announces each once when all of its queues have answered.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;

use crate::broker::PublishOutcome;

#[derive(Debug, Default)]
pub(super) struct Confirms {
    published: u64,
    pending: BTreeMap<u64, Pending>,
    /// Not yet announced.
    decided: Vec<(u64, PublishOutcome)>,
    /// Mandatory messages whose queues were all deleted before they took them. They go back ahead of their confirms.
    returns: Vec<Bytes>,
}

#[derive(Debug)]
struct Pending {
    /// How many of its queues have yet to answer.
    copies: usize,
    /// Of the copies that have been answered. It starts as that of a message that no queue has.
    fate: PublishOutcome,
    /// The message, if it is mandatory and may yet have to be returned.
    returnable: Option<Bytes>,
}

impl Confirms {
    pub(super) fn next_number(&self) -> u64 {
        self.published + 1
    }

    /// How many publishes await their queues.
    pub(super) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Gives the next number to a publish that went to `copies` queues. A mandatory message is `returnable`.
    pub(super) fn published(&mut self, copies: usize, returnable: Option<Bytes>) {
        self.published += 1;
        if copies == 0 {
            self.decided.push((self.published, PublishOutcome::Safe));
        } else {
            self.pending.insert(self.published, Pending { copies, fate: PublishOutcome::QueueGone, returnable });
        }
    }

    /// Notes what has become of one copy of a publish.
    pub(super) fn answered(&mut self, number: u64, fate: PublishOutcome) {
        let Entry::Occupied(mut entry) = self.pending.entry(number) else { unreachable!("each copy is answered once") };
        let pending = entry.get_mut();
        pending.copies -= 1;
        pending.fate = pending.fate.and(fate);
        if pending.fate != PublishOutcome::QueueGone {
            pending.returnable = None;
        }
        if pending.copies == 0 {
            let Pending { fate, returnable, .. } = entry.remove();
            self.returns.extend(returnable);
            // Like an unroutable message, one without a queue is acknowledged.
            self.decided.push((number, if fate == PublishOutcome::Refused { fate } else { PublishOutcome::Safe }));
        }
    }

    /// The messages to return before the next [`Self::announce`].
    pub(super) fn take_returns(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.returns)
    }

    /// Calls `send` with a number, its fate, and whether that covers all before it. Those ahead of a publish that is
    /// still pending go one by one, so that a slow queue holds up no other's confirms.
    ///
    /// No call covers a number that an earlier one has announced out of turn: some clients would let it overrule that.
    ///
    /// Returns how many publishes it has called safe.
    pub(super) fn announce(&mut self, mut send: impl FnMut(u64, PublishOutcome, bool)) -> u64 {
        self.decided.sort_unstable_by_key(|&(number, _)| number);
        let oldest_pending = self.pending.first_key_value().map_or(u64::MAX, |(&number, _)| number);
        let joins =
            |a: &(u64, PublishOutcome), b: &(u64, PublishOutcome)| a.0 + 1 == b.0 && a.1 == b.1 && b.0 < oldest_pending;
        for run in self.decided.chunk_by(joins) {
            let (last, fate) = run[run.len() - 1];
            send(last, fate, run.len() > 1);
        }
        self.decided.drain(..).filter(|&(_, fate)| fate == PublishOutcome::Safe).count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::PublishOutcome::{QueueGone, Refused, Safe};
    use super::*;

    fn after_publishing(copies: &[usize]) -> Confirms {
        let mut confirms = Confirms::default();
        for &copies in copies {
            confirms.published(copies, None);
        }
        confirms
    }

    fn sent_after(confirms: &mut Confirms, safe: &[u64], refused: &[u64]) -> String {
        for (numbers, fate) in [(refused, Refused), (safe, Safe)] {
            for &number in numbers {
                confirms.answered(number, fate);
            }
        }
        let mut sent = Vec::new();
        confirms.announce(|number, fate, multiple| {
            sent.push(format!(
                "{} {}{number}",
                if fate == Safe { "ack" } else { "nack" },
                if multiple { "..=" } else { "" }
            ));
        });
        sent.join(", ")
    }

    #[test]
    fn a_batch_is_confirmed_by_one_ack() {
        let mut confirms = after_publishing(&[1, 0, 1, 1]);
        assert_eq!(sent_after(&mut confirms, &[3, 1], &[]), "ack ..=3");
        assert_eq!(sent_after(&mut confirms, &[4], &[]), "ack 4");
        assert_eq!(sent_after(&mut confirms, &[], &[]), "");
    }

    #[test]
    fn a_confirm_waits_for_every_copy_and_one_refusal_makes_it_a_nack() {
        let mut confirms = after_publishing(&[3, 2]);
        assert_eq!(sent_after(&mut confirms, &[1, 1], &[2]), "");
        assert_eq!(sent_after(&mut confirms, &[1, 2], &[]), "ack 1, nack 2");
    }

    #[test]
    fn a_slow_publish_is_neither_covered_by_later_ones_nor_holds_them_up() {
        let mut confirms = after_publishing(&[1, 1, 1, 1]);
        assert_eq!(sent_after(&mut confirms, &[1, 3, 4], &[]), "ack 1, ack 3, ack 4");
        assert_eq!(sent_after(&mut confirms, &[2], &[]), "ack 2");
    }

    #[test]
    fn a_mandatory_message_is_returned_only_if_all_of_its_queues_have_gone() {
        let cases = [
            ([QueueGone, QueueGone], 1, "ack 1"),
            ([QueueGone, Safe], 0, "ack 1"),
            ([Safe, QueueGone], 0, "ack 1"),
            ([Refused, QueueGone], 0, "nack 1"),
        ];
        for (fates, returns, sent) in cases {
            let mut confirms = Confirms::default();
            confirms.published(fates.len(), Some(Bytes::from_static(b"message")));
            for fate in fates {
                confirms.answered(1, fate);
            }
            assert_eq!(confirms.take_returns().len(), returns, "{fates:?}");
            assert_eq!(sent_after(&mut confirms, &[], &[]), sent, "{fates:?}");
        }
    }

    #[test]
    fn an_ack_never_spans_a_nack() {
        let mut confirms = after_publishing(&[1; 7]);
        assert_eq!(sent_after(&mut confirms, &[], &[2]), "nack 2");
        assert_eq!(sent_after(&mut confirms, &[1, 3, 4, 7], &[5, 6]), "ack 1, ack ..=4, nack ..=6, ack 7");
    }
}
