//! A node whose wall clock jumps.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs};

use tempfile::NamedTempFile;
use warren_cluster_tests::{Cluster, with_delay};

const QUEUE: &str = "reminders";
const DELAY: Duration = Duration::from_secs(2);

/// Debian's libfaketime, which shifts a process's wall clock by what a file says.
fn faketime() -> Option<PathBuf> {
    let library = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH));
    if !library.exists() {
        // Straight to the stream, which the test harness does not capture.
        writeln!(io::stderr(), "skipped: this test needs libfaketime").unwrap();
    }
    library.exists().then_some(library)
}

#[tokio::test]
async fn a_step_of_the_leaders_clock_either_way_neither_releases_messages_early_nor_stops_time() {
    let Some(library) = faketime() else { return };
    let (mut cluster, offset) = (Cluster::prepare().await, NamedTempFile::new().unwrap());
    fs::write(&offset, "+0").unwrap();
    let faked = [("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
    cluster[0].command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", offset.path()).envs(faked);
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
        // Anything that the leader stamps now shows what it takes the time to be.
        client.send_with(("later", ""), 99, with_delay(3_600_000)).await;
        assert_eq!(inbox.take(1).await[0].number, number);
        assert!(sent.elapsed() >= DELAY, "released after {:?}", sent.elapsed());
    }

    // The year of its last log line shows that the step was real.
    let mut years = Vec::new();
    for node in [0, 1] {
        cluster[node].terminate().await;
        let output = cluster[node].process().output();
        years.push(output.lines().find(|line| line.contains("stopping")).unwrap()[..4].to_owned());
    }
    assert!(years[0] > years[1], "{years:?}");
}
