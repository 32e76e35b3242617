//! The runs of the simulation that `make sim` makes.

#![cfg(target_os = "linux")]

use std::process::Command;
use std::thread;

/// A few seeds for breadth, and every seed that has ever failed.
const SEEDS: &str = "1-4 12 22 23 28 40 171 507 685 1369 1854 4514 10233 30052 30145 30235 30943 30986 31335 31976 32438 32462 32738 33891 34148 100813 122791 123103 123834";

fn simulation() -> Command {
    Command::new(env!("CARGO_BIN_EXE_warren-sim"))
}

#[test]
#[ignore = "takes a minute; `make sim` runs it"]
fn the_fixed_seeds_keep_every_promise() {
    assert!(simulation().args(SEEDS.split(' ')).status().unwrap().success());
}

/// A run's log has the time of each event, and ends with the count of all bytes that the nodes have sent each other.
#[test]
#[ignore = "takes a minute; `make sim` runs it"]
fn a_seed_replays_exactly() {
    let run = || String::from_utf8(simulation().arg("5").output().unwrap().stdout).unwrap();
    let [one, another] = [thread::spawn(run), thread::spawn(run)].map(|run| run.join().unwrap());
    assert!(one.contains("FAULT") && one.contains("passed"), "{one}");
    assert_eq!(one.lines().collect::<Vec<_>>(), another.lines().collect::<Vec<_>>());
}
