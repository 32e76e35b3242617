//! One node, through all its restarts.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::ports::address;
use crate::{Api, Client, Ports, Process, eventually, warren};

const SECRET: &str = "shared-by-the-nodes-of-one-test";

/// A data directory and ports, and the processes that have run on them.
pub struct Node {
    /// `n1`, `n2` and so on.
    pub name: String,
    /// The command that starts the node. A test may add to it.
    pub command: Command,
    /// Where it keeps its data.
    pub data_dir: PathBuf,
    /// Where it listens for AMQP.
    pub amqp_port: u16,
    /// Where it listens for HTTP.
    pub http_port: u16,
    runs: Vec<Process>,
}

impl Node {
    /// A standalone node that has not been started. `index` picks its name and its ports.
    pub fn new(index: u16, ports: &Ports, data_dir: &Path) -> Self {
        let name = format!("n{}", index + 1);
        let amqp_port = ports.amqp(index);
        let http_port = ports.http(index);
        let mut command = warren();
        command
            .args(["serve", "--supervised"])
            .env("WARREN_NAME", &name)
            .args(["--amqp", &address(amqp_port), "--http", &address(http_port)])
            .arg("--data-dir")
            .arg(data_dir);
        Self { name, command, data_dir: data_dir.to_owned(), amqp_port, http_port, runs: Vec::new() }
    }

    /// From its next start on, it has this name.
    pub fn rename(&mut self, name: &str) {
        self.command.env("WARREN_NAME", name);
        name.clone_into(&mut self.name);
    }

    /// From its next start on, it runs this program, with the same arguments and environment.
    pub fn set_program(&mut self, program: impl AsRef<OsStr>) {
        let mut command = Command::new(program);
        command.args(self.command.get_args());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        self.command = command;
    }

    /// From its next start on, it has the secret, listens for peers on `own`, and lists those on these ports.
    pub fn set_peering(&mut self, own: u16, peers: &[u16]) {
        let peers: Vec<_> = peers.iter().copied().map(address).collect();
        self.command.env("WARREN_CLUSTER", address(own)).env("WARREN_PEERS", peers.join(","));
        self.command.env("WARREN_CLUSTER_SECRET", SECRET);
    }

    /// Starts a process, without waiting for anything.
    pub fn spawn(&mut self) -> &mut Process {
        self.runs.push(Process::spawn(&self.name, &mut self.command));
        self.process()
    }

    /// Starts a process, and waits until it serves.
    pub async fn start(&mut self) {
        self.spawn();
        self.await_health(200).await;
    }

    /// The latest process.
    pub fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the node has been started")
    }

    /// Ends it with SIGKILL.
    pub async fn kill(&mut self) {
        self.process().signal(Signal::KILL);
        self.process().ended().await;
    }

    /// Kills it if it runs, and deletes its data.
    pub async fn wipe(&mut self) {
        if self.process().is_running() {
            self.kill().await;
        }
        std::fs::remove_dir_all(&self.data_dir).expect("the data can be deleted");
    }

    /// Ends it with SIGTERM.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.process().signal(Signal::TERM);
        self.process().ended().await
    }

    /// Stops it with SIGSTOP, which leaves its sockets open.
    pub fn freeze(&mut self) {
        self.process().signal(Signal::STOP);
    }

    /// Lets it go on after [`Self::freeze`].
    pub fn thaw(&mut self) {
        self.process().signal(Signal::CONT);
    }

    /// Where clients connect to it.
    pub fn url(&self) -> String {
        url(self.amqp_port)
    }

    /// A new connection to it.
    pub async fn client(&self) -> Client {
        Client::connect(&self.url()).await
    }

    /// A new connection to it through a TCP relay. Dropping the handle breaks the connection without an AMQP close.
    pub async fn client_through_relay(&self) -> (Client, AbortOnDropHandle<()>) {
        let listener = TcpListener::bind(address(0)).await.expect("a port for the relay");
        let port = listener.local_addr().expect("the listener is bound").port();
        let mut to_node = TcpStream::connect(address(self.amqp_port)).await.expect("the node listens");
        let relay = AbortOnDropHandle::new(tokio::spawn(async move {
            let (mut to_client, _) = listener.accept().await.expect("the client connects");
            let _ = copy_bidirectional(&mut to_client, &mut to_node).await; // The client hears of any error.
        }));
        (Client::connect(&url(port)).await, relay)
    }

    /// The node's management API, as `guest`.
    pub fn api(&self) -> Api {
        Api::new(&address(self.http_port), "guest", "guest")
    }

    /// Waits until its health check answers with this status.
    pub async fn await_health(&mut self, status: u16) {
        eventually(&format!("the health check of {} to give {status}", self.name), async || {
            assert!(self.process().is_running(), "{} has ended by itself", self.name);
            self.health().await == Some(status)
        })
        .await;
    }

    /// The status that its health check answers with, if it answers.
    pub async fn health(&self) -> Option<u16> {
        let mut socket = TcpStream::connect(address(self.http_port)).await.ok()?;
        socket.write_all(b"GET /health HTTP/1.0\r\n\r\n").await.ok()?;
        let mut response = String::new();
        socket.read_to_string(&mut response).await.ok()?;
        response.split(' ').nth(1)?.parse().ok()
    }
}

fn url(amqp_port: u16) -> String {
    format!("amqp://guest:guest@{}", address(amqp_port))
}
