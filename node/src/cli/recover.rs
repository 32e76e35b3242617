//! `warren recover`: makes a new cluster from one node's data, when most of its cluster is permanently lost.

use std::path::PathBuf;

use warren_replication::Findings;

use super::exit::Exit;
use super::{check, output};
use crate::file_modes;

const CONSEQUENCES: &str = "\
Recovery makes this node a new cluster of one, which the old members can never rejoin. It is only for a cluster
that has lost a majority of its nodes for good.
- Confirmed messages, and changes to queues, bindings and users, are lost if they had not reached this node.
- Messages that were consumed, or dead-lettered, may come again.
- A queue that has no replica here comes back empty.";

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// The data directory of the surviving node, which must be stopped
    #[arg(value_name = "DIR")]
    data_dir: PathBuf,

    /// Recover; without this flag the command only says what would be kept, and what may be lost
    #[arg(long)]
    accept_data_loss: bool,
}

pub(super) async fn run(Arguments { data_dir, accept_data_loss }: Arguments) -> anyhow::Result<()> {
    CONSEQUENCES.lines().try_for_each(output::line)?;
    if !accept_data_loss {
        report(&warren_replication::check(&data_dir, None).await?)?;
        return Err(Exit::Usage.because("nothing has been changed; to recover, add --accept-data-loss"));
    }
    file_modes::create_private_files();
    let (findings, old) = warren_replication::recover(&data_dir).await?;
    report(&findings)?;
    output::line("Recovered. Start this node with its old flags, and the others with empty data directories.")?;
    output::line(format_args!("The old data is in {}, and can be deleted.", old.display()))
}

fn report(findings: &Findings) -> anyhow::Result<()> {
    check::report(findings)?;
    let mut elsewhere = findings.elsewhere.iter();
    elsewhere
        .try_for_each(|(vhost, name)| output::line(format_args!("queue {name:?} in vhost {vhost:?}: no replica here")))
}
