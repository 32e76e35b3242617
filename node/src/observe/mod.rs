//! What is going on right now: connections, channels and consumers, the state of queues and nodes, and rates.
//!
//! Each node keeps a `registry` of its own clients and of the queues that it leads, with their counters in a `history`.
//! A front end reports to it through a [`Registration`], using the types in `profile`. `gaps` knows when
//! a node has taken its history along.
//!
//! Nothing is sent between nodes until somebody asks the [`Observer`]. It then sends an RPC to every node and adds up
//! the answers. `clients`, `owners`, `queues`, `traffic`, `nodes` and `problems` each hold both sides of their RPCs.

mod clients;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gaps;
mod history;
mod nodes;
mod owners;
mod problems;
mod profile;
mod queues;
mod registration;
mod registry;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use prometheus::{Histogram, HistogramOpts, IntCounter};
use tokio::time::{Instant, sleep};
use warren_replication::{Cluster, LATENCY_BUCKETS, Rpc};

pub use self::clients::{ChannelState, ClientFilter, ConnectionState, ConsumerState};
use self::gaps::Gaps;
use self::history::Moment;
pub use self::history::{Counters, Measure, SLOT, Sampling, Span, Trend, Trends};
pub use self::nodes::{NodeState, Setup};
pub use self::problems::{ProblemKind, QueueProblem};
pub(crate) use self::profile::name_as_key;
pub use self::profile::{Activity, ChannelStatus, ConsumerProfile, Profile, Tls};
pub use self::queues::QueueState;
use self::registration::ConnectionEntry;
pub use self::registration::{ConnectionCommand, Registration, channel_name};
use self::registry::Registry;
pub use self::registry::{ClientCounts, CountScope};
use crate::blocking::run_blocking;

/// Old samples are dropped once in this many slots.
const SWEEP_SLOTS: u32 = 12;

/// Keeps this node's registry, and queries those of the other nodes. Clones share the same state.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    setup: Setup,
    started: Instant,
    registry: Mutex<Registry>,
    gaps: Mutex<Gaps>,
    /// When the previous slot began. Lock `registry` first.
    rates_since: Mutex<Instant>,
    /// The connections that have a pending report, by id.
    with_reports: Mutex<BTreeMap<u64, Arc<ConnectionEntry>>>,
    /// 0 if the node has no memory alarm.
    memory_bytes_max: AtomicU64,
    /// Held during a scrape of the metrics.
    scraping: Arc<tokio::sync::Mutex<()>>,
    confirm_latency: Histogram,
    traces_dropped: IntCounter,
}

impl Observer {
    /// Starts serving other nodes' RPCs. Create one for each node, and run [`Self::sample_forever`] on it.
    pub fn start(cluster: &Cluster, setup: Setup) -> Self {
        let latency = "Time from handing a batch of publishes to a queue until the queue confirms it";
        let latency = HistogramOpts::new("warren_confirm_latency_seconds", latency).buckets(LATENCY_BUCKETS.to_vec());
        let dropped = "Traced copies of messages that were dropped because their queue was busy or they were too large";
        let observer = Self(Arc::new(Shared {
            cluster: cluster.clone(),
            memory_bytes_max: AtomicU64::new(setup.memory_bytes_max.unwrap_or(0)),
            setup,
            started: Instant::now(),
            registry: Mutex::default(),
            gaps: Mutex::new(Gaps::new(cluster.origin().boot.0 > 1 && cluster.members().len() > 1)),
            rates_since: Mutex::new(Instant::now()),
            with_reports: Mutex::default(),
            scraping: Arc::default(),
            confirm_latency: Histogram::with_opts(latency).expect("a valid histogram"),
            traces_dropped: IntCounter::new("warren_trace_messages_dropped_total", dropped).expect("a valid counter"),
        }));
        observer.serve_client_rpcs();
        observer.serve_queue_rpc();
        observer.serve_owner_rpc();
        observer.serve_traffic_rpcs();
        observer.serve_problem_rpc();
        observer.serve_node_rpc();
        observer
    }

    /// Starts a new slot every five seconds, at the same moment as the other nodes. It never returns.
    pub async fn sample_forever(self) {
        let mut slot_began = Instant::now();
        loop {
            let into_slot = Duration::from_millis(self.0.cluster.now().0 % millis(SLOT));
            // Waking slightly early must not produce a slot of almost no length.
            sleep(SLOT.saturating_sub(into_slot) + if into_slot > SLOT / 2 { SLOT } else { Duration::ZERO }).await;
            let mut registry = self.updated_registry();
            registry.slot += 1;
            *self.0.rates_since.lock() = mem::replace(&mut slot_began, Instant::now());
            if registry.slot.is_multiple_of(SWEEP_SLOTS) {
                registry.forget_old_samples();
            }
            drop(registry);
            self.depths_complete_for();
            // If the registry is busy, this cleanup can wait for the next slot.
            let catalog = self.0.cluster.catalog().map(|catalog| catalog.clone());
            if let Some(catalog) = catalog
                && let Some(mut registry) = self.0.registry.try_lock()
            {
                registry.forget_deleted(&catalog);
            }
        }
    }

    /// Adds a connection to the registry, until the returned value is dropped. `id` is its number as the owner of
    /// exclusive queues.
    pub fn register(&self, id: u64, profile: Profile) -> Registration {
        let name = profile.connection_name(id, self.node_name());
        let entry = Arc::new(ConnectionEntry::new(id, name, profile));
        let now = self.0.cluster.now();
        self.registry().open_connection(&entry, now);
        Registration { observer: self.clone(), entry }
    }

    /// Counts what was done in a virtual host without a connection, as over HTTP.
    pub fn report(&self, vhost: &str, activity: Activity) {
        self.registry().add_activity(vhost, activity);
    }

    /// The counters of all this node's clients, since the node started.
    pub fn totals(&self) -> Counters {
        self.updated_registry().totals
    }

    /// Runs a scrape of the metrics on a blocking thread. Scrapes run one at a time, so that together they take at most
    /// one core.
    pub async fn scrape<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let guard = self.0.scraping.clone().lock_owned().await;
        run_blocking(move || {
            let _guard = guard;
            work()
        })
        .await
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

    /// Locks the registry, after applying all pending reports and queue changes. The cost grows with what has changed.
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

    /// Serves an RPC on a blocking thread, so that building a long list delays no client.
    fn answer<Q: Rpc>(&self, answer: fn(&Self, Q) -> Q::Answer) {
        let observer = self.clone();
        self.0.cluster.answer(move |request| {
            let observer = observer.clone();
            run_blocking(move || answer(&observer, request))
        });
    }
}

/// A duration in milliseconds.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
