//! Tests the files in `deploy/` with the programs that they are written for. Each module covers one of those programs.
#![cfg(test)]

mod compose;
mod haproxy;
mod monitoring;
mod systemd;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

fn shipped(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(file)
}

/// Runs a command, which must succeed within five minutes. Returns what it prints.
async fn run(command: &mut Command) -> String {
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let ended = tokio::time::timeout(std::time::Duration::from_mins(5), running).await;
    let command = command.as_std();
    let output = ended.unwrap_or_else(|_| panic!("{command:?} hangs"));
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} ended with {}:\n{printed}{errors}", output.status);
    printed.trim().to_owned()
}
