//! Starts campaigns until every loaded group has a leader, so that all replicas are brought up to date.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::campaign;
use crate::group::leadership::leader_state_of;
use crate::group::{GroupContext, Urgency};
use crate::{GroupId, LoadKind, View};

/// How often the groups that have no leader are checked again.
const RECHECK_PAUSE: Duration = Duration::from_millis(100);
/// Whoever has loaded a replica gets this long to say that it is waiting, which makes the election urgent.
const HEAD_START: Duration = Duration::from_millis(10);

pub(crate) async fn run_scheduler(context: Arc<GroupContext>) {
    let mut view = context.peers.view();
    view.mark_changed();
    let mut leaderless = BTreeSet::new();
    loop {
        let wake_up = async {
            if leaderless.is_empty() {
                context.election_checks.marked().await;
            } else {
                sleep(RECHECK_PAUSE).await;
            }
        };
        let has_view_changed = tokio::select! {
            biased;
            _ = view.changed() => true,
            () = wake_up => false,
        };
        leaderless.extend(context.election_checks.take());
        if has_view_changed {
            context.resumable.take();
            leaderless.extend(context.replicas.read().keys());
        } else {
            sleep(HEAD_START).await;
        }
        leaderless = start_campaigns(&context, leaderless, view.clone()).await;
    }
}

/// Returns the groups that have no leader. A change of the view ends the round early, so that the root group never
/// waits behind idle groups.
async fn start_campaigns(
    context: &GroupContext,
    groups: BTreeSet<GroupId>,
    mut view: watch::Receiver<View>,
) -> BTreeSet<GroupId> {
    let mut leaderless = BTreeSet::new();
    for replica in groups.into_iter().filter_map(|group| context.replica(group)) {
        let Some(campaign_at) = replica.election.campaign_at(leader_state_of(&replica)) else { continue };
        leaderless.insert(replica.slot.group);
        if replica.slot.group == GroupId::ROOT {
            campaign::start(&replica, Urgency::Urgent, None);
        } else if campaign_at <= Instant::now() && !replica.election.is_campaigning() {
            let permit = tokio::select! {
                biased;
                permit = context.loads.acquire(LoadKind::IdleElection) => permit,
                _ = view.changed() => break,
            };
            campaign::start(&replica, Urgency::Idle, Some(permit));
        }
    }
    leaderless
}
