//! Three nodes under a steady mix of all that clients do. The resources that the nodes use must stop growing.
//!
//! `traffic` and `churn` hold the workloads, each driven by a `ticker`. Meanwhile `resources` takes samples, which
//! `growth` checks at the end.

mod churn;
mod growth;
mod resources;
mod ticker;
mod traffic;

use std::env;
use std::num::NonZero;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;
use warren_cluster_tests::Cluster;

use crate::resources::Probe;
use crate::ticker::Ticker;

const MINUTES_DEFAULT: u64 = 30;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let minutes = env::var("MINUTES").ok().filter(|text| !text.is_empty());
    let minutes = minutes.map(|text| text.parse::<NonZero<u64>>().expect("MINUTES is a whole number above 0"));
    let length = Duration::from_mins(minutes.map_or(MINUTES_DEFAULT, NonZero::get));

    let mut cluster = Cluster::start().await;
    let probes = join_all(cluster.nodes.iter_mut().map(Probe::on)).await;
    let end = Instant::now() + length;
    let every = |ms, name| Ticker::new(name, Duration::from_millis(ms), end);
    let workloads = join_all([
        traffic::small_messages(&cluster, every(100, "small messages")).boxed_local(),
        traffic::large_messages(&cluster, every(1000, "large messages")).boxed_local(),
        traffic::requeues(&cluster, every(250, "requeues")).boxed_local(),
        traffic::priorities(&cluster, every(250, "priorities and gets")).boxed_local(),
        traffic::dead_letters(&cluster, every(250, "dead letters")).boxed_local(),
        traffic::delays(&cluster, every(250, "delays")).boxed_local(),
        traffic::deduplication(&cluster, every(250, "de-duplication")).boxed_local(),
        traffic::transactions(&cluster, every(250, "transactions")).boxed_local(),
        churn::connections(&cluster, every(250, "connections")).boxed_local(),
        churn::channels(&cluster, every(100, "channels")).boxed_local(),
        churn::topology(&cluster, every(250, "queues and exchanges")).boxed_local(),
        churn::scrapes(&cluster, every(250, "scrapes")).boxed_local(),
    ]);
    let (_, series) = tokio::join!(workloads, resources::record(&probes, length));

    churn::expect_nothing_left(&cluster).await;
    for node in &mut cluster.nodes {
        assert!(!node.process().output().contains("panicked"), "{} has panicked", node.name);
    }
    println!("Every message arrived once and in its turn, and nothing is left over.");
    let growing = growth::report(&series);
    assert!(growing.is_empty(), "still growing: {}", growing.join("; "));
    println!("All is flat.");
}
