//! A node whose wall clock jumps.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs};

use lapin::BasicProperties;
use tempfile::NamedTempFile;
use warren_cluster_tests::{Cluster, Node, dead_letters_to, with_delay, with_header, with_ttl};

use crate::unloading::await_unloaded;

const QUEUE: &str = "reminders";
const DELAY: Duration = Duration::from_secs(2);

/// Debian's libfaketime, which shifts a process's wall clock by what a file says.
fn faketime() -> Option<PathBuf> {
    let library = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH));
    if !library.exists() {
        // Straight to the stream, which the test harness does not capture.
        writeln!(io::stderr(), "skipped: this test needs libfaketime").unwrap();
        return None;
    }
    Some(library)
}

/// From its next start on, a node's wall clock is off by what the file says.
fn fake_clock(node: &mut Node, library: &Path, offset: &NamedTempFile) {
    let faked = [("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
    node.command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", offset.path()).envs(faked);
}

fn due_in(wait: Duration) -> BasicProperties {
    let due = (SystemTime::now() + wait).duration_since(UNIX_EPOCH).unwrap();
    with_header("x-opt-delivery-time", i64::try_from(due.as_millis() + 1).unwrap().into())
}

#[tokio::test]
async fn a_step_of_the_leaders_clock_either_way_neither_releases_messages_early_nor_stops_time() {
    let Some(library) = faketime() else { return };
    let mut cluster = Cluster::prepare().await;
    let offset = NamedTempFile::new().unwrap();
    fs::write(&offset, "+0").unwrap();
    fake_clock(&mut cluster[0], &library, &offset);
    cluster.start_all().await;
    let on_the_leader = cluster[0].client().await;
    on_the_leader.declare_delayed_exchange("later").await;
    on_the_leader.declare(QUEUE).await;
    on_the_leader.bind(QUEUE, "later", "").await;
    let client = cluster[1].client().await;
    let mut inbox = client.consume(QUEUE, 10).await;

    for (number, step) in (0..).zip(["+5y", "-5y", "+5y"]) {
        let sent = Instant::now();
        client.send_with(("later", ""), number, with_delay(DELAY.as_millis().try_into().unwrap())).await;
        fs::write(&offset, step).unwrap();
        // This publish makes the leader stamp an entry with what it now takes the time to be.
        client.send_with(("later", ""), 99, with_delay(3_600_000)).await;
        assert_eq!(inbox.take_one().await.number, number);
        assert!(sent.elapsed() >= DELAY, "released after {:?}", sent.elapsed());
    }

    // The year in each node's last log line shows that the clock was really stepped.
    let mut years = Vec::new();
    for node in [0, 1] {
        cluster[node].terminate().await;
        let output = cluster[node].process().output();
        years.push(output.lines().find(|line| line.contains("stopping")).unwrap()[..4].to_owned());
    }
    assert!(years[0] > years[1], "{years:?}");
}

#[tokio::test]
async fn clocks_that_were_once_ahead_make_no_wait_early_or_endless_and_keep_no_queue_loaded() {
    const WAIT: Duration = Duration::from_secs(20);
    const WAIT_MS: u64 = 20_000;
    let Some(library) = faketime() else { return };
    let mut cluster = Cluster::prepare().await;
    let offset = NamedTempFile::new().unwrap();
    fs::write(&offset, "+1d").unwrap();
    for node in &mut cluster.nodes {
        fake_clock(node, &library, &offset);
        node.command.args(["--unload-after-seconds", "0"]);
    }
    cluster.start_all().await;
    let client = cluster[0].client().await;
    let dead_letters = dead_letters_to(QUEUE);
    client.declare(QUEUE).await;
    client.declare_with("brief", &dead_letters).await;
    client.declare_with("untouched", &dead_letters).await;
    client.declare_delayed_exchange("later").await;
    client.bind(QUEUE, "later", "").await;
    client.send_with(("later", ""), 99, with_delay(3_600_000)).await;
    let mut sent = vec![Instant::now()];
    client.send_with(("", "untouched"), 0, with_ttl(WAIT_MS)).await;
    await_unloaded(&cluster.nodes).await;
    for node in &mut cluster.nodes {
        node.terminate().await;
    }

    fs::write(&offset, "+0").unwrap();
    cluster.start_all().await;
    let client = cluster[1].client().await;
    client.send_with(("", QUEUE), 99, due_in(Duration::from_hours(12))).await;
    sent.extend([Instant::now(); 3]);
    client.send_with(("", QUEUE), 1, due_in(WAIT)).await;
    client.send_with(("", "brief"), 2, with_ttl(WAIT_MS)).await;
    client.send_with(("later", ""), 3, with_delay(WAIT_MS)).await;
    await_unloaded(&cluster.nodes).await;

    let mut inbox = client.consume(QUEUE, 10).await;
    let mut numbers = Vec::new();
    for _ in 0..sent.len() {
        let number = usize::try_from(inbox.take_one().await.number).unwrap();
        assert!(sent.get(number).is_some_and(|sent| sent.elapsed() >= WAIT), "message {number} is early");
        numbers.push(number);
    }
    numbers.sort_unstable();
    assert_eq!(numbers, [0, 1, 2, 3]);
}
