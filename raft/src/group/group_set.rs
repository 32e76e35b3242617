//! A set of groups that several tasks share.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::GroupId;

/// It holds each group once, so the number of groups bounds its size.
#[derive(Default)]
pub(crate) struct GroupSet(Mutex<BTreeSet<GroupId>>);

impl GroupSet {
    pub(crate) fn insert(&self, group: GroupId) {
        self.0.lock().insert(group);
    }

    /// Returns whether the group was in the set.
    pub(crate) fn remove(&self, group: GroupId) -> bool {
        self.0.lock().remove(&group)
    }

    /// Empties the set, and returns what it held.
    pub(crate) fn take(&self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.0.lock())
    }
}
