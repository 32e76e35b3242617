//! Makes connections to other nodes, and exchanges hellos with them.
//!
//! The transport exists before the rest of the node does, since an empty node needs it to find a cluster. It gets its
//! [`PeerContext`] once the node is served.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use warren_proto::peer::peer_client::PeerClient;
use warren_proto::peer::{CallerId, Hello};

use super::join::LISTEN_FIRST;
use super::tls::Purpose;
use super::{Keys, PeerContext, PeerHello, Peers, dialer, listener, rediscover};
use crate::identity::Identity;
use crate::restore::RestoreDetector;
use crate::tasks::Tasks;
use crate::view::{Membership, NodeInfo};
use crate::{Network, NodeId, Peering};

pub(super) const CALLER_ID_HEADER: &str = "badge-bin";
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// How long a starting node waits for members that neither answer nor refuse.
const FIRST_HELLO_LIMIT: Duration = Duration::from_millis(500);
/// Room for the largest message that a node can be set to take.
pub(super) const MESSAGE_BYTES_MAX: usize = 1 << 30;
pub(super) const WINDOW_BYTES: u32 = 16 << 20;
/// Ends a connection that has died in silence while the connection for pings still works.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// Bounds the addresses of members that an empty node remembers, and the warnings that are not repeated.
const REMEMBERED_MAX: usize = 256;

/// Why a call has brought no hello.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HelloError {
    /// The address has refused the connection.
    Refused,
    Other,
}

pub(crate) struct Transport {
    pub(super) network: Arc<dyn Network>,
    pub(super) keys: Keys,
    /// Where pings are sent and answered.
    pub(super) ping_runtime: Handle,
    /// `host:port`, as listed.
    pub(super) peers: Vec<String>,
    pub(super) expect: Option<usize>,
    /// This node's hello. The membership in it is stale once there is a context.
    hello: Mutex<Hello>,
    context: OnceLock<Weak<PeerContext>>,
    restores: Arc<RestoreDetector>,
    /// The membership that peers have reported before there was a context.
    early_membership: Mutex<Membership>,
    /// Where this node has met members of a cluster while it had none.
    pub(super) met: Mutex<BTreeSet<SocketAddr>>,
    /// The warnings that have been logged since a link last came back, so that a lasting fault takes one line.
    warnings: Mutex<BTreeSet<String>>,
}

impl Transport {
    pub(crate) fn open(
        identity: &Identity,
        info: &NodeInfo,
        peering: Peering,
        keys: Keys,
        restores: &Arc<RestoreDetector>,
        tasks: &Tasks,
        ping_runtime: Handle,
    ) -> Arc<Self> {
        let Peering { network, peers, expect, .. } = peering;
        let info = NodeInfo { address: network.address().ok(), ..info.clone() }.write(identity.node);
        let hello = Mutex::new(Hello { info: Some(info), ..Hello::default() });

        let transport = Arc::new(Self {
            network,
            keys,
            ping_runtime,
            peers,
            expect,
            hello,
            context: OnceLock::new(),
            restores: restores.clone(),
            early_membership: Mutex::new(identity.membership.clone()),
            met: Mutex::default(),
            warnings: Mutex::default(),
        });
        transport.declare(identity);
        listener::start(&transport, tasks);
        transport
    }

    /// Makes this node's hellos name its cluster from now on. The identity must have been stored.
    pub(crate) fn declare(&self, identity: &Identity) {
        let mut hello = self.hello.lock();
        hello.cluster = identity.cluster;
        hello.initial_members = identity.initial_members.iter().map(|node| node.0).collect();
        hello.protocol_min = identity.format.0;
        identity.membership.write(&mut hello);
    }

    pub(super) fn propose(&self, initial_members: &[NodeId]) {
        self.hello.lock().initial_members = initial_members.iter().map(|node| node.0).collect();
    }

    pub(crate) fn serve(self: &Arc<Self>, context: &Arc<PeerContext>) {
        self.context.get_or_init(|| Arc::downgrade(context));
        context.tasks.spawn(dialer::dial_all(self.clone(), context.clone()));
        context.tasks.spawn(rediscover::run(self.clone(), context.clone()));
    }

    pub(super) fn context(&self) -> Option<Arc<PeerContext>> {
        self.context.get()?.upgrade()
    }

    pub(super) fn hello(&self) -> Hello {
        let mut hello = self.hello.lock().clone();
        self.restores.write(&mut hello);
        if let Some(context) = self.context() {
            context.peers.membership.borrow().write(&mut hello);
            hello.clocks = context.peers.clocks();
        }
        hello.protocol_min = self.oldest_protocol();
        hello
    }

    /// The oldest version that this node still speaks. It rises with the format that the node is bound to.
    fn oldest_protocol(&self) -> u32 {
        match self.context() {
            Some(context) => context.identity.lock().format.0,
            None => self.hello.lock().protocol_min,
        }
    }

    /// Parses a hello. The error says why this node cannot talk to the sender.
    pub(super) fn parse_hello(&self, hello: &Hello, address: SocketAddr) -> Result<PeerHello, String> {
        PeerHello::read(hello, address, self.oldest_protocol())
    }

    /// This node's hello as others read it, except for the address.
    pub(super) fn own_hello(&self) -> PeerHello {
        let mut ours =
            self.parse_hello(&self.hello(), (Ipv4Addr::UNSPECIFIED, 0).into()).expect("it speaks its own protocol");
        ours.info.address = None;
        ours
    }

