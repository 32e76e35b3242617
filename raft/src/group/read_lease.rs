//! Lets a leader answer from its applied state, without an entry, and never with a stale answer.
//!
//! The leader asks the other voters for a short lease. A voter grants it if its stored vote is still for that leader,
//! and completes no other vote until the lease has ended. So while a majority has granted it, the group has no other
//! leader. A grant needs no sync, and no loaded replica.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use warren_proto::peer::request;

use super::network::ReplicaClient;
use super::types::{LeaderId, Vote};
use super::wire::Wire;
use super::{GroupContext, ReplicaSlot};
use crate::lease::Moment;
use crate::log::GroupIndex;
use crate::log::record::Members;
use crate::{GroupId, ReplicaId};

/// An election in a group that is being read takes up to this much longer.
const DURATION: Duration = Duration::from_millis(20);
/// How long a voter assumes that a lease lasts, in case the leader's clock runs slow.
const DURATION_FOR_VOTERS: Duration = Duration::from_millis(22);

/// Proof that a leader still led at some moment after it asked.
pub struct ReadLease {
    asked_at: Moment,
    /// A majority of other members need not overlap the one that has granted the lease.
    members: Members,
}

impl ReadLease {
    /// For a local group, which can have no other leader.
    pub(super) fn unopposed() -> Self {
        Self { asked_at: Moment::now(), members: Members::default() }
    }

    /// Returns `None` if no majority grants the lease.
    pub(super) async fn request(slot: Arc<ReplicaSlot>, leadership: LeaderId) -> Option<Self> {
        let lease = Self { asked_at: Moment::now(), members: slot.stored_members() };
        let vote = Vote { leader_id: leadership, committed: true }.write();
        let ask = |voter: ReplicaId| {
            let answer = ReplicaClient::to(&slot, voter).call(request::Kind::ReadLease(vote))?;
            Some(async move { answer.await.map(|_| voter) })
        };
        let others = lease.members.voters().filter(|&voter| voter != leadership.node_id);
        let mut answers: FuturesUnordered<_> = others.filter_map(ask).collect();
        let mut granted = BTreeSet::from([leadership.node_id]);
        while !lease.members.voters.iter().all(|voters| 2 * voters.intersection(&granted).count() > voters.len()) {
            granted.extend(answers.next().await?);
        }
        Some(lease)
    }

    pub(super) fn holds(&self, slot: &ReplicaSlot) -> bool {
        self.asked_at.age(Moment::now()) < DURATION && self.members == slot.stored_members()
    }
}

/// The leases that this node has granted.
pub(crate) struct ReadGrants {
    /// An earlier boot may have granted a lease to any group just before this.
    started_at: Instant,
    /// The grants that may still last, oldest first.
    recent: Mutex<VecDeque<(Instant, GroupId)>>,
}

impl ReadGrants {
    pub(crate) fn new() -> Self {
        Self { started_at: Instant::now(), recent: Mutex::default() }
    }

    fn record(&self, group: GroupId) {
        let mut recent = self.recent.lock();
        let now = Instant::now();
        while recent.pop_front_if(|(granted_at, _)| *granted_at + DURATION_FOR_VOTERS <= now).is_some() {}
        recent.push_back((now, group));
    }

    /// Waits until the group's leases have ended. Call it after the new vote is in the log, so that no more are
    /// granted.
    pub(super) async fn await_end(&self, group: GroupId) {
        let latest = self.recent.lock().iter().rev().find(|&&(_, of)| of == group).map(|&(granted_at, _)| granted_at);
        let end = latest.unwrap_or(self.started_at) + DURATION_FOR_VOTERS;
        if end > Instant::now() {
            sleep_until(end).await;
        }
    }
}

/// Answers a leader's request. Returns whether this node's replica, if it has that `incarnation`, grants the lease.
pub(crate) fn grant(context: &GroupContext, group: GroupId, incarnation: u64, vote: Vote) -> bool {
    let follows = |stored: &GroupIndex| {
        stored.successor.is_none()
            && stored.replica.is_some_and(|replica| replica.incarnation == incarnation)
            && stored.vote.map(Vote::from) == Some(vote)
    };
    let is_granted = || !context.restores.is_unverified(group) && context.log.inspect(group, follows) == Some(true);
    if !is_granted() {
        return false;
    }
    // A vote that is stored meanwhile either finds this record, or is found by the second check.
    context.read_grants.record(group);
    is_granted()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_vote_waits_for_the_leases_of_its_own_group_and_for_those_of_an_earlier_boot() {
        let started_at = Instant::now();
        let grants = ReadGrants::new();
        grants.await_end(GroupId(1)).await;
        assert!(started_at.elapsed() > DURATION);
        let granted_at = Instant::now();
        grants.record(GroupId(1));
        assert!(grants.await_end(GroupId(2)).now_or_never().is_some());
        grants.await_end(GroupId(1)).await;
        assert!(granted_at.elapsed() > DURATION);
        grants.record(GroupId(2));
        assert_eq!(grants.recent.lock().len(), 1);
    }
}
