//! `warren serve`: one node, from its first socket to its last sync.

use std::convert::Infallible;
use std::future;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use warren_replication::{Cluster, Peering, REMOVED_FILE, Settings, StopCause};

use super::exit::Exit;
use super::{logging, pool};
use crate::broker::{Broker, GUEST, Limits, TokenKey};
use crate::config::{Config, Options};
use crate::file_modes;
use crate::frontend::amqp091;
use crate::http::{self, Phase, ProcessContext};
use crate::memory;
use crate::net::{self, AMQP_SOCKET, Certificates, HTTP_SOCKET, Listener, SocketPath};
use crate::observe::{Observer, Setup};
use crate::process::{self, StopRequests};

/// How long clients are kept waiting for a current catalog. After that they are let in, to be told what is wrong.
const CATALOG_WAIT_MAX: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Secrets have no flags. They are read from WARREN_CLUSTER_SECRET and WARREN_DEFAULT_PASS, from \
                        `cluster-secret` and `default-pass` in the file, or from files of their own."
)]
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
    let mut config = Config::load(arguments.options, arguments.config.as_deref())?;
    file_modes::create_private_files();
    let claimed = config.data_pool.as_ref().map(|it| pool::claim(it, &config.name, &config.data_dir)).transpose()?;
    if let Some(claimed) = &claimed {
        config.name.clone_from(&claimed.name);
    }
    // The path is taken now, since an upgrade may replace the file while the node runs.
    let program = std::env::current_exe();
    let served = serve(&config, arguments.supervised).await;
    if let Err(error) = &served
        && error.downcast_ref::<StopCause>().is_some_and(|cause| cause.wants_restart)
    {
        tracing::warn!("restarting: {error}");
        let program = program.context("cannot find this program, to restart it")?;
        return Err(process::restart(&program)).with_context(|| format!("cannot restart {}", program.display()));
    }
    // A service manager can tell by the code that a restart is of no use.
    served
        .map_err(|error| if config.data_dir.join(REMOVED_FILE).exists() { Exit::Config.because(error) } else { error })
}

async fn serve(config: &Config, supervised: bool) -> anyhow::Result<()> {
    logging::start(config.log_level, config.log_format);
    process::raise_open_files_limit();
    let mut stop = StopRequests::listen()?;
    if supervised {
        stop.include_end_of_input();
    }
    let shutdown = CancellationToken::new();
    process::limit_time_to_stop(shutdown.clone())?;

    // Every port is bound before the data directory is touched, so that a taken one costs the cluster nothing.
    let (certificates, reloading) = config.tls.clone().map(Certificates::load).transpose()?.unzip();
    let _reloading = reloading.map(spawn);
    let mut amqp = listener(config, "AMQP", (config.amqp, config.amqps), certificates.as_ref())?;
    let http = listener(config, "HTTP", (config.http, config.https), certificates.as_ref())?;
    let setup = setup(config);
    let settings = cluster_settings(config, setup.memory_bytes_max)?;
    let (phase, phase_receiver) = watch::channel(Phase::Starting);
    let asked_to_stop = CancellationToken::new();
    let token_key = TokenKey::new(config.peering.as_ref().map(|peering| peering.secret.expose()));
    let api =
        http::Server::new(phase_receiver, ProcessContext { certificates, stop: asked_to_stop.clone(), token_key });
    let _http = spawn(api.clone().serve(http));

    let cluster = tokio::select! {
        started = Cluster::start(settings, crate::broker::MessageRewriter) => started.map_err(anyhow::Error::msg)?,
        () = stop.any() => return Ok(()),
    };
    // The data directory is now locked. The operator's HTTP has a listener to itself, which no crowd can fill.
    file_modes::close_to_others(&config.data_dir);
    let mut private = Listener::default();
    listen_privately(config, &mut private, HTTP_SOCKET)?;
    listen_privately(config, &mut amqp, AMQP_SOCKET)?;
    let private = spawn(api.serve(private));

    let _memory = spawn(memory::run_alarm(cluster.clone(), setup.memory_bytes_max));
    let limits = Limits { body_bytes_max: config.body_bytes_max };
    let broker = Broker::new(cluster.clone(), limits, config.logins.clone(), Observer::start(&cluster, setup));
    let _sampling = spawn(broker.observer().clone().sample_forever());
    let _access_checks = spawn(broker.clone().review_access_forever());
    let settings_applied = CancellationToken::new();
    let applying_settings = async {
        apply_startup_settings(&broker, config).await?;
        settings_applied.cancel();
        future::pending::<anyhow::Result<Infallible>>().await
    };
    let node = async {
        let ready = async {
            // Without a quorum there is no catalog to wait for, and that is no reason to stay out of reach.
            if let Ok(Ok(())) = timeout(CATALOG_WAIT_MAX, cluster.await_catalog()).await {
                settings_applied.cancelled().await;
            }
        };
        if shutdown.run_until_cancelled(ready).await.is_some() {
            phase.send_replace(Phase::Serving(broker.clone()));
            announce(config, supervised);
            amqp091::serve(amqp, broker.clone(), shutdown.clone()).await;
        }
        cluster.stop().await;
        private.abort();
        let _ = private.await; // Its socket goes while the directory is still locked.
    };
    let requests = async {
        asked_to_stop.run_until_cancelled(stop.any()).await;
        phase.send_replace(Phase::Stopping);
        cluster.begin_stop();
        shutdown.cancel();
        tracing::info!("stopping");
        stop.signal().await;
    };
    tokio::select! {
        biased;
        cause = cluster.failed() => {
            // The next start does what the restart would have done.
            if cause.wants_restart && shutdown.is_cancelled() { Ok(()) } else { Err(cause.into()) }
        }
        () = requests => bail!("stopped at once by a second signal"),
        Err(error) = applying_settings => Err(error),
        () = node => Ok(()),
    }
}

