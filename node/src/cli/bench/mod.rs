//! `warren bench`: puts any AMQP 0-9-1 broker under load, times it, and accounts for every message.
//!
//! It has a small AMQP client of its own (`connection`, `incoming`), which allocates nothing for a message and handles
//! whole batches. A general client uses more CPU than a node does, and would measure itself.
//!
//! The user describes a `load`. `queues` declares the queues on the `nodes`, and `run` starts each `publisher` and
//! `consumer`. A publisher sends a `message` when its `schedule` and its `window` of confirms allow. The clients share
//! one `state` and record into its `results`, whose `audit` finds lost and duplicate messages and whose `meter`s time
//! them. `report` prints the outcome.

mod audit;
mod connection;
mod consumer;
mod incoming;
mod interrupt;
mod load;
mod message;
mod meter;
mod nodes;
mod publisher;
mod queues;
mod report;
mod results;
mod run;
mod schedule;
mod state;
mod window;

use std::path::PathBuf;
use std::time::Duration;

use self::load::Load;
use self::nodes::Nodes;
use self::queues::Queues;
use super::client::seconds;
use super::output::{self, Output};
use crate::process::{self, StopRequests};

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// The nodes to spread queues and clients over, each as `amqp[s]://USER:PASSWORD@HOST:PORT/VHOST`
    #[arg(required = true, value_name = "URL", value_delimiter = ',')]
    #[arg(env = "WARREN_BENCH_URLS", hide_env_values = true)]
    urls: Vec<String>,

    /// Trust the certificates in this PEM file in place of the system's
    #[arg(long, env = "WARREN_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// How long to wait for an answer, and at the end for each further confirm
    #[arg(short, long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    timeout: Duration,

    #[command(flatten)]
    load: Load,

    #[command(flatten)]
    output: Output,
}

pub(super) async fn run(Arguments { urls, ca_file, timeout, load, output }: Arguments) -> anyhow::Result<()> {
    load.check()?;
    let nodes = Nodes::new(&urls, ca_file.as_deref(), timeout)?;
    process::raise_open_files_limit();
    let mut stop = StopRequests::listen()?;
    let mut queues = Queues::new();
    let measuring = async {
        queues.declare(&load, &nodes, &mut stop).await?;
        let report = run::measure(&load, &nodes, queues.names(), &mut stop, output.is_quiet()).await?;
        let printed = report.print(&output);
        report.check_audit().and(printed)
    };
    let measured = measuring.await;
    if let Err(error) = queues.delete(&nodes, &mut stop).await {
        if measured.is_ok() {
            return Err(error);
        }
        output::print_stderr(format_args!("warren: {error:#}"));
    }
    measured
}
