//! Publisher confirms: as few `basic.ack`s and `basic.nack`s as say what the broker has decided.

use super::Channel;
use crate::broker::{ConfirmBatch, PublishId, PublishOutcome};
use crate::frontend::amqp091::context::ChannelContext;

/// One `basic.ack` or `basic.nack`.
struct Confirm {
    number: u64,
    is_nack: bool,
    /// Whether it also covers all earlier publishes that have had no confirm.
    multiple: bool,
}

impl Channel {
    pub(super) fn send_confirms(&self, context: &mut ChannelContext, batch: &ConfirmBatch) {
        for Confirm { number, is_nack, multiple } in confirms(batch) {
            if is_nack {
                context.out.nack(self.number, number, multiple);
            } else {
                context.out.ack(self.number, number, multiple);
            }
        }
    }
}

/// A run of consecutive publishes gets one confirm. Those behind a publish that is still unconfirmed go one by one, so
/// that a slow queue holds up no other's confirms. An unroutable message gets an acknowledgement of its own,
/// because some clients pair each return with the confirm that follows it.
///
/// A run also ends at a publish that an earlier batch has confirmed out of turn.
fn confirms(batch: &ConfirmBatch) -> impl Iterator<Item = Confirm> {
    let lowest_unconfirmed = batch.lowest_unconfirmed.unwrap_or(PublishId(u64::MAX));
    let runs = batch.outcomes.chunk_by(move |&(id, outcome), &(next_id, next_outcome)| {
        let is_alike = outcome == next_outcome && outcome != PublishOutcome::Unroutable;
        is_alike && id.0 + 1 == next_id.0 && next_id < lowest_unconfirmed
    });
    runs.map(move |run| {
        let (last, outcome) = run[run.len() - 1];
        Confirm { number: last.0, is_nack: outcome == PublishOutcome::Refused, multiple: run.len() > 1 }
    })
}

#[cfg(test)]
mod tests {
    use super::PublishOutcome::{Refused, Routed, Unroutable};
    use super::*;

    fn sent(outcomes: &[(u64, PublishOutcome)], lowest_unconfirmed: Option<u64>) -> String {
        let outcomes = outcomes.iter().map(|&(number, outcome)| (PublishId(number), outcome)).collect();
        let batch = ConfirmBatch { outcomes, lowest_unconfirmed: lowest_unconfirmed.map(PublishId) };
        let show = |Confirm { number, is_nack, multiple }| {
            format!("{} {}{number}", if is_nack { "nack" } else { "ack" }, if multiple { "..=" } else { "" })
        };
        confirms(&batch).map(show).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn a_run_is_confirmed_by_one_ack() {
        assert_eq!(sent(&[(1, Routed), (2, Routed), (3, Routed)], Some(4)), "ack ..=3");
        assert_eq!(sent(&[(4, Routed)], None), "ack 4");
    }

    #[test]
    fn each_unroutable_publish_has_its_own_ack() {
        let outcomes = [(1, Routed), (2, Unroutable), (3, Unroutable), (4, Routed), (5, Routed)];
        assert_eq!(sent(&outcomes, None), "ack 1, ack 2, ack 3, ack ..=5");
    }

    #[test]
    fn a_slow_publish_is_neither_covered_by_later_ones_nor_holds_them_up() {
        assert_eq!(sent(&[(1, Routed), (3, Routed), (4, Routed)], Some(2)), "ack 1, ack 3, ack 4");
    }

    #[test]
    fn an_ack_never_spans_a_nack() {
        let outcomes = [(1, Routed), (3, Routed), (4, Routed), (5, Refused), (6, Refused), (7, Routed)];
        assert_eq!(sent(&outcomes, None), "ack 1, ack ..=4, nack ..=6, ack 7");
    }
}
