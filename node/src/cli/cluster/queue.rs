//! `warren queue status`.

use itertools::Itertools;
use serde_json::json;
use warren_machine::catalog::DEFAULT_VHOST;
use warren_replication::QueueStatus;

use crate::cli::client::Target;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Arguments {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show a queue's replicas: which one leads, and how far the others lag
    Status {
        /// The queue's name
        queue: String,

        /// The queue's virtual host
        #[arg(short = 'p', long, default_value = DEFAULT_VHOST)]
        vhost: String,
    },
}

pub(in crate::cli) async fn run(Arguments { command, target, output }: Arguments) -> anyhow::Result<()> {
    let Command::Status { queue, vhost } = command;
    show_status(&vhost, &queue, &target, &output).await
}

pub(in crate::cli) async fn show_status(
    vhost: &str,
    queue: &str,
    target: &Target,
    output: &Output,
) -> anyhow::Result<()> {
    let status: Option<QueueStatus> = target.connect().await?.find(&["cluster", "queues", vhost, queue]).await?;
    let status = status.ok_or_else(|| Exit::Data.because(format_args!("no queue '{queue}' in vhost '{vhost}'")))?;
    if output.is_json() {
        return output::json(&status);
    }
    let rows = status.replicas.iter().map(|replica| json!(replica)).collect_vec();
    output.table(&["node", "state", "messages", "lag", "change", "zone"], &rows)?;
    let current = status.replicas.iter().filter(|it| matches!(it.state.as_str(), "leader" | "follower")).count();
    output.info("")?;
    output.info(match status.available {
        false => "It is unavailable until most of its replicas are running. If they are lost for good, see \
                  `warren cluster recover-queue`."
            .to_owned(),
        true if current < status.wanted => {
            format!("It is under-replicated: {current} of {} are current.", status.wanted)
        }
        true => "It has all its replicas.".to_owned(),
    })
}
