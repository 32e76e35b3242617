//! Takes each request from another node to the part that answers it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tonic::Streaming;
use warren_proto::peer::{DiskRoom, Done, Request, SnapshotPart, SnapshotReply, reply, request};

use crate::group::wire::Wire;
use crate::group::{self, GroupContext, Replica, log_query, read_lease, snapshot};
use crate::peer::{ReplyFuture, RequestHandler};
use crate::view::NodeInfo;
use crate::{GroupId, Member, NodeCondition, NodeId, PeerMessage, election, membership};

impl RequestHandler for GroupContext {
    fn receive(&self, from: NodeId, group: GroupId, message: PeerMessage) {
        self.owner().receive(from, group, message);
    }

    fn is_loaded(&self, group: GroupId) -> bool {
        self.replica(group).is_some()
    }

    fn load(&self, group: GroupId) -> BoxFuture<'static, ()> {
        GroupContext::load(self, group).boxed()
    }

    fn answer(self: Arc<Self>, from: NodeId, request: Request) -> ReplyFuture {
        Box::pin(async move {
            // These are answered from the log alone, so they leave an idle replica unloaded.
            let needs_only_log = matches!(request.kind, Some(request::Kind::LogQuery(_) | request::Kind::ReadLease(_)));
            if !self.restores.is_halted() && !needs_only_log {
                GroupContext::load(&self, GroupId(request.group)).await;
            }
            dispatch(self, from, request).await
        })
    }

    fn answer_loaded(self: Arc<Self>, from: NodeId, request: Request) -> ReplyFuture {
        dispatch(self, from, request).boxed()
    }

    fn receive_snapshot(
        self: Arc<Self>,
        parts: Streaming<SnapshotPart>,
        replies: mpsc::Sender<SnapshotReply>,
    ) -> BoxFuture<'static, ()> {
        snapshot::receive(self, parts, replies).boxed()
    }

    fn admit<'a>(&'a self, node: NodeId, info: &'a NodeInfo) -> BoxFuture<'a, Result<(), Member>> {
        membership::admit(self, node, info).boxed()
    }

    fn root_index(&self) -> Option<u64> {
        GroupContext::root_index(self)
    }

    fn condition(&self) -> NodeCondition {
        self.health.condition()
    }

    fn disk_room(&self) -> DiskRoom {
        self.health.disk_room()
    }
}

/// Returns `None` if the request cannot be served now.
async fn dispatch(context: Arc<GroupContext>, from: NodeId, request: Request) -> Option<reply::Kind> {
    let id = GroupId(request.group);
    if context.restores.is_halted() {
        return None;
    }
    match request.kind? {
        request::Kind::LogQuery(query) => {
            Some(reply::Kind::LogSummary(log_query::answer(&context, id, from, query).await))
        }
        request::Kind::ReadLease(vote) => read_lease::grant(&context, id, request.incarnation, Wire::read(vote)?)
            .then_some(reply::Kind::Done(Done {})),
        request::Kind::AwaitIndex(index) => Some(reply::Kind::Applied(context.await_root(index).await)),
        request::Kind::Fetch(fetch) => group::answer_fetch(&*context.slot(id)?, fetch).await.map(reply::Kind::Fetched),
        request::Kind::Rejoin(rejoin) => {
            group::answer_rejoin(&context.replica(id)?, from, rejoin).await.map(reply::Kind::Rejoined)
        }
        request::Kind::RemoveNode(node) => {
            membership::remove_as_leader(&context, NodeId(node)).await.ok().map(|()| reply::Kind::Done(Done {}))
        }
        request::Kind::ReleaseLease(boot) => {
            context.peers.release_lease_of(from, boot).then_some(reply::Kind::Done(Done {}))
        }
        kind => {
            let replica = context.replica(id)?;
            if replica.id.incarnation != request.incarnation || !replica.is_open() {
                return None;
            }
            answer_as_replica(replica, kind).await
        }
    }
}

/// Answers one of Raft's own requests.
async fn answer_as_replica(replica: Arc<Replica>, kind: request::Kind) -> Option<reply::Kind> {
    match kind {
        request::Kind::PreVote(request) => election::pre_vote(&replica, Wire::read(request)?).await.map(Wire::write),
        request::Kind::Vote(request) => election::vote(&replica, Wire::read(request)?).await.map(Wire::write),
        kind => replica.answer(kind).await,
    }
}
