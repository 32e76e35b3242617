//! The workload: clients that speak AMQP to whichever nodes they find, and tell the ledger all that happens to them.

mod churn;
mod connection;
mod consumer;
mod doors;
mod publisher;
mod rhythm;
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

use self::connection::{Connection, method};
pub(crate) use self::doors::Doors;
use self::rhythm::Rhythm;
use self::topology::{DELAYING, EXPIRING, SPILLING, Topology};
pub(crate) use self::topology::{Order, Route};
use crate::checks::Ledger;

/// What all clients share.
#[derive(Clone, Default)]
pub(crate) struct Clients {
    pub(crate) doors: Doors,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    /// From then on they finish what they have begun, and begin nothing.
    pub(crate) closing_time: CancellationToken,
    pub(crate) rhythm: Arc<Rhythm>,
    topology: Arc<Topology>,
    /// The names of the queues that may have been left behind.
    brief_queues: Arc<Mutex<Vec<String>>>,
}

impl Clients {
    pub(crate) async fn declare(self) {
        for declaration in self.topology.declarations() {
            self.insist(declaration).await;
        }
    }

    /// Runs until closing time, and until all that is under way then has been answered.
    pub(crate) async fn work(self) {
        let mut all = JoinSet::new();
        for _ in 0..random_range(1..=2) {
            all.spawn(publisher::with_confirms(self.clone()));
        }
        random_bool(0.3).then(|| all.spawn(publisher::in_transactions(self.clone())));
        random_bool(0.4).then(|| all.spawn(churn::churn(self.clone())));
        random_bool(0.3).then(|| all.spawn(temporary::come_and_go(self.clone())));
        for queue in self.topology.consumed() {
            // A queue without consumers keeps a backlog for snapshots to carry, and shows any duplicate at the end.
            for _ in 0..random_range(0..=2) {
                all.spawn(consumer::come_and_go(self.clone(), queue));
            }
        }
        all.join_all().await;
    }

    /// Whether this run has a wide fan-out.
    pub(crate) fn is_wide(&self) -> bool {
        self.topology.is_wide()
    }

    /// Sends large messages to the wide fan-out, and waits for their confirms.
    pub(crate) async fn flood(self) {
        let _ = publisher::flood(&self).await; // Its node may be restarted.
    }

    /// Consumes until nothing is owed and nothing more comes.
    pub(crate) async fn drain(self) {
        let all_due = Instant::now() + publisher::DELAY_MAX * self.topology.delays().into();
        loop {
            let is_quiet = join_all(self.topology.consumed().into_iter().map(|queue| consumer::sweep(&self, queue)))
                .await
                .into_iter()
                .all(|it| it);
            if is_quiet && Instant::now() >= all_due && self.ledger.lock().is_settled().is_ok() {
                return;
            } else if is_quiet {
                sleep_until(all_due).await;
            }
        }
    }

    pub(crate) async fn delete(self) {
        let brief = self.brief_queues.lock().clone();
        for queue in
            self.topology.consumed().into_iter().chain([EXPIRING, SPILLING]).chain(brief.iter().map(String::as_str))
        {
            self.insist(method!(Queue::queue::Delete { queue: queue })).await;
        }
        self.insist(method!(Exchange::exchange::Delete { exchange: DELAYING })).await;
    }

    fn brief_name(&self) -> String {
        let mut names = self.brief_queues.lock();
        let name = format!("brief-{}", names.len());
        names.push(name.clone());
        name
    }

    async fn insist(&self, method: AMQPClass) {
        while Connection::open(self).await.ask(method.clone()).await.is_err() {}
    }
}

fn table<'a>(fields: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}
