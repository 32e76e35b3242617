//! Finds the data directory of a node on this machine.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use crate::cli::exit::Exit;
use crate::config::{self, DATA_DIR_DEFAULT};
use crate::net::{HTTP_SOCKET, SocketPath};

const LOCAL_CLUSTER_DIR: &str = "warren-local";
const LOCAL_NODES: [&str; 3] = ["n1", "n2", "n3"];
const PACKAGED_CONFIG: &str = "/etc/warren/warren.toml";
const PACKAGED_DATA_DIR: &str = "/var/lib/warren";

/// The data directory that `warren serve --config` would use.
pub(super) fn configured(file: &Path) -> anyhow::Result<PathBuf> {
    let named = config::data_dir_in(file).map_err(|error| Exit::Config.because(error))?;
    Ok(named.unwrap_or_else(|| DATA_DIR_DEFAULT.into()))
}

/// The data directory of a node that was started in the working directory, or else of one that was installed.
pub(super) fn usual(node: Option<&str>) -> anyhow::Result<PathBuf> {
    if let Some(data_dir) = started_in(Path::new(""), node) {
        Ok(data_dir)
    } else if Path::new(PACKAGED_CONFIG).exists() {
        let named = config::data_dir_in(Path::new(PACKAGED_CONFIG)).map_err(|error| Exit::Config.because(error))?;
        Ok(named.unwrap_or_else(|| PACKAGED_DATA_DIR.into()))
    } else if Path::new(PACKAGED_DATA_DIR).exists() {
        Ok(PACKAGED_DATA_DIR.into())
    } else {
        Err(Exit::Unavailable.because(format_args!(
            "found no node in ./{DATA_DIR_DEFAULT}, ./{LOCAL_CLUSTER_DIR} or {PACKAGED_DATA_DIR}; \
             say where it is with --data-dir, --config or --url"
        )))
    }
}

/// The data directory of a node that was started in `directory`, preferring one that is running. A stopped node is
/// still found, so that a command for it never falls through to the installed node.
fn started_in(directory: &Path, node: Option<&str>) -> Option<PathBuf> {
    let local = |name| directory.join(LOCAL_CLUSTER_DIR).join(name);
    let named = LOCAL_NODES.into_iter().find(|&name| Some(name) == node).map(local);
    if let Some(data_dir) = named.filter(|data_dir| data_dir.exists()) {
        return Some(data_dir);
    }
    let candidates = [directory.join(DATA_DIR_DEFAULT)].into_iter().chain(LOCAL_NODES.map(local));
    candidates.filter(|data_dir| data_dir.exists()).min_by_key(|data_dir| !is_running(data_dir))
}

fn is_running(data_dir: &Path) -> bool {
    SocketPath::of(data_dir, HTTP_SOCKET).and_then(|socket| UnixStream::connect(&socket)).is_ok()
}

/// Whether `wanted` means the node called `name`. RabbitMQ's `rabbit@host` means the node called `host`, or the local
/// node if `host` is this machine. `here` is this machine's host name, if the node is local.
pub(super) fn name_matches(name: &str, wanted: &str, here: Option<&str>) -> bool {
    let short = |host: &'_ str| host.split('.').next().map(str::to_ascii_lowercase);
    let (node, host) = wanted.split_once('@').unwrap_or((wanted, "localhost"));
    let is_here = here.is_some_and(|here| host == "localhost" || short(host) == short(here));
    wanted == name || (node == "rabbit" && host == name) || (is_here && (node == "rabbit" || node == name))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_running_node_is_preferred_and_a_stopped_one_is_still_found() {
        let root = tempfile::tempdir().unwrap();
        let found = |node| started_in(root.path(), node);
        assert_eq!(found(None), None);
        let [lone, first, second] =
            ["warren-data", "warren-local/n1", "warren-local/n2"].map(|dir| root.path().join(dir));
        for data_dir in [&lone, &first, &second] {
            fs::create_dir_all(data_dir).unwrap();
        }
        assert_eq!(found(None), Some(lone));
        let _running = UnixListener::bind(second.join(HTTP_SOCKET)).unwrap();
        assert_eq!(found(None), Some(second));
        assert_eq!(found(Some("n1")), Some(first));
    }

    #[test]
    fn rabbitmqs_node_names_never_mean_another_machines_node() {
        let cases = [
            ("mq1", None, true),
            ("rabbit@mq1", None, true),
            ("rabbit@localhost", None, false),
            ("rabbit", Some("box"), true),
            ("rabbit@localhost", Some("box"), true),
            ("rabbit@box.example.org", Some("box"), true),
            ("mq1@box", Some("box"), true),
            ("rabbit@mq2", Some("box"), false),
            ("rabbit2@localhost", Some("box"), false),
            ("mq2", Some("box"), false),
        ];
        for (wanted, here, expected) in cases {
            assert_eq!(name_matches("mq1", wanted, here), expected, "{wanted} on {here:?}");
        }
    }
}
