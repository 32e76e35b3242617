//! A throwaway cluster of RabbitMQ, all of whose listeners are on loopback.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use warren_cluster_tests::{Ports, Process, address};

use super::NODES;

/// The name that the broker reports to clients.
pub(super) const NAME: &str = "RabbitMQ 4.2.5";
const PACKAGE: &str = "rabbitmq-server=4.2.5";
const SERVER: &str = "bin/rabbitmq-server";

/// The limit lets a channel have more than 32 messages on the way to a quorum queue, which makes RabbitMQ faster here.
const ERLANG_FLAGS: &str = "-noinput -start_epmd false -rabbit quorum_commands_soft_limit 1024";

const START_WAIT_MAX: Duration = Duration::from_mins(5);
const START_POLL_PAUSE: Duration = Duration::from_millis(250);

/// Dropping it ends the nodes, then deletes their data, then frees their ports.
pub(super) struct RabbitMq {
    nodes: Vec<Process>,
    _port_mapper: Process,
    _home: TempDir,
    pub(super) ports: Ports,
}

pub(super) fn install(prefix: &Path) {
    if !prefix.join(SERVER).exists() {
        let mut command = Command::new("micromamba");
        command.args(["create", "--quiet", "--yes", "--channel", "conda-forge", PACKAGE, "--prefix"]).arg(prefix);
        let status = command.stdout(std::io::stderr()).status().expect("micromamba is installed");
        assert!(status.success(), "micromamba could not install {PACKAGE}");
    }
}

impl RabbitMq {
    pub(super) async fn start(prefix: &Path) -> Self {
        let prefix = prefix.canonicalize().expect("RabbitMQ is installed");
        let ports = Ports::claim().await;
        let home = TempDir::new().expect("a directory for the data");
        let cookie = home.path().join(".erlang.cookie");
        fs::write(&cookie, format!("{:x}", rand::random::<u128>())).expect("the cookie can be written");
        fs::set_permissions(&cookie, Permissions::from_mode(0o400)).expect("the cookie is ours");

        let mut epmd = Command::new(prefix.join("bin/epmd"));
        epmd.args(["-address", "127.0.0.1", "-port", &port_mapper(&ports).to_string()]);
        let port_mapper = Process::spawn("epmd", &mut epmd);
        let spawn = |node| Process::spawn(&name(node), &mut server(node, &prefix, home.path(), &ports));
        let nodes = (0..NODES).map(spawn).collect();
        let mut cluster = Self { nodes, _port_mapper: port_mapper, _home: home, ports };
        cluster.await_start().await;
        cluster
    }

    async fn await_start(&mut self) {
        let deadline = Instant::now() + START_WAIT_MAX;
        for node in &mut self.nodes {
            while !node.output().contains("Server startup complete") {
                assert!(node.is_running() && Instant::now() < deadline, "{NAME} has not started");
                sleep(START_POLL_PAUSE).await;
            }
        }
    }
}

/// The command that runs one node. It inherits no environment, so another installation's settings cannot affect it.
fn server(node: u16, prefix: &Path, home: &Path, ports: &Ports) -> Command {
    let directory = home.join(node.to_string());
    fs::create_dir(&directory).expect("a directory for the node");
    let settings = directory.join("rabbitmq.conf");
    fs::write(&settings, settings_of(node, ports)).expect("the settings can be written");
    let mut command = Command::new(prefix.join(SERVER));
    command
        .env_clear()
        .env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()))
        .env("HOME", home)
        .env("LANG", "C.UTF-8")
        .env("ERL_EPMD_PORT", port_mapper(ports).to_string())
        // This makes the script `exec` the node, so killing the child kills the node.
        .env("RABBITMQ_ALLOW_INPUT", "true")
        .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_FLAGS)
        .env("RABBITMQ_NODENAME", name(node))
        .env("RABBITMQ_DIST_PORT", ports.peer(node).to_string())
        .env("RABBITMQ_CONFIG_FILE", settings)
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", directory.join("plugins"))
        .env("RABBITMQ_MNESIA_BASE", directory.join("data"))
        .env("RABBITMQ_LOG_BASE", directory.join("log"));
    command
}

fn settings_of(node: u16, ports: &Ports) -> String {
    let own = [
        format!("listeners.tcp.default = {}", address(ports.amqp(node))),
        "distribution.listener.interface = 127.0.0.1".to_owned(),
        "log.console = true".to_owned(),
        "log.file = false".to_owned(),
        "cluster_formation.peer_discovery_backend = classic_config".to_owned(),
    ];
    let peers = (0..NODES).map(|peer| format!("cluster_formation.classic_config.nodes.{peer} = {}", name(peer)));
    own.into_iter().chain(peers).map(|line| line + "\n").collect()
}

fn name(node: u16) -> String {
    format!("n{}@localhost", node + 1)
}

/// The port for `epmd`. It is the peer port of a fourth node, which does not exist.
fn port_mapper(ports: &Ports) -> u16 {
    ports.peer(NODES)
}
