//! Checks whether a replica's leader still leads, whenever a candidate or a session has cause to doubt it.
//!
//! Idle groups send nothing. So a replica that has missed an election could believe for ever in a leader whose node
//! runs but no longer leads, and refuse every candidate. So could that leader itself. The check goes by what the other
//! nodes answer and not by a time-out, so a slow link starts no election.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::sleep;
use warren_proto::peer::LogQuery;

use super::{leads, send_heartbeat, transfer};
use crate::group::types::Vote;
use crate::group::{Replica, log_query};
use crate::{NodeId, ReplicaId};

/// The least time between two checks by one replica.
const CHECK_PAUSE: Duration = Duration::from_millis(500);

/// Checks in the background, unless a check is running or has just ended.
pub(crate) fn check_leader(replica: &Arc<Replica>) {
    let status = *replica.slot.status.borrow();
    let (Some(vote), Some(leader)) = (status.vote, status.leader()) else { return };
    if replica.is_checking_leader.swap(true, Ordering::Relaxed) {
        return;
    }
    let replica = replica.clone();
    replica.slot.context.clone().tasks.spawn(async move {
        if leader == replica.id {
            check_own_leadership(&replica, vote).await;
        } else {
            check_other(&replica, vote, leader).await;
        }
        sleep(CHECK_PAUSE).await;
        replica.is_checking_leader.store(false, Ordering::Relaxed);
    });
}

/// Serves a node that waits for the group's leader: sends it a heartbeat if this replica leads, and checks the leader.
pub(crate) async fn answer_leader_query(replica: &Arc<Replica>, pending: NodeId) {
    if leads(replica) {
        let followers = replica.followers().into_iter().map(|(follower, _)| follower);
        send_heartbeat(replica, followers.filter(|follower| follower.node == pending).collect()).await;
    }
    check_leader(replica);
}

async fn check_other(replica: &Replica, vote: Vote, leader: ReplicaId) {
    let slot = &replica.slot;
    // The leader can be an earlier incarnation on this very node.
    let mut has_stopped = leader.node == replica.id.node;
    let mut answers = std::pin::pin!(log_query::ask(slot, &[leader.node], LogQuery { needs_leader: true }));
    if let Some((_, theirs)) = answers.next().await {
        has_stopped = !theirs.leads || theirs.vote != Some(vote);
    }
    if has_stopped {
        slot.status.send_modify(|status| {
            if status.vote == Some(vote) {
                status.resigned = true;
            }
        });
        slot.schedule_election_check();
    }
}

async fn check_own_leadership(replica: &Replica, vote: Vote) {
    let slot = &replica.slot;
    let mut answers =
        std::pin::pin!(log_query::ask(slot, &slot.context.peers.members(), LogQuery { needs_leader: false }));
    while let Some((_, theirs)) = answers.next().await {
        if let Some((other, later)) = theirs.replica.zip(theirs.vote)
            && later.leader_id > vote.leader_id
        {
            if slot.status.borrow().vote == Some(vote) {
                transfer::step_down(replica, vote, other).await;
            }
            return;
        }
    }
}
