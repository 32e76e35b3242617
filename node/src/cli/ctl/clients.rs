//! Connections, channels and consumers. Where RabbitMQ shows an Erlang process id, the name stands in for it.

use std::time::Duration;

use anyhow::ensure;
use reqwest::Method;
use reqwest::header::HeaderValue;
use serde_json::Value;

use super::Ctl;
use super::columns::Listing;
use crate::cli::exit::Exit;
use crate::cli::output::printable;

const CONNECTIONS: Listing = Listing {
    usual: "user peer_host peer_port state",
    others: "pid=name name node vhost host port protocol auth_mechanism channels channel_max frame_max timeout \
             connected_at client_properties container_id recv_oct recv_cnt send_oct send_cnt send_pend ssl \
             ssl_protocol ssl_cipher ssl_hash ssl_key_exchange peer_cert_subject peer_cert_issuer peer_cert_validity",
};
const CHANNELS: Listing = Listing {
    usual: "pid=name user consumer_count messages_unacknowledged",
    others: "name number node vhost connection=connection_details/name confirm transactional prefetch_count \
             global_prefetch_count messages_unconfirmed messages_uncommitted acks_uncommitted state",
};
const CONSUMERS: Listing = Listing {
    usual: "queue_name=queue/name channel_pid=channel_details/name consumer_tag ack_required prefetch_count active \
            arguments",
    others: "activity_status",
};

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// List the connections to all nodes
    ListConnections { columns: Vec<String> },
    /// List the channels on all nodes
    ListChannels { columns: Vec<String> },
    /// List the consumers in a virtual host
    ListConsumers { columns: Vec<String> },
    /// Close a connection, and tell its client why
    CloseConnection {
        /// The connection's name, which is also its pid column
        connection: String,
        explanation: String,
    },
    /// Close this node's connections to a virtual host
    CloseAllConnections {
        explanation: String,
        /// Close the connections to every virtual host
        #[arg(long)]
        global: bool,
        /// Close no more than this many; 0 means all
        #[arg(long, default_value_t = 0)]
        limit: usize,
        /// Wait this long after each connection
        #[arg(long = "per-connection-delay", value_name = "MILLISECONDS", default_value_t = 0)]
        per_connection_delay: u32,
    },
    /// Close a user's connections to all nodes
    CloseAllUserConnections { user: String, explanation: String },
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let Ctl { api, output, vhost, .. } = ctl;
        match self {
            Self::ListConnections { columns } => {
                let columns = CONNECTIONS.choose(&columns)?;
                output.info("Listing connections ...")?;
                ctl.show(&ctl.fetch(&["connections"], &columns, &[]).await?, &columns)
            }
            Self::ListChannels { columns } => {
                let columns = CHANNELS.choose(&columns)?;
                output.info("Listing channels ...")?;
                ctl.show(&ctl.fetch(&["channels"], &columns, &[]).await?, &columns)
            }
            Self::ListConsumers { columns } => {
                let columns = CONSUMERS.choose(&columns)?;
                output.info(format_args!("Listing consumers in vhost {vhost} ..."))?;
                ctl.list(&["consumers", ctl.vhost().await?], &columns).await
            }
            Self::CloseConnection { connection, explanation } => {
                output.info(format_args!("Closing connection {connection}, reason: {explanation}..."))?;
                let found = close(ctl, &["connections", &connection], &explanation).await?;
                ensure!(found, Exit::Data.because(format_args!("there is no connection '{connection}'")));
                Ok(())
            }
            Self::CloseAllConnections { explanation, global, limit, per_connection_delay } => {
                let vhost = if global { None } else { Some(ctl.vhost().await?) };
                let overview: Value = api.get(&["overview"]).await?;
                let connections: Vec<Value> = api.get(&["connections"]).await?;
                let chosen = connections
                    .iter()
                    .filter(|connection| connection["node"] == overview["node"])
                    .filter(|connection| vhost.is_none_or(|vhost| connection["vhost"] == vhost))
                    .filter_map(|connection| connection["name"].as_str());
                let mut closed = 0;
                for name in chosen.take(if limit == 0 { usize::MAX } else { limit }) {
                    closed += usize::from(close(ctl, &["connections", name], &explanation).await?);
                    tokio::time::sleep(Duration::from_millis(per_connection_delay.into())).await;
                }
                output.info(format_args!("Closed {closed} connections"))
            }
            Self::CloseAllUserConnections { user, explanation } => {
                output.info(format_args!("Closing connections of user {user}, reason: {explanation}..."))?;
                close(ctl, &["connections", "username", &user], &explanation).await.map(drop)
            }
        }
    }
}

/// Closes the connections at `path`. Returns whether there were any.
async fn close(ctl: &Ctl, path: &[&str], explanation: &str) -> anyhow::Result<bool> {
    let reason = HeaderValue::from_bytes(printable(explanation).as_bytes())?;
    let request = ctl.api.request(Method::DELETE, path)?.header("x-reason", reason);
    Ok(ctl.api.send_if_found::<Value>(request).await?.is_some())
}
