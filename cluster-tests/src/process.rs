//! One run of the `warren` program.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::NamedTempFile;

use crate::eventually;

const PRINTED_LINES_MAX: usize = 100;

/// A command that runs the freshly built program, untouched by the settings of whoever runs the tests.
pub fn warren() -> Command {
    let mut command = Command::new(env::var_os("CARGO_BIN_EXE_warren-under-test").expect("cargo runs the tests"));
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"WARREN_")) {
        command.env_remove(name);
    }
    command
}

/// A child that is killed and reaped when this is dropped. If the test is failing, its output is printed.
pub struct Process {
    label: String,
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// Starts `command`, with a standard input that stays open for as long as the test's process lives.
    pub fn spawn(label: &str, command: &mut Command) -> Self {
        let output = NamedTempFile::new().expect("a file for the output");
        let sink = || output.as_file().try_clone().expect("a handle on the output");
        let child = command.stdin(Stdio::piped()).stdout(sink()).stderr(sink()).spawn().expect("warren starts");
        Self { label: label.to_owned(), child, output }
    }

    /// What it has written so far, to either stream.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).expect("the output is readable")).into_owned()
    }

    /// Waits until it has written `text`.
    pub async fn await_output(&self, text: &str) {
        eventually(&format!("{} to write {text:?}", self.label), async || self.output().contains(text)).await;
    }

    /// How much memory the process takes now, according to `ps`.
    pub fn resident_bytes(&self) -> u64 {
        let listing =
            Command::new("ps").args(["-o", "rss=", "-p", &self.child.id().to_string()]).output().expect("ps runs");
        String::from_utf8_lossy(&listing.stdout).trim().parse::<u64>().expect("a size in KiB") << 10
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has not ended.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child can be waited for").is_none()
    }

    /// Waits until it has ended.
    pub async fn ended(&mut self) -> ExitStatus {
        eventually(&format!("{} to end", self.label), async || !self.is_running()).await;
        self.child.wait().expect("a child can be waited for")
    }

    /// Sends it a signal. If that is SIGSTOP, it has stopped by the time that this returns.
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has ended by itself", self.label);
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).expect("a child can be signalled");
        if signal == Signal::STOP {
            waitpid(Some(pid), WaitOptions::UNTRACED).expect("a child can be waited for");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill(); // The child may have ended already.
        let status = self.child.wait();
        if thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            let last = lines[lines.len().saturating_sub(PRINTED_LINES_MAX)..].join("\n");
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            eprintln!("---- {}, pid {}, {status} ----\n{last}", self.label, self.child.id());
        }
    }
}
