//! Elections without Raft's timers.
//!
//! An idle group sends nothing. One failure detector per node says who is down, and this module turns that into
//! elections: at once for groups that clients wait for, and a few at a time for the rest.

mod backstop;
mod campaign;
mod gate;
mod handover;
mod lease;
mod standing;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

pub(crate) use self::backstop::{attend_to, check_leader};
pub(crate) use self::campaign::Election;
use self::campaign::Turn;
pub(crate) use self::gate::{pre_vote, vote};
pub(crate) use self::handover::{hand_over, pass_on, yield_to_the_better_connected};
pub(crate) use self::lease::LEASE_MS;
use self::standing::Standing;
use crate::group::Replica;
use crate::shared::Core;
use crate::{GroupId, Member, NodeId, ReplicaId, View};

/// How many idle groups hold an election at once. More would only make each slower, and time the others out.
const IDLE_CAMPAIGNS_MAX: usize = 32;
const SWEEP_PAUSE: Duration = Duration::from_millis(100);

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

pub(crate) fn seek_leader(replica: &Arc<Replica>) {
    if matches!(standing_of(replica), Standing::Orphaned { .. }) {
        campaign::start(replica, Turn::Urgent, None);
    }
}

/// Sees to it that every group has a leader in the end, so that all replicas are brought up to date.
pub(crate) async fn sweep(core: Arc<Core>) {
    let (slots, mut view) = (Arc::new(Semaphore::new(IDLE_CAMPAIGNS_MAX)), core.peers.view());
    loop {
        let mut orphans_remain = false;
        for replica in core.all_replicas() {
            let Some(turn_at) = replica.election.turn_at(standing_of(&replica)) else { continue };
            orphans_remain = true;
            if replica.seat.group == GroupId::ROOT {
                campaign::start(&replica, Turn::Urgent, None);
            } else if turn_at <= Instant::now() && !replica.election.is_campaigning() {
                campaign::start(&replica, Turn::Idle, slots.clone().acquire_owned().await.ok());
            }
        }
        let news = async {
            sleep(SWEEP_PAUSE).await;
            if !orphans_remain {
                core.unsettled.notified().await;
            }
        };
        tokio::select! {
            _ = view.changed() => {}
            () = news => {}
        }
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
