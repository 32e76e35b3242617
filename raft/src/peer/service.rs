//! Answers the calls of other nodes. TLS has already shown that they know the secret.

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
use warren_proto::peer::{Admission, Badge, Hello, Ping, Pong, Reply, Request, SnapshotPart, SnapshotReply};

use super::gateway::BADGE_HEADER;
use super::{Contact, Gateway, Socket, greeting, inbound, pulse};
use crate::shared::Core;
use crate::{NodeId, group, roster};

/// Replies that wait for the connection. Past this, requests wait too.
const REPLIES_MAX: usize = 1024;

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

    fn admit<T>(&self, call: &tonic::Request<T>) -> Result<Caller, Status> {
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
        let answer = move |ping: Result<Ping, Status>| {
            let _kept_until_the_stream_ends = &stream_token;
            pulse::answer(&core, &contact, boot, ping?)
        };
        Ok(Response::new(call.into_inner().map(answer).take_until(ended).boxed()))
    }

    async fn link(&self, call: Call<Request>) -> Result<Response<Self::LinkStream>, Status> {
        let Caller { core, node, contact, .. } = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        let replaced = core.peers.dialled_by(&contact, node);
        let serving = inbound::serve_link(core.clone(), node, call.into_inner(), replies);
        core.tasks.spawn(replaced.run_until_cancelled_owned(serving).map(drop));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }

    async fn snapshot(&self, call: Call<SnapshotPart>) -> Result<Response<Self::SnapshotStream>, Status> {
        let Caller { core, .. } = self.admit(&call)?;
        let (replies, answers) = mpsc::channel(REPLIES_MAX);
        core.tasks.spawn(group::receive_snapshot(core.clone(), call.into_inner(), replies).map(drop));
        Ok(Response::new(ReceiverStream::new(answers).map(Ok).boxed()))
    }

    async fn bulk(&self, call: tonic::Request<Request>) -> Result<Response<Reply>, Status> {
        let Caller { core, node, .. } = self.admit(&call)?;
        Ok(Response::new(inbound::serve_one(core, node, call.into_inner()).await))
    }
}
