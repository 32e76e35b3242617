//! Queues, exchanges and bindings.

use reqwest::Method;
use serde_json::Value;

use super::Ctl;
use super::columns::Listing;
use crate::cli::exit::Exit;

/// All of RabbitMQ's columns are accepted, so that no script fails. Those that do not apply to Warren are empty.
const QUEUES: Listing = Listing {
    usual: "name messages",
    others: "durable auto_delete exclusive arguments type state policy operator_policy effective_policy_definition \
             leader members online messages_ready messages_unacknowledged messages_persistent message_bytes \
             message_bytes_ready message_bytes_unacknowledged message_bytes_persistent head_message_timestamp \
             messages_delayed message_bytes_delayed messages_dlx message_bytes_dlx oldest_message_age_ms \
             consumers consumer_capacity consumer_utilisation exclusive_consumer_tag single_active_consumer_tag \
             delivery_limit memory pid=node \
             owner_pid=owner_pid_details/name exclusive_consumer_pid messages_ram messages_ready_ram \
             messages_unacknowledged_ram message_bytes_ram disk_reads disk_writes",
};
const EXCHANGES: Listing = Listing { usual: "name type", others: "durable auto_delete internal arguments policy" };
const BINDINGS: Listing = Listing::of(
    "source_name=source source_kind destination_name=destination destination_kind=destination_type routing_key arguments",
);

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// List the queues of a virtual host
    ListQueues {
        /// As in: name messages consumers
        columns: Vec<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// List the exchanges of a virtual host
    ListExchanges { columns: Vec<String> },
    /// List the bindings of a virtual host
    ListBindings { columns: Vec<String> },
    /// Drop the messages that are ready in a queue
    PurgeQueue { queue: String },
    /// Delete a queue, with its messages
    DeleteQueue {
        queue: String,
        /// Only if it has no messages
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(short = 'u', long = "if-unused")]
        if_unused: bool,
        /// No queue is protected, so there is nothing to force.
        #[arg(long, hide = true)]
        force: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Filter {
    /// List the queues that are running
    #[arg(long)]
    online: bool,
    /// List the queues that are not running
    #[arg(long)]
    offline: bool,
    /// List the queues that this node leads
    #[arg(long)]
    local: bool,
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let Ctl { api, output, vhost, .. } = ctl;
        match self {
            Self::ListQueues { columns, filter } => list_queues(ctl, &columns, &filter).await,
            Self::ListExchanges { columns } => {
                let columns = EXCHANGES.choose(&columns)?;
                output.info(format_args!("Listing exchanges for vhost {vhost} ..."))?;
                ctl.list(&["exchanges", ctl.vhost().await?], &columns).await
            }
            Self::ListBindings { columns } => {
                let columns = BINDINGS.choose(&columns)?;
                output.info(format_args!("Listing bindings for vhost {vhost}..."))?;
                let mut bindings: Vec<Value> = api.get(&["bindings", ctl.vhost().await?]).await?;
                for binding in bindings.iter_mut().filter_map(Value::as_object_mut) {
                    binding.insert("source_kind".into(), "exchange".into());
                }
                ctl.show(&bindings, &columns)
            }
            Self::PurgeQueue { queue } => {
                output.info(format_args!("Purging queue '{queue}' in vhost '{vhost}' ..."))?;
                let found = api.delete_if_found(&["queues", ctl.vhost().await?, &queue, "contents"]).await?;
                if found { Ok(()) } else { Err(no_queue(vhost, &queue)) }
            }
            Self::DeleteQueue { queue, if_empty, if_unused, .. } => {
                output.info(format_args!("Deleting queue '{queue}' on vhost '{vhost}' ..."))?;
                let request = api.request(Method::DELETE, &["queues", ctl.vhost().await?, &queue])?;
                let request = request.query(&[("if-empty", if_empty), ("if-unused", if_unused)]);
                api.send_if_found::<Value>(request).await?.ok_or_else(|| no_queue(vhost, &queue))?;
                output.info("Queue was successfully deleted")
            }
        }
    }
}

async fn list_queues(ctl: &Ctl, columns: &[String], filter: &Filter) -> anyhow::Result<()> {
    let columns = QUEUES.choose(columns)?;
    // Scripts skip as many lines as `rabbitmqctl` prints.
    ctl.output.info(format_args!("Timeout: {:.1} seconds ...", ctl.target.timeout().as_secs_f64()))?;
    ctl.output.info(format_args!("Listing queues for vhost {} ...", ctl.vhost))?;
    let filtered = filter.online || filter.offline || filter.local;
    let also: &[_] = if filtered { &["state", "node"] } else { &[] };
    let mut queues = ctl.fetch(&["queues", ctl.vhost().await?], &columns, also).await?;
    if filtered {
        let overview: Value = ctl.api.get(&["overview"]).await?;
        queues.retain(|queue| {
            let running = matches!(queue["state"].as_str(), Some("running" | "idle" | "flow"));
            (if running { filter.online } else { filter.offline })
                || (filter.local && queue["node"] == overview["node"])
        });
    }
    ctl.show(&queues, &columns)
}

fn no_queue(vhost: &str, queue: &str) -> anyhow::Error {
    Exit::Data.because(format_args!("no queue '{queue}' in vhost '{vhost}'"))
}
