//! Answers candidates. With no timers to go by, the failure detector decides whether the old leader still counts.

use std::sync::Arc;

use openraft::errors::RaftError;
use openraft::raft::{VoteRequest, VoteResponse};

use super::{campaign, lease};
use crate::group::leadership::{check_leader, send_heartbeat, working_leader};
use crate::group::types::Types;
use crate::group::{Replica, Urgency};

/// Answers a vote request. A majority has granted its pre-vote, so the old leader is not considered again.
pub(crate) async fn vote(replica: &Replica, vote_request: VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    if !replica.slot.may_vote_for(vote_request.last_log_id) {
        return None;
    }
    lease::release(replica).await;
    replica.stop_if_fatal(replica.raft.vote(vote_request).await.map_err(RaftError::unwrap_fatal))
}

/// Answers a pre-vote. It is refused while the leader works, so that one node that is cut off disturbs nobody.
pub(crate) async fn pre_vote(replica: &Arc<Replica>, vote_request: VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    let candidate = vote_request.vote.leader_id;
    // A leader that asks for a new term has stopped leading. It may have restarted before its silence was noticed.
    replica.slot.status.send_if_modified(|status| {
        let newer = status.vote.is_some_and(|vote| vote.leader_id.term < candidate.term);
        let has_resigned = newer && status.leader() == Some(candidate.node_id);
        status.resigned |= has_resigned;
        has_resigned
    });
    if let Some(leader) = working_leader(replica) {
        // A heartbeat ends the candidate's pre-vote. So a leader that should be replaced sends none.
        let voters: Vec<_> = replica.voters().iter().map(|voter| voter.node).collect();
        if leader == replica.id.node && replica.slot.context.peers.with_view(|view| view.may_lead(leader, &voters)) {
            send_heartbeat(replica, vec![candidate.node_id]).await;
        }
        check_leader(replica);
        return None;
    }
    replica.slot.schedule_election_check();
    if !replica.slot.may_vote_for(vote_request.last_log_id) {
        return None;
    }
    lease::release(replica).await;
    let their_last = vote_request.last_log_id;
    let vote_reply =
        replica.stop_if_fatal(replica.raft.pre_vote(vote_request).await.map_err(RaftError::unwrap_fatal))?;
    if vote_reply.last_log_id > their_last {
        campaign::start(replica, Urgency::Now, None);
    }
    Some(vote_reply)
}
