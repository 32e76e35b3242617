//! `warren check`: verifies a stopped node's data, and salvages what is intact.

use std::path::PathBuf;

use anyhow::ensure;
use warren_replication::{Findings, QueueFindings};

use super::output;

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// The data directory of a node that is not running; it is only read
    #[arg(value_name = "DIR")]
    data_dir: PathBuf,

    /// Copy what is intact into this new directory, for use by a single node
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
}

pub(super) async fn run(Arguments { data_dir, salvage }: Arguments) -> anyhow::Result<()> {
    let findings = warren_replication::check(&data_dir, salvage.as_deref()).await?;
    report(&findings)?;
    if let Some(new) = salvage {
        return output::line(format_args!(
            "What is intact is in {0}. Start it with: warren serve --data-dir {0}",
            new.display()
        ));
    }
    let sound = findings.faults.is_empty() && findings.queues.iter().all(|queue| queue.whole && queue.lost == 0);
    ensure!(sound, "{} is damaged; --salvage copies what is intact into a new directory", data_dir.display());
    output::line("No damage was found.")
}

pub(super) fn report(Findings { faults, queues, .. }: &Findings) -> anyhow::Result<()> {
    for fault in faults {
        output::line(format_args!("damaged: {fault}"))?;
    }
    for queue in queues {
        output::line(format_args!("queue {:?} in vhost {:?}: {}", queue.name, queue.vhost, describe(queue)))?;
    }
    Ok(())
}

fn describe(queue: &QueueFindings) -> String {
    let mut parts = vec![format!("{} intact", queue.intact)];
    if queue.uncertain > 0 {
        parts.push(format!("{} intact but perhaps consumed", queue.uncertain));
    }
    if queue.lost > 0 {
        parts.push(format!("{} lost", queue.lost));
    }
    if !queue.whole {
        parts.push("part of its history is lost".to_owned());
    }
    parts.join(", ")
}
