//! The command line: one file for each command, and what they share of the process.

mod check;
mod local;
mod logging;
mod privacy;
mod process;
mod secret;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// A clustered, replicated message broker for AMQP 0-9-1 clients
#[derive(Debug, Parser)]
#[command(name = "warren", version)]
enum Command {
    /// Run a node: alone, or in a cluster with --peers
    Serve(Box<serve::Arguments>),
    /// Run a cluster of three nodes on this machine, until Ctrl-C
    Local(local::Arguments),
    /// Verify a stopped node's data, and salvage what is intact
    Check(check::Arguments),
    /// Make a secret for a cluster
    Secret(secret::Arguments),
}

/// Runs the command that the process was started with. A failure is one line on standard error.
pub fn run() -> ExitCode {
    let command = Command::parse();
    process::abort_on_panic();
    match execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "warren: {error:#}"); // There is nowhere else to report it.
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = match command {
        Command::Serve(arguments) => runtime.block_on(serve::run(*arguments)),
        Command::Check(arguments) => runtime.block_on(check::run(arguments)),
        Command::Local(arguments) => runtime.block_on(local::run(arguments)),
        Command::Secret(arguments) => secret::run(arguments),
    };
    // Dropping the runtime would wait for blocking calls, such as a name look-up or a write to a failed disk.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_of_serve_has_a_variable_and_is_documented() {
        let mut command = Command::command();
        command.clone().debug_assert();
        let manual = include_str!("../../../docs/configuration.md");
        for flag in command.find_subcommand_mut("serve").unwrap().get_arguments().filter(|flag| !flag.is_hide_set()) {
            let name = flag.get_long().unwrap();
            let variable = format!("WARREN_{}", name.to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
            assert!(manual.contains(&format!("| `--{name}` | `{variable}` |")), "--{name} is not in the manual");
        }
    }
}
