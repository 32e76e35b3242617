//! How many live bytes each segment holds.
//!
//! The totals are updated for one group at a time, so the reclaimer's work follows the groups that have changed, and
//! does not grow with the number of idle queues.

use std::collections::BTreeMap;

use super::GroupIndex;
use crate::GroupId;

#[derive(Default)]
pub(super) struct Usage {
    /// What each group added to `by_segment` when it was last measured, as (segment, live bytes).
    by_group: BTreeMap<GroupId, Box<[(u32, u64)]>>,
    /// Only the segments that some group needs.
    by_segment: BTreeMap<u32, SegmentUsage>,
    #[cfg(test)]
    pub(super) groups_measured: usize,
}

#[derive(Default)]
struct SegmentUsage {
    /// A group can need a segment in which it has no live bytes, so the bytes alone do not tell when it is dead.
    groups: usize,
    live_bytes: u64,
}

impl Usage {
    /// Replaces what is known of one group. `group` is `None` if the log no longer has it.
    pub(super) fn update(&mut self, id: GroupId, group: Option<&GroupIndex>) {
        #[cfg(test)]
        {
            self.groups_measured += 1;
        }
        for (segment, bytes) in self.by_group.remove(&id).unwrap_or_default() {
            let total = self.by_segment.get_mut(&segment).expect("the group was counted in it");
            total.groups -= 1;
            total.live_bytes -= bytes;
            if total.groups == 0 {
                self.by_segment.remove(&segment);
            }
        }
        let Some(group) = group else { return };
        let mut own = BTreeMap::<u32, u64>::new();
        for (segment, bytes) in group.usage() {
            *own.entry(segment).or_default() += bytes;
        }
        for (&segment, &bytes) in &own {
            let total = self.by_segment.entry(segment).or_default();
            total.groups += 1;
            total.live_bytes += bytes;
        }
        if !own.is_empty() {
            self.by_group.insert(id, own.into_iter().collect());
        }
    }

    /// About how many live bytes the segment holds, or `None` if no group needs it.
    pub(super) fn live_bytes(&self, segment: u32) -> Option<u64> {
        self.by_segment.get(&segment).map(|total| total.live_bytes)
    }
}
