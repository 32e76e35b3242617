//! This node's side of the network: it listens, makes connections, and introduces itself.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint, Server};
use warren_proto::peer::Hello;
use warren_proto::peer::peer_client::PeerClient;
use warren_proto::peer::peer_server::PeerServer;

use super::founding::{self, Step};
use super::service::Service;
use super::{Keys, dialer};
use crate::identity::{Founders, Identity};
use crate::node::{Core, Tasks};
use crate::{FORMAT_VERSION, Peering};

pub(super) const HELLO_HEADER: &str = "hello-bin";
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// Connections that have not yet shown the secret.
const HANDSHAKES_MAX: usize = 256;
/// Room for the largest message that a node can be set to take.
const MESSAGE_BYTES_MAX: usize = 1 << 30;
const WINDOW_BYTES: u32 = 16 << 20;
const HTTP2_FRAME_BYTES: u32 = 1 << 20;
/// Ends a connection that has died in silence while the pulse beside it lives.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const FOUNDING_POLL: Duration = Duration::from_millis(20);
/// Founders start at about the same time. A longer wait is worth a line in the log.
const FOUNDING_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Gateway {
    keys: Keys,
    own_address: Option<String>,
    addresses: Vec<String>,
    hello: Mutex<Hello>,
    core: OnceLock<Weak<Core>>,
    /// Some node has just called, so it is worth calling the silent ones at once.
    pub(super) called: Notify,
    /// What has been logged since the last link was made, so that a lasting fault takes one line.
    complaints: Mutex<BTreeSet<String>>,
}

impl Gateway {
    pub(crate) fn open(identity: &Identity, name: &str, peering: Peering, keys: Keys, tasks: &Tasks) -> Arc<Self> {
        let hello = Hello {
            version: FORMAT_VERSION,
            node: identity.node.0,
            name: name.to_owned(),
            boot: identity.boot,
            founders: founding::listed(&identity.founders),
            founded: !identity.founders.is_empty(),
            ..Hello::default()
        };
        let gateway = Arc::new(Self {
            keys,
            own_address: peering.listener.local_addr().ok().map(|address| address.to_string()),
            addresses: peering.peers,
            hello: Mutex::new(hello),
            core: OnceLock::new(),
            called: Notify::new(),
            complaints: Mutex::default(),
        });
        tasks.spawn(gateway.clone().listen(peering.listener, tasks.clone()));
        gateway
    }

    async fn listen(self: Arc<Self>, listener: TcpListener, tasks: Tasks) {
        let connections = stream::repeat(())
            .then(|()| self.accept(&listener))
            .map(|socket| timeout(CONNECT_LIMIT, self.keys.accept(socket)))
            .buffer_unordered(HANDSHAKES_MAX)
            .filter_map(|handshake| std::future::ready(handshake.ok().filter(io::Result::is_ok)))
            .boxed();
        let service = PeerServer::new(Service(self.clone())).max_decoding_message_size(MESSAGE_BYTES_MAX);
        let server = Server::builder()
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(HTTP2_FRAME_BYTES)
            .http2_keepalive_interval(Some(KEEP_ALIVE));
        if let Err(error) = server.serve_with_incoming_shutdown(service, connections, tasks.ended()).await {
            tracing::error!("cannot serve peers: {error}");
        }
    }

