//! `warren local`: three real nodes on this machine, to try Warren and to develop against.
//!
//! Each node is a `child` process. This file starts them, reports on them and stops them.

mod child;

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::{join_all, select_all, try_join_all};
use tokio::process::Command;
use tokio::time::timeout;

use self::child::Child;
use super::secret;
use crate::config::{AMQP_PORT, CLUSTER_PORT, HTTP_PORT, SECRET_VARIABLE};
use crate::process::StopRequests;

const NODES: u16 = 3;

/// How long the nodes get to stop cleanly. Killing them after that loses nothing that was confirmed.
const STOP_WAIT_MAX: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// Where the nodes keep their data between runs
    #[arg(long, value_name = "DIR", default_value = "warren-local")]
    data_dir: PathBuf,

    /// The first of three ports for AMQP clients
    #[arg(long, value_name = "PORT", default_value_t = AMQP_PORT, value_parser = first_port())]
    amqp_port: u16,

    /// The first of three ports for HTTP
    #[arg(long, value_name = "PORT", default_value_t = HTTP_PORT, value_parser = first_port())]
    http_port: u16,

    /// The first of three ports on which the nodes reach each other
    #[arg(long, value_name = "PORT", default_value_t = CLUSTER_PORT, value_parser = first_port())]
    cluster_port: u16,
}

fn first_port() -> impl clap::builder::TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..=i64::from(u16::MAX - (NODES - 1)))
}

pub(super) async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut stop = StopRequests::listen()?;
    let data_dir = &arguments.data_dir;
    let secret = arguments.data_dir.join("secret");
    let created = DirBuilder::new().recursive(true).mode(0o700).create(data_dir);
    created.with_context(|| format!("cannot create {}", data_dir.display()))?;
    secret::create_if_missing(&secret)?;
    let mut nodes = (0..NODES).map(|index| arguments.start(index, &secret)).collect::<anyhow::Result<Vec<_>>>()?;

    let result = tokio::select! {
        result = supervise(&mut nodes, &arguments) => result,
        () = stop.signal() => Ok(()),
    };
    tokio::select! {
        _ = timeout(STOP_WAIT_MAX, join_all(nodes.iter_mut().map(Child::stop))) => {}
        () = stop.signal() => {}
    }
    join_all(nodes.iter_mut().map(Child::kill)).await;
    result
}

/// Reports when the nodes are ready, and then each node's exit. Returns only if a node cannot start, or all have
/// exited.
async fn supervise(nodes: &mut Vec<Child>, arguments: &Arguments) -> anyhow::Result<()> {
    try_join_all(nodes.iter_mut().map(Child::ready)).await?;
    let table: String = (0..).zip(&*nodes).map(|(index, node)| arguments.describe(index, node)).collect();
    print(&format!(
        "A cluster of three nodes is running, with its data in {}\n\n{table}\n\
         Kill any one of them and the others carry on. Ctrl-C stops them all.",
        arguments.data_dir.display()
    ));
    while !nodes.is_empty() {
        let (status, index, _) = select_all(nodes.iter_mut().map(|node| Box::pin(node.ended()))).await;
        let node = nodes.remove(index);
        print(&format!("{} has ended ({}); {} of {NODES} nodes still run.", node.name, status?, nodes.len()));
    }
    bail!("every node has ended")
}

impl Arguments {
    fn start(&self, index: u16, secret: &Path) -> anyhow::Result<Child> {
        let name = format!("n{}", index + 1);
        let peers: Vec<_> = (0..NODES).map(|peer| address(self.cluster_port, peer)).collect();
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's own file")?);
        command
            .args(["serve", "--supervised", "--name", &name])
            .args(["--amqp", &address(self.amqp_port, index)])
            .args(["--http", &address(self.http_port, index)])
            .args(["--cluster", &address(self.cluster_port, index)])
            .args(["--peers", &peers.join(",")])
            .arg("--data-dir")
            .arg(self.data_dir.join(&name))
            .arg("--cluster-secret-file")
            .arg(secret)
            .env_remove(SECRET_VARIABLE);
        Child::spawn(name, command)
    }

    fn describe(&self, index: u16, node: &Child) -> String {
        let amqp = address(self.amqp_port, index);
        let http = address(self.http_port, index);
        format!("  {}  amqp://guest:guest@{amqp}  http://{http}  pid {}\n", node.name, node.pid)
    }
}

fn address(first_port: u16, index: u16) -> String {
    SocketAddr::from((Ipv4Addr::LOCALHOST, first_port + index)).to_string()
}

fn print(text: &str) {
    let _ = writeln!(io::stdout(), "{text}"); // The cluster keeps running even if the output is closed.
}
