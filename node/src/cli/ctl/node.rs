//! Waiting for a node, checking it and stopping it. The checks are those of `rabbitmq-diagnostics`.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::cli::client::{Address, Api, Target};
use crate::cli::exit::Exit;
use crate::cli::output::Output;

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Wait until the node serves, for 300 seconds unless -t says otherwise
    #[command(visible_alias = "wait")]
    AwaitStartup {
        /// The node is known by its data directory, not by its process.
        #[arg(hide = true)]
        pid_file: Option<String>,
        #[arg(short = 'P', long, hide = true)]
        pid: Option<String>,
    },
    /// Wait until this many nodes are running
    AwaitOnlineNodes { count: usize },
    /// Stop the node cleanly, and wait until it has exited
    #[command(visible_alias = "shutdown")]
    Stop {
        #[arg(hide = true)]
        pid_file: Option<String>,
        /// Succeed if the node is not running
        #[arg(long)]
        idempotent: bool,
    },
    /// Succeed if the node answers
    Ping,
    /// Succeed if the node serves clients
    #[command(aliases = ["node_health_check", "check_virtual_hosts", "is_running"])]
    CheckRunning,
    /// Succeed if no node has a memory or disk alarm
    CheckAlarms,
    /// Succeed if this node has no memory or disk alarm
    CheckLocalAlarms,
    /// Succeed if the node has a listener on this port
    CheckPortListener { port: u16 },
    /// Succeed if the node has a listener for this protocol, such as amqp, amqps, http or https
    CheckProtocolListener { protocol: String },
    /// Succeed unless the node's TLS certificate expires soon
    CheckCertificateExpiration {
        /// How soon
        #[arg(long, default_value_t = 1)]
        within: u32,
        /// The unit of --within
        #[arg(long, default_value = "weeks", value_parser = ["days", "weeks", "months", "years"])]
        unit: String,
    },
    /// Succeed if the node serves, and its ports for clients take connections
    CheckPortConnectivity,
}

impl Verb {
    pub(super) async fn run(self, target: &Target, output: &Output) -> anyhow::Result<()> {
        let check =
            async |path: &[&str]| target.connect().await?.get::<Value>(&[&["health", "checks"], path].concat()).await;
        match self {
            Self::AwaitStartup { .. } => target.retry(async || target.connect_if_serving().await.map(drop)).await,
            Self::AwaitOnlineNodes { count } => target.retry(async || enough_nodes(target, count).await).await,
            Self::Stop { idempotent, .. } => stop(target, output, idempotent).await,
            Self::Ping => target.ping().await.and_then(|()| output.info("Ping succeeded")),
            Self::CheckRunning => {
                target.connect_if_serving().await.and_then(|_| output.info("The node is fully booted and running"))
            }
            Self::CheckAlarms => check(&["alarms"]).await.and_then(|_| output.info("No node has an alarm")),
            Self::CheckLocalAlarms => check(&["local-alarms"]).await.and_then(|_| output.info("The node has no alarm")),
            Self::CheckPortListener { port } => {
                check(&["port-listener", &port.to_string()]).await?;
                output.info(format_args!("The node listens on port {port}"))
            }
            Self::CheckProtocolListener { protocol } => {
                check(&["protocol-listener", &protocol]).await?;
                output.info(format_args!("The node has a listener for {protocol}"))
            }
            Self::CheckCertificateExpiration { within, unit } => {
                check(&["certificate-expiration", &within.to_string(), &unit]).await?;
                output.info(format_args!("No certificate expires within {within} {unit}"))
            }
            Self::CheckPortConnectivity => {
                check_ports(&target.connect_if_serving().await?, target.timeout()).await?;
                output.info("The node's ports take connections")
            }
        }
    }
}

async fn enough_nodes(target: &Target, count: usize) -> anyhow::Result<()> {
    let nodes: Vec<Value> = target.connect_if_serving().await?.get(&["nodes"]).await?;
    let running = nodes.iter().filter(|node| node["running"] == true).count();
    ensure!(running >= count, Exit::Unavailable.because(format_args!("{running} nodes are running, not {count}")));
    Ok(())
}

async fn stop(target: &Target, output: &Output, idempotent: bool) -> anyhow::Result<()> {
    if idempotent && is_stopped(target).await {
        return output.info("The node is not running.");
    }
    let api = target.connect().await?;
    output.info(format_args!("Stopping the node at {} ...", api.address()))?;
    api.send::<Value>(api.request(Method::POST, &["node", "stop"])?).await?;
    let gone = async || {
        if let Address::Local { data_dir } = api.address() {
            // The lock on the data directory is the last thing that a node releases, and the first that the next one
            // needs.
            let directory = File::open(data_dir)?;
            return Ok(spawn_blocking(move || directory.lock_shared()).await??);
        }
        ensure!(is_stopped(target).await, Exit::Unavailable.because("the node is still running"));
        Ok(())
    };
    target.retry(gone).await
}

async fn is_stopped(target: &Target) -> bool {
    let unavailable = |error: anyhow::Error| Exit::of(&error) == Exit::Unavailable;
    let api = match target.open() {
        Ok(api) => api,
        Err(error) => return unavailable(error),
    };
    // A starting node locks its data directory before it opens its socket.
    let is_locked = |data_dir| File::open(data_dir).is_ok_and(|directory| directory.try_lock_shared().is_err());
    api.ping().await.is_err_and(unavailable)
        && !matches!(api.address(), Address::Local { data_dir } if is_locked(data_dir))
}

async fn check_ports(api: &Api, limit: Duration) -> anyhow::Result<()> {
    let overview: Value = api.get(&["overview"]).await?;
    let listeners = overview["listeners"].as_array().into_iter().flatten();
    for listener in listeners.filter(|it| it["node"] == overview["node"] && it["protocol"] != "clustering") {
        let port =
            listener["port"].as_u64().and_then(|port| u16::try_from(port).ok()).context("a listener has no port")?;
        let host = match (api.address(), listener["ip_address"].as_str().and_then(|ip| ip.parse::<IpAddr>().ok())) {
            (Address::Remote { url, .. }, _) => url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            (Address::Local { .. }, Some(ip)) if !ip.is_unspecified() => ip.to_string(),
            (Address::Local { .. }, Some(IpAddr::V6(_))) => Ipv6Addr::LOCALHOST.to_string(),
            (Address::Local { .. }, _) => Ipv4Addr::LOCALHOST.to_string(),
        };
        let connected = timeout(limit, TcpStream::connect((host.as_str(), port))).await;
        if let Err(error) = connected.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            return Err(Exit::Unavailable.because(format_args!("cannot connect to port {port} of {host}: {error}")));
        }
    }
    Ok(())
}
