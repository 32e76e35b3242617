//! Measures queue time at scale, on three nodes on this machine. `docs/reference/performance.md` gives the method.
//!
//! `make bench-time` runs both parts. An argument of `delay` or `expiry` runs one.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use lapin::BasicProperties;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep_until};
use warren_cluster_tests::{Client, Cluster, eventually, text, with_delay, with_ttl};

const MESSAGES: u32 = 1_000_000;
const DUE_PER_SECOND: u32 = 5000;
const MEASURED_SECONDS: u32 = 20;
/// All messages must be published within this time, since the first deadline comes after it.
const LEAD_TIME: Duration = Duration::from_secs(50);
/// A delay starts when the broker takes the message, so the time that it queues behind these counts as lateness.
const UNCONFIRMED_MAX: usize = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let parts: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    if wanted("delay") {
        delay().await;
    }
    if wanted("expiry") {
        expiry().await;
    }
}

/// The same traffic with and without a million messages pending shows what those take, apart from caches and buffers.
async fn delay() {
    let without = fall_due(0, LEAD_TIME / 5).await;
    let with = fall_due(MESSAGES, LEAD_TIME).await;
    let each = [0, 1, 2].map(|node| with[node].saturating_sub(without[node]) / u64::from(MESSAGES));
    println!("  bytes for each pending message: {each:?}");
}

/// Measures how late messages fall due, while `pending` others stay delayed. Returns each node's memory at the end.
async fn fall_due(pending: u32, lead_time: Duration) -> [u64; 3] {
    let mut cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare_delayed_exchange("later").await;
    cluster.declare_on(1, "due").await;
    client.bind("due", "later", "").await;

    let start = Instant::now() + lead_time;
    let measured = DUE_PER_SECOND * MEASURED_SECONDS;
    let due = |number: u32| start + Duration::from_secs(number.into()) / DUE_PER_SECOND;
    let mut numbers: Vec<_> = (0..pending + measured).collect();
    numbers.shuffle(&mut StdRng::seed_from_u64(1));
    publish_all(&client, ("later", ""), numbers, |number| with_delay(ms_until(due(number))), start).await;

    let consumer = cluster[2].client().await;
    let mut inbox = consumer.consume("due", 0).await;
    let mut lateness = Vec::new();
    for _ in 0..measured {
        let received = inbox.take_one().await;
        let due = due(received.number.try_into().expect("a number that was sent"));
        lateness.push(Instant::now().checked_duration_since(due).expect("no message is early"));
    }
    println!("delay: {measured} messages fell due, {DUE_PER_SECOND} a second, and {pending} are still pending");
    println!("  lateness: {}", summary(lateness));
    let memory = [0, 1, 2].map(|node| cluster[node].process().resident_bytes());
    println!("  resident MiB: {:?}", memory.map(|bytes| bytes >> 20));
    memory
}

/// A million messages expire together and move to another queue, while a third is in use.
async fn expiry() {
    let cluster = Cluster::start().await;
    let client = cluster[0].client().await;
    client.declare_with("doomed", &[("x-dead-letter-exchange", text("amq.fanout"))]).await;
    client.declare("bystander").await;
    cluster.declare_on(1, "dead").await;
    client.bind("dead", "amq.fanout", "").await;

    let end = Instant::now() + LEAD_TIME;
    let published_by = end - Duration::from_secs(2);
    publish_all(&client, ("", "doomed"), 0..MESSAGES, |_| with_ttl(ms_until(end)), published_by).await;
    sleep_until(published_by).await;
    let before = confirm_times(&client, sleep_until(end)).await;
    let watcher = cluster[1].client().await;
    let moved = eventually("all to move", async || watcher.depth("dead").await == MESSAGES);
    let during = confirm_times(&client, moved).await;
    println!("expiry: {MESSAGES} messages expired and reached another queue in {:.1?}", end.elapsed());
    println!("  confirms on a third queue before: {}", summary(before));
    println!("  confirms on a third queue during: {}", summary(during));
}

async fn publish_all(
    client: &Client,
    to: (&str, &str),
    numbers: impl IntoIterator<Item = u32>,
    properties: impl Fn(u32) -> BasicProperties,
    by: Instant,
) {
    let send = async |number: u32| client.send_with(to, number.into(), properties(number)).await;
    stream::iter(numbers).for_each_concurrent(UNCONFIRMED_MAX, send).await;
    assert!(Instant::now() < by, "this machine needs a LEAD_TIME that is {:?} longer", by.elapsed());
}

/// Publishes one message at a time until `end`. Returns how long each waited for its confirm.
async fn confirm_times(client: &Client, end: impl Future<Output = ()>) -> Vec<Duration> {
    let mut times = Vec::new();
    let ping = async {
        loop {
            let sent = Instant::now();
            client.send("bystander", 0..1).await;
            times.push(sent.elapsed());
        }
    };
    tokio::select! {
        () = end => times,
        () = ping => unreachable!("it has no end"),
    }
}

/// Rounded up, so that an early message is the broker's fault.
fn ms_until(instant: Instant) -> u64 {
    u64::try_from((instant - Instant::now()).as_millis()).expect("a few minutes") + 1
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let [median, p99, max] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    format!("median {median:.1?}, p99 {p99:.1?}, max {max:.1?}")
}
