//! The verbs of `rabbitmq-upgrade` and `rabbitmq-queues`. Most are other names for what `warren cluster` does.

use serde_json::Value;

use crate::cli::client::Target;
use crate::cli::cluster::{self, Command};
use crate::cli::output::Output;

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Move all leaders off the node; it stays drained across a restart, until `revive` or `post_upgrade`
    Drain,
    /// Put the node back in service
    Revive,
    /// Put the node back in service, and rebalance the cluster
    PostUpgrade,
    /// Wait until the node is safe to stop, for 300 seconds unless -t says otherwise
    AwaitOnlineQuorumPlusOne,
    /// Succeed if the node is safe to stop
    CheckIfNodeIsQuorumCritical,
    /// Spread the replicas and leaders of all queues evenly over the nodes
    Rebalance {
        /// Every queue is replicated, so each of these means all queues.
        #[arg(hide = true, value_parser = ["all", "quorum", "classic", "stream"])]
        queue_type: Option<String>,
    },
    /// Show a queue's replicas
    QuorumStatus { queue: String },
}

impl Verb {
    pub(super) async fn run(self, vhost: &str, target: &Target, output: &Output) -> anyhow::Result<()> {
        let rebalance = Command::Rebalance { no_wait: false };
        let check_safety = async || {
            target.connect().await?.get::<Value>(&["health", "checks", "node-is-quorum-critical"]).await?;
            output.info("The node is safe to stop")
        };
        match self {
            Self::Drain => cluster::execute(Command::drain_this_node(), target, output).await,
            Self::Revive => cluster::execute(Command::undrain_this_node(), target, output).await,
            Self::PostUpgrade => {
                cluster::execute(Command::undrain_this_node(), target, output).await?;
                cluster::execute(rebalance, target, output).await
            }
            Self::AwaitOnlineQuorumPlusOne => target.retry(check_safety).await,
            Self::CheckIfNodeIsQuorumCritical => check_safety().await,
            Self::Rebalance { .. } => cluster::execute(rebalance, target, output).await,
            Self::QuorumStatus { queue } => cluster::queue::show_status(vhost, &queue, target, output).await,
        }
    }
}
