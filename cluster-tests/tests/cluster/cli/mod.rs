//! The commands that talk to a running node, as an operator's shell runs them. Every test here uses a [`Shell`].

mod connecting;
mod ctl;
mod messages;
mod runbooks;

use std::env;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use warren_cluster_tests::{Node, in_time, warren};

/// A working directory with the program linked under all its names, and at most one variable of Warren's.
struct Shell {
    directory: TempDir,
    variable: Option<(&'static str, String)>,
}

#[derive(Debug)]
struct Outcome {
    code: i32,
    out: Vec<u8>,
    error: String,
}

impl Shell {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        for name in
            ["warren", "rabbitmqctl", "rabbitmq-plugins", "rabbitmq-diagnostics", "rabbitmq-queues", "rabbitmq-upgrade"]
        {
            symlink(warren().get_program(), directory.path().join(name)).unwrap();
        }
        Self { directory, variable: None }
    }

    /// A shell that finds the node by its data directory.
    fn on_machine_of(node: &Node) -> Self {
        Self { variable: Some(("WARREN_DATA_DIR", node.data_dir.to_str().unwrap().to_owned())), ..Self::new() }
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        let path = format!("{}:{}", self.path().display(), env::var("PATH").unwrap());
        command.args(["-c", line]).current_dir(self.path()).env_clear().env("PATH", path).envs(self.variable.clone());
        command
    }

    async fn run_with_input(&self, line: &str, input: &[u8]) -> Outcome {
        let mut command = tokio::process::Command::from(self.command(line));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).await.unwrap();
        let output = in_time(line, child.wait_with_output()).await.unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        Outcome { code: output.status.code().unwrap(), out: output.stdout, error }
    }

    /// Runs a line that must succeed, and returns what it prints.
    async fn run(&self, line: &str) -> String {
        let Outcome { code, out, error } = self.run_with_input(line, b"").await;
        assert_eq!(code, 0, "{line}: {error}");
        String::from_utf8(out).unwrap()
    }

    async fn fails(&self, line: &str, code: i32, reason: &str) {
        let outcome = self.run_with_input(line, b"").await;
        assert!(outcome.code == code && outcome.error.contains(reason), "{line}: {} {}", outcome.code, outcome.error);
    }
}
