//! One replica's attempts to be elected.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::{lease, resume};
use crate::group::leadership::{LeaderState, leader_state_of};
use crate::group::{CampaignState, ElectionState, Replica, Urgency};
use crate::{GroupId, LoadKind, LoadPermit};

/// How long each node waits for the one before it in the succession: when clients wait, and when none do.
const STAGGER_URGENT: Duration = Duration::from_millis(300);
const STAGGER_IDLE: Duration = Duration::from_millis(1500);
/// How long a real vote gets to finish. The time grows with each failed vote, so that slow disks can still elect.
const VOTE_TIMEOUT: Duration = Duration::from_millis(300);
const VOTE_TIMEOUT_MAX: Duration = Duration::from_secs(10);
/// Refused pre-votes are repeated at doubling intervals, since the other nodes may not yet have noticed that the leader
/// is down.
const RETRY_MIN: Duration = Duration::from_millis(4);
const RETRY_MAX: Duration = Duration::from_millis(512);
/// No request is repeated while its answer is on its way, unless the answer takes this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

impl ElectionState {
    /// When this replica's turn to campaign comes, or `None` if it should not campaign at all.
    pub(super) fn campaign_at(&self, leader_state: LeaderState) -> Option<Instant> {
        let mut state = self.state.lock();
        let LeaderState::Leaderless { rank } = leader_state else {
            *state = CampaignState { campaigning: state.campaigning, ..CampaignState::default() };
            return None;
        };
        let stagger = match state.urgency {
            Urgency::Idle => STAGGER_IDLE,
            Urgency::Urgent => STAGGER_URGENT,
            Urgency::Now => Duration::ZERO,
        };
        Some(*state.leaderless_since.get_or_insert_with(Instant::now) + stagger * rank)
    }

    pub(super) fn is_campaigning(&self) -> bool {
        self.state.lock().campaigning
    }

    /// Until when a vote that was cast at `voted_at` is left to finish. Nodes of a later rank wait longer.
    fn undisturbed_until(&self, voted_at: Instant, rank: u32) -> Instant {
        let vote_timeout = VOTE_TIMEOUT.saturating_mul(self.state.lock().votes_lost.max(1)).min(VOTE_TIMEOUT_MAX);
        voted_at + vote_timeout * (rank + 1)
    }
}

/// Starts a campaign in the background, unless one is running. Without a `permit`, the campaign gets one when its turn
/// has come.
pub(super) fn start(replica: &Arc<Replica>, urgency: Urgency, permit: Option<LoadPermit>) {
    let mut state = replica.election.state.lock();
    if urgency > state.urgency {
        state.urgency = urgency;
        replica.election.urgency_raised.notify_waiters();
    }
    if !state.campaigning {
        state.campaigning = true;
        let replica = replica.clone();
        replica.slot.context.clone().tasks.spawn(async move {
            run(&replica, permit).await;
            replica.election.state.lock().campaigning = false;
            replica.slot.schedule_election_check();
        });
    }
}

/// Ends when the group has a leader, when this replica cannot win, or after about a second of trying. The scheduler
/// starts another campaign if need be.
async fn run(replica: &Replica, mut permit: Option<LoadPermit>) {
    let election = &replica.election;
    let mut status = replica.slot.status.subscribe();
    let mut view = replica.slot.context.peers.view();
    let mut retry = RETRY_MIN;
    let mut retry_at = Instant::now();
    let mut counted_vote = None;
    let mut awaited_vote = None;
    while retry <= RETRY_MAX {
        let urgency_raised = election.urgency_raised.notified();
        let leader_state = leader_state_of(replica);
        let Some(campaign_at) = election.campaign_at(leader_state) else { return };
        let LeaderState::Leaderless { rank } = leader_state else { return };
        let latest = *status.borrow_and_update();
        let voting_since = latest.voted_at.filter(|_| latest.vote.is_some_and(|vote| !vote.committed));
        let due =
            campaign_at.max(retry_at).max(voting_since.map_or(campaign_at, |at| election.undisturbed_until(at, rank)));
        if due > Instant::now() {
            tokio::select! {
                () = sleep_until(due) => {}
                () = urgency_raised => {}
                _ = status.changed() => {}
                _ = view.changed() => {}
            }
            continue;
        }
        if permit.is_none() && replica.slot.group != GroupId::ROOT {
            permit = Some(replica.slot.context.loads.acquire(LoadKind::UrgentElection).await);
            continue;
        }
        if voting_since.is_some() && awaited_vote != voting_since {
            // The vote may only be slow, and a new one would be no faster.
            awaited_vote = voting_since;
            await_answers(replica).await;
            continue;
        }
        if voting_since.is_some() && counted_vote != voting_since {
            counted_vote = voting_since;
            election.state.lock().votes_lost += 1;
        }
        if retry == RETRY_MIN {
            replica.slot.context.elections.fetch_add(1, Ordering::Relaxed);
        }
        // Only an urgent campaign skips the pre-vote. A replica that nobody waits for may have been loaded by the first
        // append of another leader.
        let resumes = resume::take_permit_to_resume(replica) && election.state.lock().urgency == Urgency::Urgent;
        lease::release(replica).await;
        let with_pre_vote = !resumes;
        if replica.stop_if_fatal(replica.raft.trigger().elect(with_pre_vote).await).is_none() {
            return;
        }
        // A learner may have become a voter by a change that this replica lacks. If this replica used to lead, nothing
        // else tells that voter that it has stopped, and the voter would refuse every candidate.
        replica.send_pre_vote_to_learners();
        retry_at = Instant::now() + retry;
        retry *= 2;
        let refused = async {
            sleep_until(retry_at).await;
            await_answers(replica).await;
        };
        tokio::select! {
            biased;
            _ = status.wait_for(|status| status.leader().is_some() && status.vote != latest.vote) => {}
            () = refused => {}
            _ = view.changed() => {}
        }
    }
}

/// Waits until every voter that was asked has answered or failed, and openraft has processed the answers.
async fn await_answers(replica: &Replica) {
    // On a busy node, openraft may not even have sent the requests yet.
    replica.stop_if_fatal(replica.raft.with_raft_state(|_| ()).await);
    let _ = timeout(ANSWER_TIMEOUT, replica.slot.vote_requests.wait()).await;
    replica.stop_if_fatal(replica.raft.with_raft_state(|_| ()).await);
}
