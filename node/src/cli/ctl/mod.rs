//! `warren ctl`: `rabbitmqctl`'s verbs, with its order of arguments and the shape of its output, over the management
//! API.
//!
//! Each file defines a group of verbs and runs them with a [`Ctl`]. `columns` picks and formats the columns of lists,
//! and `unsupported` says what to use in place of the verbs that Warren lacks.

mod clients;
mod columns;
mod definitions;
mod maintenance;
mod node;
mod parameters;
mod permissions;
mod policies;
mod settings;
mod status;
mod topology;
pub(super) mod unsupported;
mod users;
mod vhosts;

use serde_json::{Map, Value};

use super::client::{Api, Target};
use super::exit::Exit;
use super::output::{self, Output};

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    /// The virtual host to act in
    #[arg(short = 'p', long, global = true, default_value = "/")]
    vhost: String,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    erlang: unsupported::ErlangFlags,
}

#[derive(Debug, clap::Subcommand)]
enum Verb {
    #[command(flatten)]
    Users(users::Verb),
    #[command(flatten)]
    Permissions(permissions::Verb),
    #[command(flatten)]
    Vhosts(vhosts::Verb),
    #[command(flatten)]
    Policies(policies::Verb),
    #[command(flatten)]
    Parameters(parameters::Verb),
    #[command(flatten)]
    Topology(topology::Verb),
    #[command(flatten)]
    Clients(clients::Verb),
    #[command(flatten)]
    Definitions(definitions::Verb),
    #[command(flatten)]
    Status(status::Verb),
    #[command(flatten)]
    Node(node::Verb),
    #[command(flatten)]
    Maintenance(maintenance::Verb),
    #[command(flatten)]
    Settings(settings::Verb),
    /// Print a salted SHA-256 hash of a password, for a definitions file
    #[command(name = "hash_password")]
    HashPassword {
        /// Read from standard input if it is left out
        password: Option<String>,
    },
    /// Print this program's version
    Version,
}

/// The API client and the options that every verb uses.
struct Ctl {
    api: Api,
    output: Output,
    vhost: String,
    target: Target,
}

pub(super) async fn run(Arguments { verb, vhost, target, output, .. }: Arguments) -> anyhow::Result<()> {
    let connect = async |target: Target, output| {
        anyhow::Ok(Ctl { api: target.connect().await?, output, vhost: vhost.clone(), target })
    };
    match verb {
        Verb::Users(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Permissions(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Vhosts(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Policies(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Parameters(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Topology(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Clients(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Definitions(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Status(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Settings(verb) => verb.run(&connect(target, output).await?).await,
        Verb::Maintenance(verb) => verb.run(&vhost, &target, &output).await,
        Verb::Node(verb) => verb.run(&target, &output).await,
        Verb::HashPassword { password } => users::hash_password(password, &output),
        Verb::Version => output::line(env!("CARGO_PKG_VERSION")),
    }
}

impl Ctl {
    async fn user(&self, name: &str) -> anyhow::Result<Value> {
        let user = self.api.find(&["users", name]).await?;
        user.ok_or_else(|| Exit::NoUser.because(format_args!("user '{name}' does not exist")))
    }

    /// The virtual host of `-p`, once it is known to exist. The API's own answer would not say what is missing.
    async fn vhost(&self) -> anyhow::Result<&str> {
        self.require_vhost(&self.vhost).await?;
        Ok(&self.vhost)
    }

    async fn require_vhost(&self, name: &str) -> anyhow::Result<()> {
        // Unlike the virtual host's own path, this one is open to users who are not administrators.
        let found: Option<Value> = self.api.find(&["exchanges", name, "amq.default"]).await?;
        found.map(drop).ok_or_else(|| Exit::Data.because(format_args!("virtual host '{name}' does not exist")))
    }

    /// Deletes the object at `path`, and fails if it does not exist.
    async fn clear(&self, path: &[&str], what: &str) -> anyhow::Result<()> {
        let found = self.api.delete_if_found(path).await?;
        let name = path.last().copied().unwrap_or_default();
        anyhow::ensure!(found, Exit::Data.because(format_args!("{what} '{name}' does not exist")));
        Ok(())
    }
}

/// Parses an argument that is JSON. The argument parser is not used for this, because its error would quote a value
/// that may hold a password.
fn json_argument(text: &str) -> anyhow::Result<Value> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Exit::Data.because(format_args!("the value is not JSON ({error}); in a shell, put it in single quotes"))
    })
}

fn object_argument(text: &str) -> anyhow::Result<Map<String, Value>> {
    match json_argument(text)? {
        Value::Object(object) => Ok(object),
        _ => Err(Exit::Data.because(r#"the definition must be a JSON object, as in {"name": 1}"#)),
    }
}
