//! Policies and operator policies.

use serde_json::json;

use super::Ctl;
use super::columns::Listing;

const POLICIES: Listing = Listing::of("vhost name pattern apply-to definition priority");

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Create or replace a policy
    SetPolicy(Policy),
    /// Delete a policy
    ClearPolicy { name: String },
    /// List the policies of a virtual host
    ListPolicies,
    /// Create or replace an operator policy, which caps what policies and arguments ask for
    SetOperatorPolicy(Policy),
    /// Delete an operator policy
    ClearOperatorPolicy { name: String },
    /// List the operator policies of a virtual host
    ListOperatorPolicies,
}

#[derive(Debug, clap::Args)]
pub(super) struct Policy {
    name: String,
    /// A regular expression for the names that it applies to
    pattern: String,
    /// A JSON object, as in '{"max-length": 1000}'
    definition: String,
    /// Of the policies that match, the one with the highest priority applies
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, or one type of queue
    #[arg(long, value_name = "KIND")]
    apply_to: Option<String>,
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let Ctl { output, vhost, .. } = ctl;
        let (path, one, many, apply_to_default) = match self {
            Self::SetPolicy(_) | Self::ClearPolicy { .. } | Self::ListPolicies => {
                ("policies", "policy", "policies", "all")
            }
            _ => ("operator-policies", "operator policy", "operator policies", "queues"),
        };
        match self {
            Self::SetPolicy(policy) | Self::SetOperatorPolicy(policy) => {
                let Policy { name, pattern, definition, priority, apply_to } = policy;
                output.info(format_args!(
                    "Setting {one} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
                     with priority \"{priority}\" for vhost \"{vhost}\" ..."
                ))?;
                let policy = json!({
                    "pattern": pattern,
                    "definition": super::object_argument(&definition)?,
                    "priority": priority,
                    "apply-to": apply_to.as_deref().unwrap_or(apply_to_default),
                });
                ctl.api.put(&[path, ctl.vhost().await?, &name], &policy).await
            }
            Self::ClearPolicy { name } | Self::ClearOperatorPolicy { name } => {
                output.info(format_args!("Clearing {one} \"{name}\" on vhost \"{vhost}\" ..."))?;
                ctl.clear(&[path, ctl.vhost().await?, &name], one).await
            }
            Self::ListPolicies | Self::ListOperatorPolicies => {
                output.info(format_args!("Listing {many} for vhost \"{vhost}\" ..."))?;
                ctl.list(&[path, ctl.vhost().await?], &POLICIES.usual()).await
            }
        }
    }
}
