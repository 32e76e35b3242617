//! What a data directory remembers of its own past and of the other nodes', to tell when one was restored from an older
//! copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{GroupId, NodeId};

/// How many boots are remembered. A watermark from an earlier boot is taken on trust.
const BOOTS_MAX: usize = 1024;
/// Stands for the last frame of a boot that is still running, or whose end is not known.
const OPEN: u64 = u64::MAX;
/// 2025-01-01, in seconds since the Unix epoch. Boot numbers count from it, since they must fit in 32 bits.
const BOOT_EPOCH: Duration = Duration::from_hours(482_136);

/// How far a node's log has been written. On a disk that keeps what it has synced, the watermark only rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Watermark {
    pub(crate) boot: u64,
    /// The sequence number of the last frame that its log has synced.
    pub(crate) frame: u64,
}

/// The contents of the `history` files. The serde form is a data format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    /// The recent boots of this directory, each with the last frame that the directory holds of it.
    boots: BTreeMap<u64, u64>,
    /// The highest boot number that this node is known to have used, on this directory or on a later state of it.
    highest_boot: u64,
    /// The highest watermark that each other member has shown.
    pub(super) peers: BTreeMap<NodeId, Watermark>,
    pub(super) unverified: Unverified,
    /// The cluster has gone on without entries of the root group that are committed here.
    pub(super) has_diverged: bool,
    /// Rises whenever a member finds that it was restored, to at least the boot number that the clock gives.
    pub(super) last_restore: u32,
}

/// The groups in which this node may have voted or acknowledged entries that its disk does not show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Unverified {
    /// The node does not know yet which groups it is in. It has verified the listed ones.
    AllBut(BTreeSet<GroupId>),
    Only(BTreeSet<GroupId>),
}

impl Default for Unverified {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl Unverified {
    pub(super) fn contains(&self, group: GroupId) -> bool {
        match self {
            Self::AllBut(verified) => !verified.contains(&group),
            Self::Only(unverified) => unverified.contains(&group),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Only(unverified) if unverified.is_empty())
    }

    pub(super) fn remove(&mut self, group: GroupId) {
        match self {
            Self::AllBut(verified) => verified.insert(group),
            Self::Only(unverified) => unverified.remove(&group),
        };
    }

    /// Leaves out every group but these.
    pub(super) fn limit_to(&mut self, groups: impl Iterator<Item = GroupId>) {
        *self = Self::Only(groups.filter(|&group| self.contains(group)).collect());
    }
}

impl History {
    /// Records that the log holds the frames of the last boot up to `last.frame`.
    pub(super) fn end_boot(&mut self, last: Watermark) {
        let frame = self.boots.entry(last.boot).or_insert(OPEN);
        *frame = last.frame.min(*frame);
    }

    /// Numbers a new boot. The number is at least the time in seconds, so that it is above those of the boots that a
    /// restore has made this directory forget.
    pub(super) fn begin_boot(&mut self, last_boot: u64, now: SystemTime) -> u64 {
        let boot = u64::from(boot_by_clock(now)).max(last_boot.max(self.highest_boot) + 1);
        self.highest_boot = boot;
        self.boots.insert(boot, OPEN);
        while self.boots.len() > BOOTS_MAX {
            self.boots.pop_first();
        }
        boot
    }

    /// Whether this directory, which now stands at `current`, holds all that it held when a peer saw it at `seen`.
    pub(super) fn includes(&self, seen: Watermark, current: Watermark) -> bool {
        if seen.boot == current.boot {
            return seen.frame <= current.frame;
        }
        match self.boots.get(&seen.boot) {
            Some(&last_frame) => seen.frame <= last_frame,
            None => self.boots.first_key_value().is_none_or(|(&first, _)| seen.boot < first),
        }
    }

    /// Records that the directory was restored, and has lost the boot `lost_boot`. Verifying every group makes up for
    /// all losses so far, so no watermark from before the next boot counts as another restore.
    pub(super) fn record_restore(&mut self, lost_boot: u64, now: SystemTime) {
        self.boots.clear();
        self.highest_boot = self.highest_boot.max(lost_boot);
        self.unverified = Unverified::AllBut(BTreeSet::new());
        self.last_restore = boot_by_clock(now).max(self.last_restore.saturating_add(1));
    }

    /// Whether no boot has begun since [`Self::record_restore`].
    pub(super) fn is_just_restored(&self) -> bool {
        self.boots.is_empty() && self.highest_boot > 0
    }
}

/// The seconds since [`BOOT_EPOCH`], or 0 if the clock is so far off that later boot numbers could overflow.
fn boot_by_clock(now: SystemTime) -> u32 {
    let seconds = now.duration_since(SystemTime::UNIX_EPOCH + BOOT_EPOCH).unwrap_or_default().as_secs();
    i32::try_from(seconds).map_or(0, i32::unsigned_abs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + BOOT_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn a_watermark_that_the_directory_never_reached_shows_a_restore() {
        let mut history = History::default();
        assert_eq!(history.begin_boot(0, at(100)), 100);
        history.end_boot(Watermark { boot: 100, frame: 50 });
        assert_eq!(history.begin_boot(100, at(300)), 300);
        let cases = [
            ("before all that it remembers", 99, 900, true),
            ("the end of the last boot", 100, 50, true),
            ("a lost last write", 100, 51, false),
            ("a boot that came after the copy", 200, 0, false),
            ("this boot", 300, 60, true),
            ("a virtual machine resumed from a snapshot", 300, 61, false),
            ("a forgotten boot whose clock was ahead", 400, 0, false),
        ];
        for (case, boot, frame, is_included) in cases {
            let current = Watermark { boot: 300, frame: 60 };
            assert_eq!(history.includes(Watermark { boot, frame }, current), is_included, "{case}");
        }
    }

    #[test]
    fn one_restore_is_found_once() {
        let mut history = History::default();
        history.begin_boot(0, at(100));
        history.record_restore(400, at(101));
        let boot = history.begin_boot(100, at(101));
        assert_eq!(boot, 401);
        for seen in [100, 200, 400] {
            assert!(history.includes(Watermark { boot: seen, frame: 99 }, Watermark { boot, frame: 0 }));
        }
    }

    #[test]
    fn boots_of_a_release_without_a_history_are_no_restore() {
        let mut history = History::default();
        history.begin_boot(0, at(100));
        history.end_boot(Watermark { boot: 102, frame: 70 });
        let boot = history.begin_boot(102, at(200));
        assert!(history.includes(Watermark { boot: 100, frame: 50 }, Watermark { boot, frame: 70 }));
    }

    #[test]
    fn boot_numbers_rise_and_fit_in_32_bits_whatever_the_clock_says() {
        for now in [SystemTime::UNIX_EPOCH, at(5), at(1 << 40)] {
            assert_eq!(History::default().begin_boot(7, now), 8);
        }
    }
}
