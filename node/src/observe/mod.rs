//! What is going on right now: connections, channels and consumers, the state of queues and nodes, and rates.
//!
//! Each node keeps `registry` of its own clients and of the queues that it leads. Nothing is sent anywhere until
//! somebody
//! asks. Then every node brings its books up to date and answers for its part, and the asking node adds the parts up.

mod clients;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod history;
mod nodes;
mod problems;
mod profile;
mod queues;
mod registration;
mod registry;
mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{future, mem, panic};

use parking_lot::{Mutex, MutexGuard};
use prometheus::{Histogram, HistogramOpts, IntCounter};
use tokio::time::{Instant, sleep};
use warren_replication::{Cluster, LATENCY_BUCKETS, Rpc};

pub use self::clients::{ChannelState, ClientFilter, ConnectionState, ConsumerState};
use self::history::Moment;
pub use self::history::{Counters, Measure, SLOT, Sampling, Span, Trend, Trends};
pub use self::nodes::{NodeState, Setup};
pub use self::problems::{ProblemKind, QueueProblem};
pub(crate) use self::profile::name_as_key;
pub use self::profile::{Activity, ChannelStatus, ConsumerProfile, Profile, Tls};
pub use self::queues::QueueState;
use self::registration::ConnectionEntry;
pub use self::registration::{ConnectionCommand, Registration};
use self::registry::Registry;
pub use self::registry::{ClientCounts, CountScope};

/// Old samples are let go once in this many slots.
const SWEEP_SLOTS: u32 = 12;

/// Watches one node, and asks the others. Clones are the same observer.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    setup: Setup,
    started: Instant,
    registry: Mutex<Registry>,
    /// When the slot before the present one began. It is locked after the books.
    rates_since: Mutex<Instant>,
    /// The connections that have something in their trays.
    with_reports: Mutex<BTreeMap<u64, Arc<ConnectionEntry>>>,
    next_connection_id: AtomicU64,
    scraping: Arc<tokio::sync::Mutex<()>>,
    confirm_latency: Histogram,
    traces_dropped: IntCounter,
}

impl Observer {
    /// Starts answering other nodes. There must be only one for each node, and somebody must run
    /// [`Self::sample_forever`].
    pub fn start(cluster: &Cluster, setup: Setup) -> Self {
        let latency = "Time from handing a batch of publishes to a queue until the queue confirms it";
        let latency = HistogramOpts::new("warren_confirm_latency_seconds", latency).buckets(LATENCY_BUCKETS.to_vec());
        let dropped = "Traced copies of messages that were dropped because their queue was busy or they were too large";
        let (registry, with_reports, next_connection_id, scraping) = Default::default();
        let observer = Self(Arc::new(Shared {
            cluster: cluster.clone(),
            setup,
            started: Instant::now(),
            registry,
            rates_since: Mutex::new(Instant::now()),
            with_reports,
            next_connection_id,
            scraping,
            confirm_latency: Histogram::with_opts(latency).expect("a valid histogram"),
            traces_dropped: IntCounter::new("warren_trace_messages_dropped_total", dropped).expect("a valid counter"),
        }));
        observer.serve_client_rpcs();
        observer.serve_queue_rpc();
        observer.serve_traffic_rpcs();
        observer.serve_problem_rpc();
        observer.serve_node_rpc();
        observer
    }

    /// Ends each slot, at the same moment as the other nodes. It never returns.
    pub async fn sample_forever(self) {
        let mut slot_began = Instant::now();
        loop {
            let into_slot = Duration::from_millis(self.0.cluster.now().0 % millis(SLOT));
            // Waking a moment early must not make a slot of next to no length.
            sleep(SLOT.saturating_sub(into_slot) + if into_slot > SLOT / 2 { SLOT } else { Duration::ZERO }).await;
            let mut registry = self.updated_registry();
            registry.slot += 1;
            *self.0.rates_since.lock() = mem::replace(&mut slot_began, Instant::now());
            if registry.slot.is_multiple_of(SWEEP_SLOTS) {
                registry.forget_old_samples();
            }
            drop(registry);
            // If the books are busy, the next slot will do.
            let catalog = self.0.cluster.catalog().map(|catalog| catalog.clone());
            if let Some(catalog) = catalog
                && let Some(mut registry) = self.0.registry.try_lock()
            {
                registry.forget_deleted(&catalog);
            }
        }
    }

    /// Lists a connection.
    pub fn register(&self, profile: Profile) -> Registration {
        let id = self.0.next_connection_id.fetch_add(1, Ordering::Relaxed);
        let name = match profile.peer.port() {
            // A private socket has no addresses to tell its connections apart.
            0 => format!("private socket {id} -> {}", self.node_name()),
            _ => format!("{} -> {}", profile.peer, profile.local),
        };
        let entry = Arc::new(ConnectionEntry::new(id, name, profile));
        let now = self.0.cluster.now();
        self.registry().open_connection(&entry, now);
        Registration { observer: self.clone(), entry }
    }

    /// Counts what was done in a virtual host without a connection, as over HTTP.
    pub fn report(&self, vhost: &str, activity: Activity) {
        self.registry().add_activity(vhost, activity);
    }

    /// All that this node's clients have done since it started.
    pub fn totals(&self) -> Counters {
        self.updated_registry().totals
    }

    /// Runs a scrape off the threads that serve clients, after any other, so that no crowd takes more than one core.
    pub async fn scrape<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let guard = self.0.scraping.clone().lock_owned().await;
        run_blocking(move || (work(), guard).0).await
    }

    /// How long queues take to confirm what this node's clients publish.
    pub fn confirm_latency(&self) -> &Histogram {
        &self.0.confirm_latency
    }

    /// How many traced copies of messages were not sent.
    pub fn traces_dropped(&self) -> &IntCounter {
        &self.0.traces_dropped
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.0.registry.lock()
    }

    /// The books, with all that has happened so far in them. Its cost goes by what has changed.
    fn updated_registry(&self) -> MutexGuard<'_, Registry> {
        let mut registry = self.registry();
        let with_reports = mem::take(&mut *self.0.with_reports.lock());
        for entry in with_reports.values() {
            registry.apply_report(entry);
        }
        queues::record_changed_queues(&mut registry, &self.0.cluster);
        registry
    }

    fn now(&self, registry: &Registry) -> Moment {
        Moment { slot: registry.slot, elapsed: self.0.rates_since.lock().elapsed().max(SLOT) }
    }

    /// Has this node answer a question on a thread where a long list holds up no client.
    fn answer<Q: Rpc>(&self, answer: fn(&Self, Q) -> Q::Answer) {
        let observer = self.clone();
        self.0.cluster.answer(move |request| {
            let observer = observer.clone();
            run_blocking(move || answer(&observer, request))
        });
    }
}

/// Runs `work` off the threads that serve clients.
pub(crate) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(cause)) => panic::resume_unwind(cause),
        Err(Err(_)) => future::pending().await, // The process is ending.
    }
}

/// A duration in milliseconds.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
