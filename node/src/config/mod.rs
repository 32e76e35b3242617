//! A node's configuration. A flag overrides a variable, which overrides the file, which overrides the default.
//!
//! `options` defines each setting once, for all three sources, with the types in `values`. `file` reads the
//! TOML file, and `variables` warns of misspelt variables. [`Config::load`] merges the sources, checks the result and
//! fills in the defaults. `security` does that for TLS and logins, and `secret` keeps secrets out of logs.

mod file;
mod options;
mod secret;
mod security;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use warren_replication::Timeouts;

pub(crate) use self::options::{LogFormat, Options};
pub(crate) use self::secret::Secret;
pub(crate) use self::security::DefaultUser;
pub(crate) use self::values::{LogLevel, Size};
pub(crate) use self::variables::unknown_variables;
use crate::broker::LoginRules;
use crate::net::{Network, TlsFiles, host_name};

pub(crate) const DATA_DIR_DEFAULT: &str = "warren-data";

pub(crate) const AMQP_PORT: u16 = 5672;
pub(crate) const HTTP_PORT: u16 = 15672;
pub(crate) const CLUSTER_PORT: u16 = 25672;

/// Secrets have no flags, because every user of a machine can read a command line.
pub(crate) const SECRET_VARIABLE: &str = "WARREN_CLUSTER_SECRET";
const PASSWORD_VARIABLE: &str = "WARREN_DEFAULT_PASS";
pub(crate) const SECRET_VARIABLES: [&str; 2] = [SECRET_VARIABLE, PASSWORD_VARIABLE];

const BODY_BYTES_MAX_DEFAULT: u64 = 16 << 20;
const BODY_BYTES_MAX_CEILING: u64 = 512 << 20;
const DISK_FREE_BYTES_MIN_DEFAULT: u64 = 256 << 20;
/// A lower limit would leave no room for compaction, or for the messages in flight when the alarm is raised.
const DISK_FREE_BYTES_MIN_FLOOR: u64 = 128 << 20;
const HEAL_AFTER_SECONDS_DEFAULT: u64 = 600;
const UNLOAD_AFTER_SECONDS_DEFAULT: u32 = 60;

/// Every setting, checked and with its default filled in. [`Options`] describes them.
#[derive(Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) name: String,
    pub(crate) zone: Option<String>,
    pub(crate) data_dir: PathBuf,
    pub(crate) data_pool: Option<PathBuf>,
    pub(crate) amqp: SocketAddr,
    pub(crate) http: SocketAddr,
    pub(crate) amqps: Option<SocketAddr>,
    pub(crate) https: Option<SocketAddr>,
    /// Present if `amqps` or `https` is.
    pub(crate) tls: Option<TlsFiles>,
    pub(crate) proxies: Vec<Network>,
    pub(crate) logins: LoginRules,
    pub(crate) default_user: Option<DefaultUser>,
    pub(crate) definitions: Option<PathBuf>,
    /// `None` for a single node.
    pub(crate) peering: Option<Peering>,
    pub(crate) body_bytes_max: usize,
    pub(crate) disk_free_bytes_min: u64,
    pub(crate) waits: Timeouts,
    /// `None` for the default, which follows from the number of cores.
    pub(crate) threads: Option<NonZero<u8>>,
    /// `None` for the default, which is a share of the available memory.
    pub(crate) memory_bytes_max: Option<u64>,
    pub(crate) log_level: LogLevel,
    pub(crate) log_format: LogFormat,
}

/// The settings of a node that has peers.
#[derive(Debug, PartialEq)]
pub(crate) struct Peering {
    pub(crate) listen: SocketAddr,
    pub(crate) peers: Vec<String>,
    pub(crate) expect: Option<usize>,
    pub(crate) secret: Secret,
}

impl Config {
    /// Completes the settings that flags and variables have `given`, from the file and the defaults.
    pub(crate) fn load(mut given: Options, file: Option<&Path>) -> anyhow::Result<Self> {
        given.cluster_secret = Secret::from_variable(SECRET_VARIABLE)?;
        given.default_pass = Secret::from_variable(PASSWORD_VARIABLE)?;
        if let Some(path) = file {
            given = given.or(Options::from_file(path)?);
        }
        Self::resolve(given)
    }

