//! `warren cluster recover-queue`: recovers a queue that has permanently lost its majority.

use serde_json::json;
use warren_machine::catalog::DEFAULT_VHOST;
use warren_replication::RecoveryReport;

use crate::cli::client::Api;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The queue's name
    name: String,

    /// The queue's virtual host
    #[arg(short = 'p', long, default_value = DEFAULT_VHOST)]
    vhost: String,

    /// The name is that of a delayed exchange, whose waiting messages are to be recovered
    #[arg(long)]
    delayed_exchange: bool,

    /// Recover; without this flag the command only says what would be kept, and what may be lost
    #[arg(long)]
    accept_data_loss: bool,
}

pub(super) async fn run(arguments: Arguments, api: &Api, output: &Output) -> anyhow::Result<()> {
    let Arguments { name, vhost, delayed_exchange, accept_data_loss } = arguments;
    let kind = if delayed_exchange { "exchanges" } else { "queues" };
    let request = json!({ "accept_data_loss": accept_data_loss });
    let report: RecoveryReport = api.post(&["cluster", kind, &vhost, &name, "recover"], &request).await?;
    if output.is_json() {
        output::json(&report)?;
    } else {
        show(&report)?;
    }
    if !report.recovered {
        return Err(Exit::Usage.because("nothing has been changed; to recover, add --accept-data-loss"));
    }
    output.info("Recovered. It has one replica until the others are rebuilt: see `warren cluster status --wait`.")
}

fn show(report: &RecoveryReport) -> anyhow::Result<()> {
    output::line(format_args!("Replicas that are unreachable or empty: {}.", report.lost_replicas.join(", ")))?;
    if let Some(node) = &report.survivor {
        output::line(format_args!("The best replica left is on {node}, and holds {} messages.", report.messages))?;
    }
    report.consequences.iter().try_for_each(|consequence| output::line(format_args!("- {consequence}")))
}
