//! The model's flags, and its consumers that end before all of their deliveries have reached the client.

use super::{Location, Model};
use crate::queue::RetryAfter;

impl Model {
    pub(super) fn name(&self, id: usize) -> String {
        format!("m{id}{}", self.marks(id))
    }

    fn marks(&self, id: usize) -> String {
        match self.messages[id].returns {
            0 if self.messages[id].is_overtaken => "*".to_owned(),
            returns => "'".repeat(returns as usize),
        }
    }

    pub(super) fn deliver(&mut self, id: usize, consumer: usize) {
        self.last_delivery += 1;
        self.messages[id].place = Location::UnackedDelivery { delivery: self.last_delivery, consumer };
        if self.marks(id).is_empty() {
            self.unflagged.push((self.last_delivery, consumer));
        }
        self.deliveries.push(format!("d{} c{consumer} {}", self.last_delivery, self.name(id)));
    }

    /// Returns its line in a script, if there is such a consumer.
    pub(super) fn close(&mut self, nth: usize, unseen: usize) -> Option<String> {
        if nth >= self.consumers.len() {
            return None;
        }
        let taker = self.consumers.remove(nth).id;
        let held = self.held(Some(taker));
        let (seen, unseen) = held.split_at(held.len().saturating_sub(unseen));
        for &(_, id) in seen {
            self.requeue_seen(id, RetryAfter::Failure);
        }
        for &(delivery, id) in unseen {
            self.messages[id].is_overtaken |=
                self.unflagged.iter().any(|&(later, other)| later > delivery && other != taker);
            self.make_ready(id);
        }
        Some(format!("close c{taker} after d{}", seen.last().map_or(0, |&(delivery, _)| delivery)))
    }
}
