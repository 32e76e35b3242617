//! Users, their passwords and their limits.

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Ctl;
use super::columns::Listing;
use crate::broker::Hashing;
use crate::cli::client::read_password;
use crate::cli::exit::Exit;
use crate::cli::output::{self, Output};

const USERS: Listing = Listing::of("user=name tags");
const LIMITS: Listing = Listing::of("user limits=value");
const LIMIT_NAMES: [&str; 2] = ["max-connections", "max-channels"];

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Create a user, with no tags and no permissions
    AddUser {
        user: String,
        /// Read from standard input if it is left out; an empty one allows no login by password
        password: Option<String>,
        /// The password is a salted SHA-256 hash
        #[arg(long = "pre-hashed-password")]
        pre_hashed: bool,
    },
    /// Delete a user, and close its connections
    DeleteUser { user: String },
    /// Give a user a new password
    ChangePassword {
        user: String,
        /// Read from standard input if it is left out
        password: Option<String>,
    },
    /// Allow a user no login by password
    ClearPassword { user: String },
    /// Succeed if this is the user's password
    AuthenticateUser {
        user: String,
        /// Read from standard input if it is left out
        password: Option<String>,
    },
    /// Replace a user's tags
    SetUserTags { user: String, tags: Vec<String> },
    /// List users and their tags
    ListUsers,
    /// Limit a user, as in '{"max-connections": 10, "max-channels": 100}'
    SetUserLimits { user: String, definition: String },
    /// Lift one of a user's limits, or all
    ClearUserLimits {
        user: String,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
    /// List the limits of one user, or of all
    ListUserLimits {
        #[arg(long, default_value = "guest")]
        user: String,
        #[arg(long)]
        global: bool,
    },
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        let Ctl { api, output, .. } = ctl;
        match self {
            Self::AddUser { user, password, pre_hashed } => add(ctl, &user, &or_read(password)?, pre_hashed).await,
            Self::DeleteUser { user } => {
                output.info(format_args!("Deleting user \"{user}\" ..."))?;
                api.delete_if_found(&["users", &user]).await.map(drop)
            }
            Self::ChangePassword { user, password } => {
                let password = or_read(password)?;
                output.info(format_args!("Changing password for user \"{user}\" ..."))?;
                set_password(ctl, &user, &password).await
            }
            Self::ClearPassword { user } => {
                output.info(format_args!("Clearing password for user \"{user}\" ..."))?;
                set_password(ctl, &user, "").await
            }
            Self::AuthenticateUser { user, password } => authenticate(ctl, &user, &or_read(password)?).await,
            Self::SetUserTags { user, tags } => {
                output.info(format_args!("Setting tags for user \"{user}\" to [{}] ...", tags.join(", ")))?;
                // The record is sent back whole, because a `PUT` without the hash would clear the password.
                let mut record = ctl.user(&user).await?;
                record["tags"] = tags.join(",").into();
                api.put(&["users", &user], &record).await
            }
            Self::ListUsers => {
                output.info("Listing users ...")?;
                ctl.list(&["users"], &USERS.usual()).await
            }
            Self::SetUserLimits { user, definition } => {
                output.info(format_args!("Setting user limits to \"{definition}\" for user \"{user}\" ..."))?;
                ctl.user(&user).await?;
                set_limits(ctl, &user, &definition).await
            }
            Self::ClearUserLimits { user, limit } => {
                output.info(format_args!("Clearing \"{limit}\" limit for user \"{user}\" ..."))?;
                ctl.user(&user).await?;
                for name in LIMIT_NAMES.into_iter().filter(|&name| limit == name || limit == "all") {
                    api.delete_if_found(&["user-limits", &user, name]).await?;
                }
                Ok(())
            }
            Self::ListUserLimits { global: true, .. } => {
                output.info("Listing limits for all users ...")?;
                ctl.list(&["user-limits"], &LIMITS.usual()).await
            }
            Self::ListUserLimits { user, global: false } => {
                output.info(format_args!("Listing limits for user \"{user}\" ..."))?;
                ctl.user(&user).await?;
                super::vhosts::show_limits(&api.get::<Value>(&["user-limits", &user]).await?)
            }
        }
    }
}

async fn add(ctl: &Ctl, user: &str, password: &str, pre_hashed: bool) -> anyhow::Result<()> {
    ctl.output.info(format_args!("Adding user \"{user}\" ..."))?;
    let existing: Option<Value> = ctl.api.find(&["users", user]).await?;
    ensure!(existing.is_none(), Exit::Software.because(format_args!("user \"{user}\" already exists")));
    let mut record = credentials(password, pre_hashed);
    record["tags"] = "".into();
    ctl.api.put(&["users", user], &record).await?;
    ctl.output.info("Done. The user has no access to any virtual host until set_permissions gives it.")
}

/// Checks first that the user exists, because the `PUT` would create a user from a mistyped name. The `PUT` keeps the
/// tags.
async fn set_password(ctl: &Ctl, user: &str, password: &str) -> anyhow::Result<()> {
    ctl.user(user).await?;
    ctl.api.put(&["users", user], &credentials(password, false)).await
}

fn credentials(password: &str, pre_hashed: bool) -> Value {
    if pre_hashed || password.is_empty() {
        json!({ "password_hash": password, "hashing_algorithm": "rabbit_password_hashing_sha256" })
    } else {
        json!({ "password": password })
    }
}

async fn authenticate(ctl: &Ctl, user: &str, password: &str) -> anyhow::Result<()> {
    ctl.output.info(format_args!("Authenticating user \"{user}\" ..."))?;
    let answer: Value = ctl.api.post(&["users", user, "authenticate"], &json!({ "password": password })).await?;
    let authenticated = answer["authenticated"] == true;
    ensure!(authenticated, Exit::Data.because(format_args!("failed to authenticate user \"{user}\"")));
    ctl.output.info("Success")
}

/// The API sets one limit at a time, so all are checked before the first is set.
async fn set_limits(ctl: &Ctl, user: &str, definition: &str) -> anyhow::Result<()> {
    let limits = super::object_argument(definition)?;
    for (name, value) in &limits {
        ensure!(
            LIMIT_NAMES.contains(&name.as_str()) && value.is_i64(),
            Exit::Data.because(format_args!(
                "cannot set '{name}' to {value}: the limits are {}, and take whole numbers",
                LIMIT_NAMES.join(" and ")
            ))
        );
    }
    for (name, value) in &limits {
        ctl.api.put(&["user-limits", user, name], &json!({ "value": value })).await?;
    }
    Ok(())
}

/// SHA-256 is what a definitions file and `--pre-hashed-password` take a hash to be, unless they are told otherwise.
pub(super) fn hash_password(password: Option<String>, output: &Output) -> anyhow::Result<()> {
    let hash = BASE64_STANDARD.encode(Hashing::Sha256.hash(or_read(password)?.as_bytes()).hash);
    output.info("Hashing the password ...")?;
    if output.is_json() { output::json(&json!({ "ok": hash })) } else { output::line(hash) }
}

fn or_read(password: Option<String>) -> anyhow::Result<String> {
    password.map_or_else(read_password, Ok)
}
