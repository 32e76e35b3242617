//! Transfers a leadership to another voter, the transferee.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use openraft::errors::RaftError;
use openraft::raft::VoteRequest;
use openraft::rt::WatchReceiver;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::leads;

use crate::group::types::{Term, Vote};
use crate::group::{GroupContext, LeaderStatus, Replica};
use crate::{NodeId, ReplicaId};

const TRANSFERS_MAX: usize = 64;
/// How long the transferee has to catch up, while writes go on.
const CATCH_UP_LIMIT: Duration = Duration::from_millis(500);
/// How long the transferee then has to take over, while writes wait.
const TAKE_OVER_LIMIT: Duration = Duration::from_secs(1);
const CONNECTIVITY_PAUSE: Duration = Duration::from_millis(500);

/// Transfers the leadership of every group that this node leads.
pub(crate) async fn transfer_all_leaderships(context: &GroupContext) {
    transfer_all_to(context, &context.peers.members()).await;
}

/// While some links are cut, moves each group to a replica that more nodes can reach, if it has one.
pub(crate) async fn prefer_better_connected(context: Arc<GroupContext>) {
    loop {
        sleep(CONNECTIVITY_PAUSE).await;
        let nodes = context.peers.better_connected();
        if !nodes.is_empty() {
            transfer_all_to(&context, &nodes).await;
        }
    }
}

async fn transfer_all_to(context: &GroupContext, nodes: &[NodeId]) {
    let led: Vec<_> = context.all_replicas().into_iter().filter(|replica| leads(replica)).collect();
    let transfer_one = async |replica: Arc<Replica>| {
        transfer_leadership(&replica, nodes).await;
    };
    futures_util::stream::iter(led).for_each_concurrent(TRANSFERS_MAX, transfer_one).await;
}

/// Transfers the leadership to the most up-to-date voter on one of `nodes`. Returns whether that voter leads now.
pub(crate) async fn transfer_leadership(replica: &Arc<Replica>, nodes: &[NodeId]) -> bool {
    let Some(transferee) = choose_transferee(replica, nodes) else { return false };
    // Once a transfer has begun, the leader refuses writes until its vote changes. So the transfer runs in a task of
    // its own, which no caller can cancel.
    let leader = replica.clone();
    let (done, outcome) = oneshot::channel();
    replica.slot.context.tasks.spawn(async move {
        let transferred = transfer(&leader, transferee).await;
        if let Err(error) = &transferred {
            tracing::debug!("cannot transfer the leadership of group {}: {error}", leader.slot.group);
        }
        let _ = done.send(transferred.is_ok());
    });
    outcome.await.unwrap_or(false)
}

fn choose_transferee(replica: &Replica, nodes: &[NodeId]) -> Option<ReplicaId> {
    let voters: Vec<_> = replica.voters().iter().map(|voter| voter.node).collect();
    let candidates = replica.slot.context.peers.with_view(|view| view.succession(replica.slot.group, &voters, None));
    let followers = replica.followers();
    let willing = candidates.into_iter().rev().filter(|node| nodes.contains(node));
    let transferees = willing.filter_map(|node| followers.iter().find(|(follower, _)| follower.node == node));
    transferees.max_by_key(|(_, matched)| matched).map(|&(transferee, _)| transferee)
}

#[derive(Debug, thiserror::Error)]
enum TransferError {
    #[error("this replica no longer leads")]
    NotLeader,
    #[error("the transferee is no voter")]
    NoVoter,
    #[error("the transferee has not caught up in time")]
    Lagging,
    #[error("the transferee has not taken over in time")]
    NotTakenOver,
}

async fn transfer(replica: &Replica, transferee: ReplicaId) -> Result<(), TransferError> {
    let mut status = replica.slot.status.subscribe();
    let _no_follower_lags = replica.slot.quickest_follower.suspend();
    let caught_up = async {
        let change_lock = replica.change_lock.lock().await;
        let last = replica.last_index();
        let mut metrics = replica.raft.data_metrics();
        while !replica.followers().iter().any(|&(follower, matched)| follower == transferee && matched >= last) {
            metrics.changed().await.or(Err(TransferError::NotLeader))?;
        }
        Ok(change_lock)
    };
    let _change_lock = timeout(CATCH_UP_LIMIT, caught_up).await.or(Err(TransferError::Lagging))??;
    let vote = status.borrow().vote.ok_or(TransferError::NotLeader)?;
    if !replica.voters().contains(&transferee) {
        return Err(TransferError::NoVoter);
    }
    if !leads(replica) {
        return Err(TransferError::NotLeader);
    }
    replica.stop_if_fatal(replica.raft.trigger().transfer_leader(transferee).await).ok_or(TransferError::NotLeader)?;

    let mut view = replica.slot.context.peers.view();
    let has_new_leader = |status: &LeaderStatus| status.vote != Some(vote) && status.leader().is_some();
    let ended = async {
        tokio::select! {
            _ = status.wait_for(has_new_leader) => {}
            _ = view.wait_for(|view| !view.is_up(transferee.node)) => {}
        }
    };
    let _ = timeout(TAKE_OVER_LIMIT, ended).await;
    let latest = *replica.slot.status.borrow();
    if latest.vote == Some(vote) {
        step_down(replica, vote, transferee).await;
    }
    if latest.leader() == Some(transferee) { Ok(()) } else { Err(TransferError::NotTakenOver) }
}

/// Ends this replica's leadership by voting for `transferee` in the next term. An ordinary election follows.
pub(super) async fn step_down(replica: &Replica, ours: Vote, transferee: ReplicaId) {
    let last = replica.slot.context.log.inspect(replica.slot.group, |stored| stored.last_entry().map(Into::into));
    let Some(last) = last else { return };
    let mut vote_request = VoteRequest::new(Vote::new(Term(ours.leader_id.term.0 + 1), transferee), last);
    vote_request.leadership_transfer_from = Some(ours);
    replica.stop_if_fatal(replica.raft.vote(vote_request).await.map_err(RaftError::unwrap_fatal));
}
