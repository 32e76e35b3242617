//! Decides how long an append waits, so that it can share a request and a sync with later ones.
//!
//! - An append that only moves the commit index waits for one with entries, since only the leader needs to apply at
//!   once.
//! - In a group of three, the leader and its [quickest follower](QuickestFollower) are a majority. The other follower
//!   gets small entries in batches. It gets them sooner if their commit is late, and becomes the quickest by answering
//!   first.
//! - Appends with new entries pass on the commit index only now and then, so that followers apply entries in batches.

use std::time::Duration;

use openraft::raft::AppendEntriesRequest;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::types::{LogId, Types};
use crate::ReplicaId;

const COMMIT_HOLD: Duration = Duration::from_millis(500);
/// A commit is late once it has taken twice as long as usual, within these bounds.
const LATE_MIN: Duration = Duration::from_millis(2);
const LATE_MAX: Duration = Duration::from_millis(100);
/// Entries wait for this many times as long as it takes for a commit to be late.
const BATCH_FACTOR: u32 = 10;
/// Well under the time for which the cluster's status waits for a replica to catch up.
const BATCH_WAIT_MAX: Duration = Duration::from_millis(100);
/// How long an append with new entries repeats an earlier commit index.
const COMMIT_PERIOD: Duration = Duration::from_millis(20);
/// A batch with this much is sent at once.
const BATCH_ENTRIES_MAX: usize = 64;
const BATCH_BYTES_MAX: usize = 64 << 10;

pub(super) type Append = AppendEntriesRequest<Types>;

/// The follower that was the first to acknowledge the latest entry that any has acknowledged.
#[derive(Default)]
pub(super) struct QuickestFollower(Mutex<Quickest>);

#[derive(Default)]
struct Quickest {
    follower: Option<ReplicaId>,
    acknowledged: Option<LogId>,
    suspensions: usize,
}

/// While it lasts, no follower counts as the quickest, so all get their entries at once.
pub(super) struct Suspension<'a>(&'a QuickestFollower);

impl QuickestFollower {
    pub(super) fn on_acknowledged(&self, follower: ReplicaId, last: Option<LogId>) {
        let mut quickest = self.0.lock();
        if last > quickest.acknowledged {
            quickest.follower = Some(follower);
            quickest.acknowledged = last;
        }
    }

    pub(super) fn on_failed(&self, follower: ReplicaId) {
        self.0.lock().follower.take_if(|quickest| *quickest == follower);
    }

    pub(super) fn suspend(&self) -> Suspension<'_> {
        self.0.lock().suspensions += 1;
        Suspension(self)
    }

    pub(super) fn is_other_than(&self, follower: ReplicaId) -> bool {
        let quickest = self.0.lock();
        quickest.suspensions == 0 && quickest.follower.is_some_and(|it| it != follower)
    }

    /// The last entry that any follower has acknowledged.
    pub(super) fn acknowledged(&self) -> Option<LogId> {
        self.0.lock().acknowledged
    }
}

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        self.0.0.lock().suspensions -= 1;
    }
}

/// The appends for one follower that have yet to be sent, merged into one.
#[derive(Default)]
pub(super) struct HeldAppend {
    held: Option<Held>,
    /// A moving average of how long entries were held here until they were committed without this follower.
    usual_commit_time: Duration,
    /// The latest commit index that was passed on, and when that was.
    last_commit: Option<(Option<LogId>, Instant)>,
}

struct Held {
    append: Append,
    bytes: usize,
    /// When the first entry came, or the append if it has none.
    since: Instant,
    /// While an entry is not committed: since when the commit index has stood still.
    uncommitted_since: Option<Instant>,
}

impl HeldAppend {
    /// Adds the next append, whose entries have this many `bytes`.
    pub(super) fn push(&mut self, append: Append, bytes: usize, now: Instant) {
        let Some(held) = &mut self.held else {
            let uncommitted_since = has_uncommitted(&append).then_some(now);
            self.held = Some(Held { append, bytes, since: now, uncommitted_since });
            return;
        };
        if append.leader_commit > held.append.leader_commit
            && let Some(since) = held.uncommitted_since.take()
        {
            self.usual_commit_time = (self.usual_commit_time * 3 + (now - since)) / 4;
        }
        held.bytes += bytes;
        if held.append.entries.is_empty() {
            held.since = if append.entries.is_empty() { held.since } else { now };
            held.append = append;
        } else {
            held.append.entries.extend(append.entries);
            held.append.leader_commit = append.leader_commit;
        }
        if has_uncommitted(&held.append) {
            held.uncommitted_since.get_or_insert(now);
        }
    }

    pub(super) fn has_entries(&self) -> bool {
        self.held.as_ref().is_some_and(|held| !held.append.entries.is_empty())
    }

    /// When the append is to be sent. `None` if there is none.
    pub(super) fn due_at(&self) -> Option<Instant> {
        let held = self.held.as_ref()?;
        if held.append.entries.is_empty() {
            return Some(held.since + COMMIT_HOLD);
        }
        if held.append.entries.len() >= BATCH_ENTRIES_MAX || held.bytes >= BATCH_BYTES_MAX {
            return Some(held.since);
        }
        let late = (self.usual_commit_time * 2).clamp(LATE_MIN, LATE_MAX);
        let batch_due_at = held.since + BATCH_WAIT_MAX.min(late * BATCH_FACTOR);
        Some(held.uncommitted_since.map_or(batch_due_at, |since| batch_due_at.min(since + late)))
    }

