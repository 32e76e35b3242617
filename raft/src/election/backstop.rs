//! Checks a replica's belief in its leader, whenever somebody else has cause to doubt it.
//!
//! Idle groups send nothing, so a replica that missed some news could believe for ever in a leader whose node runs but
//! no longer leads, and refuse every candidate. So could that leader itself. The check goes by what the other nodes
//! answer and not by a time-out, so a slow link starts no election.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::sleep;
use warren_proto::peer::Poll;

use super::{handover, leads, remind};
use crate::group::types::Vote;
use crate::group::{Replica, poll};
use crate::{NodeId, ReplicaId};

/// Between two checks by one replica.
const CHECK_PAUSE: Duration = Duration::from_millis(500);

/// Checks in the background, unless a check is running or has just ended.
pub(crate) fn check_leader(replica: &Arc<Replica>) {
    let status = *replica.seat.status.borrow();
    let (Some(vote), Some(leader)) = (status.vote, status.leader()) else { return };
    if replica.election.is_checking.swap(true, Ordering::Relaxed) {
        return;
    }
    let replica = replica.clone();
    replica.seat.core.clone().tasks.spawn(async move {
        if leader == replica.id {
            check_own_leadership(&replica, vote).await;
        } else {
            check_other(&replica, vote, leader).await;
        }
        sleep(CHECK_PAUSE).await;
        replica.election.is_checking.store(false, Ordering::Relaxed);
    });
}

/// Serves a node that has asked for the group's leader, and so does not lead itself.
pub(crate) async fn attend_to(replica: &Arc<Replica>, asker: NodeId) {
    if leads(replica) {
        let followers = replica.followers().into_iter().map(|(follower, _)| follower);
        remind(replica, followers.filter(|follower| follower.node == asker).collect()).await;
    }
    check_leader(replica);
}

async fn check_other(replica: &Replica, vote: Vote, leader: ReplicaId) {
    let seat = &replica.seat;
    // The leader can be an earlier incarnation on this very node.
    let mut has_stopped = leader.node == replica.id.node;
    let mut answers = std::pin::pin!(poll::ask(seat, &[leader.node], Poll { needs_leader: true }));
    if let Some((_, theirs)) = answers.next().await {
        has_stopped = !theirs.leads || theirs.vote != Some(vote);
    }
    if has_stopped {
        seat.status.send_modify(|status| status.resigned |= status.vote == Some(vote));
        seat.mark_unsettled();
    }
}

async fn check_own_leadership(replica: &Replica, vote: Vote) {
    let seat = &replica.seat;
    let mut answers = std::pin::pin!(poll::ask(seat, &seat.core.peers.members(), Poll { needs_leader: false }));
    while let Some((_, theirs)) = answers.next().await {
        if let Some((other, later)) = theirs.replica.zip(theirs.vote)
            && later.leader_id > vote.leader_id
        {
            if seat.status.borrow().vote == Some(vote) {
                handover::step_down(replica, vote, other).await;
            }
            return;
        }
    }
}
