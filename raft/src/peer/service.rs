//! Answers the calls of other nodes. TLS has already shown that they know the secret.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, BoxFuture};
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::unconstrained;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::Connected;
use tonic::{Response, Status, Streaming};
use warren_proto::peer::peer_server::Peer;
use warren_proto::peer::{
    Admission, Badge, Done, Hello, Ping, Pong, Reply, Request, SnapshotPart, SnapshotReply, reply, request,
};

use super::gateway::BADGE_HEADER;
use super::{Alarm, Contact, Gateway, Socket, View, greeting};
use crate::shared::Core;
use crate::{GroupId, NodeId, group, roster};

/// Replies that wait for the connection. Past this, requests wait too.
const REPLIES_MAX: usize = 1024;
/// Nobody waits for a reply for longer than this.
const REPLY_LIMIT: Duration = Duration::from_secs(10);

type Call<T> = tonic::Request<Streaming<T>>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Service(pub(super) Arc<Gateway>);

/// A member that has made a call.
struct Caller {
    core: Arc<Core>,
    node: NodeId,
    boot: u64,
    contact: Arc<Contact>,
}

impl Service {
    fn core(&self) -> Result<Arc<Core>, Status> {
        let core = self.0.core().filter(|core| !core.restores.is_halted());
        core.ok_or_else(|| Status::unavailable("starting or stopping"))
    }

    fn admit<T>(&self, call: &Call<T>) -> Result<Caller, Status> {
        let core = self.core()?;
        let badge = call.metadata().get_bin(BADGE_HEADER).and_then(|value| Badge::decode(value.to_bytes().ok()?).ok());
        let caller = badge.filter(|badge| badge.cluster == core.cluster).and_then(|Badge { node, boot, .. }| {
            Some(Caller { contact: core.peers.contact(NodeId(node))?, node: NodeId(node), boot, core })
        });
        caller.ok_or_else(|| Status::permission_denied("not a member of this cluster"))
    }
}

fn address_of(call: &tonic::Request<Hello>) -> Result<SocketAddr, Status> {
    let connection = call.extensions().get::<<TlsStream<Box<dyn Socket>> as Connected>::ConnectInfo>();
    let address = connection.and_then(|tls| *tls.get_ref()).and_then(|from| greeting::address_of(call.get_ref(), from));
    address.ok_or_else(|| Status::invalid_argument("the caller has no address"))
}

#[tonic::async_trait]
impl Peer for Service {
    type PulseStream = Answers<Pong>;
    type LinkStream = Answers<Reply>;
    type SnapshotStream = Answers<SnapshotReply>;

    async fn greet(&self, call: tonic::Request<Hello>) -> Result<Response<Hello>, Status> {
        let address = address_of(&call)?;
        self.0.hear(call.into_inner(), address);
        Ok(Response::new(self.0.hello()))
    }

    async fn join(&self, call: tonic::Request<Hello>) -> Result<Response<Admission>, Status> {
        let theirs = self.0.read_hello(call.get_ref(), address_of(&call)?).map_err(Status::failed_precondition)?;
        let core = self.core().ok().filter(|core| theirs.cluster == Some(core.cluster));
        let core = core.ok_or_else(|| Status::unavailable("not serving that cluster"))?;
        let namesake = roster::admit(&core, theirs.node, &theirs.card).await.err().map(|namesake| namesake.up);
        let welcome = core.peers.contact(theirs.node).map(|_| self.0.hello());
        Ok(Response::new(Admission { welcome, namesake }))
    }

    async fn pulse(&self, call: Call<Ping>) -> Result<Response<Self::PulseStream>, Status> {
        let Caller { core, boot, contact, .. } = self.admit(&call)?;
        let ended = future::select(core.tasks.ended().boxed(), contact.gone.clone().cancelled_owned().boxed());
        let stream_token = contact.state.lock().exit_signs.open_ping_stream();
        let pong = move |ping: Ping| {
            let _kept_until_the_stream_ends = &stream_token;
            let (unfit, alarm) =
                core.peers.look(|view| view.member(core.id).map(|me| (me.unfit, me.alarm))).unwrap_or_default();
            let unlinked = contact.state.lock().outbound.is_none();
            let condition = core.condition();
            Pong {
                root_index: contact.grant(boot, ping.root_applied, || core.root_index()),
                unfit: unfit || core.leaving.is_cancelled() || core.restores.is_verifying(),
                low_on_disk: alarm == Some(Alarm::Disk),
                low_on_memory: alarm == Some(Alarm::Memory),
                clocks: core.peers.clocks(),
                unlinked,
                reach: core.peers.look(View::reach),
                closed_ports: core.peers.closed_ports(),
                watermark: Some(core.restores.watermark()),
                recovering: condition.recovering,
                stalled: condition.stalled,
                disk_room: Some(core.disk_room()),
                unstored_bytes: core.admission.unstored_bytes(),
                unreached: condition.unreached.iter().map(|node| node.0).collect(),
            }
        };
        Ok(Response::new(call.into_inner().map(move |ping| ping.map(&pong)).take_until(ended).boxed()))
    }

