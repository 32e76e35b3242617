//! Starts one node and its listeners, and stops them in order.
//!
//! A start binds the ports, opens the data directory and joins the cluster, applies the settings that belong in the
//! catalog, and then accepts clients. HTTP is served throughout, so that a health check can say that the node is
//! starting or stopping. A stop closes the clients' connections, then the cluster, and last the HTTP listener.

use std::convert::Infallible;
use std::future;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use warren_replication::{Cluster, LockedDir, Peering, Settings};

use crate::broker::{Broker, GUEST, Limits, MessageRewriter, TokenKey};
use crate::config::Config;
use crate::frontend::amqp091;
use crate::http::{self, Phase, ProcessContext, SetLogLevel};
use crate::net::{self, AMQP_SOCKET, Certificates, HTTP_SOCKET, Listener, SocketPath};
use crate::observe::{Observer, Setup};
use crate::process::{self, StopRequests};
use crate::{definitions, file_modes, memory};

/// How long clients are kept waiting for a current catalog. After that they are let in, to be told what is wrong.
const CATALOG_WAIT_MAX: Duration = Duration::from_secs(5);

/// Runs a node until it is asked to stop, or fails. `on_ready` is called when it starts to accept clients.
pub(crate) async fn run(
    config: &Config,
    mut stop: StopRequests,
    set_log_level: SetLogLevel,
    on_ready: impl FnOnce(),
) -> anyhow::Result<()> {
    let shutdown = CancellationToken::new();
    process::limit_time_to_stop(shutdown.clone())?;

    // Every port is bound before the data directory is touched, so that a port in use does not disturb the cluster.
    let (certificates, reloading) = config.tls.clone().map(Certificates::load).transpose()?.unzip();
    let _reloading = reloading.map(spawn);
    let mut amqp = listener(config, "AMQP", (config.amqp, config.amqps), certificates.as_ref())?;
    let http = listener(config, "HTTP", (config.http, config.https), certificates.as_ref())?;
    let setup = node_setup(config);
    let settings = cluster_settings(config, setup.memory_bytes_max)?;
    let (phase, phase_receiver) = watch::channel(Phase::Starting);
    let asked_to_stop = CancellationToken::new();
    let token_key = TokenKey::new(config.peering.as_ref().map(|peering| peering.secret.expose()));
    let context = ProcessContext { certificates, stop: asked_to_stop.clone(), token_key, set_log_level };
    let api = http::Server::new(phase_receiver, context);
    let _http = spawn(api.clone().serve(http));

    // The private sockets are opened only under the lock. The operator's HTTP socket gets its own listener, so that
    // other clients cannot use up its connection limit.
    let data_dir = LockedDir::new(&config.data_dir)?;
    let mut private = Listener::default();
    listen_privately(config, &mut private, HTTP_SOCKET)?;
    let private = spawn(api.serve(private));

    let cluster = tokio::select! {
        started = Cluster::start_in(&data_dir, settings, MessageRewriter) => started.map_err(anyhow::Error::msg)?,
        () = stop.any() => return Ok(()),
    };
    file_modes::close_to_others(&config.data_dir);
    listen_privately(config, &mut amqp, AMQP_SOCKET)?;

    let limits = Limits { body_bytes_max: config.body_bytes_max };
    let broker = Broker::new(cluster.clone(), limits, config.logins.clone(), Observer::start(&cluster, setup));
    let observer = broker.observer().clone();
    let _memory = spawn(memory::run_alarm(cluster.clone(), move || observer.memory_bytes_max()));
    let _events = spawn(broker.clone().announce_forever());
    let _sampling = spawn(broker.observer().clone().sample_forever());
    let _access_checks = spawn(broker.clone().review_access_forever());
    let settings_applied = CancellationToken::new();
    let applying_settings = async {
        apply_startup_settings(&broker, config).await?;
        settings_applied.cancel();
        future::pending::<anyhow::Result<Infallible>>().await
    };
    let serving = async {
        let ready = async {
            // Without a quorum the settings cannot be applied, but clients must still be able to reach the node.
            if let Ok(Ok(())) = timeout(CATALOG_WAIT_MAX, cluster.await_catalog()).await {
                settings_applied.cancelled().await;
            }
        };
        if shutdown.run_until_cancelled(ready).await.is_some() {
            phase.send_replace(Phase::Serving(broker.clone()));
            on_ready();
            amqp091::serve(amqp, broker.clone(), shutdown.clone()).await;
        }
        cluster.stop().await;
        private.abort();
        let _ = private.await; // The socket's file must be removed while the data directory is still locked.
    };
    // The first request begins a clean stop. This future ends only with a second signal.
    let stop_requests = async {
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
            // A node that is stopping anyway need not restart: its next start has the same effect.
            if cause.wants_restart && shutdown.is_cancelled() { Ok(()) } else { Err(cause.into()) }
        }
        () = stop_requests => bail!("stopped at once by a second signal"),
        Err(error) = applying_settings => Err(error),
        () = serving => Ok(()),
    }
}

/// Creates the first user and imports the definitions file. Waits for a quorum, with no time limit.
async fn apply_startup_settings(broker: &Broker, config: &Config) -> anyhow::Result<()> {
    while broker.cluster().await_catalog().await.is_err() {}
    if let Some(user) = &config.default_user {
        broker.create_first_user(&user.name, user.password.expose()).await.context("cannot create default-user")?;
    }
    if let Some(path) = &config.definitions {
        definitions::load(broker, path).await?;
    }
    Ok(broker.create_first_user(GUEST, GUEST).await?)
}

/// Starts a task that ends when its handle is dropped.
fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

fn node_setup(config: &Config) -> Setup {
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

/// The settings of the replication layer. This binds the port for peers, if the node has any.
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

/// Binds one protocol's plain port, and its TLS port if it has one.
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
