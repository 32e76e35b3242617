//! What the commands that talk to a running node share.
//!
//! A [`Target`] holds the flags that choose a node. It finds a local node's data directory with `locate`, or a remote
//! node's password with `login`, and returns an [`Api`] client. `retry` waits for a node that is not ready.

mod api;
mod locate;
mod login;
mod retry;

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::ensure;
use reqwest::Url;
use serde_json::Value;

pub(super) use self::api::Api;
pub(super) use self::login::{Login, read_password};
use super::exit::Exit;
use crate::net::host_name;

/// The variables that the parser does not know of.
pub(super) const VARIABLES_WITHOUT_FLAGS: [&str; 2] = ["WARREN_URL", "WARREN_PASSWORD"];

const TIMEOUT_DEFAULT: Duration = Duration::from_mins(1);
/// Stands for no timeout, but can be added to an instant without overflow.
const TIMEOUT_MAX: Duration = Duration::from_hours(365 * 24);

/// Which node a command is for. The variables that choose the node are read in `address` and not by the parser, so that
/// any flag overrides them all.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Which node")]
pub(super) struct Target {
    /// The data directory of a node on this machine, which needs no login
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The configuration file that names that directory
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Act only on a node of this name; also picks one of the nodes of `warren local`
    #[arg(id = "target-node", short = 'n', long = "node", global = true, value_name = "NAME")]
    node: Option<String>,

    /// The HTTP address of a node elsewhere
    #[arg(long, global = true, conflicts_with_all = ["data_dir", "config"])]
    url: Option<String>,

    /// Who logs in at --url [default: guest]
    #[arg(long, global = true, env = "WARREN_USERNAME", value_name = "NAME")]
    username: Option<String>,

    /// A file with the password of --username, in place of `WARREN_PASSWORD`
    #[arg(long, global = true, env = "WARREN_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Trust the certificates in this PEM file in place of the system's
    #[arg(long, global = true, env = "WARREN_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// How long to wait for an answer, or `infinity` [default: 60]
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

/// Where a node is.
#[derive(Clone)]
pub(super) enum Address {
    /// A node on this machine, reached through the sockets in its data directory without a login.
    Local { data_dir: PathBuf },
    /// A node at a URL. `url` holds no login, so it may be shown.
    Remote { url: Url, login: Login },
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local { data_dir } => data_dir.display().fmt(formatter),
            Self::Remote { url, .. } => url.fmt(formatter),
        }
    }
}

impl Target {
    /// A client of the node's API. This sends no request, unless `--node` asks for the node's name to be checked.
    pub(super) async fn connect(&self) -> anyhow::Result<Api> {
        let api = self.open()?;
        self.check_name(&api).await?;
        Ok(api)
    }

    /// Like [`Self::connect`], for a node that need not be running yet.
    pub(super) fn open(&self) -> anyhow::Result<Api> {
        Api::new(self.address()?, self.ca_pem()?.as_deref(), self.timeout())
    }

    /// Succeeds if the node answers at all. The name of a node that is starting cannot be checked yet.
    pub(super) async fn ping(&self) -> anyhow::Result<()> {
        let api = self.open()?;
        api.ping().await?;
        if self.node.is_some() && api.check_serving().await.is_ok() {
            self.check_name(&api).await?;
        }
        Ok(())
    }

    /// Fails if `--node` names another node, so that a script meant for that node cannot act on this one.
    async fn check_name(&self, api: &Api) -> anyhow::Result<()> {
        let Some(wanted) = &self.node else { return Ok(()) };
        let overview: Value = api.get(&["overview"]).await?;
        let name = overview["node"].as_str().unwrap_or_default();
        let local = matches!(api.address(), Address::Local { .. });
        ensure!(
            locate::name_matches(name, wanted, local.then(host_name).as_deref()),
            Exit::Unavailable.because(format_args!(
                "the node at {} is '{name}', not '{wanted}'; --url or --data-dir reaches another",
                api.address()
            ))
        );
        Ok(())
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout_or(TIMEOUT_DEFAULT)
    }

    pub(super) fn timeout_or(&self, default: Duration) -> Duration {
        self.timeout.unwrap_or(default)
    }

    pub(super) fn ca_pem(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.ca_file else { return Ok(None) };
        let unreadable = |error| Exit::NoInput.because(format_args!("cannot read {}: {error}", path.display()));
        fs::read_to_string(path).map(Some).map_err(unreadable)
    }

    fn address(&self) -> anyhow::Result<Address> {
        let flagged = self.data_dir.is_some() || self.config.is_some();
        if let Some(url) = self.url.clone().or_else(|| variable("WARREN_URL").filter(|_| !flagged)) {
            // The text is not quoted, as it may hold a password.
            let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let mut url = url.ok_or_else(|| Exit::Usage.because("the URL must be like http://host:15672"))?;
            let login = Login::find(&mut url, self.username.as_deref(), self.password_file.as_deref())?;
            return Ok(Address::Remote { url, login });
        }
        let data_dir = self.data_dir.clone().or_else(|| variable("WARREN_DATA_DIR").map(PathBuf::from));
        let config = self.config.clone().or_else(|| variable("WARREN_CONFIG").map(PathBuf::from));
        let data_dir = match (data_dir, config) {
            (Some(data_dir), _) => data_dir,
            (None, Some(config)) => locate::configured(&config)?,
            (None, None) => locate::usual(self.node.as_deref())?,
        };
        Ok(Address::Local { data_dir })
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|&seconds| seconds > 0.0).ok_or("it is not a positive number")?;
    Ok(Duration::from_secs_f64(seconds.min(TIMEOUT_MAX.as_secs_f64())))
}
