//! `warren health`: the node's `/health` as an exit code, for an image that has no shell and no curl.

use super::client::Target;
use super::output;

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(Arguments { target }: Arguments) -> anyhow::Result<()> {
    target.connect().await?.check_health().await?;
    output::line("ok")
}
