//! `warren manual`: the help of every command, as pages for `man`.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use super::Command;

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// Where the pages go, such as /usr/local/share/man/man1
    folder: PathBuf,
}

pub(super) fn run(Arguments { folder }: &Arguments) -> anyhow::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Command::command(), folder))
        .with_context(|| format!("cannot write the manual to {}", folder.display()))
}
