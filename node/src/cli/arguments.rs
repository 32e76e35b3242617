//! Parses the command line, under whichever name the program was started.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

use super::exit::Exit;
use super::{Command, ctl, output};

/// The names under which the program can be started through a symlink, and the commands that they mean.
const LINKS: [(&str, &str); 5] = [
    ("rabbitmqctl", "ctl"),
    ("rabbitmq-diagnostics", "ctl"),
    ("rabbitmq-queues", "ctl"),
    ("rabbitmq-upgrade", "ctl"),
    ("rabbitmq-plugins", "plugins"),
];

const VERBS_WITH_PASSWORDS: [&str; 4] = ["add_user", "change_password", "authenticate_user", "hash_password"];

/// The command to run. `None` if the line only asks for help or the version, which this function prints.
pub(super) fn parse(mut arguments: Vec<OsString>) -> anyhow::Result<Option<Command>> {
    let program = arguments.first().and_then(|path| Path::new(path).file_name());
    if let Some((_, command)) = LINKS.into_iter().find(|(link, _)| program == Some(OsStr::new(link))) {
        arguments.splice(..1, ["warren".into(), command.into()]);
    }
    let error = match Command::try_parse_from(&arguments) {
        Ok(command) => return Ok(Some(command)),
        Err(error) => error,
    };
    let has_any = |words: &[&str]| arguments.iter().any(|argument| words.iter().any(|word| argument == word));
    let verb = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string).unwrap_or_default();
    if let Some(advice) = ctl::unsupported::advice(&verb) {
        Err(Exit::Usage.because(format_args!("Warren has no {verb}: {advice}")))
    } else if has_any(&VERBS_WITH_PASSWORDS)
        && !has_any(&["help", "--help", "-h"])
        && error.kind() != ErrorKind::MissingRequiredArgument
    {
        // The parser's error would quote the password, or it would take `-hunter2` for `-h`.
        Err(Exit::Usage.because(
            "an argument is not understood; a password goes in quotes, after `--` if it starts with a dash, \
             or on standard input",
        ))
    } else if error.use_stderr() {
        Err(Exit::Usage.because(error.to_string().trim_start_matches("error: ").trim_end()))
    } else {
        output::write(error.to_string().as_bytes()).map(|()| None)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parsed(line: &str) -> anyhow::Result<Option<Command>> {
        parse(line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn flags_go_anywhere_and_a_link_names_the_command() {
        for line in [
            "warren ctl -p v set_permissions u a b c",
            "/usr/sbin/rabbitmqctl set_permissions u -p v a b c -q",
            "rabbitmqctl -n rabbit@localhost -l -t infinity list_queues --vhost=v name --no-table-headers messages",
            "rabbitmqctl set_policy --priority -1 --apply-to queues p ^a {}",
            "rabbitmqctl add_user u -- -hunter2",
            "rabbitmqctl wait --pid 1 --timeout 60",
            "rabbitmq-diagnostics -q check_running",
            "rabbitmq-diagnostics check_certificate_expiration --unit weeks --within 4",
            "rabbitmq-upgrade await_online_quorum_plus_one -t 600",
            "rabbitmq-queues rebalance all",
            "rabbitmqctl set_vm_memory_high_watermark absolute 2GB",
        ] {
            assert!(matches!(parsed(line), Ok(Some(Command::Ctl(_)))), "{line}");
        }
        for line in ["rabbitmq-plugins enable --offline rabbitmq_management", "rabbitmq-plugins list -E -m -e"] {
            assert!(matches!(parsed(line), Ok(Some(Command::Plugins(_)))), "{line}");
        }
    }

    #[test]
    fn every_verb_is_in_the_manual_and_its_flags_have_dashes() {
        let manual = include_str!("../../../docs/reference/commands.md");
        for verb in Command::command().find_subcommand("ctl").unwrap().get_subcommands() {
            assert!(manual.contains(&format!("`{}`", verb.get_name())), "{verb} is not in the manual");
            for flag in verb.get_arguments().filter_map(clap::Arg::get_long) {
                assert!(!flag.contains('_'), "{verb} has --{flag}");
            }
        }
    }

    #[test]
    fn a_wrong_line_is_told_what_to_do() {
        for (line, advice) in [
            ("rabbitmqctl -q join_cluster rabbit@a", "Warren has no join_cluster: start the new node"),
            ("rabbitmqctl list_queus", "list_queues"),
            ("rabbitmqctl add_user", "<USER>"),
        ] {
            let error = parsed(line).unwrap_err();
            assert_eq!(Exit::of(&error), Exit::Usage);
            assert!(error.to_string().contains(advice), "{line}: {error}");
        }
    }

    #[test]
    fn a_password_that_does_not_parse_is_not_repeated() {
        for password in ["-hunter2", "--hunter2", "-thunter2", "two hunter2"] {
            let error = parsed(&format!("rabbitmqctl add_user u {password}")).unwrap_err();
            assert!(!error.to_string().contains("unter2"), "{error}");
        }
    }
}
