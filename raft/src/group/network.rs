//! One group's share of the links, as openraft's network.

use std::collections::VecDeque;
use std::sync::Arc;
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
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;
use warren_proto::peer::{Request, reply, request};

use super::state_machine::Handle;
use super::types::{Epoch, Snapshot, Types, Vote};
use super::wire::Wire;
use super::{Seat, transfer};
use crate::peer::Answer;
use crate::shared::Core;
use crate::{GroupId, Member, NodeId, ReplicaId};

/// Appends in flight to one follower.
const WINDOW: usize = 8;
/// A follower that is up but has not answered in this time, say for a stalled disk, stops holding back the purge.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// An append that only moves the commit index waits this long for a real one to carry that. It halves the messages of
/// a busy group, and only the leader needs to apply at once.
const COMMIT_HOLD: Duration = Duration::from_millis(500);
const RETRY_MIN: Duration = Duration::from_millis(2);
const RETRY_MAX: Duration = Duration::from_secs(1);
/// A follower that is out of disk is tried more seldom. Any news of the nodes brings that forward.
const RETRY_WHILE_FULL_FACTOR: u32 = 128;
const RETRY_WHILE_FULL_MAX: Duration = Duration::from_secs(16);
/// A peer that is down costs nothing: the retry is brought forward when its link is back.
const RETRY_WHILE_DOWN: Duration = Duration::from_hours(1);

type Outcome<T> = Result<T, RPCError<Types>>;

pub(super) struct Network(pub(super) Arc<Seat>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Route;

    async fn new_client(&mut self, target: ReplicaId, _: &Epoch) -> Route {
        Route::to(&self.0, target)
    }

    /// openraft never brings a snapshot's retry forward, so the transfer itself waits for the link.
    async fn new_snapshot_client(&mut self, target: ReplicaId, epoch: &Epoch) -> Route {
        Route { retry_while_down: RETRY_MIN, ..self.new_client(target, epoch).await }
    }
}

/// The way to one other replica.
pub(super) struct Route {
    seat: Arc<Seat>,
    target: ReplicaId,
    retry_while_down: Duration,
}

impl Route {
    pub(super) fn to(seat: &Arc<Seat>, target: ReplicaId) -> Self {
        Self { seat: seat.clone(), target, retry_while_down: RETRY_WHILE_DOWN }
    }

    pub(super) fn ask(&self, kind: request::Kind) -> Option<Answer> {
        let request =
            Request { id: 0, group: self.seat.group.0, incarnation: self.target.incarnation, kind: Some(kind) };
        Some(self.seat.core.peers.link(self.target.node)?.ask(request))
    }

    async fn call(&self, kind: request::Kind) -> Option<reply::Kind> {
        timeout(ANSWER_LIMIT, self.ask(kind)?).await.ok()?
    }
}

fn read<T: Wire<Form = reply::Kind>>(reply: Option<reply::Kind>) -> Outcome<T> {
    reply.and_then(T::read).ok_or_else(|| unanswered().into())
}

fn unanswered() -> Unreachable<Types> {
    Unreachable::from_string("the replica did not answer")
}

impl RaftNetworkV2<Types> for Route {
    type SnapshotData = Handle;

    async fn append_entries(
        &mut self,
        append: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Outcome<AppendResult<Types>> {
        read(self.call(request::Kind::Append(append.write())).await)
    }

    fn stream_append<S>(
        &mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'_, Outcome<BoxStream<'_, Outcome<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let pipeline =
            Pipeline { route: self, input: Some(input), in_flight: VecDeque::new(), held: None, first: true };
        let replies = stream::unfold(pipeline, |mut pipeline| async { Some((pipeline.next().await?, pipeline)) });
        std::future::ready(Ok(replies.boxed())).boxed()
    }

    async fn vote(&mut self, candidacy: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        read(self.call(request::Kind::Vote(candidacy.write())).await)
    }

    async fn pre_vote(&mut self, candidacy: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        read(self.call(request::Kind::PreVote(candidacy.write())).await)
    }

    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        self.call(request::Kind::Transfer(transfer.write())).await.map(|_| Ok(())).ok_or_else(|| unanswered().into())
    }

