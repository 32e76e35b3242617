//! One node of a local cluster, as its parent sees it.

use std::io::{self, Write};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{self, ChildStderr, ChildStdin, Command};
use tokio_util::task::TaskTracker;

/// A child process that runs `warren serve --supervised`.
pub(super) struct Child {
    pub(super) name: String,
    pub(super) pid: u32,
    process: process::Child,
    /// The node stops when its standard input closes, so it cannot outlive even a parent that is killed.
    stdin: Option<ChildStdin>,
    /// The task that forwards the node's log. It ends when the log does.
    log_task: TaskTracker,
}

impl Child {
    pub(super) fn spawn(name: String, mut command: Command) -> anyhow::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a process group of its own, the node does not get the terminal's Ctrl-C. Only its parent stops it.
        let mut process = command.process_group(0).spawn().with_context(|| format!("cannot start {name}"))?;
        let log_task = TaskTracker::new();
        log_task.spawn(forward_log(name.clone(), process.stderr.take().expect("it was piped")));
        log_task.close();
        let pid = process.id().expect("it has not been waited for");
        Ok(Self { name, pid, stdin: process.stdin.take(), process, log_task })
    }

    /// Waits until the node accepts clients.
    pub(super) async fn ready(&mut self) -> anyhow::Result<()> {
        if self.process.stdout.as_mut().expect("it was piped").read_u8().await.is_err() {
            let status = self.ended().await?;
            bail!("{} could not start ({status})", self.name);
        }
        Ok(())
    }

    /// Waits until the node has exited and all of its log has been forwarded.
    pub(super) async fn ended(&mut self) -> io::Result<ExitStatus> {
        self.log_task.wait().await;
        self.process.wait().await
    }

    /// Asks the node to stop, and waits until it has.
    pub(super) async fn stop(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        self.ended().await
    }

    /// Ends the node, if it still runs.
    pub(super) async fn kill(&mut self) {
        let _ = self.process.kill().await; // It has usually ended already.
    }
}

async fn forward_log(name: String, log: ChildStderr) {
    let mut lines = BufReader::new(log).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        // The pipe must be drained even if nobody reads on, or the node would block on it.
        let _ = writeln!(io::stderr(), "{name} | {}", String::from_utf8_lossy(&line));
    }
}
