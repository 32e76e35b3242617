//! openraft's types, and their counterparts in the log.

use std::collections::BTreeMap;
use std::fmt;

use openraft::EntryPayload;
use openraft::vote::{RaftLeaderId, RaftTerm};

use super::runtime::Runtime;
use super::state_machine::StateMachine;
use crate::log::record::{self, Content, EntryId, Members};
use crate::peer::wall_ms;
use crate::{Block, NodeId, ReplicaId};

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Block,
        R = (),
        NodeId = ReplicaId,
        Term = Term,
        Node = Epoch,
        Responder<T> = openraft::impls::OneshotResponder<Self, T>,
        AsyncRuntime = Runtime,
);

/// The epoch of a group's target members. openraft stores custom data only with each member, so every member carries
/// it.
pub(crate) type Epoch = u64;
pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type LeaderId = openraft::impls::leader_id_adv::LeaderId<Term, ReplicaId>;
pub(crate) type Vote = openraft::Vote<LeaderId>;
pub(crate) type LogId = openraft::LogId<LeaderId>;
pub(crate) type RaftMembership = openraft::Membership<ReplicaId, Epoch>;
pub(crate) type StoredMembership = openraft::StoredMembership<LeaderId, RaftMembership>;
pub(crate) type SnapshotMeta = openraft::SnapshotMeta<LeaderId, RaftMembership>;
pub(crate) type Snapshot<Data> = openraft::Snapshot<LeaderId, RaftMembership, Data>;
pub(crate) type Entry = <Types as openraft::RaftTypeConfig>::Entry;

/// A Raft term. Each new term is at least the time in milliseconds. So replicas that were restored from an older copy
/// never use a term a second time, and what they write afterwards outranks what they have forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Term(pub(crate) u64);

impl RaftTerm for Term {
    fn next(&self) -> Self {
        Self(wall_ms().max(self.0.next()))
    }

    fn as_u64(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl From<u64> for Term {
    fn from(term: u64) -> Self {
        Self(term)
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(crate) const NOBODY: LeaderId = LeaderId { term: Term(0), node_id: ReplicaId { node: NodeId(0), incarnation: 0 } };

impl From<Vote> for record::Vote {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term.0, leader: vote.leader_id.node_id, won: vote.committed }
    }
}

impl From<record::Vote> for Vote {
    fn from(vote: record::Vote) -> Self {
        Self { leader_id: LeaderId::new(Term(vote.term), vote.leader), committed: vote.won }
    }
}

impl From<LogId> for EntryId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term.0, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<EntryId> for LogId {
    fn from(id: EntryId) -> Self {
        Self::new(LeaderId::new(Term(id.term), id.leader), id.index)
    }
}

impl From<&RaftMembership> for Members {
    fn from(membership: &RaftMembership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            learners: membership.non_write_voter_ids().collect(),
            epoch: membership.nodes().map(|(_, &epoch)| epoch).max().unwrap_or_default(),
        }
    }
}

impl From<Members> for RaftMembership {
    fn from(members: Members) -> Self {
        let all: BTreeMap<_, _> = members.all().map(|member| (member, members.epoch)).collect();
        Self::new(members.voters, all).expect("the voters are among all")
    }
}

impl From<&record::Checkpoint> for SnapshotMeta {
    fn from(checkpoint: &record::Checkpoint) -> Self {
        let since = checkpoint.members_since.map(Into::into);
        let last_membership = StoredMembership::new(since, checkpoint.members.clone().into());
        Self { last_log_id: Some(checkpoint.last.into()), last_membership }
    }
}

/// An entry as the log lists it, and its data.
pub(crate) fn to_record(entry: Entry) -> (record::Entry, bytes::Bytes) {
    let (content, data) = match entry.payload {
        EntryPayload::Blank => (Content::Blank, None),
        EntryPayload::Membership(membership) => (Content::Members(Box::new((&membership).into())), None),
        EntryPayload::Normal(block) => (Content::of(&block), Some(block.bytes())),
    };
    (record::Entry { id: entry.log_id.into(), content }, data.unwrap_or_default())
}

pub(super) fn from_record((entry, block): (record::Entry, Option<Block>)) -> Entry {
    let payload = match (entry.content, block) {
        (Content::Members(members), _) => EntryPayload::Membership((*members).into()),
        (_, Some(block)) => EntryPayload::Normal(block),
        (_, None) => EntryPayload::Blank,
    };
    Entry { log_id: entry.id.into(), payload }
}
