//! Elections without Raft's timers.
//!
//! An idle group sends nothing. One failure detector per node says who is down, and this module turns that into
//! elections: first for groups that clients wait for, and a few at a time for the rest.

mod campaign;
mod leader_check;
mod leader_state;
mod lease;
mod resume;
mod scheduler;
mod transfer;
mod voting;

use std::sync::Arc;

pub(crate) use self::campaign::ElectionState;
use self::campaign::Urgency;
pub(crate) use self::leader_check::{answer_leader_query, check_leader};
use self::leader_state::LeaderState;
pub(crate) use self::lease::LEASE_MS;
pub(crate) use self::resume::Resumable;
pub(crate) use self::scheduler::{ElectionChecks, run_scheduler};
pub(crate) use self::transfer::{prefer_better_connected, transfer_all_leaderships, transfer_leadership};
pub(crate) use self::voting::{pre_vote, vote};
use crate::group::Replica;
use crate::shared::Core;
use crate::{Member, NodeId, ReplicaId, View};

/// The leader, if it is this replica or one that answers.
pub(crate) fn working_leader(replica: &Replica) -> Option<NodeId> {
    if let LeaderState::Led(leader) = leader_state_of(replica) { Some(leader) } else { None }
}

fn leader_state_of(replica: &Replica) -> LeaderState {
    let (core, status) = (&replica.slot.core, *replica.slot.status.borrow());
    if let Some(leader) = status.leader().filter(|leader| core.peers.with_view(|view| view.is_fit(leader.node))) {
        return LeaderState::Led(leader.node);
    }
    // One that has lost its vote by a change that is not committed may have the only log that can win.
    let voters = Some(replica.voters()).filter(|latest| latest.contains(&replica.id));
    let voters = voters.unwrap_or_else(|| replica.slot.applied_voters());
    match core
        .peers
        .with_view(|view| leader_state::leader_state(replica.slot.group, &status, replica.id, &voters, view))
    {
        LeaderState::Leaderless { .. } if core.leaving.is_cancelled() || !replica.slot.may_campaign() => {
            LeaderState::CannotWin
        }
        leader_state => leader_state,
    }
}

pub(crate) fn request_leader(replica: &Arc<Replica>) {
    if matches!(leader_state_of(replica), LeaderState::Leaderless { .. }) {
        campaign::start(replica, Urgency::Urgent, None);
    }
}

/// When a link comes back, each leader here catches that peer up. If it has been deposed meanwhile, it learns so.
/// A peer that was out of disk counts as returning after any news, since it may now have room or be needed.
pub(crate) async fn catch_up_returning_peers(core: Arc<Core>) {
    let mut view = core.peers.view();
    let mut before = view.borrow_and_update().clone();
    while view.changed().await.is_ok() {
        let now = view.borrow_and_update().clone();
        let links = |view: &View, node| view.member(node).filter(|it| it.up).map(|it| it.links);
        let was_full = |node| before.member(node).is_some_and(Member::is_out_of_disk);
        let has_returned =
            |node| links(&now, node).is_some_and(|count| Some(count) != links(&before, node) || was_full(node));
        if now.members().any(|(node, _)| has_returned(node)) {
            for replica in core.all_replicas().iter().filter(|replica| leads(replica)) {
                let followers = replica.followers().into_iter().map(|(follower, _)| follower);
                send_heartbeat(replica, followers.filter(|follower| has_returned(follower.node)).collect()).await;
            }
        }
        before = now;
    }
}

/// Tells followers who leads, and resumes replication to them.
async fn send_heartbeat(replica: &Replica, followers: Vec<ReplicaId>) {
    if !followers.is_empty() {
        replica.resume(followers).await;
        replica.stop_if_fatal(replica.raft.trigger().heartbeat().await);
    }
}

/// Whether the replica believes that it leads.
pub(crate) fn leads(replica: &Replica) -> bool {
    replica.slot.status.borrow().leader() == Some(replica.id)
}
