//! The settings as they are written. One definition serves the flags, the variables and the file.

use std::num::NonZero;
use std::path::PathBuf;

use serde::Deserialize;

use super::secret::Secret;
use super::values::{ListenAddress, LogLevel, Size};
use crate::broker::{CertificateName, Hashing};
use crate::net::Network;

/// The settings from one source. Defaults are applied last, in [`super::Config`], because otherwise they would override
/// the file.
#[derive(Debug, Default, clap::Args, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Options {
    /// This node's name in logs, errors and the API [default: the host name]
    #[arg(long, env = "WARREN_NAME")]
    pub(super) name: Option<String>,

    /// A label shared by nodes that may fail together; replicas are spread over the zones
    #[arg(long, env = "WARREN_ZONE")]
    pub(super) zone: Option<String>,

    /// Where this node keeps its data [default: warren-data]
    #[arg(long, env = "WARREN_DATA_DIR", value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,

    /// A shared volume in which each node takes a free subdirectory; its number is added to the name, and --data-dir
    /// becomes a link to it
    #[arg(long, env = "WARREN_DATA_POOL", value_name = "DIR")]
    pub(super) data_pool: Option<PathBuf>,

    /// Where to listen for AMQP clients [default: 127.0.0.1:5672]
    #[arg(long, env = "WARREN_AMQP", value_name = "HOST:PORT")]
    pub(super) amqp: Option<ListenAddress>,

    /// Where to serve the HTTP API [default: 127.0.0.1:15672]
    #[arg(long, env = "WARREN_HTTP", value_name = "HOST:PORT")]
    pub(super) http: Option<ListenAddress>,

    /// Where to listen for peers, if there are any [default: 127.0.0.1:25672]
    #[arg(long, env = "WARREN_CLUSTER", value_name = "HOST:PORT")]
    pub(super) cluster: Option<ListenAddress>,

    /// Any member of the cluster, or all its initial nodes, with commas between them; a DNS name may resolve to several
    #[arg(long, env = "WARREN_PEERS", value_name = "HOST:PORT", value_delimiter = ',')]
    pub(super) peers: Option<Vec<String>>,

    /// The initial cluster size: bootstrap a new cluster once this many empty nodes answer and no member does
    #[arg(long, env = "WARREN_EXPECT", value_name = "NODES")]
    pub(super) expect: Option<NonZero<usize>>,

    /// Rebuild a node's replicas on spare nodes once it has been down for this long [default: 600]
    #[arg(long, env = "WARREN_HEAL_AFTER_SECONDS", value_name = "SECONDS")]
    pub(super) heal_after_seconds: Option<NonZero<u64>>,

    /// Unload a queue from memory once it has had no consumer and no use for this long [default: 60]
    #[arg(long, env = "WARREN_UNLOAD_AFTER_SECONDS", value_name = "SECONDS")]
    pub(super) unload_after_seconds: Option<u32>,

    /// How many threads serve clients and queues [default: one less than the cores, and at least one]
    #[arg(long, env = "WARREN_THREADS", value_name = "COUNT")]
    pub(super) threads: Option<NonZero<u8>>,

    #[arg(skip)]
    pub(super) cluster_secret: Option<Secret>,

    /// A file that holds the cluster's secret
    #[arg(long, env = "WARREN_CLUSTER_SECRET_FILE", value_name = "FILE")]
    pub(super) cluster_secret_file: Option<PathBuf>,

    /// Where to listen for AMQP clients with TLS, usually on port 5671
    #[arg(long, env = "WARREN_AMQPS", value_name = "HOST:PORT")]
    pub(super) amqps: Option<ListenAddress>,

    /// Where to serve the HTTP API with TLS, usually on port 15671
    #[arg(long, env = "WARREN_HTTPS", value_name = "HOST:PORT")]
    pub(super) https: Option<ListenAddress>,

    /// This node's certificate, then any intermediate ones, in PEM
    #[arg(long, env = "WARREN_TLS_CERT", value_name = "FILE")]
    pub(super) tls_cert: Option<PathBuf>,

    /// The certificate's key, in PEM
    #[arg(long, env = "WARREN_TLS_KEY", value_name = "FILE")]
    pub(super) tls_key: Option<PathBuf>,

    /// Ask TLS clients for a certificate that one of these authorities has signed
    #[arg(long, env = "WARREN_TLS_CLIENT_CA", value_name = "FILE")]
    pub(super) tls_client_ca: Option<PathBuf>,

    /// Whether a client that is asked for a certificate must present one [default: required]
    #[arg(long, env = "WARREN_TLS_CLIENT_CERT", value_name = "RULE")]
    pub(super) tls_client_cert: Option<ClientCertificate>,

    /// Which name in a certificate is the user that EXTERNAL logs in [default: distinguished-name]
    #[arg(long, env = "WARREN_TLS_LOGIN", value_name = "NAME")]
    pub(super) tls_login: Option<CertificateName>,

    /// Accept the PROXY protocol from these addresses or blocks, with commas between them
    #[arg(long, env = "WARREN_PROXY_FROM", value_name = "IP[/BITS]", value_delimiter = ',')]
    pub(super) proxy_from: Option<Vec<Network>>,

    /// The administrator of a new cluster, in place of guest
    #[arg(long, env = "WARREN_DEFAULT_USER", value_name = "NAME")]
    pub(super) default_user: Option<String>,

    #[arg(skip)]
    pub(super) default_pass: Option<Secret>,

    /// A file that holds the password of --default-user
    #[arg(long, env = "WARREN_DEFAULT_PASS_FILE", value_name = "FILE")]
    pub(super) default_pass_file: Option<PathBuf>,

    /// The users who may log in only from this machine, with commas between them [default: guest]
    #[arg(long, env = "WARREN_LOOPBACK_USERS", value_name = "NAME", value_delimiter = ',')]
    pub(super) loopback_users: Option<Vec<String>>,

    /// How new passwords are stored [default: argon2id]
    #[arg(long, env = "WARREN_PASSWORD_HASHING", value_name = "HASH")]
    pub(super) password_hashing: Option<Hashing>,

    /// A definitions file to import at every start
    #[arg(long, env = "WARREN_DEFINITIONS", value_name = "FILE")]
    pub(super) definitions: Option<PathBuf>,

    /// The largest message body, up to 512 MiB [default: 16MiB]
    #[arg(long, env = "WARREN_BODY_BYTES_MAX", value_name = "SIZE")]
    pub(super) body_bytes_max: Option<Size>,

    /// Raise the disk alarm below this much free space, at least 128 MiB [default: 256MiB]
    #[arg(long, env = "WARREN_DISK_FREE_BYTES_MIN", value_name = "SIZE")]
    pub(super) disk_free_bytes_min: Option<Size>,

    /// Raise the memory alarm above this much memory [default: 60% of the cgroup's limit, or of the machine]
    #[arg(long, env = "WARREN_MEMORY_BYTES_MAX", value_name = "SIZE")]
    pub(super) memory_bytes_max: Option<Size>,

    /// How much to log [default: info]
    #[arg(long, env = "WARREN_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    pub(super) log_level: Option<LogLevel>,

    /// How to write logs [default: text]
    #[arg(long, env = "WARREN_LOG_FORMAT", value_name = "FORMAT")]
    pub(super) log_format: Option<LogFormat>,
}

