//! Answers candidates. With no timers to go by, the failure detector decides whether the old leader still counts.

use std::sync::Arc;

use openraft::errors::RaftError;
use openraft::raft::{VoteRequest, VoteResponse};

use super::{campaign, check_leader, lease, working_leader};
use crate::group::Replica;
use crate::group::types::Types;

/// A real vote follows a pre-vote that a majority granted, so it is not questioned again.
pub(crate) async fn vote(replica: &Replica, candidacy: VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    if !replica.seat.may_vote_for(candidacy.last_log_id) {
        return None;
    }
    lease::release(replica).await;
    replica.survive(replica.raft.vote(candidacy).await.map_err(RaftError::unwrap_fatal))
}

/// Refuses while the leader works, so that a node that alone cannot hear it disturbs nobody.
pub(crate) async fn pre_vote(replica: &Arc<Replica>, candidacy: VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    let candidate = candidacy.vote.leader_id;
    // A leader that asks for a new term has stopped leading. It may have restarted faster than we could miss it.
    replica.seat.status.send_if_modified(|status| {
        let newer = status.vote.is_some_and(|vote| vote.leader_id.term < candidate.term);
        let resigns = newer && status.leader() == Some(candidate.node_id);
        status.resigned |= resigns;
        resigns
    });
    if let Some(leader) = working_leader(replica) {
        // A reminder breaks off the candidate's pre-vote, so a leader that should be replaced would never be.
        let voters: Vec<_> = replica.voters().iter().map(|voter| voter.node).collect();
        if leader == replica.id.node && replica.seat.core.peers.look(|view| view.may_lead(leader, &voters)) {
            super::remind(replica, vec![candidate.node_id]).await;
        }
        check_leader(replica);
        return None;
    }
    replica.seat.mark_unsettled();
    if !replica.seat.may_vote_for(candidacy.last_log_id) {
        return None;
    }
    lease::release(replica).await;
    let their_last = candidacy.last_log_id;
    let ballot = replica.survive(replica.raft.pre_vote(candidacy).await.map_err(RaftError::unwrap_fatal))?;
    if ballot.last_log_id > their_last {
        campaign::start(replica, campaign::Turn::Now, None);
    }
    Some(ballot)
}
