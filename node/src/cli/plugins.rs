//! `rabbitmq-plugins`, for set-up scripts. Warren has no plugins, but has the features of some of RabbitMQ's built in.

use anyhow::ensure;
use itertools::Itertools;
use serde_json::json;
use warren_machine::catalog::Pattern;

use super::ctl::unsupported::ErlangFlags;
use super::exit::Exit;
use super::output::{self, Output};
use crate::rabbitmq::PLUGINS;

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    output: Output,

    // Every node has the same features, running or not.
    #[arg(short, long, global = true, hide = true)]
    node: Option<String>,
    #[arg(short, long, global = true, hide = true)]
    timeout: Option<String>,
    #[arg(long, alias = "online", global = true, hide = true)]
    offline: bool,
    #[command(flatten)]
    erlang: ErlangFlags,
}

#[derive(Debug, clap::Subcommand)]
#[command(rename_all = "snake_case")]
enum Verb {
    /// List the plugins whose features are built in
    #[command(args_override_self = true)]
    List {
        /// A regular expression for their names
        #[arg(default_value = ".*")]
        pattern: String,
        /// Only the names
        #[arg(short, long)]
        minimal: bool,
        /// Ignored: all listed plugins are enabled, and there are no details to show.
        #[arg(short, long, short_aliases = ['E', 'v'], aliases = ["implicitly-enabled", "verbose"], hide = true)]
        enabled: bool,
    },
    /// Succeed if all of these are built in
    #[command(aliases = ["set", "is_enabled"])]
    Enable {
        plugins: Vec<String>,
        #[arg(long, hide = true)]
        all: bool,
    },
    /// Succeed, and warn of those that are built in and so stay enabled
    Disable {
        #[arg(required = true)]
        plugins: Vec<String>,
    },
}

pub(super) fn run(Arguments { verb, output, .. }: Arguments) -> anyhow::Result<()> {
    match verb {
        Verb::List { pattern, minimal, .. } => list(&pattern, minimal, &output),
        Verb::Enable { plugins, .. } => {
            let (built_in, missing) = partition(&plugins);
            built_in
                .iter()
                .try_for_each(|name| output.info(format_args!("{name} is built in, and always enabled.")))?;
            ensure!(
                missing.is_empty(),
                Exit::Software.because(format_args!("Warren does not have {}", missing.join(", ")))
            );
            Ok(())
        }
        Verb::Disable { plugins } => {
            let (built_in, _) = partition(&plugins);
            // This cannot fail, because Ansible disables every listed plugin that its task does not name.
            for name in built_in {
                output::print_stderr(format_args!("{name} is built in, and stays enabled."));
            }
            output.info("Plugin configuration unchanged.")
        }
    }
}

/// Splits plugin names into those that are built in, and the others.
fn partition(plugins: &[String]) -> (Vec<&str>, Vec<&str>) {
    plugins.iter().map(String::as_str).partition(|name| PLUGINS.contains(name))
}

fn list(pattern: &str, minimal: bool, output: &Output) -> anyhow::Result<()> {
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    let matcher = Pattern::new(pattern).map_err(|error| Exit::Usage.because(error))?;
    let mut names = PLUGINS.into_iter().filter(|name| matcher.matches(name.as_bytes()));
    if output.is_json() {
        let plugin = |name| json!({ "name": name, "version": VERSION, "enabled": "enabled", "running": true });
        return output::json(&json!({ "plugins": names.map(plugin).collect_vec() }));
    }
    output.info(format_args!("Listing plugins with pattern \"{pattern}\" ..."))?;
    if minimal {
        return names.try_for_each(output::line);
    }
    [" Configured: E = built in", " | Status: * = always running", " |/"]
        .into_iter()
        .try_for_each(|line| output.info(line))?;
    names.try_for_each(|name| output::line(format_args!("[E*] {name:33} {VERSION}")))
}