    fn resolve(options: Options) -> anyhow::Result<Self> {
        let tls = options.tls_files()?;
        let logins = options.login_rules();
        let default_user = options.first_user()?;
        let name = options.name.unwrap_or_else(host_name);
        ensure!(!name.is_empty(), "name must not be empty");
        let body_bytes_max = options.body_bytes_max.map_or(BODY_BYTES_MAX_DEFAULT, |size| size.0);
        ensure!(
            (1..=BODY_BYTES_MAX_CEILING).contains(&body_bytes_max),
            "body-bytes-max must be from 1 to {BODY_BYTES_MAX_CEILING} (512 MiB), not {body_bytes_max}"
        );
        let disk_free_bytes_min = options.disk_free_bytes_min.map_or(DISK_FREE_BYTES_MIN_DEFAULT, |size| size.0);
        check_disk_free_bytes_min(disk_free_bytes_min)?;
        let peers = checked_peers(&options.peers.unwrap_or_default())?;
        let expect = options.expect.map(NonZero::get);
        let has_secret = options.cluster_secret.is_some() || options.cluster_secret_file.is_some();
        let can_be_joined = has_secret && options.cluster.is_some();
        let peering = if peers.is_empty() && expect.is_none() && !can_be_joined {
            None
        } else {
            let secret = Secret::either("cluster-secret", options.cluster_secret, options.cluster_secret_file)?;
            let secret = secret.with_context(|| {
                format!(
                    "a node with peers needs the cluster's secret: set {SECRET_VARIABLE} or cluster-secret-file; \
                     `warren secret` makes one"
                )
            })?;
            Some(Peering { listen: options.cluster.map_or(loopback(CLUSTER_PORT), |it| it.0), peers, expect, secret })
        };
        Ok(Self {
            name,
            zone: options.zone.map(|zone| zone.trim().to_owned()).filter(|zone| !zone.is_empty()),
            data_dir: options.data_dir.unwrap_or_else(|| DATA_DIR_DEFAULT.into()),
            data_pool: options.data_pool,
            amqp: options.amqp.map_or(loopback(AMQP_PORT), |it| it.0),
            http: options.http.map_or(loopback(HTTP_PORT), |it| it.0),
            amqps: options.amqps.map(|it| it.0),
            https: options.https.map(|it| it.0),
            tls,
            proxies: options.proxy_from.unwrap_or_default(),
            logins,
            default_user,
            definitions: options.definitions,
            peering,
            body_bytes_max: body_bytes_max.try_into()?,
            disk_free_bytes_min,
            threads: options.threads,
            waits: Timeouts {
                heal_after: Duration::from_secs(
                    options.heal_after_seconds.map_or(HEAL_AFTER_SECONDS_DEFAULT, NonZero::get),
                ),
                unload_after: Duration::from_secs(
                    options.unload_after_seconds.unwrap_or(UNLOAD_AFTER_SECONDS_DEFAULT).into(),
                ),
            },
            memory_bytes_max: options.memory_bytes_max.map(|size| size.0),
            log_level: options.log_level.unwrap_or(LogLevel::Info),
            log_format: options.log_format.unwrap_or(LogFormat::Text),
        })
    }
}

pub(crate) fn check_disk_free_bytes_min(bytes: u64) -> anyhow::Result<()> {
    ensure!(
        bytes >= DISK_FREE_BYTES_MIN_FLOOR,
        "disk-free-bytes-min must be at least {DISK_FREE_BYTES_MIN_FLOOR} (128 MiB), not {bytes}"
    );
    Ok(())
}

/// The one of the `known` names that is most like `name`, and their similarity from 0 to 1.
fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<(&'a str, f64)> {
    let rated = known.iter().map(|&candidate| (candidate, strsim::jaro_winkler(name, candidate)));
    rated.max_by(|one, other| one.1.total_cmp(&other.1))
}

/// The data directory that a configuration file names, if it names one.
pub(crate) fn data_dir_in(file: &Path) -> anyhow::Result<Option<PathBuf>> {
    Ok(Options::from_file(file)?.data_dir)
}

/// Blank entries are left out, so that an empty variable means no peers and a trailing comma does no harm.
fn checked_peers(peers: &[String]) -> anyhow::Result<Vec<String>> {
    let peers = peers.iter().map(|peer| peer.trim()).filter(|peer| !peer.is_empty());
    peers
        .map(|peer| match peer.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(peer.to_owned())
            }
            _ => bail!("the peer {peer:?} is not of the form host:port"),
        })
        .collect()
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
