//! The bodies that a checkpoint still needs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::block::ROW_BYTES;
use super::validate::NUMBER_MAX;

/// Runs are cut at this size, which bounds the error of [`LiveBodies::bytes_in`]. The value is part of the data format.
const RUN_BYTES_MAX: u32 = 64 * 1024;

/// A set of body ids with their sizes. Neighbours are stored as runs, so a backlog in order costs almost nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveBodies {
    runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    first: u64,
    count: u32,
    bytes: u32,
}

impl Run {
    fn end(self) -> u64 {
        self.first + u64::from(self.count)
    }
}

/// Collects (id, size) pairs, whose ids must rise.
impl FromIterator<(u64, u32)> for LiveBodies {
    fn from_iter<I: IntoIterator<Item = (u64, u32)>>(bodies: I) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (id, size) in bodies {
            let bytes = size + super::to_u32(ROW_BYTES);
            match runs.last_mut() {
                Some(run) if run.end() == id && run.bytes + bytes <= RUN_BYTES_MAX => {
                    run.count += 1;
                    run.bytes += bytes;
                }
                last => {
                    assert!(last.is_none_or(|run| run.end() <= id), "live bodies must rise");
                    runs.push(Run { first: id, count: 1, bytes });
                }
            }
        }
        runs.shrink_to_fit();
        Self { runs }
    }
}

impl LiveBodies {
    /// Whether the runs are such as collecting could have made.
    pub(super) fn is_valid(&self) -> bool {
        let is_a_run = |&Run { first, count, bytes }: &Run| {
            let most = if bytes > RUN_BYTES_MAX { 1 } else { bytes as usize / ROW_BYTES };
            first <= NUMBER_MAX && (1..=most).contains(&(count as usize))
        };
        self.runs.iter().all(is_a_run) && self.runs.is_sorted_by(|a, b| a.end() <= b.first)
    }

    pub(crate) fn any_in(&self, ids: &Range<u64>) -> bool {
        self.overlapping(ids).next().is_some()
    }

    /// About how many bytes the live bodies among `ids` take on disk.
    pub(crate) fn bytes_in(&self, ids: &Range<u64>) -> u64 {
        let share = |run: Run| run.end().min(ids.end) - run.first.max(ids.start);
        self.overlapping(ids).map(|run| u64::from(run.bytes) * share(run) / u64::from(run.count)).sum()
    }

    /// The live ids among `ids`, in rising order.
    pub(crate) fn ids_in(&self, ids: &Range<u64>) -> impl Iterator<Item = u64> {
        self.overlapping(ids).flat_map(|run| run.first.max(ids.start)..run.end().min(ids.end))
    }

    /// The live ids from `first` on, in rising order, in batches of about `bytes_max` that one block can hold.
    pub(crate) fn batches(&self, first: u64, bytes_max: u64) -> impl Iterator<Item = Vec<u64>> {
        let mut runs = self.runs[self.runs.partition_point(|run| run.end() <= first)..].iter().peekable();
        std::iter::from_fn(move || {
            let mut ids = Vec::new();
            let mut bytes = 0;
            let reach = runs.peek()?.first + u64::from(u32::MAX);
            while let Some(run) = runs.next_if(|run| bytes < bytes_max && run.end() < reach) {
                ids.extend(run.first.max(first)..run.end());
                bytes += u64::from(run.bytes);
            }
            Some(ids)
        })
    }

    fn overlapping(&self, ids: &Range<u64>) -> impl Iterator<Item = Run> {
        let start = self.runs.partition_point(|run| run.end() <= ids.start);
        self.runs[start..].iter().copied().take_while(|run| !ids.is_empty() && run.first < ids.end)
    }
}
