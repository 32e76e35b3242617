//! What runs on a machine: `warren serve` without its configuration, its sockets and its HTTP API.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use warren_raft::{Settings, TestNode};
use warren_replication::{Cluster, MemoryStore, Timeouts};
use warrenmq::broker::{Broker, CertificateName, GUEST, Hashing, Limits, LoginRules, MessageRewriter};
use warrenmq::frontend::amqp091;
use warrenmq::net::{Peer, Stream};
use warrenmq::observe::{Observer, Setup};

use super::network::address;

/// Short enough for a long outage to set off a repair, and for a queue to be unloaded between two uses.
const TIMEOUTS: Timeouts = Timeouts { heal_after: Duration::from_secs(15), unload_after: Duration::ZERO };

/// The parts of a running program that the simulation uses. Each is set when the start-up gets that far.
#[derive(Default)]
pub(crate) struct NodeHandles {
    pub(crate) test_node: Mutex<Option<TestNode>>,
    pub(crate) broker: OnceLock<Broker>,
    pub(crate) shutdown: CancellationToken,
}

pub(super) struct Program {
    pub(super) machine: usize,
    pub(super) settings: Settings,
    pub(super) store: MemoryStore,
    pub(super) clients: mpsc::UnboundedReceiver<DuplexStream>,
    pub(super) handles: Arc<NodeHandles>,
}

impl Program {
    /// Runs until it is asked to stop, or fails.
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { machine, settings, store, mut clients, handles } = self;
        let name = settings.name.clone();
        let (node, test_node) = TestNode::start(settings).await?;
        *handles.test_node.lock() = Some(test_node);
        let cluster = Cluster::start_on_test_node(node, store, TIMEOUTS, MessageRewriter).await?;

        let setup = Setup { name, listeners: Vec::new(), data_dir: PathBuf::new(), memory_bytes_max: None };
        let certificate_name = CertificateName::default();
        let logins = LoginRules { hashing: Hashing::Sha256, loopback_users: Vec::new(), certificate_name };
        let broker = Broker::new(cluster.clone(), Limits::default(), logins, Observer::start(&cluster, setup));
        handles.broker.get_or_init(|| broker.clone());
        tokio::spawn(broker.observer().clone().sample_forever());
        tokio::spawn(broker.clone().review_access_forever());
        tokio::spawn(create_guest(broker.clone()));

        let serve = async {
            handles.shutdown.run_until_cancelled(await_first_user(&cluster)).await;
            let mut connections = JoinSet::new();
            let mut client = address(u8::MAX.into());
            while let Some(Some(stream)) = handles.shutdown.run_until_cancelled(clients.recv()).await {
                client.set_port(client.port() + 1);
                let stream = Stream::Memory(stream);
                let peer = Peer::direct(client, address(machine));
                connections.spawn(amqp091::serve_stream(stream, peer, broker.clone(), handles.shutdown.child_token()));
            }
            let _ = tokio::time::timeout(amqp091::SHUTDOWN_TIMEOUT, connections.join_all()).await;
            cluster.stop().await;
        };
        tokio::select! {
            cause = cluster.failed() => Err(cause.into()),
            () = serve => Ok(()),
        }
    }
}

async fn create_guest(broker: Broker) {
    while broker.cluster().await_catalog().await.is_err() {}
    broker.create_first_user(GUEST, GUEST).await.expect("the first user is created");
}

async fn await_first_user(cluster: &Cluster) {
    let mut changes = cluster.catalog_changes();
    while !cluster.last_known_catalog().has_had_a_user() && changes.changed().await.is_ok() {}
}
