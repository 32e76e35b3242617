//! `warren completions`: a script that lets a shell complete commands, verbs and flags.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, output};

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    shell: Shell,
}

pub(super) fn run(&Arguments { shell }: &Arguments) -> anyhow::Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "warren", &mut script);
    output::write(&script)
}
