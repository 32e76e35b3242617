//! Sends one group's Raft requests over the shared links, as openraft's network.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use warren_proto::peer::{Request, reply, request};

use super::pipeline::Pipeline;
use super::state_machine::SnapshotHandle;
use super::types::{Epoch, Snapshot, Types, Vote};
use super::wire::Wire;
use super::{GroupContext, ReplicaSlot, snapshot};
use crate::peer::Answer;
use crate::{Member, NodeId, ReplicaId};

const RETRY_MIN: Duration = Duration::from_millis(2);
const RETRY_MAX: Duration = Duration::from_secs(1);
/// A follower that is out of disk is retried less often. Any change of the view brings the retry forward.
const RETRY_WHILE_FULL_FACTOR: u32 = 128;
const RETRY_WHILE_FULL_MAX: Duration = Duration::from_secs(16);
/// A peer that is down is in effect not retried: the retry is brought forward when its link is back.
const RETRY_WHILE_DOWN: Duration = Duration::from_hours(1);

pub(super) type Outcome<T> = Result<T, RPCError<Types>>;

pub(super) struct Network(pub(super) Arc<ReplicaSlot>);

impl RaftNetworkFactory<Types> for Network {
    type Network = ReplicaClient;

    async fn new_client(&mut self, target: ReplicaId, _: &Epoch) -> ReplicaClient {
        ReplicaClient::to(&self.0, target)
    }

    /// openraft never brings a snapshot's retry forward, so the transfer itself waits for the link.
    async fn new_snapshot_client(&mut self, target: ReplicaId, epoch: &Epoch) -> ReplicaClient {
        ReplicaClient { retry_while_down: RETRY_MIN, ..self.new_client(target, epoch).await }
    }
}

/// Sends requests to one other replica.
pub(super) struct ReplicaClient {
    pub(super) slot: Arc<ReplicaSlot>,
    pub(super) target: ReplicaId,
    /// The last append with bodies was refused, so the next is not sent before the replica says that it has room.
    pub(super) was_refused: AtomicBool,
    retry_while_down: Duration,
}

impl ReplicaClient {
    pub(super) fn to(slot: &Arc<ReplicaSlot>, target: ReplicaId) -> Self {
        Self { slot: slot.clone(), target, was_refused: AtomicBool::new(false), retry_while_down: RETRY_WHILE_DOWN }
    }

    pub(super) fn request(&self, kind: request::Kind) -> Request {
        Request { id: 0, group: self.slot.group.0, incarnation: self.target.incarnation, kind: Some(kind) }
    }

    pub(super) fn call(&self, kind: request::Kind) -> Option<Answer> {
        Some(self.slot.context.peers.link(self.target.node)?.call(self.request(kind)))
    }

    async fn exchange(&self, kind: request::Kind) -> Option<reply::Kind> {
        self.call(kind)?.await
    }
}

pub(super) fn read<T: Wire<Form = reply::Kind>>(reply: Option<reply::Kind>) -> Outcome<T> {
    reply.and_then(T::read).ok_or_else(|| unanswered().into())
}

fn unanswered() -> Unreachable<Types> {
    Unreachable::from_string("the replica did not answer")
}

impl RaftNetworkV2<Types> for ReplicaClient {
    type SnapshotData = SnapshotHandle;

    async fn append_entries(
        &mut self,
        append: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Outcome<AppendResult<Types>> {
        Pipeline::new(self, stream::iter([append])).next().await.unwrap_or_else(|| Err(unanswered().into()))
    }

    fn stream_append<S>(
        &mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'_, Outcome<BoxStream<'_, Outcome<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let pipeline = Pipeline::new(self, input);
        let replies = stream::unfold(pipeline, |mut pipeline| async { Some((pipeline.next().await?, pipeline)) });
        std::future::ready(Ok(replies.boxed())).boxed()
    }

    async fn vote(&mut self, vote_request: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        let _unanswered = self.slot.vote_requests.token();
        read(self.exchange(request::Kind::Vote(vote_request.write())).await)
    }

    async fn pre_vote(&mut self, vote_request: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        let _unanswered = self.slot.vote_requests.token();
        read(self.exchange(request::Kind::PreVote(vote_request.write())).await)
    }

    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        match self.exchange(request::Kind::Transfer(transfer.write())).await {
            Some(_) => Ok(Ok(())),
            None => Err(unanswered().into()),
        }
    }

    /// Sends whichever checkpoint is current when the follower is ready for it, which is never older than the one asked
    /// for.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot<SnapshotHandle>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let outcome = tokio::select! {
            closed = cancel => return Err(closed.into()),
            outcome = snapshot::send(&self.slot, self.target, vote) => outcome,
        };
        match outcome {
            Ok(theirs) => Ok(SnapshotResponse::new(theirs)),
            Err(error) => {
                error.log(format_args!("send a snapshot of group {} to replica {}", self.slot.group, self.target));
                Err(Unreachable::<Types>::from_string(error.to_string()).into())
            }
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let context = self.slot.context.clone();
        let node = self.target.node;
        let while_down = self.retry_while_down;
        let delays = std::iter::successors(Some(RETRY_MIN), |delay| Some(RETRY_MAX.min(*delay * 2)));
        let adapt = move |delay| match context.peers.link(node) {
            None => while_down,
            Some(_) if is_out_of_disk(&context, node) => RETRY_WHILE_FULL_MAX.min(delay * RETRY_WHILE_FULL_FACTOR),
            Some(_) => delay,
        };
        Some(Backoff::new(delays.map(adapt)))
    }
}

/// Whether the node will probably refuse entries with bodies.
pub(super) fn is_out_of_disk(context: &GroupContext, node: NodeId) -> bool {
    context.peers.with_view(|view| view.member(node).is_some_and(Member::is_out_of_disk))
}
