//! A single node in memory. It runs on the caller's thread, and only while the caller waits for it.

use std::cell::Cell;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{panic, thread};

use futures_util::FutureExt;
use tokio::io::DuplexStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, yield_now};
use tokio_util::sync::CancellationToken;
use warren_raft::{Settings, SimulatedDisk, TestNode};
use warren_replication::{Cluster, MemoryStore, QUORUM_TIMEOUT, Timeouts};
use warrenmq::broker::{Broker, CertificateName, GUEST, Hashing, Limits, LoginRules, MessageRewriter};
use warrenmq::frontend::amqp091;
use warrenmq::net::{Peer, Stream};
use warrenmq::observe::{Observer, Setup};

pub(super) const BODY_BYTES_MAX: usize = 20_000;

/// A node that has had nothing to write for this many steps is waiting for a timer or a thread.
const IDLE_STEPS: u32 = 4;
const IDLE_PAUSE: Duration = Duration::from_micros(200);

thread_local! {
    /// Set by the panic hook, because the runtime would hide a task's panic.
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Node {
    pub(super) executor: Executor,
    pub(super) broker: Broker,
    accepted: u128,
}

/// Runs the node's tasks and its log, one step at a time.
pub(super) struct Executor {
    runtime: Runtime,
    pub(super) test_node: TestNode,
}

impl Node {
    pub(super) fn start() -> Self {
        install_panic_hook();
        let runtime = Builder::new_current_thread().enable_time().event_interval(10_000).build();
        let runtime = runtime.expect("a runtime without I/O needs nothing");
        let name = "fuzzed".to_owned();
        let fs = Arc::new(SimulatedDisk::default());
        let settings = Settings {
            name: name.clone(),
            zone: None,
            fs,
            peering: None,
            disk_free_bytes_min: 0,
            memory_bytes_max: None,
        };
        let (node, test_node) = runtime.block_on(TestNode::start(settings)).expect("the node starts");
        let mut executor = Executor { runtime, test_node };
        let broker = executor.run("the start", async {
            let timeouts = Timeouts { heal_after: Duration::from_hours(1), unload_after: Duration::ZERO };
            let cluster = Cluster::start_on_test_node(node, MemoryStore::default(), timeouts, MessageRewriter);
            let cluster = cluster.await.expect("the cluster starts");
            let setup = Setup { name, listeners: Vec::new(), data_dir: PathBuf::new(), memory_bytes_max: None };
            let certificate_name = CertificateName::default();
            let logins = LoginRules { hashing: Hashing::Sha256, loopback_users: Vec::new(), certificate_name };
            let limits = Limits { body_bytes_max: BODY_BYTES_MAX };
            let observer = Observer::start(&cluster, setup);
            let broker = Broker::new(cluster.clone(), limits, logins, observer);
            tokio::spawn(broker.observer().clone().sample_forever());
            cluster.await_catalog().await.expect("a node alone has a quorum");
            broker.create_first_user(GUEST, GUEST).await.expect("the first user is created");
            broker
        });
        Self { executor, broker, accepted: 0 }
    }

    /// Returns the client's end of an in-memory stream, and the task that serves it. Each stream is labelled with a
    /// different network from the documentation range, so that one's failed login delays no other.
    pub(super) fn accept(&mut self, buffer_bytes: usize) -> (DuplexStream, JoinHandle<()>) {
        self.accepted += 1;
        let label = |network: u128| SocketAddr::from((Ipv6Addr::from_bits(0x2001_0db8 << 96 | network << 64), 1));
        let (ours, theirs) = tokio::io::duplex(buffer_bytes);
        let peer = Peer::direct(label(self.accepted), label(0));
        let serve_stream =
            amqp091::serve_stream(Stream::Memory(theirs), peer, self.broker.clone(), CancellationToken::new());
        (ours, self.executor.runtime.spawn(serve_stream))
    }
}

impl Executor {
    /// Runs the tasks until all wait, and takes one step of the log. Returns whether the log has more to write.
    pub(super) fn step(&mut self) -> bool {
        self.runtime.block_on(yield_now());
        assert!(!HAS_PANICKED.take(), "a task of the node has panicked");
        self.test_node.reclaim().and_then(|()| self.test_node.write()).expect("the disk has no fault")
    }

    pub(super) fn wait_for(&mut self, what: &str, mut holds: impl FnMut(&TestNode) -> bool) {
        let began = Instant::now();
        let mut idle_steps = 0;
        while !holds(&self.test_node) {
            assert!(began.elapsed() < 2 * QUORUM_TIMEOUT, "timed out waiting for {what}");
            idle_steps = if self.step() { 0 } else { idle_steps + 1 };
            if idle_steps > IDLE_STEPS {
                thread::sleep(IDLE_PAUSE);
            }
        }
    }

    pub(super) fn run<T: Send + 'static>(&mut self, what: &str, task: impl Future<Output = T> + Send + 'static) -> T {
        let task = self.runtime.spawn(task);
        self.wait_for(what, |_| task.is_finished());
        task.now_or_never().expect("the task has finished").expect("the task is never aborted")
    }
}

fn install_panic_hook() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
}
