//! Sees to it that every loaded group has a leader in the end, so that all replicas are brought up to date.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::campaign::{self, Turn};
use super::standing_of;
use crate::shared::Core;
use crate::{GroupId, LoadKind, View};

/// Between two looks at the groups that have no leader.
const SWEEP_PAUSE: Duration = Duration::from_millis(100);
/// Whoever has had a replica loaded gets this long to say that it is waiting, which makes the election urgent.
const HEAD_START: Duration = Duration::from_millis(10);

/// The groups that may have lost their leader since the sweep last looked. Only a change of the view concerns all.
#[derive(Default)]
pub(crate) struct Unsettled {
    groups: Mutex<BTreeSet<GroupId>>,
    news: Notify,
}

impl Unsettled {
    pub(crate) fn mark(&self, group: GroupId) {
        self.groups.lock().insert(group);
        self.news.notify_one();
    }

    fn take(&self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.groups.lock())
    }
}

pub(crate) async fn sweep(core: Arc<Core>) {
    let mut view = core.peers.view();
    view.mark_changed();
    let mut orphans = BTreeSet::new();
    loop {
        let news = async {
            if orphans.is_empty() {
                core.unsettled.news.notified().await;
            } else {
                sleep(SWEEP_PAUSE).await;
            }
        };
        let has_view_changed = tokio::select! {
            biased;
            _ = view.changed() => true,
            () = news => false,
        };
        orphans.extend(core.unsettled.take());
        if has_view_changed {
            core.resumable.clear();
            orphans.extend(core.replicas.read().keys());
        } else {
            sleep(HEAD_START).await;
        }
        orphans = start_campaigns(&core, orphans, view.clone()).await;
    }
}

/// Returns the groups that have no leader. It breaks off when the view changes, so that the root group never waits.
async fn start_campaigns(core: &Core, groups: BTreeSet<GroupId>, mut view: watch::Receiver<View>) -> BTreeSet<GroupId> {
    let mut orphans = BTreeSet::new();
    for replica in groups.into_iter().filter_map(|group| core.replica(group)) {
        let Some(turn_at) = replica.election.turn_at(standing_of(&replica)) else { continue };
        orphans.insert(replica.seat.group);
        if replica.seat.group == GroupId::ROOT {
            campaign::start(&replica, Turn::Urgent, None);
        } else if turn_at <= Instant::now() && !replica.election.is_campaigning() {
            tokio::select! {
                biased;
                permit = core.loads.acquire(LoadKind::IdleElection) => campaign::start(&replica, Turn::Idle, Some(permit)),
                _ = view.changed() => break,
            }
        }
    }
    orphans
}