    pub(super) fn caller_id(&self) -> CallerId {
        let hello = self.hello.lock();
        let (node, boot) = hello.info.as_ref().map(|info| (info.node, info.boot)).unwrap_or_default();
        CallerId { cluster: hello.cluster(), node, boot }
    }

    /// Handles a hello, whether it came as a call or as an answer. Problems that only an operator can solve are logged.
    pub(super) fn on_hello(&self, hello: Hello, address: SocketAddr) -> Option<PeerHello> {
        let theirs = self.parse_hello(&hello, address).map_err(|refusal| self.warn_once(&refusal)).ok()?;
        let ours = self.hello.lock().cluster;
        match (ours, theirs.cluster, self.context()) {
            (None, Some(_), _) if self.met.lock().len() < REMEMBERED_MAX => {
                self.met.lock().insert(address);
            }
            (Some(ours), Some(cluster), Some(context)) if cluster == ours => {
                context.peers.merge_hello(&theirs);
                self.restores.check(&hello);
                context.peers.learn_clocks(theirs.node, hello.clocks, CONNECT_LIMIT);
            }
            (Some(ours), Some(cluster), None) if cluster == ours => {
                self.early_membership.lock().merge(&theirs.membership);
                self.restores.check(&hello);
            }
            (Some(_), Some(_), Some(_)) => {
                let name = &theirs.info.name;
                self.warn_once(&format!("node {name:?} at {address} is refused: it belongs to another cluster"));
            }
            _ => {}
        }
        if self.restores.is_halted() { None } else { Some(theirs) }
    }

    /// The addresses that `host:port` stands for just now, which may be none.
    pub(super) async fn resolve(&self, peer: &str) -> BTreeSet<SocketAddr> {
        timeout(CONNECT_LIMIT, self.network.resolve(peer)).await.into_iter().flatten().flatten().collect()
    }

    /// Greets every member that can be reached, in case one knows of a later state of this node's disk.
    pub(crate) async fn greet_members(&self, peers: &Peers) {
        let addresses: Vec<_> = peers.with_view(|view| {
            let others = view.members().filter(|&(node, _)| node != peers.me);
            others.filter_map(|(_, member)| member.address).collect()
        });
        if addresses.is_empty() {
            // The disk may be a copy from before other nodes joined. They keep calling this address, so listen for
            // them.
            sleep(LISTEN_FIRST).await;
        }
        let hellos = join_all(addresses.into_iter().map(|address| self.greet(address)));
        let _ = timeout(FIRST_HELLO_LIMIT, hellos).await;
        peers.change_membership(|membership| membership.merge(&self.early_membership.lock()));
    }

    /// Connects to an address and exchanges hellos.
    pub(super) async fn greet(&self, address: SocketAddr) -> Option<(PeerClient<Channel>, PeerHello)> {
        self.try_greet(address, Purpose::Other).await.ok()
    }

    /// Like [`Self::greet`], for a caller that must know whether the address has refused the connection.
    pub(super) async fn try_greet(
        &self,
        address: SocketAddr,
        purpose: Purpose,
    ) -> Result<(PeerClient<Channel>, PeerHello), HelloError> {
        let mut client = self.client_for(address, purpose);
        let theirs = match timeout(CONNECT_LIMIT, client.greet(self.hello())).await.or(Err(HelloError::Other))? {
            Ok(response) => response.into_inner(),
            Err(status) => {
                let causes = std::iter::successors(Some(&status as &dyn std::error::Error), |error| error.source());
                for error in causes.filter_map(|cause| cause.downcast_ref::<io::Error>()) {
                    if error.kind() == io::ErrorKind::ConnectionRefused {
                        return Err(HelloError::Refused);
                    }
                    if error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none() {
                        let warning = format!("{address} and this node have different cluster secrets");
                        self.warn_once_about("secret", &warning);
                    }
                }
                return Err(HelloError::Other);
            }
        };
        Ok((client, self.on_hello(theirs, address).ok_or(HelloError::Other)?))
    }

    /// A client with a connection of its own, which is made on first use.
    pub(super) fn client(&self, address: SocketAddr) -> PeerClient<Channel> {
        self.client_for(address, Purpose::Other)
    }

    fn client_for(&self, address: SocketAddr, purpose: Purpose) -> PeerClient<Channel> {
        // A channel spawns its task on the current runtime, and that task makes the connection and spawns the rest.
        let _on_ping_runtime = (purpose == Purpose::Ping).then(|| self.ping_runtime.enter());
        let network = self.network.clone();
        let keys = self.keys.clone();
        let connector = tower::service_fn(move |_| {
            let network = network.clone();
            let keys = keys.clone();
            async move { timeout(CONNECT_LIMIT, keys.connect(&*network, address, purpose)).await?.map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://peer")
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .connect_with_connector_lazy(connector);
        PeerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX)
    }

    pub(super) fn warn_once(&self, warning: &str) {
        self.warn_once_about(warning, warning);
    }

    fn warn_once_about(&self, topic: &str, warning: &str) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < REMEMBERED_MAX && warnings.insert(topic.to_owned()) {
            tracing::warn!("{warning}");
        }
    }

    pub(super) fn reset_warnings(&self) {
        self.warnings.lock().clear();
    }
}

/// A call that carries the caller's id in its header.
pub(super) fn with_caller_id<T>(caller_id: CallerId, stream: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(stream);
    request.metadata_mut().insert_bin(CALLER_ID_HEADER, MetadataValue::from_bytes(&caller_id.encode_to_vec()));
    request
}
