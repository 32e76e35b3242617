//! Elections without Raft's timers.
//!
//! An idle group sends nothing. One failure detector per node says who is down, and this module turns that into
//! elections: first for groups that clients wait for, and a few at a time for the rest.

mod backstop;
mod campaign;
mod gate;
mod handover;
mod lease;
mod resume;
mod standing;
mod sweep;

use std::sync::Arc;

pub(crate) use self::backstop::{attend_to, check_leader};
pub(crate) use self::campaign::Election;
use self::campaign::Turn;
pub(crate) use self::gate::{pre_vote, vote};
pub(crate) use self::handover::{hand_over, pass_on, yield_to_the_better_connected};
pub(crate) use self::lease::LEASE_MS;
pub(crate) use self::resume::Resumable;
use self::standing::Standing;
pub(crate) use self::sweep::{Unsettled, sweep};
use crate::group::Replica;
use crate::shared::Core;
use crate::{Member, NodeId, ReplicaId, View};

/// The leader, if it is this replica or one that answers.
pub(crate) fn working_leader(replica: &Replica) -> Option<NodeId> {
    if let Standing::Led(leader) = standing_of(replica) { Some(leader) } else { None }
}

fn standing_of(replica: &Replica) -> Standing {
    let (core, status) = (&replica.seat.core, *replica.seat.status.borrow());
    if let Some(leader) = status.leader().filter(|leader| core.peers.look(|view| view.is_fit(leader.node))) {
        return Standing::Led(leader.node);
    }
    // One that has lost its vote by a change that is not committed may have the only log that can win.
    let voters = Some(replica.voters()).filter(|latest| latest.contains(&replica.id));
    let voters = voters.unwrap_or_else(|| replica.seat.applied_voters());
    match core.peers.look(|view| standing::standing(replica.seat.group, &status, replica.id, &voters, view)) {
        Standing::Orphaned { .. } if core.leaving.is_cancelled() || !replica.seat.may_campaign() => Standing::Helpless,
        standing => standing,
    }
}

pub(crate) fn request_leader(replica: &Arc<Replica>) {
    if matches!(standing_of(replica), Standing::Orphaned { .. }) {
        campaign::start(replica, Turn::Urgent, None);
    }
}

/// When a link comes back, each leader here catches that peer up. If it has been deposed meanwhile, it learns so.
/// A peer that was out of disk counts as returning after any news, since it may now have room or be needed.
pub(crate) async fn greet_returning_peers(core: Arc<Core>) {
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
                remind(replica, followers.filter(|follower| has_returned(follower.node)).collect()).await;
            }
        }
        before = now;
    }
}

/// Tells followers who leads, and resumes replication to them.
async fn remind(replica: &Replica, followers: Vec<ReplicaId>) {
    if !followers.is_empty() {
        replica.resume(followers).await;
        replica.survive(replica.raft.trigger().heartbeat().await);
    }
}

/// Whether the replica believes that it leads.
pub(crate) fn leads(replica: &Replica) -> bool {
    replica.seat.status.borrow().leader() == Some(replica.id)
}
