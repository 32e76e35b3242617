//! Operators' actions on chosen messages: move, replay, delete and cancel a delay. Each operation lists its messages,
//! so its size bounds its work.

use super::message::Deadline;
use super::{Listed, Message, Queue, Reason};
use crate::{MessageId, QueueId, Timestamp};

impl Queue {
    /// Puts those of `ids` that are ready in the outbox for `target`, and returns their ids.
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

    /// Drops those of `ids` that are ready, and returns their ids.
    pub(super) fn delete_messages(&mut self, ids: &[MessageId]) -> Vec<MessageId> {
        let found = self.find_ready(ids);
        for Listed { message, .. } in &found {
            self.ready.remove(message);
            self.release_dedup_key(message.stored.id);
        }
        found.iter().map(|it| it.message.stored.id).collect()
    }

    /// Drops those of the messages that are still delayed until the given time, and returns their ids.
    pub(super) fn revoke(&mut self, waits: Vec<(Timestamp, MessageId)>) -> Vec<MessageId> {
        let mut found = Vec::new();
        for (due, id) in waits {
            if self.delayed.remove(Deadline::at(due), id).is_some() {
                self.release_dedup_key(id);
                found.push(id);
            }
        }
        found
    }

    /// Takes back the items for a deleted target. A moved message returns to its original position. It counts as seen,
    /// because the target may have delivered it before it was deleted.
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
