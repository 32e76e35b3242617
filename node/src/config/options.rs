//! The settings as they are written. One definition serves the flags, the variables and the file.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::anyhow;
use serde::Deserialize;

use super::secret::Secret;

/// What one source has to say. Defaults come last, in [`super::Config`], or they would override the file.
#[derive(Debug, Default, clap::Args, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Options {
    /// What logs and error texts call this node [default: the host name]
    #[arg(long, env = "WARREN_NAME")]
    pub(super) name: Option<String>,

    /// Where this node keeps its data [default: warren-data]
    #[arg(long, env = "WARREN_DATA_DIR", value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,

    /// Where to listen for AMQP clients [default: 127.0.0.1:5672]
    #[arg(long, env = "WARREN_AMQP", value_name = "IP:PORT")]
    pub(super) amqp: Option<SocketAddr>,

    /// Where to serve the health check [default: 127.0.0.1:15672]
    #[arg(long, env = "WARREN_HTTP", value_name = "IP:PORT")]
    pub(super) http: Option<SocketAddr>,

    /// Where to listen for peers, if there are any [default: 127.0.0.1:25672]
    #[arg(long, env = "WARREN_CLUSTER", value_name = "IP:PORT")]
    pub(super) cluster: Option<SocketAddr>,

    /// The nodes that found the cluster, with commas between them; this one may be among them
    #[arg(long, env = "WARREN_PEERS", value_name = "HOST:PORT", value_delimiter = ',')]
    pub(super) peers: Option<Vec<String>>,

    #[arg(skip)]
    pub(super) cluster_secret: Option<Secret>,

    /// The largest message body, up to 512 MiB [default: 16777216]
    #[arg(long, env = "WARREN_BODY_BYTES_MAX", value_name = "BYTES")]
    pub(super) body_bytes_max: Option<usize>,

    /// Raise the disk alarm below this much free space, at least 128 MiB [default: 268435456]
    #[arg(long, env = "WARREN_DISK_FREE_BYTES_MIN", value_name = "BYTES")]
    pub(super) disk_free_bytes_min: Option<u64>,

    /// Raise the memory alarm above this much [default: 60% of the cgroup's limit, or of the machine]
    #[arg(long, env = "WARREN_MEMORY_BYTES_MAX", value_name = "BYTES")]
    pub(super) memory_bytes_max: Option<u64>,

    /// How much to log [default: info]
    #[arg(long, env = "WARREN_LOG_LEVEL", value_name = "LEVEL")]
    pub(super) log_level: Option<LogLevel>,
}

/// The least important events that are logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl Options {
    /// An error gives the number of the line but does not quote it, as it may hold the secret.
    pub(super) fn from_toml(text: &str) -> anyhow::Result<Self> {
        toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            anyhow!("line {line}: {}", error.message())
        })
    }

    /// These options, with the gaps filled from `fallback`.
    pub(super) fn or(self, fallback: Self) -> Self {
        Self {
            name: self.name.or(fallback.name),
            data_dir: self.data_dir.or(fallback.data_dir),
            amqp: self.amqp.or(fallback.amqp),
            http: self.http.or(fallback.http),
            cluster: self.cluster.or(fallback.cluster),
            peers: self.peers.or(fallback.peers),
            cluster_secret: self.cluster_secret.or(fallback.cluster_secret),
            body_bytes_max: self.body_bytes_max.or(fallback.body_bytes_max),
            disk_free_bytes_min: self.disk_free_bytes_min.or(fallback.disk_free_bytes_min),
            memory_bytes_max: self.memory_bytes_max.or(fallback.memory_bytes_max),
            log_level: self.log_level.or(fallback.log_level),
        }
    }
}
