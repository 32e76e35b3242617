//! Converts openraft's messages to and from protobuf. Reading gives `None` for a message that lacks a required part, or
//! could not be stored.

use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use warren_proto::peer::{self as wire, entry, reply};

use super::types::{Entry, LogId, RaftMembership, Types, Vote};
use crate::log::record::{self, EntryId, Members};
use crate::{Block, NodeId, ReplicaId};

pub(crate) trait Wire: Sized {
    type Form;
    fn write(self) -> Self::Form;
    fn read(form: Self::Form) -> Option<Self>;
}

impl<T: Wire> Wire for Option<T> {
    type Form = Option<T::Form>;

    fn write(self) -> Self::Form {
        self.map(T::write)
    }

    fn read(form: Self::Form) -> Option<Self> {
        form.map_or(Some(None), |form| T::read(form).map(Some))
    }
}

fn write_all<T: Wire>(items: impl IntoIterator<Item = T>) -> Vec<T::Form> {
    items.into_iter().map(T::write).collect()
}

fn read_all<T: Wire, C: FromIterator<T>>(forms: Vec<T::Form>) -> Option<C> {
    forms.into_iter().map(T::read).collect()
}

impl Wire for ReplicaId {
    type Form = wire::Replica;

    fn write(self) -> Self::Form {
        wire::Replica { node: self.node.0, incarnation: self.incarnation }
    }

    fn read(form: Self::Form) -> Option<Self> {
        Some(Self { node: NodeId(form.node), incarnation: form.incarnation })
    }
}

impl Wire for Vote {
    type Form = wire::Vote;

    fn write(self) -> Self::Form {
        let record::Vote { term, leader, won } = self.into();
        wire::Vote { term, leader: Some(leader.write()), won }
    }

    fn read(form: Self::Form) -> Option<Self> {
        Some(record::Vote { term: form.term, leader: Wire::read(form.leader?)?, won: form.won }.into())
    }
}

impl Wire for LogId {
    type Form = wire::EntryId;

    fn write(self) -> Self::Form {
        let EntryId { term, leader, index } = self.into();
        wire::EntryId { term, leader: Some(leader.write()), index }
    }

    fn read(form: Self::Form) -> Option<Self> {
        let id = EntryId { term: form.term, leader: Wire::read(form.leader?)?, index: form.index };
        id.is_valid().then(|| id.into())
    }
}

impl Wire for RaftMembership {
    type Form = wire::Members;

    fn write(self) -> Self::Form {
        let Members { voters, learners, epoch } = (&self).into();
        let voters = voters.into_iter().map(|set| wire::members::Voters { replicas: write_all(set) }).collect();
        wire::Members { voters, learners: write_all(learners), epoch }
    }

    fn read(form: Self::Form) -> Option<Self> {
        let voters = form.voters.into_iter().map(|set| read_all(set.replicas)).collect::<Option<_>>()?;
        Some(Members { voters, learners: read_all(form.learners)?, epoch: form.epoch }.into())
    }
}

impl Wire for Entry {
    type Form = wire::Entry;

    fn write(self) -> Self::Form {
        let content = match self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(block) => Some(entry::Content::Block(block.bytes())),
            EntryPayload::Membership(membership) => Some(entry::Content::Members(membership.write())),
        };
        wire::Entry { id: Some(self.log_id.write()), content }
    }

    fn read(form: Self::Form) -> Option<Self> {
        let payload = match form.content {
            None => EntryPayload::Blank,
            Some(entry::Content::Block(bytes)) => EntryPayload::Normal(Block::parse(bytes)?),
            Some(entry::Content::Members(members)) => EntryPayload::Membership(Wire::read(members)?),
        };
        Some(Self { log_id: Wire::read(form.id?)?, payload })
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Form = wire::Append;

    fn write(self) -> Self::Form {
        wire::Append {
            vote: Some(self.vote.write()),
            previous: self.prev_log_id.write(),
            committed: self.leader_commit.write(),
            entries: write_all(self.entries),
        }
    }

    fn read(form: Self::Form) -> Option<Self> {
        Some(Self {
            vote: Wire::read(form.vote?)?,
            prev_log_id: Wire::read(form.previous)?,
            leader_commit: Wire::read(form.committed)?,
            entries: read_all(form.entries)?,
        })
    }
}

impl Wire for AppendResult<Types> {
    type Form = reply::Kind;

    fn write(self) -> Self::Form {
        match self {
            Ok(last) => reply::Kind::Appended(wire::Appended { last: last.write() }),
            Err(AppendError::HigherVote(vote)) => reply::Kind::HigherVote(vote.write()),
            Err(AppendError::Conflict { log_id, hint }) => {
                let hint = write_all(hint.into_iter().flat_map(|hint| hint.log_ids));
                reply::Kind::Conflict(wire::Conflict { missing: Some(log_id.write()), hint })
            }
        }
    }

    fn read(form: Self::Form) -> Option<Self> {
        match form {
            reply::Kind::Appended(appended) => Some(Ok(Wire::read(appended.last)?)),
            reply::Kind::HigherVote(vote) => Some(Err(AppendError::HigherVote(Wire::read(vote)?))),
            reply::Kind::Conflict(conflict) => {
                let hint = Some(ConflictHint::new(read_all(conflict.hint)?));
                Some(Err(AppendError::Conflict { log_id: Wire::read(conflict.missing?)?, hint }))
            }
            _ => None,
        }
    }
}

impl Wire for VoteRequest<Types> {
    type Form = wire::VoteRequest;

    fn write(self) -> Self::Form {
        let transfer_from = self.leadership_transfer_from.write();
        wire::VoteRequest { vote: Some(self.vote.write()), last: self.last_log_id.write(), transfer_from }
    }

    fn read(form: Self::Form) -> Option<Self> {
        let vote = Wire::read(form.vote?)?;
        let last_log_id = Wire::read(form.last)?;
        Some(Self { vote, last_log_id, leadership_transfer_from: Wire::read(form.transfer_from)? })
    }
}

impl Wire for VoteResponse<Types> {
    type Form = reply::Kind;

    fn write(self) -> Self::Form {
        let vote = Some(self.vote.write());
        let last = self.last_log_id.write();
        reply::Kind::VoteReply(wire::VoteReply { vote, granted: self.vote_granted, last })
    }

    fn read(form: Self::Form) -> Option<Self> {
        let reply::Kind::VoteReply(form) = form else { return None };
        Some(Self { vote: Wire::read(form.vote?)?, vote_granted: form.granted, last_log_id: Wire::read(form.last)? })
    }
}

impl Wire for TransferLeaderRequest<Types> {
    type Form = wire::Transfer;

    fn write(self) -> Self::Form {
        let from = Some(self.from_leader().write());
        let to = Some(self.to_node_id().write());
        wire::Transfer { from, to, last: self.last_log_id().copied().write() }
    }

    fn read(form: Self::Form) -> Option<Self> {
        Some(Self::new(Wire::read(form.from?)?, Wire::read(form.to?)?, Wire::read(form.last)?))
    }
}