    /// Sends whichever checkpoint is current when the follower is ready for it, which is never older than the one asked for.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot<Handle>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            theirs = transfer::send(&self.seat, self.target, vote) => Ok(SnapshotResponse::new(theirs.ok_or_else(unanswered)?)),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let (core, node, while_down) = (self.seat.core.clone(), self.target.node, self.retry_while_down);
        let delays = std::iter::successors(Some(RETRY_MIN), |delay| Some(RETRY_MAX.min(*delay * 2)));
        let adapt = move |delay| match core.peers.link(node) {
            None => while_down,
            Some(_) if is_out_of_disk(&core, node) => RETRY_WHILE_FULL_MAX.min(delay * RETRY_WHILE_FULL_FACTOR),
            Some(_) => delay,
        };
        Some(Backoff::new(delays.map(adapt)))
    }
}

/// Such a follower will probably turn entries away, so it gets one append at a time.
fn is_out_of_disk(core: &Core, node: NodeId) -> bool {
    core.peers.look(|view| view.member(node).is_some_and(Member::is_out_of_disk))
}

/// Keeps several appends in flight, and yields their replies in order.
struct Pipeline<'a, S> {
    route: &'a Route,
    input: Option<S>,
    in_flight: VecDeque<(Option<Answer>, Instant)>,
    /// With when it goes anyway. The replica stays loaded meanwhile.
    held: Option<(AppendEntriesRequest<Types>, Instant, TaskTrackerToken)>,
    /// A stream's first append may be a heartbeat or a probe, and is never held.
    first: bool,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'_, S> {
    async fn next(&mut self) -> Option<Outcome<AppendResult<Types>>> {
        loop {
            let (waiting, open) = (!self.in_flight.is_empty(), self.input.is_some() && self.has_room());
            let release_at = self.held.as_ref().map(|&(_, until, _)| until);
            let oldest = async {
                let (answer, deadline) = self.in_flight.front_mut()?;
                timeout_at(*deadline, answer.as_mut()?).await.ok()?
            };
            tokio::select! {
                biased;
                reply = oldest, if waiting => {
                    self.in_flight.pop_front();
                    return Some(read(reply));
                }
                append = async { self.input.as_mut()?.next().await }, if open => match append {
                    Some(append) => self.offer(append),
                    None => self.input = None,
                },
                () = async { sleep_until(release_at.unwrap_or_else(Instant::now)).await }, if release_at.is_some() => {
                    self.held.take().into_iter().for_each(|(append, ..)| self.send(append));
                }
                else => return None,
            }
        }
    }

    fn has_room(&self) -> bool {
        let Route { seat, target, .. } = self.route;
        self.in_flight.is_empty() || (self.in_flight.len() < WINDOW && !is_out_of_disk(&seat.core, target.node))
    }

    fn offer(&mut self, append: AppendEntriesRequest<Types>) {
        // Every node routes by its own copy of the root group, so they must all hear of its commits at once.
        let can_wait = append.entries.is_empty() && !self.first && self.route.seat.group != GroupId::ROOT;
        let held_until = self.held.take().map(|(_, until, _)| until);
        if can_wait {
            let until = held_until.unwrap_or_else(|| Instant::now() + COMMIT_HOLD);
            self.held = Some((append, until, self.route.seat.claims.token()));
        } else {
            self.send(append);
        }
    }

    fn send(&mut self, append: AppendEntriesRequest<Types>) {
        self.first = false;
        self.in_flight
            .push_back((self.route.ask(request::Kind::Append(append.write())), Instant::now() + ANSWER_LIMIT));
    }
}
