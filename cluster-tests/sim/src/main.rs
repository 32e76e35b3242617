//! Runs a whole cluster, its clients and its faults in one thread, on simulated time, disks and network.
//!
//! A seed fixes everything, so a run that fails can be replayed. Each run takes a process, because tokio and the
//! standard library keep random state in statics.
//!
//! Start with `run`, which lists the stages of one run. It drives a `simulation`, which steps each `machine` and the
//! `clients`. `faults`, `scenarios` and `full_disks` make things go wrong, `checks` holds the promises, and `logging`
//! prints what happens.

mod checks;
mod clients;
mod faults;
mod full_disks;
mod logging;
mod machine;
mod run;
mod scenarios;
mod simulation;

use std::ops::RangeInclusive;
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::Context;
use clap::Parser;
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates a Warren cluster under faults, and checks its promises
#[derive(Parser)]
struct Arguments {
    /// One seed, whose whole log is printed; or several, and ranges such as 1-20, which get a line each
    #[arg(required = true, value_parser = range)]
    seeds: Vec<RangeInclusive<u64>>,
}

fn range(text: &str) -> anyhow::Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse()?..=last.parse()?;
    anyhow::ensure!(!range.is_empty(), "the range is empty");
    Ok(range)
}

fn main() -> anyhow::Result<ExitCode> {
    match Arguments::parse().seeds.as_slice() {
        [only] if only.start() == only.end() => {
            machine::system::seed_randomness(*only.start());
            logging::start();
            run::run_seed(*only.start());
            Ok(ExitCode::SUCCESS)
        }
        ranges => run_all(ranges.iter().cloned().flatten()),
    }
}

/// Runs a process for each seed, as many at a time as there are cores.
fn run_all(seeds: impl Iterator<Item = u64> + Send) -> anyhow::Result<ExitCode> {
    let program = env::current_exe()?;
    let seeds = Mutex::new(seeds);
    let failed = Mutex::new(Vec::new());
    let next = || seeds.lock().next();
    let work = || {
        while let Some(seed) = next() {
            let run = Command::new(&program).arg(seed.to_string()).output().context("cannot start a run")?;
            let output = String::from_utf8_lossy(&run.stdout);
            println!("seed {seed:<6} {}", output.lines().last().unwrap_or_default());
            if !run.status.success() {
                failed.lock().push(seed);
            }
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })?;
    let failed = failed.into_inner();
    anyhow::ensure!(failed.is_empty(), "these seeds failed: {failed:?}. Replay one with `make sim SEED=n`");
    Ok(ExitCode::SUCCESS)
}
