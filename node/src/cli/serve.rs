//! `warren serve`: prepares the process, runs the [`server`], and restarts the program if the node asks for that.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use warren_replication::{REMOVED_FILE, StopCause};

use super::client::{self, Target};
use super::exit::Exit;
use super::{logging, pool};
use crate::config::{self, Config, Options};
use crate::process::{self, StopRequests};
use crate::{file_modes, server};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Secrets have no flags. They are read from WARREN_CLUSTER_SECRET and WARREN_DEFAULT_PASS, from \
                        `cluster-secret` and `default-pass` in the file, or from files of their own."
)]
pub(super) struct Arguments {
    /// A TOML file with these flags as its keys; flags and variables override it
    #[arg(long, env = "WARREN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    options: Options,

    /// For a parent process: print a line when ready, and stop when standard input closes
    #[arg(long, hide = true)]
    supervised: bool,
}

pub(super) fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut config = Config::load(arguments.options, arguments.config.as_deref())?;
    file_modes::create_private_files();
    let claimed = config.data_pool.as_ref().map(|it| pool::claim(it, &config.name, &config.data_dir)).transpose()?;
    if let Some(claimed) = &claimed {
        config.name.clone_from(&claimed.name);
    }
    // The program's path is read now, because an upgrade may replace the file while the node runs.
    let program = env::current_exe();
    let threads = config.threads.map_or_else(process::default_threads, |threads| threads.get().into());
    let Err(error) = process::block_on(threads, serve(&config, arguments.supervised)) else { return Ok(()) };
    if error.downcast_ref::<StopCause>().is_some_and(|cause| cause.wants_restart) {
        tracing::warn!("restarting: {error}");
        let program = program.context("cannot find this program, to restart it")?;
        return Err(process::restart(&program)).with_context(|| format!("cannot restart {}", program.display()));
    }
    if config.data_dir.join(REMOVED_FILE).exists() {
        // This exit code tells a service manager not to restart a node that has been removed.
        return Err(Exit::Config.because(error));
    }
    Err(error)
}

async fn serve(config: &Config, supervised: bool) -> anyhow::Result<()> {
    let (set_log_level, _summaries) = logging::start(config.log_level, config.log_format);
    for warning in config::unknown_variables(env::vars_os().map(|(name, _)| name), &known_variables()) {
        tracing::warn!("{warning}");
    }
    process::ignore_hangups()?;
    process::raise_open_files_limit();
    let stop = StopRequests::listen()?;
    if supervised {
        stop.include_end_of_input();
    }
    server::run(config, stop, set_log_level, || announce_ready(config, supervised)).await
}

/// The variables of `serve`, and those of the commands that may run beside it in the same environment.
fn known_variables() -> Vec<String> {
    let commands = [Arguments::augment_args(clap::Command::default()), Target::augment_args(clap::Command::default())];
    let of_flags = commands.iter().flat_map(clap::Command::get_arguments).filter_map(|flag| flag.get_env()?.to_str());
    of_flags.chain(config::SECRET_VARIABLES).chain(client::VARIABLES_WITHOUT_FLAGS).map(str::to_owned).collect()
}

fn announce_ready(config: &Config, supervised: bool) {
    if supervised {
        let _ = writeln!(io::stdout(), "ready"); // If the parent is gone, the end of standard input stops the node.
    } else {
        let [amqps, https] = [config.amqps, config.https].map(|address| address.map(tracing::field::display));
        tracing::info!(name = config.name, amqp = %config.amqp, http = %config.http, amqps, https, "ready");
    }
}
