//! `warren serve`: one node, from its first socket to its last sync.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use warren_replication::{Cluster, Peering, Settings};

use super::logging;
use super::process::{self, StopRequests};
use crate::broker::{Broker, Limits};
use crate::config::{Config, Options};
use crate::frontend::amqp091;
use crate::http::{self, Phase, Site};
use crate::memory;

/// Connections that may wait to be accepted. All clients of a dead node come at once.
const BACKLOG_CONNECTIONS_MAX: u32 = 4096;

/// How long clients are kept waiting for a current catalog. After that they are let in, to be told what is wrong.
const CATALOG_WAIT_MAX: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "The secret that the nodes of a cluster share is read from WARREN_CLUSTER_SECRET, or from \
                        `cluster-secret` in the file.")]
pub(super) struct Arguments {
    /// A TOML file with these flags as its keys; flags and variables override it
    #[arg(long, env = "WARREN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    options: Options,

    /// For a parent process: print a line when ready, and stop when standard input closes
    #[arg(long, hide = true)]
    supervised: bool,
}

pub(super) async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let config = Config::load(arguments.options, arguments.config.as_deref())?;
    logging::start(config.log_level);
    process::raise_open_files_limit();
    let mut stop = StopRequests::listen()?;
    if arguments.supervised {
        stop.include_end_of_input();
    }

    // Every port is bound before the data directory is touched, so that a taken one costs the cluster nothing.
    let amqp = listen("AMQP", config.amqp)?;
    let http = listen("HTTP", config.http)?;
    let settings = cluster_settings(&config)?;
    let (phase, observed) = watch::channel(Phase::Starting);
    let asked_to_stop = CancellationToken::new();
    let site = Site { listeners: vec![("amqp", config.amqp), ("http", config.http)], stop: asked_to_stop.clone() };
    let _http = AbortOnDropHandle::new(tokio::spawn(http::Server::new(observed, site).serve(http)));

    let cluster = tokio::select! {
        started = Cluster::start(settings, crate::broker::Postmaster) => started.map_err(anyhow::Error::msg)?,
        () = stop.any() => return Ok(()),
    };
    let _memory = AbortOnDropHandle::new(tokio::spawn(memory::keep_watch(cluster.clone(), config.memory_bytes_max)));
    let shutdown = CancellationToken::new();
    let node = async {
        // Without a quorum there is no catalog to wait for, and that is no reason to stay out of reach.
        let waited = shutdown.run_until_cancelled(timeout(CATALOG_WAIT_MAX, cluster.await_catalog())).await;
        if waited.is_some() {
            let broker = Broker::new(cluster.clone(), Limits { body_bytes_max: config.body_bytes_max });
            phase.send_replace(Phase::Serving(broker.clone()));
            announce(&config, arguments.supervised);
            amqp091::serve(amqp, broker, shutdown.clone()).await;
        }
        cluster.stop().await;
    };
    let requests = async {
        asked_to_stop.run_until_cancelled(stop.any()).await;
        tracing::info!("stopping");
        phase.send_replace(Phase::Stopping);
        shutdown.cancel();
        stop.signal().await;
    };
    tokio::select! {
        biased;
        failure = cluster.failed() => bail!("{failure}"),
        () = requests => bail!("stopped at once by a second signal"),
        () = node => Ok(()),
    }
}

fn cluster_settings(config: &Config) -> anyhow::Result<Settings> {
    let peering = match &config.peering {
        None => None,
        Some(peering) => Some(Peering {
            listener: listen("peers", peering.listen)?,
            peers: peering.peers.clone(),
            secret: peering.secret.expose().to_owned(),
        }),
    };
    let Config { name, data_dir, disk_free_bytes_min, .. } = config;
    Ok(Settings { name: name.clone(), data_dir: data_dir.clone(), peering, disk_free_bytes_min: *disk_free_bytes_min })
}

fn listen(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A restarted node must not wait for its old connections to time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG_CONNECTIONS_MAX)
    };
    bind().with_context(|| format!("cannot listen for {purpose} on {address}"))
}

fn announce(config: &Config, supervised: bool) {
    if supervised {
        let _ = writeln!(io::stdout(), "ready"); // If the parent is gone, the end of the input will say so.
    } else {
        tracing::info!(name = config.name, amqp = %config.amqp, http = %config.http, "ready");
    }
}
