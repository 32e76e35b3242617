//! What users may do in virtual hosts.

use serde_json::{Value, json};

use super::Ctl;
use super::columns::Listing;

const IN_VHOST: Listing = Listing::of("user configure write read");
const OF_USER: Listing = Listing::of("vhost configure write read");
const TOPICS_IN_VHOST: Listing = Listing::of("user exchange write read");
const TOPICS_OF_USER: Listing = Listing::of("vhost exchange write read");

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Give a user access to a virtual host, with patterns for the names that they may configure, write and read
    SetPermissions(Grant),
    /// Set a user's permissions in every virtual host that exists now
    SetPermissionsGlobally(Grant),
    /// Remove a user's access to a virtual host
    ClearPermissions { user: String },
    /// List the permissions in a virtual host
    ListPermissions,
    /// List a user's permissions in all virtual hosts
    ListUserPermissions { user: String },
    /// Restrict the routing keys that a user may write and read on a topic exchange
    SetTopicPermissions { user: String, exchange: String, write: String, read: String },
    /// Remove a user's topic permissions on one exchange, or on all
    ClearTopicPermissions { user: String, exchange: Option<String> },
    /// List the topic permissions in a virtual host
    ListTopicPermissions,
    /// List a user's topic permissions in all virtual hosts
    ListUserTopicPermissions { user: String },
}

#[derive(Debug, clap::Args)]
pub(super) struct Grant {
    user: String,
    configure: String,
    write: String,
    read: String,
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let Ctl { api, output, vhost, .. } = ctl;
        match self {
            Self::SetPermissions(grant) => {
                output
                    .info(format_args!("Setting permissions for user \"{}\" in vhost \"{vhost}\" ...", grant.user))?;
                ctl.user(&grant.user).await?;
                grant.put(ctl, ctl.vhost().await?).await
            }
            Self::SetPermissionsGlobally(grant) => {
                output
                    .info(format_args!("Setting permissions for user \"{}\" in all virtual hosts ...", grant.user))?;
                ctl.user(&grant.user).await?;
                for vhost in api.get::<Vec<Value>>(&["vhosts"]).await? {
                    grant.put(ctl, vhost["name"].as_str().unwrap_or_default()).await?;
                }
                Ok(())
            }
            Self::ClearPermissions { user } => {
                output.info(format_args!("Clearing permissions for user \"{user}\" in vhost \"{vhost}\" ..."))?;
                ctl.user(&user).await?;
                api.delete_if_found(&["permissions", ctl.vhost().await?, &user]).await.map(drop)
            }
            Self::ListPermissions => {
                output.info(format_args!("Listing permissions for vhost \"{vhost}\" ..."))?;
                ctl.list(&["vhosts", ctl.vhost().await?, "permissions"], &IN_VHOST.usual()).await
            }
            Self::ListUserPermissions { user } => {
                output.info(format_args!("Listing permissions for user \"{user}\" ..."))?;
                ctl.user(&user).await?;
                ctl.list(&["users", &user, "permissions"], &OF_USER.usual()).await
            }
            Self::SetTopicPermissions { user, exchange, write, read } => {
                output.info(format_args!(
                    "Setting topic permissions on \"{exchange}\" for user \"{user}\" in vhost \"{vhost}\" ..."
                ))?;
                ctl.user(&user).await?;
                let permission = json!({ "exchange": exchange, "write": write, "read": read });
                api.put(&["topic-permissions", ctl.vhost().await?, &user], &permission).await
            }
            Self::ClearTopicPermissions { user, exchange } => {
                output.info(format_args!("Clearing topic permissions for user \"{user}\" in vhost \"{vhost}\" ..."))?;
                ctl.user(&user).await?;
                let mut path = vec!["topic-permissions", ctl.vhost().await?, &user];
                path.extend(exchange.as_deref());
                api.delete_if_found(&path).await.map(drop)
            }
            Self::ListTopicPermissions => {
                output.info(format_args!("Listing topic permissions for vhost \"{vhost}\" ..."))?;
                ctl.list(&["vhosts", ctl.vhost().await?, "topic-permissions"], &TOPICS_IN_VHOST.usual()).await
            }
            Self::ListUserTopicPermissions { user } => {
                output.info(format_args!("Listing topic permissions for user \"{user}\" ..."))?;
                ctl.user(&user).await?;
                ctl.list(&["users", &user, "topic-permissions"], &TOPICS_OF_USER.usual()).await
            }
        }
    }
}

impl Grant {
    async fn put(&self, ctl: &Ctl, vhost: &str) -> anyhow::Result<()> {
        let patterns = json!({ "configure": self.configure, "write": self.write, "read": self.read });
        ctl.api.put(&["permissions", vhost, &self.user], &patterns).await
    }
}