    /// Called when the append is due. `acknowledged` is the last entry that any follower has acknowledged.
    ///
    /// If the other follower is what a commit waits for, the next commit gets more time. Otherwise a group whose
    /// commits always take longer than [`LATE_MIN`] would never learn that. If it waits for the leader's own disk, this
    /// follower can stand in for that, so the next gets less.
    pub(super) fn learn_from_wait(&mut self, acknowledged: Option<LogId>, now: Instant) {
        let Some(Held { append, uncommitted_since: Some(since), .. }) = &self.held else { return };
        let waits_for_leader = acknowledged > append.leader_commit;
        self.usual_commit_time = if waits_for_leader {
            self.usual_commit_time / 2
        } else {
            self.usual_commit_time.max(now - *since).min(LATE_MAX)
        };
    }

    /// The append as it is to be sent. Unless `may_keep_commit`, it has the latest commit index.
    pub(super) fn take(&mut self, may_keep_commit: bool, now: Instant) -> Option<Append> {
        let mut held = self.held.take()?;
        match self.last_commit {
            // Another append follows when these entries are committed, so the follower hears of that in the end.
            Some((commit, at)) if may_keep_commit && has_uncommitted(&held.append) && now - at < COMMIT_PERIOD => {
                held.append.leader_commit = commit;
            }
            _ => self.last_commit = Some((held.append.leader_commit, now)),
        }
        Some(held.append)
    }
}

fn has_uncommitted(append: &Append) -> bool {
    append.entries.last().is_some_and(|last| Some(last.log_id) > append.leader_commit)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use openraft::EntryPayload;

    use super::super::types::{Entry, NOBODY, Vote};
    use super::*;
    use crate::NodeId;

    const MS: Duration = Duration::from_millis(1);

    fn id(index: u64) -> LogId {
        LogId::new(NOBODY, index)
    }

    fn append(indexes: Range<u64>, committed: u64) -> Append {
        Append {
            vote: Vote { leader_id: NOBODY, committed: true },
            prev_log_id: Some(id(indexes.start - 1)),
            entries: indexes.map(|index| Entry { log_id: id(index), payload: EntryPayload::Blank }).collect(),
            leader_commit: Some(id(committed)),
        }
    }

    /// The index before the entries, their number, and the commit index.
    fn summary(append: &Append) -> (u64, usize, u64) {
        (append.prev_log_id.unwrap().index, append.entries.len(), append.leader_commit.unwrap().index)
    }

    #[test]
    fn entries_wait_for_a_batch_only_while_they_are_committed_in_time() {
        let mut held = HeldAppend::default();
        let start = Instant::now();
        held.push(append(1..2, 0), 100, start);
        assert_eq!(held.due_at(), Some(start + LATE_MIN));
        held.push(append(2..2, 1), 0, start + MS);
        assert_eq!(held.due_at(), Some(start + LATE_MIN * BATCH_FACTOR));
        held.push(append(2..4, 1), 200, start + 5 * MS);
        assert_eq!(held.due_at(), Some(start + 5 * MS + LATE_MIN));
        assert_eq!(summary(&held.take(true, start + 7 * MS).unwrap()), (0, 3, 1));
        assert_eq!(held.due_at(), None);
    }

    #[test]
    fn a_large_batch_is_due_at_once_and_a_commit_index_alone_waits_long() {
        let mut held = HeldAppend::default();
        let start = Instant::now();
        held.push(append(5..5, 4), 0, start);
        assert_eq!(held.due_at(), Some(start + COMMIT_HOLD));
        held.push(append(5..6, 4), BATCH_BYTES_MAX, start + MS);
        assert_eq!(held.due_at(), Some(start + MS));
    }

    #[test]
    fn a_group_learns_to_wait_for_slow_followers_but_not_for_a_slow_leader() {
        let waits_ms = |acknowledged: fn(u64) -> u64| {
            let mut held = HeldAppend::default();
            let mut now = Instant::now();
            let mut waits = Vec::new();
            for index in 1..9 {
                held.push(append(index..index + 1, index - 1), 100, now);
                let due_at = held.due_at().unwrap();
                waits.push((due_at - now).as_millis());
                now = due_at;
                held.learn_from_wait(Some(id(acknowledged(index))), now);
                held.take(true, now);
            }
            waits
        };
        assert_eq!(waits_ms(|index| index - 1), [2, 4, 8, 16, 32, 64, 100, 100]);
        assert_eq!(waits_ms(|index| index), [2; 8]);
    }

    #[test]
    fn the_commit_index_moves_in_steps_and_always_arrives_in_the_end() {
        let mut held = HeldAppend::default();
        let start = Instant::now();
        let mut send = |append, after| {
            held.push(append, 0, start + after);
            summary(&held.take(true, start + after).unwrap()).2
        };
        assert_eq!(send(append(2..3, 1), Duration::ZERO), 1);
        assert_eq!(send(append(3..4, 2), MS), 1);
        assert_eq!(send(append(4..5, 3), COMMIT_PERIOD), 3);
        assert_eq!(send(append(5..5, 4), COMMIT_PERIOD + MS), 4);
    }

    #[test]
    fn the_quickest_follower_is_the_first_to_acknowledge_and_none_after_it_fails() {
        let [one, two] = [1, 2].map(|node| ReplicaId::from(NodeId(node)));
        let quickest = QuickestFollower::default();
        quickest.on_acknowledged(one, Some(id(1)));
        quickest.on_acknowledged(two, Some(id(1)));
        assert!(quickest.is_other_than(two) && !quickest.is_other_than(one));
        quickest.on_acknowledged(two, Some(id(2)));
        assert!(quickest.is_other_than(one));
        let suspension = quickest.suspend();
        assert!(!quickest.is_other_than(one));
        drop(suspension);
        assert!(quickest.is_other_than(one));
        quickest.on_failed(two);
        assert!(!quickest.is_other_than(one));
    }
}
