//! The task that runs for a slot until its replica is ready and its group has the target members.
//!
//! In each round it replaces a damaged replica, verifies a restored one, asks to join the group, and, on the leader,
//! takes one step towards the target. It ends when there is nothing left to do, so an idle group has no such task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::Precondition;
use openraft::{ChangeMembers, EntryPayload};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout};

use super::members::{MemberPlanner, MemberStep};
use super::types::LogId;
use super::{Replica, ReplicaPhase, ReplicaSlot, leadership, rebuild, verify};
use crate::GroupId;
use crate::log::record::Members;

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// A change that takes longer may still be committed, and no other is begun until that is known.
const CHANGE_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn run(slot: Arc<ReplicaSlot>) {
    let mut lifecycle_lock = Some(slot.lifecycle_lock.lock().await);
    let mut status = slot.status.subscribe();
    let rounds = async {
        let mut pause = PAUSE_MIN;
        let mut mark = None;
        let mut missing_token = None;
        let began = Instant::now();
        while !slot.finish_reconfiguring(&mut lifecycle_lock) {
            if slot.is_missing_voter() {
                missing_token.get_or_insert_with(|| slot.context.health.missing_voters.token());
            }
            if slot.phase() == ReplicaPhase::NeedsRebuild {
                if rebuild::replace(&slot).await {
                    pause = PAUSE_MIN;
                }
                status.mark_unchanged();
            } else {
                if slot.context.restores.is_unverified(slot.group) {
                    verify::advance(&slot, began).await;
                }
                if let Some(replica) = slot.replica().filter(|replica| replica.is_open()) {
                    rebuild::ensure_membership(&replica).await;
                    step_towards_target(&replica, &mut mark).await;
                }
            }
            if !slot.is_missing_voter() {
                drop(missing_token.take());
            }
            let has_changed = timeout(pause, status.changed()).await.is_ok();
            pause = if has_changed { PAUSE_MIN } else { PAUSE_MAX.min(pause * 2) };
        }
    };
    slot.removed.run_until_cancelled(rounds).await;
}

/// On the leader, takes one step towards the target members. A step that fails is planned again in the next round.
///
/// A member has caught up if it holds all that the leader held a round ago. `mark` carries that index between rounds.
async fn step_towards_target(replica: &Arc<Replica>, mark: &mut Option<u64>) {
    let slot = &replica.slot;
    let peers = &slot.context.peers;
    let earlier = mark.take();
    let Ok(guard) = MemberChangeGuard::take(replica).await else { return };
    *mark = replica.last_index();
    let followers = replica.followers().into_iter().filter(|&(_, matched)| matched >= earlier.or(*mark));
    let current = followers.map(|(id, _)| id).filter(|id| peers.with_view(|view| view.is_up(id.node)));
    let target = slot.target();
    let current = current.chain([replica.id]).collect();
    let down = peers.with_view(|view| guard.members.all().filter(|member| !view.is_up(member.node)).collect());
    let keeps_all = slot.group == GroupId::ROOT;
    let planner = MemberPlanner { leader: replica.id, target: &target, current: &current, down: &down, keeps_all };
    match planner.next_step(&guard.members) {
        Some(MemberStep::Change(next)) => {
            if let Err(error) = guard.commit(next).await {
                tracing::debug!("cannot change the members of group {}: {error}", slot.group);
            }
        }
        Some(MemberStep::TransferLeadership) => {
            drop(guard);
            leadership::transfer_leadership(replica, &target.nodes).await;
        }
        None => {}
    }
}

/// Why a group's members were not changed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum MemberChangeError {
    #[error("this node does not lead the group")]
    NotLeader,
    #[error("the node is no member")]
    NoSuchMember,
    #[error("too few voters are up, before or after the change")]
    NoQuorum,
    #[error("the change was not committed in time, and may still be")]
    TimedOut,
    #[error("the change was refused: {0}")]
    Refused(String),
}

/// The lock that a leader holds while it changes its group's members.
pub(crate) struct MemberChangeGuard<'a> {
    replica: &'a Replica,
    /// The committed members, as of when the lock was taken.
    pub(crate) members: Members,
    since: Option<LogId>,
    _change_lock: MutexGuard<'a, ()>,
}

impl<'a> MemberChangeGuard<'a> {
    pub(crate) async fn take(replica: &'a Replica) -> Result<Self, MemberChangeError> {
        if !replica.is_established_leader() {
            return Err(MemberChangeError::NotLeader);
        }
        let change_lock =
            timeout(CHANGE_LIMIT, replica.change_lock.lock()).await.or(Err(MemberChangeError::TimedOut))?;
        if !replica.is_established_leader() {
            return Err(MemberChangeError::NotLeader);
        }
        let state = replica.slot.state.lock();
        Ok(Self { replica, members: state.members.clone(), since: state.members_since, _change_lock: change_lock })
    }

    /// Commits and applies one change. It fails if too few of the voters before or after the change are up, or if
    /// another change has come between. A change of the epoch must change nothing else.
    pub(crate) async fn commit(&self, next: Members) -> Result<(), MemberChangeError> {
        let raft = &self.replica.raft;
        let peers = &self.replica.slot.context.peers;
        let can_commit =
            |members: &Members| peers.with_view(|view| members.have_quorum(|voter| view.is_up(voter.node)));
        if !can_commit(&self.members) || !can_commit(&next) {
            return Err(MemberChangeError::NoQuorum);
        }
        let unchanged = [Precondition::LastMembershipLogId { last_membership_log_id: self.since }];
        let change = async {
            if next.epoch == self.members.epoch {
                return raft
                    .append_membership(next.into(), EntryPayload::Blank, unchanged)
                    .await
                    .map(drop)
                    .map_err(|error| error.to_string());
            }
            let stamped: BTreeMap<_, _> = next.all().map(|member| (member, next.epoch)).collect();
            raft.change_membership_if(ChangeMembers::SetNodes(stamped), false, unchanged)
                .await
                .map(drop)
                .map_err(|error| error.to_string())
        };
        timeout(CHANGE_LIMIT, change).await.or(Err(MemberChangeError::TimedOut))?.map_err(MemberChangeError::Refused)
    }

    /// Takes up the change that has just been committed, so that another can follow under the same lock.
    pub(crate) fn refresh(&mut self) {
        let state = self.replica.slot.state.lock();
        self.members = state.members.clone();
        self.since = state.members_since;
    }

    /// Makes sure that no later leader or change has made [`Self::members`] stale, by committing them again.
    pub(super) async fn verify(&self) -> Result<(), MemberChangeError> {
        self.commit(self.members.clone()).await
    }
}