/// Puts into the catalog what the settings ask for. It waits for a quorum, however long that takes.
async fn apply_startup_settings(broker: &Broker, config: &Config) -> anyhow::Result<()> {
    while broker.cluster().await_catalog().await.is_err() {}
    if let Some(user) = &config.default_user {
        broker.create_first_user(&user.name, user.password.expose()).await.context("cannot create default-user")?;
    }
    if let Some(path) = &config.definitions {
        crate::definitions::load(broker, path).await?;
    }
    Ok(broker.create_first_user(GUEST, GUEST).await?)
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

fn setup(config: &Config) -> Setup {
    let listeners = [
        ("amqp", Some(config.amqp)),
        ("amqp/ssl", config.amqps),
        ("http", Some(config.http)),
        ("https", config.https),
        ("clustering", config.peering.as_ref().map(|peering| peering.listen)),
    ];
    Setup {
        name: config.name.clone(),
        listeners: listeners.into_iter().filter_map(|(protocol, address)| Some((protocol, address?))).collect(),
        data_dir: config.data_dir.clone(),
        memory_bytes_max: config.memory_bytes_max.or_else(memory::default_limit),
    }
}

fn cluster_settings(config: &Config, memory_bytes_max: Option<u64>) -> anyhow::Result<Settings> {
    let peering = match &config.peering {
        None => None,
        Some(peering) => Some(Peering {
            network: Arc::new(listen("peers", peering.listen)?),
            peers: peering.peers.clone(),
            expect: peering.expect,
            secret: peering.secret.expose().to_owned(),
        }),
    };
    let Config { name, zone, data_dir, disk_free_bytes_min, .. } = config;
    Ok(Settings {
        name: name.clone(),
        zone: zone.clone(),
        data_dir: data_dir.clone(),
        peering,
        disk_free_bytes_min: *disk_free_bytes_min,
        memory_bytes_max,
        waits: config.waits,
    })
}

/// One protocol's plain port, and its port for TLS if it has one.
fn listener(
    config: &Config,
    protocol: &str,
    (plain, secure): (SocketAddr, Option<SocketAddr>),
    certificates: Option<&Certificates>,
) -> anyhow::Result<Listener> {
    let mut listener = Listener::with_proxies(&config.proxies);
    listener.add_port(listen(protocol, plain)?, None);
    if let Some((secure, certificates)) = secure.zip(certificates) {
        listener.add_port(listen(&format!("{protocol}S"), secure)?, Some(certificates.clone()));
    }
    Ok(listener)
}

fn listen(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    net::bind(address).with_context(|| format!("cannot listen for {purpose} on {address}"))
}

fn listen_privately(config: &Config, listener: &mut Listener, name: &str) -> anyhow::Result<()> {
    let listening = SocketPath::of(&config.data_dir, name).and_then(|path| listener.add_private(path));
    listening.with_context(|| format!("cannot listen on {}", config.data_dir.join(name).display()))
}

fn announce(config: &Config, supervised: bool) {
    if supervised {
        let _ = writeln!(io::stdout(), "ready"); // If the parent is gone, the end of the input will say so.
    } else {
        let [amqps, https] = [config.amqps, config.https].map(|address| address.map(tracing::field::display));
        tracing::info!(name = config.name, amqp = %config.amqp, http = %config.http, amqps, https, "ready");
    }
}
