//! Asks other nodes what their logs hold of a group. An answer needs no loaded replica and no quorum.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use tokio::time::timeout;
use warren_proto::peer::{self as wire, Request, reply, request};

use super::types::{LogId, RaftMembership, Vote};
use super::wire::Wire;
use super::{GroupContext, ReplicaSlot, leadership};
use crate::log::GroupIndex;
use crate::log::record::Members;
use crate::{GroupId, NodeId, ReplicaId};

const ANSWER_LIMIT: Duration = Duration::from_secs(5);

/// What one node's log holds of a group.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LogSummary {
    /// `None` if the node has no replica, or one that is damaged.
    pub(crate) replica: Option<ReplicaId>,
    pub(crate) vote: Option<Vote>,
    pub(crate) last: Option<LogId>,
    /// The latest members in the log, committed or not.
    pub(crate) members: Members,
    /// Whether the replica runs, and believes that it leads.
    pub(crate) leads: bool,
}

impl LogSummary {
    pub(super) fn of(context: &GroupContext, group: GroupId) -> Self {
        let leads = context.replica(group).is_some_and(|replica| replica.is_open() && leadership::leads(&replica));
        let summarize = |stored: &GroupIndex| {
            if stored.successor.is_some() {
                return Self::default();
            }
            Self {
                replica: stored.replica,
                vote: stored.vote.map(Into::into),
                last: stored.last_entry().map(Into::into),
                members: stored.members_before(u64::MAX).unwrap_or_default(),
                leads,
            }
        };
        context.log.inspect(group, summarize).unwrap_or_default()
    }
}

impl Wire for LogSummary {
    type Form = wire::LogSummary;

    fn write(self) -> Self::Form {
        wire::LogSummary {
            replica: self.replica.write(),
            vote: self.vote.write(),
            last: self.last.write(),
            members: Some(RaftMembership::from(self.members).write()),
            leads: self.leads,
        }
    }

    fn read(form: Self::Form) -> Option<Self> {
        Some(Self {
            replica: Wire::read(form.replica)?,
            vote: Wire::read(form.vote)?,
            last: Wire::read(form.last)?,
            members: Members::from(&RaftMembership::read(form.members?)?),
            leads: form.leads,
        })
    }
}

/// Yields the answers as they come. A node that is down, or of a release that cannot answer, is left out.
pub(crate) fn ask(
    slot: &ReplicaSlot,
    nodes: &[NodeId],
    query: wire::LogQuery,
) -> impl Stream<Item = (NodeId, LogSummary)> + use<> {
    let ask_one = |&node: &NodeId| {
        let request = Request { group: slot.group.0, kind: Some(request::Kind::LogQuery(query)), ..Request::default() };
        let answer = slot.context.peers.link(node)?.call(request);
        Some(async move {
            match timeout(ANSWER_LIMIT, answer).await {
                Ok(Some(reply::Kind::LogSummary(summary))) => Some((node, LogSummary::read(summary)?)),
                _ => None,
            }
        })
    };
    let answers: FuturesUnordered<_> = nodes.iter().filter_map(ask_one).collect();
    answers.filter_map(std::future::ready)
}

pub(crate) async fn answer(
    context: &Arc<GroupContext>,
    group: GroupId,
    from: NodeId,
    query: wire::LogQuery,
) -> wire::LogSummary {
    if query.needs_leader {
        context.load(group).await;
        if let Some(replica) = context.replica(group).filter(|replica| replica.is_open()) {
            leadership::answer_leader_query(&replica, from).await;
        }
    }
    LogSummary::of(context, group).write()
}
