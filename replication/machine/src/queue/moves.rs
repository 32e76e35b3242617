//! What an operator does to chosen messages. Each operation names its messages, so its work is bounded by its size.

use super::message::Deadline;
use super::{Listed, Message, Queue, Reason};
use crate::{MessageId, QueueId, Timestamp};

impl Queue {
    /// Sends those of the messages that are ready on their way to a target, and tells which they were.
    pub(super) fn move_messages(&mut self, ids: &[MessageId], target: QueueId, reason: Reason) -> Vec<MessageId> {
        let mut found = self.find_ready(ids);
        found.retain(|it| !it.message.has_expired(self.now));
        for Listed { message, .. } in &found {
            self.ready.remove(message);
            self.release_dedup_key(message.stored.id);
            self.totals.count_departure(reason);
            self.outbox.push_moved(*message, target, reason, self.time_of_day());
        }
        found.iter().map(|it| it.message.stored.id).collect()
    }

    /// Drops those of the messages that still wait for that time, and tells which they were.
    pub(super) fn revoke(&mut self, waits: Vec<(Timestamp, MessageId)>) -> Vec<MessageId> {
        let found = waits.into_iter().filter(|&(due, id)| self.delayed.remove(Deadline::at(due), id).is_some());
        let found: Vec<_> = found.map(|(_, id)| id).collect();
        for &id in &found {
            self.release_dedup_key(id);
        }
        found
    }

    /// Takes back the front of a lane whose target is gone. What was being moved returns to its place. It counts as
    /// seen, since the target may have delivered it in its last moments.
    pub(super) fn recall(&mut self, target: QueueId, through: u64) {
        for message in self.outbox.recall(target, through) {
            if !self.sealed {
                let returns =
                    if message.returns.count() == 0 { message.returns.incremented() } else { message.returns };
                self.make_ready(Message { returns, ..message });
            }
        }
        self.dispatch();
    }
}
