//! Definitions files: users, virtual hosts, policies and topology, without messages.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;

use super::Ctl;
use crate::cli::exit::Exit;
use crate::cli::output::{self, cell, printable};

/// More than a node accepts. This bound only keeps a wrong file from filling the memory.
const FILE_BYTES_MAX: u64 = 256 << 20;
/// The default timeout of an import, which is long because a file can hold very many queues.
const IMPORT_WAIT_MAX: Duration = Duration::from_hours(1);

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Write all definitions to a file that only you can read
    ExportDefinitions {
        /// A dash for standard output
        file: PathBuf,
        #[arg(long, value_parser = ["json"], ignore_case = true)]
        format: Option<String>,
    },
    /// Add the definitions in a file; a file with an error changes nothing
    ImportDefinitions {
        /// Standard input if it is left out
        #[arg(default_value = "-", hide_default_value = true)]
        file: PathBuf,
        #[arg(long, value_parser = ["json"], ignore_case = true)]
        format: Option<String>,
        /// Importing a file again changes nothing anyway.
        #[arg(long = "skip-if-unchanged", hide = true)]
        skip_if_unchanged: bool,
    },
}

impl Verb {
    pub(super) async fn run(self, ctl: &Ctl) -> anyhow::Result<()> {
        match self {
            Self::ExportDefinitions { file, .. } => export(ctl, &file).await,
            Self::ImportDefinitions { file, .. } => import(ctl, &file).await,
        }
    }
}

async fn export(ctl: &Ctl, file: &Path) -> anyhow::Result<()> {
    let definitions: Value = ctl.api.get(&["definitions"]).await?;
    let text: String = format!("{definitions:#}").lines().map(|line| printable(line) + "\n").collect();
    if file == "-" {
        return output::write(text.as_bytes());
    }
    ctl.output.info(format_args!("Exporting definitions in JSON to a file at \"{}\" ...", file.display()))?;
    save(file, &text).map_err(|error| Exit::Output.because(format_args!("cannot write {}: {error}", file.display())))
}

/// Writes a private file, because the text holds password hashes. An older export is replaced only by a complete one.
fn save(file: &Path, text: &str) -> io::Result<()> {
    if fs::metadata(file).is_ok_and(|metadata| !metadata.is_file()) {
        return fs::write(file, text);
    }
    let file = fs::canonicalize(file).unwrap_or_else(|_| file.to_owned());
    let draft = file.with_added_extension(format!("{}.tmp", std::process::id()));
    let mut out = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let saved = out.write_all(text.as_bytes()).and_then(|()| out.sync_all()).and_then(|()| fs::rename(&draft, &file));
    if saved.is_err() {
        let _ = fs::remove_file(&draft); // The first error is the one to report.
    }
    saved
}

/// Sends the file's bytes unchanged, so that the line numbers in the node's errors are the file's own.
async fn import(ctl: &Ctl, file: &Path) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    let (source, read) = if file == "-" {
        ("standard input".to_owned(), io::stdin().take(FILE_BYTES_MAX).read_to_end(&mut bytes))
    } else {
        let read = File::open(file).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
        (format!("a file at \"{}\"", file.display()), read)
    };
    let size = read.map_err(|error| Exit::NoInput.because(format_args!("cannot read {source}: {error}")))?;
    ensure!((size as u64) < FILE_BYTES_MAX, Exit::Data.because(format_args!("{source} is larger than 256 MiB")));
    ensure!(size > 0, Exit::Data.because(format_args!("{source} is empty")));
    ctl.output.info(format_args!("Importing definitions in JSON from {source} ..."))?;
    let request = ctl.api.request(Method::POST, &["definitions"])?.header(CONTENT_TYPE, "application/json");
    let answer: Value = ctl.api.send(request.timeout(ctl.target.timeout_or(IMPORT_WAIT_MAX)).body(bytes)).await?;
    if ctl.output.is_json() {
        return output::json(&answer);
    }
    for skipped in answer["skipped"].as_array().into_iter().flatten() {
        output::print_stderr(format_args!("Skipped {}: {}", cell(&skipped["item"]), cell(&skipped["reason"])));
    }
    ctl.output.info("The definitions have been imported.")
}