/// Lines for people, or a JSON object on each line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Whether a TLS client that presents no certificate is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ClientCertificate {
    Required,
    Optional,
}

impl Options {
    /// These options, with the gaps filled from `fallback`.
    pub(super) fn or(self, fallback: Self) -> Self {
        // A secret and its file are two ways to give one setting.
        let either = |given, fallback| if given == (None, None) { fallback } else { given };
        let (cluster_secret, cluster_secret_file) = either(
            (self.cluster_secret, self.cluster_secret_file),
            (fallback.cluster_secret, fallback.cluster_secret_file),
        );
        let (default_pass, default_pass_file) =
            either((self.default_pass, self.default_pass_file), (fallback.default_pass, fallback.default_pass_file));
        Self {
            name: self.name.or(fallback.name),
            zone: self.zone.or(fallback.zone),
            data_dir: self.data_dir.or(fallback.data_dir),
            data_pool: self.data_pool.or(fallback.data_pool),
            amqp: self.amqp.or(fallback.amqp),
            http: self.http.or(fallback.http),
            cluster: self.cluster.or(fallback.cluster),
            peers: self.peers.or(fallback.peers),
            expect: self.expect.or(fallback.expect),
            heal_after_seconds: self.heal_after_seconds.or(fallback.heal_after_seconds),
            threads: self.threads.or(fallback.threads),
            unload_after_seconds: self.unload_after_seconds.or(fallback.unload_after_seconds),
            cluster_secret,
            cluster_secret_file,
            default_pass,
            default_pass_file,
            amqps: self.amqps.or(fallback.amqps),
            https: self.https.or(fallback.https),
            tls_cert: self.tls_cert.or(fallback.tls_cert),
            tls_key: self.tls_key.or(fallback.tls_key),
            tls_client_ca: self.tls_client_ca.or(fallback.tls_client_ca),
            tls_client_cert: self.tls_client_cert.or(fallback.tls_client_cert),
            tls_login: self.tls_login.or(fallback.tls_login),
            proxy_from: self.proxy_from.or(fallback.proxy_from),
            default_user: self.default_user.or(fallback.default_user),
            loopback_users: self.loopback_users.or(fallback.loopback_users),
            password_hashing: self.password_hashing.or(fallback.password_hashing),
            definitions: self.definitions.or(fallback.definitions),
            body_bytes_max: self.body_bytes_max.or(fallback.body_bytes_max),
            disk_free_bytes_min: self.disk_free_bytes_min.or(fallback.disk_free_bytes_min),
            memory_bytes_max: self.memory_bytes_max.or(fallback.memory_bytes_max),
            log_level: self.log_level.or(fallback.log_level),
            log_format: self.log_format.or(fallback.log_format),
        }
    }
}
