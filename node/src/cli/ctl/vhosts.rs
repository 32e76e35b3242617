//! Virtual hosts, their limits and their tracing.

use serde::Serialize;
use serde_json::{Value, json};

use super::Ctl;
use super::columns::Listing;
use crate::cli::output;

const VHOSTS: Listing = Listing {
    usual: "name",
    others: "description tags default_queue_type tracing protected_from_deletion cluster_state",
};
const LIMITS: Listing = Listing::of("vhost limits=value");

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Create a virtual host, unless it exists
    AddVhost {
        name: String,
        #[command(flatten)]
        metadata: Metadata,
    },
    /// Delete a virtual host, with its queues and their messages
    DeleteVhost { name: String },
    /// Change what is given, and keep the rest
    UpdateVhostMetadata {
        name: String,
        #[command(flatten)]
        metadata: Metadata,
    },
    /// Replace a virtual host's tags
    SetVhostTags { name: String, tags: Vec<String> },
    /// Keep a virtual host from being deleted
    EnableVhostDeletionProtection { name: String },
    /// Allow a virtual host to be deleted
    DisableVhostDeletionProtection { name: String },
    /// List virtual hosts
    ListVhosts { columns: Vec<String> },
    /// Limit a virtual host, as in '{"max-connections": 100, "max-queues": 500}'
    SetVhostLimits { definition: String },
    /// Lift a virtual host's limits
    ClearVhostLimits,
    /// List the limits of one virtual host, or of all
    ListVhostLimits {
        #[arg(long)]
        global: bool,
    },
    /// Copy every publish and delivery in a virtual host to amq.rabbitmq.trace
    TraceOn,
    /// Stop tracing a virtual host
    TraceOff,
}

#[derive(Debug, clap::Args, Serialize)]
pub(super) struct Metadata {
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,

    /// With commas between them
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<String>,

    /// The type of a queue that is declared with none
    #[arg(long, value_name = "TYPE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    default_queue_type: Option<String>,

    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[serde(skip_serializing_if = "Option::is_none")]
    protected_from_deletion: Option<bool>,
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let Ctl { api, output, vhost, .. } = ctl;
        match self {
            Self::AddVhost { name, metadata } => {
                output.info(format_args!("Adding vhost \"{name}\" ..."))?;
                api.put(&["vhosts", &name], &json!(metadata)).await
            }
            Self::DeleteVhost { name } => {
                output.info(format_args!("Deleting vhost \"{name}\" ..."))?;
                ctl.clear(&["vhosts", &name], "virtual host").await
            }
            Self::UpdateVhostMetadata { name, metadata } => {
                output.info(format_args!("Updating metadata of vhost \"{name}\" ..."))?;
                update(ctl, &name, json!(metadata)).await
            }
            Self::SetVhostTags { name, tags } => {
                output.info(format_args!("Setting tags for virtual host \"{name}\" to [{}] ...", tags.join(", ")))?;
                update(ctl, &name, json!({ "tags": tags.join(",") })).await
            }
            Self::EnableVhostDeletionProtection { name } => {
                output.info(format_args!("Protecting virtual host \"{name}\" from deletion ..."))?;
                update(ctl, &name, json!({ "protected_from_deletion": true })).await
            }
            Self::DisableVhostDeletionProtection { name } => {
                output.info(format_args!("Allowing virtual host \"{name}\" to be deleted ..."))?;
                update(ctl, &name, json!({ "protected_from_deletion": false })).await
            }
            Self::ListVhosts { columns } => {
                let columns = VHOSTS.choose(&columns)?;
                output.info("Listing vhosts ...")?;
                ctl.list(&["vhosts"], &columns).await
            }
            Self::SetVhostLimits { definition } => {
                output.info(format_args!("Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."))?;
                let limits = json!({ "value": super::object_argument(&definition)? });
                api.put(&["parameters", "vhost-limits", ctl.vhost().await?, "limits"], &limits).await
            }
            Self::ClearVhostLimits => {
                output.info(format_args!("Clearing vhost \"{vhost}\" limits ..."))?;
                api.delete_if_found(&["parameters", "vhost-limits", ctl.vhost().await?, "limits"]).await.map(drop)
            }
            Self::ListVhostLimits { global: true } => {
                output.info("Listing limits for all vhosts ...")?;
                ctl.list(&["vhost-limits"], &LIMITS.usual()).await
            }
            Self::ListVhostLimits { global: false } => {
                output.info(format_args!("Listing limits for vhost \"{vhost}\" ..."))?;
                show_limits(&api.get::<Value>(&["vhost-limits", ctl.vhost().await?]).await?)
            }
            Self::TraceOn => {
                output.info(format_args!("Starting tracing for vhost \"{vhost}\" ..."))?;
                update(ctl, vhost, json!({ "tracing": true })).await
            }
            Self::TraceOff => {
                output.info(format_args!("Stopping tracing for vhost \"{vhost}\" ..."))?;
                update(ctl, vhost, json!({ "tracing": false })).await
            }
        }
    }
}

/// Changes the fields in `change`, and keeps the rest. Checks first that the virtual host exists, because the `PUT`
/// would create one from a mistyped name.
async fn update(ctl: &Ctl, name: &str, change: Value) -> anyhow::Result<()> {
    ctl.require_vhost(name).await?;
    ctl.api.put(&["vhosts", name], &change).await
}

/// Prints the limits of one virtual host or user as one JSON object, whatever the output format.
pub(super) fn show_limits(listed: &Value) -> anyhow::Result<()> {
    output::json(listed.pointer("/0/value").unwrap_or(&json!({})))
}
