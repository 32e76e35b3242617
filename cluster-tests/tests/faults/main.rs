//! Real nodes under real clients, on a network that is cut in seeded ways while they are killed and paused.
//!
//! The program runs itself again in namespaces of its own, for users, processes and the network. Those have no names
//! and no route out, so nothing on the machine is touched, and the kernel removes them however the program ends.
//!
//! For each `round`, `fault` draws a plan, which is carried out on the `cluster` and its `network` while `clients`
//! check the promises. `timeline` records the throughput, and `chart` draws it. `exclusive` and `slow_link`
//! are two fixed cases.

mod chart;
mod clients;
mod cluster;
mod exclusive;
mod fault;
mod network;
mod round;
mod slow_link;
mod timeline;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, process};

use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::Cluster;
use crate::fault::{Plan, first_rounds};
use crate::timeline::Timeline;

const INSIDE: &str = "FAULTS_INSIDE_NAMESPACES";

fn main() -> ExitCode {
    if env::var_os(INSIDE).is_none() {
        let error = Command::new("unshare")
            .args(["--user", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"])
            .arg(env::current_exe().expect("this program has a path"))
            .env(INSIDE, "yes")
            .exec();
        panic!("unshare, of util-linux, cannot be run: {error}");
    }
    assert_eq!(process::id(), 1, "{INSIDE} is for this program to set");

    tokio::runtime::Runtime::new().expect("a runtime").block_on(async {
        let await_signal = async |kind| signal(kind).expect("signals can be caught").recv().await;
        tokio::select! {
            () = Box::pin(run()) => ExitCode::SUCCESS,
            _ = await_signal(SignalKind::interrupt()) => ExitCode::FAILURE,
            _ = await_signal(SignalKind::terminate()) => ExitCode::FAILURE,
        }
    })
}

/// Each size of cluster runs its first rounds, and then more until its share of the time is up.
async fn run() {
    let seed = setting("SEED").unwrap_or(1);
    let first = setting("ROUND").unwrap_or(0);
    let sizes = setting("NODES").map_or(vec![3, 5], |nodes| vec![nodes]);
    assert!(sizes.iter().all(|nodes| [3, 5].contains(nodes)), "NODES is 3 or 5");
    let time = Duration::from_mins(setting("MINUTES").unwrap_or(0));
    let share = time / u32::try_from(sizes.len()).expect("a few sizes");

    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().expect("the folder is inside the target directory");
    let timeline = Timeline::new(seed, target.join("faults.svg"));
    for nodes in sizes {
        let mut cluster = Cluster::start(nodes).await;
        let began = Instant::now();
        let rounds_min = first_rounds(nodes).len().max(first + 1);
        for number in (first..).take_while(|&number| number < rounds_min || began.elapsed() < share) {
            let plan = Plan::draw(seed, nodes, number);
            println!("SEED={seed} NODES={nodes} ROUND={number}: {plan}");
            round::run(&mut cluster, &plan, &timeline).await;
        }
        if nodes == 3 {
            println!("An exclusive queue behind a cut link");
            exclusive::holds_publishers_only_until_it_times_out(&mut cluster).await;
            println!("Browsing over a slow link");
            slow_link::carries_a_page_that_takes_longer_than_the_time_limit().await;
        }
    }
    println!("Every promise was kept.");
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, which is not a whole number")))
}
