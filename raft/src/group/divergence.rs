//! Detects that a group has gone on without entries that are committed here.
//!
//! Raft rules that out, unless disks are restored from older copies while no node runs that could tell. Say two of
//! three nodes are restored and serve clients, and the third joins them later with a newer copy. The running majority
//! has confirmed messages since, so its history must win, which the rule for [terms](super::types::Term) ensures. The
//! third replica has to start afresh.

use super::Replica;
use super::types::{LogId, Vote};
use crate::GroupId;
use crate::log::GroupIndex;

/// How a replica's committed entries relate to a leader's log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ancestry {
    /// The leader has all of the replica's committed entries.
    Shared,
    Diverged,
    Unknown,
}

/// Whether the two entries cannot be in one log. Along a log, leaderships only rise, and an index has one entry.
fn contradicts(theirs: LogId, committed: LogId) -> bool {
    let is_too_early = theirs.index <= committed.index && theirs.leader_id > committed.leader_id;
    let is_too_late = theirs.index >= committed.index && theirs.leader_id < committed.leader_id;
    is_too_early || is_too_late
}

/// `theirs` are entries of the leader's log. `Shared` is certain only if they include the start of each later
/// leadership.
fn ancestry(theirs: impl Iterator<Item = LogId>, committed: LogId) -> Ancestry {
    let mut found = Ancestry::Unknown;
    for id in theirs {
        if contradicts(id, committed) {
            return Ancestry::Diverged;
        }
        if id.leader_id == committed.leader_id {
            found = Ancestry::Shared;
        }
    }
    found
}

impl Replica {
    /// Whether the log here ends before a checkpoint's last entry, but with an entry of a later leader. Such an entry
    /// was never committed, yet openraft expects every snapshot to outrank the log that it replaces.
    pub(super) fn outranks(&self, checkpoint: LogId) -> bool {
        let last = self.slot.context.log.inspect(self.slot.group, GroupIndex::last_entry).flatten().map(LogId::from);
        last.is_some_and(|last| last.index < checkpoint.index && last > checkpoint)
    }

    /// Compares this replica with entries that a leader has sent, and has the replica rebuilt if the two have diverged.
    pub(super) fn compare_with_leader(&self, vote: Vote, theirs: impl Iterator<Item = LogId>) -> Ancestry {
        let slot = &self.slot;
        // A leader that has been replaced need not have what was committed after it.
        let last_committed = |stored: &GroupIndex| {
            let is_deposed = stored.vote.is_some_and(|ours| Vote::from(ours).leader_id > vote.leader_id);
            if is_deposed { None } else { stored.committed.into_iter().chain(stored.purged).map(LogId::from).max() }
        };
        let Some(committed) = slot.context.log.inspect(slot.group, last_committed).flatten() else {
            return Ancestry::Shared;
        };
        let found = ancestry(theirs, committed);
        if found == Ancestry::Diverged {
            if slot.group == GroupId::ROOT {
                slot.context.restores.halt_as_diverged();
            } else if self.is_open() {
                tracing::error!(
                    "group {} has continued from an older state than its replica here, as after a restore; this replica \
                     will be rebuilt from the others",
                    slot.group
                );
                slot.mark_for_rebuild(true);
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::record::EntryId;

    #[test]
    fn a_later_leadership_that_starts_within_the_committed_entries_has_diverged() {
        let id = |&(term, index): &(u64, u64)| LogId::from(EntryId { term, index, ..EntryId::default() });
        let cases: [(&[(u64, u64)], _); 6] = [
            (&[(5, 10), (9, 21)], Ancestry::Shared),
            (&[(5, 30)], Ancestry::Shared),
            (&[(5, 10), (9, 20)], Ancestry::Diverged),
            (&[(3, 20), (9, 40)], Ancestry::Diverged),
            (&[(3, 19), (9, 40)], Ancestry::Unknown),
            (&[(9, 40)], Ancestry::Unknown),
        ];
        for (theirs, expected) in cases {
            assert_eq!(ancestry(theirs.iter().map(id), id(&(5, 20))), expected, "{theirs:?}");
        }
    }
}
