//! Who leads a group, and how a leadership ends.
//!
//! - `state` decides from the last vote and the failure detector whether the group has a working leader.
//! - `check` asks the other nodes when somebody doubts that answer.
//! - `transfer` passes a leadership to another voter.
//!
//! When a group has no leader, `election/` finds one.

mod check;
mod state;
mod transfer;

use std::sync::Arc;

pub(crate) use self::check::{answer_leader_query, check_leader};
pub(crate) use self::state::LeaderState;
pub(crate) use self::transfer::{prefer_better_connected, transfer_all_leaderships, transfer_leadership};
use super::{GroupContext, Replica};
use crate::{Member, NodeId, ReplicaId, View};

/// The leader's node, if the leader is this replica or is up and may lead.
pub(crate) fn working_leader(replica: &Replica) -> Option<NodeId> {
    if let LeaderState::Led(leader) = leader_state_of(replica) { Some(leader) } else { None }
}

pub(crate) fn leader_state_of(replica: &Replica) -> LeaderState {
    let context = &replica.slot.context;
    let status = *replica.slot.status.borrow();
    if let Some(leader) = status.leader().filter(|leader| context.peers.with_view(|view| view.is_fit(leader.node))) {
        return LeaderState::Led(leader.node);
    }
    // A replica that has lost its vote by an uncommitted change may have the only log that can win.
    let mut voters = replica.voters();
    if !voters.contains(&replica.id) {
        voters = replica.slot.applied_voters();
    }
    match context.peers.with_view(|view| state::leader_state(replica.slot.group, &status, replica.id, &voters, view)) {
        LeaderState::Leaderless { .. } if context.leaving.is_cancelled() || !replica.slot.may_campaign() => {
            LeaderState::CannotWin
        }
        leader_state => leader_state,
    }
}

/// When a link comes back, has each leader here resume replication to that peer. A leader that was deposed meanwhile
/// learns so from the reply.
///
/// A peer that was out of disk counts as returning after any change of the view, since it may now have room or be
/// needed.
pub(crate) async fn catch_up_returning_peers(context: Arc<GroupContext>) {
    let mut view = context.peers.view();
    let mut before = view.borrow_and_update().clone();
    while view.changed().await.is_ok() {
        let now = view.borrow_and_update().clone();
        let links = |view: &View, node| view.member(node).filter(|member| member.up).map(|member| member.links);
        let was_full = |node| before.member(node).is_some_and(Member::is_out_of_disk);
        let has_returned =
            |node| links(&now, node).is_some_and(|count| Some(count) != links(&before, node) || was_full(node));
        if now.members().any(|(node, _)| has_returned(node)) {
            for replica in context.all_replicas().iter().filter(|replica| leads(replica)) {
                let followers = replica.followers().into_iter().map(|(follower, _)| follower);
                send_heartbeat(replica, followers.filter(|follower| has_returned(follower.node)).collect()).await;
            }
        }
        before = now;
    }
}

/// Tells followers who leads, and resumes replication to them.
pub(crate) async fn send_heartbeat(replica: &Replica, followers: Vec<ReplicaId>) {
    if !followers.is_empty() {
        replica.resume(followers).await;
        replica.stop_if_fatal(replica.raft.trigger().heartbeat().await);
    }
}

/// Whether the replica believes that it leads.
pub(crate) fn leads(replica: &Replica) -> bool {
    replica.slot.status.borrow().leader() == Some(replica.id)
}
