//! Runtime parameters, and what else is set for the whole cluster.

use anyhow::ensure;
use serde_json::{Value, json};

use super::columns::Listing;
use super::{Ctl, json_argument};
use crate::cli::exit::Exit;

const PARAMETERS: Listing = Listing::of("component name value");
const GLOBAL_PARAMETERS: Listing = Listing::of("name value");
const FEATURE_FLAGS: Listing = Listing { usual: "name state", others: "stability provided_by desc doc_url" };

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Set a virtual host's parameter to a JSON value
    SetParameter { component: String, name: String, value: String },
    /// Delete a virtual host's parameter
    ClearParameter { component: String, name: String },
    /// List the parameters of a virtual host
    ListParameters,
    /// Set a global parameter to a JSON value
    SetGlobalParameter { name: String, value: String },
    /// Delete a global parameter
    ClearGlobalParameter { name: String },
    /// List global parameters
    ListGlobalParameters,
    /// Set the name that clients and dashboards see
    SetClusterName { name: String },
    /// List feature flags, which are always enabled
    ListFeatureFlags { columns: Vec<String> },
    /// Succeed if Warren has this feature flag, or the name is "all"
    EnableFeatureFlag { name: String },
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let Ctl { api, output, vhost, .. } = ctl;
        match self {
            // The value is not repeated: a shovel's holds a password.
            Self::SetParameter { component, name, value } => {
                output.info(format_args!(
                    "Setting runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\" ..."
                ))?;
                let parameter = json!({ "value": json_argument(&value)? });
                api.put(&["parameters", &component, ctl.vhost().await?, &name], &parameter).await
            }
            Self::ClearParameter { component, name } => {
                output.info(format_args!(
                    "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ..."
                ))?;
                ctl.clear(&["parameters", &component, ctl.vhost().await?, &name], "parameter").await
            }
            Self::ListParameters => {
                output.info(format_args!("Listing runtime parameters for vhost \"{vhost}\" ..."))?;
                let vhost = ctl.vhost().await?;
                let mut parameters: Vec<Value> = api.get(&["parameters"]).await?;
                parameters.retain(|parameter| parameter["vhost"] == vhost);
                ctl.show(&parameters, &PARAMETERS.usual())
            }
            Self::SetGlobalParameter { name, value } => {
                output.info(format_args!("Setting global runtime parameter \"{name}\" ..."))?;
                api.put(&["global-parameters", &name], &json!({ "value": json_argument(&value)? })).await
            }
            Self::ClearGlobalParameter { name } => {
                output.info(format_args!("Clearing global runtime parameter \"{name}\" ..."))?;
                ctl.clear(&["global-parameters", &name], "global parameter").await
            }
            Self::ListGlobalParameters => {
                output.info("Listing global runtime parameters ...")?;
                ctl.list(&["global-parameters"], &GLOBAL_PARAMETERS.usual()).await
            }
            Self::SetClusterName { name } => {
                output.info(format_args!("Setting cluster name to {name} ..."))?;
                api.put(&["cluster-name"], &json!({ "name": name })).await
            }
            Self::ListFeatureFlags { columns } => {
                let columns = FEATURE_FLAGS.choose(&columns)?;
                output.info("Listing feature flags ...")?;
                ctl.list(&["feature-flags"], &columns).await
            }
            Self::EnableFeatureFlag { name } => {
                let flags: Vec<Value> = api.get(&["feature-flags"]).await?;
                let known = name == "all" || flags.iter().any(|flag| flag["name"] == name);
                ensure!(known, Exit::Data.because(format_args!("Warren has no feature flag '{name}'")));
                output.info("Warren's feature flags are always enabled.")
            }
        }
    }
}
