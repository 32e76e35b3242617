//! The gRPC service that answers other nodes. TLS has already shown that the callers know the secret.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::Connected;
use tonic::{Response, Status, Streaming};
use warren_proto::peer::peer_server::Peer;
use warren_proto::peer::{CallerId, Hello, JoinReply, Ping, Pong, Reply, Request, SnapshotPart, SnapshotReply};

use super::transport::CALLER_ID_HEADER;
use super::{PeerContext, RemoteNode, Transport, hello, inbound, ping};
use crate::{NodeId, Socket};

/// The most replies that may wait for the connection. Beyond that, no more requests are read.
const REPLIES_MAX: usize = 1024;

type Call<T> = tonic::Request<Streaming<T>>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Service(pub(super) Arc<Transport>);

/// A member that has made a call.
struct Caller {
    context: Arc<PeerContext>,
    node: NodeId,
    boot: u64,
    remote: Arc<RemoteNode>,
}

impl Service {
    fn context(&self) -> Result<Arc<PeerContext>, Status> {
        let context = self.0.context().filter(|context| !context.restores.is_halted());
        context.ok_or_else(|| Status::unavailable("starting or stopping"))
    }

    fn admit<T>(&self, call: &tonic::Request<T>) -> Result<Caller, Status> {
        let context = self.context()?;
        let caller_id =
            call.metadata().get_bin(CALLER_ID_HEADER).and_then(|value| CallerId::decode(value.to_bytes().ok()?).ok());
        let caller = caller_id.filter(|caller_id| caller_id.cluster == context.cluster).and_then(
            |CallerId { node, boot, .. }| {
                Some(Caller { remote: context.peers.remote(NodeId(node))?, node: NodeId(node), boot, context })
            },
        );
        caller.ok_or_else(|| Status::permission_denied("not a member of this cluster"))
    }
}

fn address_of(call: &tonic::Request<Hello>) -> Result<SocketAddr, Status> {
    let connection = call.extensions().get::<<TlsStream<Box<dyn Socket>> as Connected>::ConnectInfo>();
    let address = connection.and_then(|tls| *tls.get_ref()).and_then(|from| hello::address_of(call.get_ref(), from));
    address.ok_or_else(|| Status::invalid_argument("the caller has no address"))
}

#[tonic::async_trait]
impl Peer for Service {
    type PulseStream = Answers<Pong>;
    type LinkStream = Answers<Reply>;
    type SnapshotStream = Answers<SnapshotReply>;

    async fn greet(&self, call: tonic::Request<Hello>) -> Result<Response<Hello>, Status> {
        let address = address_of(&call)?;
        self.0.on_hello(call.into_inner(), address);
        Ok(Response::new(self.0.hello()))
    }

    async fn join(&self, call: tonic::Request<Hello>) -> Result<Response<JoinReply>, Status> {
        let theirs = self.0.parse_hello(call.get_ref(), address_of(&call)?).map_err(Status::failed_precondition)?;
        let context = self.context().ok().filter(|context| theirs.cluster == Some(context.cluster));
        let context = context.ok_or_else(|| Status::unavailable("not serving that cluster"))?;
        let name_conflict =
            context.handler.admit(theirs.node, &theirs.info).await.err().map(|name_conflict| name_conflict.up);
        let accepted = context.peers.remote(theirs.node).map(|_| self.0.hello());
        Ok(Response::new(JoinReply { accepted, name_conflict }))
    }

    async fn pulse(&self, call: Call<Ping>) -> Result<Response<Self::PulseStream>, Status> {
        let Caller { context, boot, remote, .. } = self.admit(&call)?;
        let ended = future::select(context.tasks.ended().boxed(), remote.gone.clone().cancelled_owned().boxed());
        let stream_token = remote.state.lock().exit_evidence.open_ping_stream();
        let answer = move |ping: Result<Ping, Status>| {
            let _kept_until_the_stream_ends = &stream_token;
            ping::answer(&context, &remote, boot, ping?)
        };
        Ok(Response::new(call.into_inner().map(answer).take_until(ended).boxed()))
    }

    async fn link(&self, call: Call<Request>) -> Result<Response<Self::LinkStream>, Status> {
        let Caller { context, node, remote, .. } = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        let replaced = context.peers.dialled_by(&remote, node);
        let serving = inbound::serve_link(context.clone(), node, call.into_inner(), replies);
        context.tasks.spawn(replaced.run_until_cancelled_owned(serving).map(drop));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }

    async fn snapshot(&self, call: Call<SnapshotPart>) -> Result<Response<Self::SnapshotStream>, Status> {
        let Caller { context, .. } = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        context.tasks.spawn(context.handler.clone().receive_snapshot(call.into_inner(), replies));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }

    async fn bulk(&self, call: tonic::Request<Request>) -> Result<Response<Reply>, Status> {
        let Caller { context, node, .. } = self.admit(&call)?;
        Ok(Response::new(inbound::serve_one(context, node, call.into_inner()).await))
    }
}
