//! Roughly when each message was enqueued, for the age of a queue's oldest message.
//!
//! Ids rise with time, so a few marks, each an id with its time, are enough to date any number of messages.

use serde::{Deserialize, Serialize};

use crate::{MessageId, Timestamp};

/// Messages that are enqueued within this long of a mark share the mark.
const RESOLUTION_MS: u64 = 1000;
/// Old marks are merged while the error stays below their age divided by this.
const PRECISION: u64 = 32;

/// The marks, oldest first. A year of traffic leaves fewer than a thousand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EnqueueTimes(Vec<(MessageId, Timestamp)>);

impl EnqueueTimes {
    /// Records a message whose id is higher than any before.
    pub(super) fn record(&mut self, id: MessageId, now: Timestamp) {
        if self.0.last().is_none_or(|(_, at)| now.0 - at.0 >= RESOLUTION_MS) {
            self.0.push((id, now));
            self.merge_old_marks(now);
        }
    }

    fn merge_old_marks(&mut self, now: Timestamp) {
        let mut kept = 1;
        for at in 1..self.0.len() {
            let start = self.0[kept - 1].1;
            if self.0.get(at + 1).is_none_or(|(_, end)| end.0 - start.0 > (now.0 - end.0) / PRECISION) {
                self.0[kept] = self.0[at];
                kept += 1;
            }
        }
        self.0.truncate(kept);
    }

    /// Forgets all marks. Call it when the queue is empty.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// When a message was enqueued. The answer is never late, and is early by at most a second or 3% of the message's
    /// age.
    pub(super) fn of(&self, id: MessageId) -> Option<Timestamp> {
        self.0[..self.0.partition_point(|&(first, _)| first <= id)].last().map(|&(_, at)| at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_marks_date_a_day_of_messages_closely() {
        let mut enqueue_times = EnqueueTimes::default();
        let last = 120_000;
        let time = |id| id * 720;
        (0..=last).for_each(|id| enqueue_times.record(MessageId(id), Timestamp(time(id))));
        assert!(enqueue_times.0.len() < 500, "{}", enqueue_times.0.len());
        for id in 0..=last {
            let early_by = time(id) - enqueue_times.of(MessageId(id)).unwrap().0;
            assert!(early_by <= RESOLUTION_MS.max(time(last - id) / PRECISION), "{id} by {early_by}");
        }
    }
}