    async fn accept(&self, listener: &TcpListener) -> TcpStream {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => return socket,
                Err(error) => self.complain(&format!("cannot accept a peer: {error}")),
            }
            sleep(super::TICK).await;
        }
    }

    /// Whether any listed address is plainly not this node's.
    pub(crate) fn lists_others(&self) -> bool {
        self.addresses.iter().any(|address| Some(address) != self.own_address.as_ref()) && self.addresses.len() > 1
    }

    /// Waits until this node and all others at the listed addresses agree to be a cluster.
    pub(crate) async fn found(&self) -> Founders {
        let began = Instant::now();
        loop {
            let greet = async |address| self.greet(address).await.map(|(_, hello)| hello);
            let answers = join_all(self.addresses.iter().map(String::as_str).map(greet)).await;
            let patient = began.elapsed() < FOUNDING_PATIENCE;
            match founding::step(&self.hello(), &answers) {
                Step::Found(founders) => return founders,
                Step::Propose(founders) => self.hello.lock().founders = founding::listed(&founders),
                Step::Outsider(member) => self.complain(&format!(
                    "this node's data directory is new, but {member:?} is in a cluster that was founded without it"
                )),
                Step::Wait if patient => {}
                Step::Wait => {
                    let silent = self.addresses.iter().zip(&answers).filter(|(_, answer)| answer.is_none());
                    let silent: Vec<_> = silent.map(|(address, _)| address.as_str()).collect();
                    self.complain(&format!("waiting for {} to found the cluster", silent.join(", ")));
                }
            }
            sleep(if patient { FOUNDING_POLL } else { FOUNDING_POLL * 10 }).await;
        }
    }

    /// Only once the list is stored.
    pub(crate) fn declare_founded(&self, founders: &Founders) {
        let mut hello = self.hello.lock();
        (hello.founders, hello.founded) = (founding::listed(founders), true);
    }

    pub(crate) fn serve(self: &Arc<Self>, core: &Arc<Core>) {
        self.core.get_or_init(|| Arc::downgrade(core));
        for address in &self.addresses {
            core.tasks.spawn(dialer::keep_linked(self.clone(), core.clone(), address.clone()));
        }
    }

    pub(super) fn core(&self) -> Option<Arc<Core>> {
        self.core.get()?.upgrade()
    }

    pub(super) fn hello(&self) -> Hello {
        self.hello.lock().clone()
    }

    /// Whether the sender of `theirs` is a member of this node's cluster.
    pub(super) fn is_fellow(&self, theirs: &Hello) -> bool {
        let ours = self.hello.lock();
        theirs.founded && theirs.founders == ours.founders && ours.founders.iter().any(|one| one.node == theirs.node)
    }

    /// Connects to an address and exchanges hellos. What only an operator can mend is logged.
    pub(super) async fn greet(&self, address: &str) -> Option<(PeerClient<Channel>, Hello)> {
        let mut client = self.client(address);
        let theirs = match timeout(CONNECT_LIMIT, client.greet(self.hello())).await.ok()? {
            Ok(response) => response.into_inner(),
            Err(status) => {
                let mut causes = std::iter::successors(Some(&status as &dyn std::error::Error), |error| error.source());
                let denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
                if causes.any(|cause| {
                    cause.downcast_ref().is_some_and(|error| denied(error) && error.raw_os_error().is_none())
                }) {
                    self.complain_once("secret", &format!("{address} and this node have different cluster secrets"));
                }
                return None;
            }
        };
        if theirs.version != FORMAT_VERSION {
            self.complain(&format!("{address} is refused: it speaks version {}, not {FORMAT_VERSION}", theirs.version));
            return None;
        }
        Some((client, theirs))
    }

    /// A client with a connection of its own, which is made on first use.
    pub(super) fn client(&self, address: &str) -> PeerClient<Channel> {
        let (keys, address) = (self.keys.clone(), address.to_owned());
        let connector = tower::service_fn(move |_| {
            let (keys, address) = (keys.clone(), address.clone());
            async move { timeout(CONNECT_LIMIT, keys.connect(&address)).await?.map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://peer")
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .connect_with_connector_lazy(connector);
        PeerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX)
    }

    pub(super) fn complain(&self, complaint: &str) {
        self.complain_once(complaint, complaint);
    }

    fn complain_once(&self, topic: &str, complaint: &str) {
        if self.complaints.lock().insert(topic.to_owned()) {
            tracing::warn!("{complaint}");
        }
    }

    pub(super) fn forget_complaints(&self) {
        self.complaints.lock().clear();
    }
}

/// A streaming call that says who makes it.
pub(super) fn signed<T>(hello: &Hello, stream: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(stream);
    request.metadata_mut().insert_bin(HELLO_HEADER, MetadataValue::from_bytes(&hello.encode_to_vec()));
    request
}
