//! `warren check`: verifies a stopped node's data, and salvages what is intact.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use warren_replication::{Findings, QueueFindings};

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// The data directory of a node that is not running; it is only read
    #[arg(value_name = "DIR")]
    data_dir: PathBuf,

    /// Copy what is intact into this new directory, for a node that stands alone
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
}

pub(super) async fn run(Arguments { data_dir, salvage }: Arguments) -> anyhow::Result<()> {
    let Findings { faults, queues } = warren_replication::check(&data_dir, salvage.as_deref()).await?;
    let mut out = io::stdout().lock();
    for fault in &faults {
        writeln!(out, "damaged: {fault}")?;
    }
    for queue in &queues {
        writeln!(out, "queue {:?} in vhost {:?}: {}", queue.name, queue.vhost, describe(queue))?;
    }
    if let Some(new) = salvage {
        writeln!(out, "What is intact is in {0}. Start it with: warren serve --data-dir {0}", new.display())?;
    } else {
        let sound = faults.is_empty() && queues.iter().all(|queue| queue.whole && queue.lost == 0);
        ensure!(sound, "{} is damaged; --salvage copies what is intact into a new directory", data_dir.display());
        writeln!(out, "No damage was found.")?;
    }
    Ok(())
}

fn describe(queue: &QueueFindings) -> String {
    let parts = [
        Some(format!("{} intact", queue.intact)),
        (queue.uncertain > 0).then(|| format!("{} intact but perhaps consumed", queue.uncertain)),
        (queue.lost > 0).then(|| format!("{} lost", queue.lost)),
        (!queue.whole).then(|| "part of its history is lost".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