    async fn link(&self, call: Call<Request>) -> Result<Response<Self::LinkStream>, Status> {
        let Caller { core, node, contact, .. } = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        let replaced = core.peers.dialled_by(&contact, node);
        let serving = serve_link(core.clone(), node, call.into_inner(), replies);
        core.tasks.spawn(replaced.run_until_cancelled_owned(serving).map(drop));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }

    async fn snapshot(&self, call: Call<SnapshotPart>) -> Result<Response<Self::SnapshotStream>, Status> {
        let Caller { core, .. } = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        core.tasks.spawn(group::receive_snapshot(core.clone(), call.into_inner(), replies).map(drop));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }
}

async fn serve_link(core: Arc<Core>, from: NodeId, mut requests: Streaming<Request>, replies: mpsc::Sender<Reply>) {
    let mut pending = FuturesUnordered::<BoxFuture<'static, Reply>>::new();
    let mut has_reported_unknown_kind = false;
    loop {
        let reply = tokio::select! {
            biased;
            Some(reply) = pending.next() => reply,
            request = requests.message() => {
                let Ok(Some(request)) = request else { return };
                if let Some(request::Kind::Note(note)) = request.kind {
                    core.owner().receive(from, GroupId(request.group), note);
                    continue;
                }
                if request.kind.is_none() && !has_reported_unknown_kind {
                    has_reported_unknown_kind = true;
                    let name = core.peers.look(|view| Some(view.member(from)?.name.clone())).unwrap_or_default();
                    tracing::error!("a request from node {name:?} is of a kind that this release does not know");
                }
                let (id, answering) = (request.id, timeout(REPLY_LIMIT, answer(core.clone(), from, request)));
                let mut answering = answering.map(move |kind| Reply { id, kind: kind.ok().flatten(), watermark: None }).boxed();
                // The first poll hands the request to its group. Doing that here keeps appends in order.
                let Some(reply) = unconstrained(&mut answering).now_or_never() else {
                    pending.push(answering);
                    continue;
                };
                reply
            }
        };
        if replies.send(Reply { watermark: Some(core.restores.watermark()), ..reply }).await.is_err() {
            return;
        }
    }
}

async fn answer(core: Arc<Core>, from: NodeId, request: Request) -> Option<reply::Kind> {
    let id = GroupId(request.group);
    if core.restores.is_halted() {
        return None;
    }
    if let Some(request::Kind::Poll(poll)) = request.kind {
        return Some(reply::Kind::LogSummary(group::poll::answer(&core, id, from, poll).await));
    }
    let loading = core.load(id);
    // Appends that waited could be overtaken. The leader sends them again in a moment.
    if !matches!(request.kind, Some(request::Kind::Append(_))) {
        loading.await;
    }
    match request.kind? {
        request::Kind::AwaitIndex(index) => Some(reply::Kind::Applied(core.await_root(index).await)),
        request::Kind::Fetch(fetch) => group::lend(&*core.seat(id)?, fetch).await.map(reply::Kind::Fetched),
        request::Kind::Rejoin(rejoin) => {
            group::admit(&core.replica(id)?, from, rejoin).await.map(reply::Kind::Rejoined)
        }
        request::Kind::Expel(node) => roster::strike(&core, NodeId(node)).await.map(|()| reply::Kind::Done(Done {})),
        request::Kind::Farewell(boot) => {
            core.peers.contact(from)?.release(boot);
            Some(reply::Kind::Done(Done {}))
        }
        kind => {
            let replica = core.replica(id).filter(|it| it.id.incarnation == request.incarnation && it.is_open())?;
            replica.answer(kind).await
        }
    }
}
