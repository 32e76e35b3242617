//! Answers the calls of other nodes. TLS has already shown that they know the secret.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};
use warren_proto::peer::peer_server::Peer;
use warren_proto::peer::{Hello, Ping, Pong, Reply, Request, SnapshotPart, SnapshotReply, reply, request};

use super::gateway::HELLO_HEADER;
use super::{Alarm, Gateway};
use crate::node::Core;
use crate::{FORMAT_VERSION, GroupId, NodeId, ReplicaId, group};

/// Replies that wait for the connection. Past this, requests wait too.
const REPLIES_MAX: usize = 1024;
/// Nobody waits for a reply for longer than this.
const REPLY_LIMIT: Duration = Duration::from_secs(10);

type Call<T> = tonic::Request<Streaming<T>>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Service(pub(super) Arc<Gateway>);

impl Service {
    fn admit<T>(&self, call: &Call<T>) -> Result<(Arc<Core>, Hello), Status> {
        let core = self.0.core().ok_or_else(|| Status::unavailable("starting or stopping"))?;
        let hello = call.metadata().get_bin(HELLO_HEADER).and_then(|value| Hello::decode(value.to_bytes().ok()?).ok());
        let fellow =
            |hello: &Hello| hello.version == FORMAT_VERSION && hello.node != core.id.0 && self.0.is_fellow(hello);
        let hello = hello.filter(fellow).ok_or_else(|| Status::permission_denied("not a member of this cluster"))?;
        Ok((core, hello))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type PulseStream = Answers<Pong>;
    type LinkStream = Answers<Reply>;
    type SnapshotStream = Answers<SnapshotReply>;

    async fn greet(&self, _: tonic::Request<Hello>) -> Result<Response<Hello>, Status> {
        let clocks = self.0.core().map(|core| core.peers.clocks(core.id)).unwrap_or_default();
        Ok(Response::new(Hello { clocks, ..self.0.hello() }))
    }

    async fn pulse(&self, call: Call<Ping>) -> Result<Response<Self::PulseStream>, Status> {
        let (core, caller) = self.admit(&call)?;
        self.0.called.notify_waiters();
        let ended = core.tasks.ended();
        let pong = move |ping: Ping| {
            let (unfit, alarm) =
                core.peers.look(|view| view.member(core.id).map(|me| (me.unfit, me.alarm))).unwrap_or_default();
            Pong {
                root_index: core.peers.grant(NodeId(caller.node), ping.root_applied, || core.root_index()),
                unfit: unfit || core.leaving.is_cancelled(),
                low_on_disk: alarm == Some(Alarm::Disk),
                low_on_memory: alarm == Some(Alarm::Memory),
                clocks: core.peers.clocks(core.id),
            }
        };
        Ok(Response::new(call.into_inner().map(move |ping| ping.map(&pong)).take_until(ended).boxed()))
    }

    async fn link(&self, call: Call<Request>) -> Result<Response<Self::LinkStream>, Status> {
        let (core, caller) = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        let replaced = core.peers.dialled_by(NodeId(caller.node), caller.boot);
        let serving = serve_link(core.clone(), NodeId(caller.node), call.into_inner(), replies);
        core.tasks.spawn(replaced.run_until_cancelled_owned(serving).map(drop));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }

    async fn snapshot(&self, call: Call<SnapshotPart>) -> Result<Response<Self::SnapshotStream>, Status> {
        let (core, _) = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        core.tasks.spawn(group::receive_snapshot(core.clone(), call.into_inner(), replies).map(drop));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }
}

async fn serve_link(core: Arc<Core>, from: NodeId, mut requests: Streaming<Request>, replies: mpsc::Sender<Reply>) {
    let mut pending = FuturesUnordered::<BoxFuture<'static, Reply>>::new();
    loop {
        let reply = tokio::select! {
            biased;
            Some(reply) = pending.next() => reply,
            request = requests.message() => {
                let Ok(Some(request)) = request else { return };
                if let Some(request::Kind::Note(note)) = request.kind {
                    core.inbox.get().expect("links are admitted only once served")(from, GroupId(request.group), note);
                    continue;
                }
                let (id, answering) = (request.id, timeout(REPLY_LIMIT, answer(core.clone(), from, request)));
                let mut answering = answering.map(move |kind| Reply { id, kind: kind.ok().flatten() }).boxed();
                // The first poll hands the request to its group. Doing that here keeps appends in order.
                let Some(reply) = unconstrained(&mut answering).now_or_never() else {
                    pending.push(answering);
                    continue;
                };
                reply
            }
        };
        if replies.send(reply).await.is_err() {
            return;
        }
    }
}

async fn answer(core: Arc<Core>, from: NodeId, request: Request) -> Option<reply::Kind> {
    let id = GroupId(request.group);
    match request.kind? {
        request::Kind::AwaitIndex(index) => Some(reply::Kind::Applied(core.await_root(index).await)),
        request::Kind::Fetch(fetch) => group::lend(&*core.seat(id)?, fetch).await.map(reply::Kind::Fetched),
        request::Kind::Rejoin(incarnation) => {
            group::admit(&*core.replica(id)?, ReplicaId { node: from, incarnation }).await.map(reply::Kind::Rejoined)
        }
        kind => {
            let replica = core.replica(id).filter(|it| it.id.incarnation == request.incarnation && it.is_open())?;
            replica.answer(kind).await
        }
    }
}
