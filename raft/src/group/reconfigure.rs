//! The task that sees a seat through until its replica is whole and its group lives where it should.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::Precondition;
use openraft::{ChangeMembers, EntryPayload};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout};

use super::leadership;
use super::members::{MemberPlanner, MemberStep};
use super::types::LogId;
use super::{Replica, ReplicaPhase, ReplicaSlot, rebuild, verify};
use crate::GroupId;
use crate::log::record::Members;

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// A change that takes longer may still be committed, and no other is begun until that is known.
const CHANGE_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn run(slot: Arc<ReplicaSlot>) {
    let (mut lifecycle_lock, mut status) = (Some(slot.lifecycle_lock.lock().await), slot.status.subscribe());
    let rounds = async {
        let (mut pause, mut mark, mut missed) = (PAUSE_MIN, None, None);
        let began = Instant::now();
        while !slot.finish_reconfiguring(&mut lifecycle_lock) {
            if slot.is_missing_voter() {
                missed.get_or_insert_with(|| slot.context.health.missing_voters.token());
            }
            if slot.phase() == ReplicaPhase::NeedsRebuild {
                if rebuild::replace(&slot).await.is_some() {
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
            missed.take_if(|_| !slot.is_missing_voter());
            let news = timeout(pause, status.changed()).await.is_ok();
            pause = if news { PAUSE_MIN } else { PAUSE_MAX.min(pause * 2) };
        }
    };
    slot.removed.run_until_cancelled(rounds).await;
}

/// Takes one step towards the aim. A member has caught up if it holds all that the leader held a round ago, at `mark`.
async fn step_towards_target(replica: &Arc<Replica>, mark: &mut Option<u64>) -> Option<()> {
    let (slot, earlier) = (&replica.slot, mark.take());
    let guard = MemberChangeGuard::take(replica).await?;
    *mark = replica.last_index();
    let followers = replica.followers().into_iter().filter(|&(_, matched)| matched >= earlier.or(*mark));
    let current = followers.map(|(id, _)| id).filter(|id| slot.context.peers.with_view(|view| view.is_up(id.node)));
    let (target, current) = (slot.target(), current.chain([replica.id]).collect());
    let down =
        slot.context.peers.with_view(|view| guard.members.all().filter(|member| !view.is_up(member.node)).collect());
    let keeps_all = slot.group == GroupId::ROOT;
    let planner = MemberPlanner { leader: replica.id, target: &target, current: &current, down: &down, keeps_all };
    match planner.next_step(&guard.members)? {
        MemberStep::Change(next) => guard.commit(next).await,
        MemberStep::TransferLeadership => {
            drop(guard);
            leadership::transfer_leadership(replica, &target.nodes).await.then_some(())
        }
    }
}

/// A leader's sole right to change its group's members.
pub(crate) struct MemberChangeGuard<'a> {
    replica: &'a Replica,
    /// They are committed.
    pub(crate) members: Members,
    since: Option<LogId>,
    _alone: MutexGuard<'a, ()>,
}

impl<'a> MemberChangeGuard<'a> {
    pub(crate) async fn take(replica: &'a Replica) -> Option<Self> {
        replica.is_established_leader().then_some(())?;
        let alone =
            timeout(CHANGE_LIMIT, replica.change_lock.lock()).await.ok().filter(|_| replica.is_established_leader())?;
        let state = replica.slot.state.lock();
        Some(Self { replica, members: state.members.clone(), since: state.members_since, _alone: alone })
    }

    /// Commits and applies one change, unless too few of the voters before or after it answer, or another change has
    /// come between. A change of the epoch must change nothing else.
    pub(crate) async fn commit(&self, next: Members) -> Option<()> {
        let (raft, peers) = (&self.replica.raft, &self.replica.slot.context.peers);
        let can_commit =
            |members: &Members| peers.with_view(|view| members.have_quorum(|voter| view.is_up(voter.node)));
        (can_commit(&self.members) && can_commit(&next)).then_some(())?;
        let unchanged = [Precondition::LastMembershipLogId { last_membership_log_id: self.since }];
        let change = async {
            if next.epoch == self.members.epoch {
                return raft.append_membership(next.into(), EntryPayload::Blank, unchanged).await.is_ok();
            }
            let stamped: BTreeMap<_, _> = next.all().map(|member| (member, next.epoch)).collect();
            raft.change_membership_if(ChangeMembers::SetNodes(stamped), false, unchanged).await.is_ok()
        };
        timeout(CHANGE_LIMIT, change).await.ok()?.then_some(())
    }

    /// Makes sure that no later leader or change has made [`Self::members`] stale.
    pub(super) async fn verify(&self) -> Option<()> {
        self.commit(self.members.clone()).await
    }
}
