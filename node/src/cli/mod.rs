//! The command line.
//!
//! [`run`] parses the `arguments` into a `Command`, and each command has a file or a folder of its own. They share
//! `client` to reach a running node, `output` to print, and `exit` to choose an exit code. `serve` runs a node, with
//! help from `logging` and `pool`.

mod arguments;
mod bench;
mod check;
mod client;
mod cluster;
mod completions;
mod ctl;
mod exit;
mod health;
mod local;
mod logging;
mod manual;
mod messages;
mod output;
mod plugins;
mod pool;
mod recover;
mod secret;
mod serve;

use std::env;
use std::process::ExitCode;

use clap::Parser;

use self::exit::Exit;
use crate::process;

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
    /// Make a new cluster from one stopped node's data, when most of its cluster is permanently lost
    Recover(recover::Arguments),
    /// Make a secret for a cluster
    Secret(secret::Arguments),
    /// Manage users, virtual hosts, policies and queues, with the verbs of rabbitmqctl
    #[command(version)]
    Ctl(Box<ctl::Arguments>),
    /// Show the cluster, and drain, remove or rebalance its nodes
    Cluster(Box<cluster::Arguments>),
    /// Show a queue's replicas and its leader
    Queue(Box<cluster::queue::Arguments>),
    /// Publish a message, and wait until it is confirmed
    Publish(Box<messages::publish::Arguments>),
    /// Take messages off a queue, and print them
    Consume(messages::consume::Arguments),
    /// Watch what is published and delivered in a virtual host
    Trace(messages::trace::Arguments),
    /// Put any AMQP 0-9-1 broker under load, and measure rates, latencies and loss
    Bench(Box<bench::Arguments>),
    /// Succeed if the node serves clients
    Health(health::Arguments),
    /// Answer as rabbitmq-plugins would
    #[command(hide = true)]
    Plugins(plugins::Arguments),
    /// Print a script that lets a shell complete these commands
    Completions(completions::Arguments),
    /// Write the pages for `man`
    Manual(manual::Arguments),
}

/// Runs the command that the process was started with. A failure is explained on standard error.
pub fn run() -> ExitCode {
    process::abort_on_panic();
    let result = arguments::parse(env::args_os().collect()).and_then(|command| command.map_or(Ok(()), execute));
    let Err(error) = result else { return ExitCode::SUCCESS };
    let exit = Exit::of(&error);
    if exit != Exit::BrokenPipe {
        format!("warren: {error:#}").lines().for_each(output::print_stderr);
    }
    exit.into()
}

fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(arguments) => serve::run(*arguments),
        Command::Check(arguments) => block_on(check::run(arguments)),
        Command::Recover(arguments) => block_on(recover::run(arguments)),
        Command::Local(arguments) => block_on(local::run(arguments)),
        Command::Secret(arguments) => secret::run(arguments),
        Command::Ctl(arguments) => block_on(ctl::run(*arguments)),
        Command::Cluster(arguments) => block_on(cluster::run(*arguments)),
        Command::Queue(arguments) => block_on(cluster::queue::run(*arguments)),
        Command::Publish(arguments) => block_on(messages::publish::run(*arguments)),
        Command::Consume(arguments) => block_on(messages::consume::run(arguments)),
        Command::Trace(arguments) => block_on(messages::trace::run(arguments)),
        Command::Bench(arguments) => block_on(bench::run(*arguments)),
        Command::Health(arguments) => block_on(health::run(arguments)),
        Command::Plugins(arguments) => plugins::run(arguments),
        Command::Completions(arguments) => completions::run(&arguments),
        Command::Manual(arguments) => manual::run(&arguments),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    process::block_on(process::cores(), command)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_of_serve_has_a_variable_and_is_documented() {
        let mut command = Command::command();
        command.clone().debug_assert();
        let manual = include_str!("../../../docs/reference/settings.md");
        for flag in command.find_subcommand_mut("serve").unwrap().get_arguments().filter(|flag| !flag.is_hide_set()) {
            let name = flag.get_long().unwrap();
            let variable = format!("WARREN_{}", name.to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
            assert!(manual.contains(&format!("| `--{name}` | `{variable}` |")), "--{name} is not in the manual");
        }
    }
}
