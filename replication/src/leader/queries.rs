//! Holds the sessions' queries until the leader knows that it still leads, so that no answer is stale.

use futures_util::future::BoxFuture;
use warren_raft::{NodeId, Proposer, ReadLease};

use crate::protocol::QueryId;

pub(super) type Query = (NodeId, QueryId);

/// Each query stands for a request that a client waits for, which bounds their number.
#[derive(Default)]
pub(super) struct Queries {
    lease: Option<ReadLease>,
    /// The request for a new lease, and the queries that came before it. If it is granted, they can be answered however
    /// long that has taken.
    renewal: Option<(BoxFuture<'static, Option<ReadLease>>, Vec<Query>)>,
    /// The queries that came during the renewal.
    later: Vec<Query>,
}

impl Queries {
    /// Returns the query if it can be answered now. Otherwise [`Self::renewed`] yields it.
    pub(super) fn admit(&mut self, query: Query, proposer: &Proposer) -> Option<Query> {
        if self.lease.as_ref().is_some_and(|lease| proposer.may_read(lease)) {
            return Some(query);
        }
        self.later.push(query);
        if self.renewal.is_none() {
            self.renew(proposer);
        }
        None
    }

    /// Waits for a renewal. Returns its queries, and whether they may be answered. Cancel safe.
    pub(super) async fn renewed(&mut self, proposer: &Proposer) -> Option<(Vec<Query>, bool)> {
        self.lease = self.renewal.as_mut()?.0.as_mut().await;
        let (_, mut queries) = self.renewal.take()?;
        if self.lease.as_ref().is_none_or(|lease| proposer.may_read(lease)) {
            queries.append(&mut self.later);
        } else if !self.later.is_empty() {
            self.renew(proposer);
        }
        Some((queries, self.lease.is_some() && proposer.is_current()))
    }

    fn renew(&mut self, proposer: &Proposer) {
        self.renewal = Some((proposer.request_read_lease(), std::mem::take(&mut self.later)));
    }
}
