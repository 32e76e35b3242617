//! The workload: AMQP clients that connect to random nodes, and record all that happens to them in the [`History`].
//!
//! [`Clients`] has a method for each stage of a run. `publisher` and `consumer` use the long-lived queues of
//! `topology`, while `churn`, `one_step` and `temporary` make their own. All of them talk through a `connection` over
//! the `client_network`, and `idle_schedule` says when publishers and consumers pause.

mod churn;
mod client_network;
mod connection;
mod consumer;
mod idle_schedule;
mod one_step;
mod publisher;
mod temporary;
mod topology;

use std::sync::Arc;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::types::{AMQPValue, FieldTable};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::{random_bool, random_range};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub(crate) use self::client_network::ClientNetwork;
use self::connection::{Broken, Connection, method};
use self::idle_schedule::IdleSchedule;
use self::topology::{BACKLOG, DELAYING, EXPIRING, Topology, WIDE_SOURCE};
pub(crate) use self::topology::{Order, Route};
use crate::checks::History;

/// What all clients share.
#[derive(Clone, Default)]
pub(crate) struct Clients {
    pub(crate) client_network: ClientNetwork,
    pub(crate) history: Arc<Mutex<History>>,
    /// Once cancelled, clients finish what they have begun, and begin nothing new.
    pub(crate) stopping: CancellationToken,
    pub(crate) idle_schedule: Arc<IdleSchedule>,
    /// Set to its machine whenever a consumer that probably has a lookahead gets a message.
    pub(crate) quick_consumer_on: Arc<Mutex<Option<usize>>>,
    topology: Arc<Topology>,
    /// The names of short-lived queues, which may have been left behind.
    short_lived_queues: Arc<Mutex<Vec<String>>>,
}

impl Clients {
    pub(crate) async fn declare(self) {
        for declaration in self.topology.declarations() {
            self.call_until_ok(declaration).await;
        }
    }

    /// Runs the workload until `stopping` is cancelled and all that was under way has been answered.
    pub(crate) async fn work(self) {
        let mut all = JoinSet::new();
        for _ in 0..random_range(1..=2) {
            all.spawn(publisher::with_confirms(self.clone()));
        }
        if random_bool(0.3) {
            all.spawn(publisher::in_transactions(self.clone()));
        }
        if random_bool(0.4) {
            all.spawn(churn::run(self.clone()));
        }
        if random_bool(0.3) {
            all.spawn(temporary::run(self.clone()));
        }
        if random_bool(0.3) {
            all.spawn(one_step::run(self.clone()));
        }
        for queue in self.topology.consumed() {
            if queue == BACKLOG {
                all.spawn(consumer::work_off_backlogs(self.clone()));
                if random_bool(0.8) {
                    continue;
                }
            }
            // A queue without consumers keeps a backlog for snapshots to carry, and shows any duplicate at the end.
            for _ in 0..random_range(0..=2) {
                all.spawn(consumer::run(self.clone(), queue));
            }
        }
        all.join_all().await;
    }

    /// Whether a consumer works off backlogs in this run.
    pub(crate) fn has_backlog(&self) -> bool {
        self.topology.consumed().contains(BACKLOG)
    }

    /// Whether this run has a wide fan-out.
    pub(crate) fn is_wide(&self) -> bool {
        self.topology.is_wide()
    }

    /// Sends large messages to the wide fan-out, and waits for their confirms.
    pub(crate) async fn publish_large(self) {
        let _ = publisher::publish_large(&self).await; // The publisher's node may be restarted.
    }

    /// Consumes until every confirmed message has been consumed and nothing more comes.
    pub(crate) async fn drain(self) {
        let all_due = Instant::now() + publisher::DELAY_MAX * self.topology.delays().into();
        loop {
            let consumers =
                self.topology.consumed().into_iter().map(|queue| consumer::is_empty_after_consuming(&self, queue));
            if join_all(consumers).await.contains(&false) {
                continue;
            }
            if Instant::now() >= all_due && self.history.lock().check_all_consumed().is_ok() {
                return;
            }
            sleep_until(all_due).await;
        }
    }

    pub(crate) async fn delete(self) {
        let short_lived = self.short_lived_queues.lock().clone();
        let long_lived = self.topology.consumed().into_iter().chain([EXPIRING, WIDE_SOURCE]);
        for queue in long_lived.chain(short_lived.iter().map(String::as_str)) {
            self.call_until_ok(method!(Queue::queue::Delete { queue: queue })).await;
        }
        self.call_until_ok(method!(Exchange::exchange::Delete { exchange: DELAYING })).await;
    }

    /// Repeats a round that declares and deletes a queue, until the clients stop. An operation that failed may still
    /// take effect, so a name is used again only after a round without errors.
    async fn repeat_with_queue_name(&self, round: impl AsyncFn(&Self, &str) -> Result<(), Broken>) {
        while !self.stopping.is_cancelled() {
            let name = self.new_queue_name();
            while !self.stopping.is_cancelled() && round(self, &name).await.is_ok() {}
        }
    }

    fn new_queue_name(&self) -> String {
        let mut names = self.short_lived_queues.lock();
        let name = format!("brief-{}", names.len());
        names.push(name.clone());
        name
    }

    async fn call_until_ok(&self, method: AMQPClass) {
        while Connection::open(self).await.call_in_time(method.clone()).await.is_err() {}
    }
}

fn table<'a>(fields: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}
