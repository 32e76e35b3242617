//! The workload: clients that speak AMQP to whichever nodes they find, and tell the ledger all that happens to them.

mod churn;
mod connection;
mod consumer;
mod doors;
mod publisher;
mod topology;

use std::sync::Arc;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::types::{AMQPValue, FieldTable};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::connection::{Connection, method};
pub(crate) use self::doors::Doors;
pub(crate) use self::topology::Route;
use self::topology::{CONSUMED, DELAYING, EXPIRING};
use crate::checks::Ledger;

/// What all clients share.
#[derive(Clone, Default)]
pub(crate) struct Clients {
    pub(crate) doors: Doors,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    /// From then on they finish what they have begun, and begin nothing.
    pub(crate) closing_time: CancellationToken,
    /// Every name that churn has used.
    brief_queues: Arc<Mutex<Vec<String>>>,
}

impl Clients {
    pub(crate) async fn declare(self) {
        for declaration in topology::declarations() {
            self.insist(declaration).await;
        }
    }

    /// Runs until closing time, and until all that is under way then has been answered.
    pub(crate) async fn work(self) {
        let mut all = JoinSet::new();
        for _ in 0..2 {
            all.spawn(publisher::with_confirms(self.clone()));
            all.spawn(churn::churn(self.clone()));
        }
        all.spawn(publisher::in_transactions(self.clone()));
        for queue in CONSUMED {
            // A queue without consumers keeps a backlog for snapshots to carry, and shows any duplicate at the end.
            for _ in 0..rand::random_range(0..=2) {
                all.spawn(consumer::come_and_go(self.clone(), queue));
            }
        }
        all.join_all().await;
    }

    /// Consumes until nothing is owed and nothing more comes.
    pub(crate) async fn drain(self) {
        let all_due = Instant::now() + publisher::DELAY_MAX;
        loop {
            let is_quiet = join_all(CONSUMED.map(|queue| consumer::sweep(&self, queue))).await.into_iter().all(|it| it);
            if is_quiet && Instant::now() >= all_due && self.ledger.lock().is_settled().is_ok() {
                return;
            } else if is_quiet {
                sleep_until(all_due).await;
            }
        }
    }

    pub(crate) async fn delete(self) {
        let brief = self.brief_queues.lock().clone();
        for queue in CONSUMED.into_iter().chain([EXPIRING]).chain(brief.iter().map(String::as_str)) {
            self.insist(method!(Queue::queue::Delete { queue: queue })).await;
        }
        self.insist(method!(Exchange::exchange::Delete { exchange: DELAYING })).await;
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
