//! The state that groups keep for `election/`, which acts on it.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::GroupSet;
use crate::GroupId;

/// How soon a replica campaigns: after the long stagger, after the short one, or at once.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    #[default]
    Idle,
    Urgent,
    /// The replica has refused a candidate with a shorter log, so waiting for that candidate is useless.
    Now,
}

/// One replica's state between losing a leader and finding the next.
#[derive(Default)]
pub(crate) struct ElectionState {
    pub(crate) state: Mutex<CampaignState>,
    pub(crate) urgency_raised: Notify,
}

#[derive(Default)]
pub(crate) struct CampaignState {
    pub(crate) leaderless_since: Option<Instant>,
    pub(crate) urgency: Urgency,
    pub(crate) campaigning: bool,
    pub(crate) votes_lost: u32,
}

/// The groups that may have lost their leader since the election scheduler last looked.
#[derive(Default)]
pub(crate) struct ElectionChecks {
    groups: GroupSet,
    marked: Notify,
}

impl ElectionChecks {
    pub(crate) fn mark(&self, group: GroupId) {
        self.groups.insert(group);
        self.marked.notify_one();
    }

    /// Waits for a call of [`Self::mark`], or returns at once if there was one since the last wait.
    pub(crate) async fn marked(&self) {
        self.marked.notified().await;
    }

    pub(crate) fn take(&self) -> BTreeSet<GroupId> {
        self.groups.take()
    }
}
