//! `warren cluster` and `warren queue`: show where replicas and leaders are, and move them.
//!
//! A change is one API request, after which `progress` polls the cluster's status until the change is complete. `queue`
//! and `recover_queue` are the commands about a single queue.

mod progress;
pub(super) mod queue;
mod recover_queue;

use std::time::{Duration, Instant};

use anyhow::ensure;
use itertools::Itertools;
use serde_json::{Value, json};
use warren_machine::placement::NodeMode;
use warren_replication::{ClusterStatus, MemberStatus, State};

use self::progress::Watcher;
use super::client::{Api, Target};
use super::exit::Exit;
use super::output::{self, Output};

/// Means the node that the command talks to. A script in a container may not know that node's name.
const THIS_NODE: &str = ".";
/// How long new leaders get to hear from their followers before a drained node is called unsafe to stop.
const SETTLING_MAX: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Show the nodes, any problems, and which nodes are safe to stop
    Status {
        /// First wait until every queue has all its replicas and nothing is left to move
        #[arg(long)]
        wait: bool,
    },
    /// Move all leaders off nodes; they then take no new replicas, and fail their health checks
    Drain(Request),
    /// Put drained nodes back in service, or cancel their removal
    Undrain(Nodes),
    /// Move all replicas off nodes, and then remove them from the cluster permanently
    Remove(Request),
    /// Spread the replicas and leaders of all queues evenly over the nodes
    Rebalance {
        /// Return once the cluster has accepted the request
        #[arg(long)]
        no_wait: bool,
    },
    /// Recover a queue that has permanently lost most of its replicas, from the best one left
    RecoverQueue(recover_queue::Arguments),
}

#[derive(Debug, clap::Args)]
pub(super) struct Nodes {
    /// Names or ids, or `.` for the node that this command talks to
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub(super) struct Request {
    #[command(flatten)]
    nodes: Nodes,

    /// Return once the cluster has accepted the request
    #[arg(long)]
    no_wait: bool,
}

impl Command {
    pub(super) fn drain_this_node() -> Self {
        Self::Drain(Request { nodes: Nodes { nodes: vec![THIS_NODE.to_owned()] }, no_wait: false })
    }

    pub(super) fn undrain_this_node() -> Self {
        Self::Undrain(Nodes { nodes: vec![THIS_NODE.to_owned()] })
    }
}

pub(super) async fn run(Arguments { command, target, output }: Arguments) -> anyhow::Result<()> {
    execute(command, &target, &output).await
}

pub(super) async fn execute(command: Command, target: &Target, output: &Output) -> anyhow::Result<()> {
    let api = match command {
        // This is what operators run right after they have started a node.
        Command::Status { wait: true } => target.retry(async || connect_for_status(target).await).await?,
        _ => target.connect().await?,
    };
    let watcher = Watcher::new(&api, target, output);
    let status = match command {
        Command::Status { wait } => {
            let status = watcher.until(|status| Ok((wait && !status.settled).then_some(status.moves_left))).await?;
            return show(&status, output);
        }
        Command::Drain(Request { nodes, no_wait }) => {
            let nodes = request_for_nodes(&api, "drain", nodes).await?;
            watcher.until(|status| Ok(left_to_drain(status, &nodes).filter(|_| !no_wait))).await?;
            let deadline = Instant::now() + if no_wait { Duration::ZERO } else { SETTLING_MAX };
            let may_clear = |status: &ClusterStatus| Instant::now() < deadline && is_settling(status, &nodes);
            let status = watcher.until(|status| Ok(may_clear(status).then_some(0))).await?;
            current_status_of(&status, &nodes).try_for_each(|node| output.info(describe_drained(node)))?;
            status
        }
        Command::RecoverQueue(arguments) => return recover_queue::run(arguments, &api, output).await,
        Command::Undrain(nodes) => {
            let nodes = request_for_nodes(&api, "undrain", nodes).await?;
            output.info(format_args!("Back in service: {}.", names(&nodes)))?;
            watcher.until(|_| Ok(None)).await?
        }
        Command::Remove(Request { nodes, no_wait }) => {
            let nodes = request_for_nodes(&api, "remove", nodes).await?;
            let status = watcher.until(|status| Ok(left_to_remove(status, &nodes)?.filter(|_| !no_wait))).await?;
            output.info(format_args!("{}: {}.", if no_wait { "Leaving" } else { "Removed" }, names(&nodes)))?;
            status
        }
        Command::Rebalance { no_wait } => {
            api.post::<Value>(&["rebalance", "queues"], &json!({})).await?;
            let is_done = |status: &ClusterStatus| {
                let has_leaders =
                    status.queues.leaderless == 0 && status.nodes.iter().all(|it| it.leaders_to_pass == 0);
                no_wait || (has_leaders && !status.balancing)
            };
            let status = watcher.until(|status| Ok((!is_done(status)).then_some(status.moves_left))).await?;
            return show(&status, output);
        }
    };
    if output.is_json() { output::json(&status) } else { Ok(()) }
}

/// Connects, and fails unless the node can tell the cluster's status.
async fn connect_for_status(target: &Target) -> anyhow::Result<Api> {
    let api = target.connect().await?;
    api.get::<ClusterStatus>(&["cluster"]).await?;
    Ok(api)
}

/// Sends the request `verb` about some nodes, and returns them. It uses their ids, because a name can pass to another
/// node meanwhile.
async fn request_for_nodes(api: &Api, verb: &str, Nodes { nodes }: Nodes) -> anyhow::Result<Vec<MemberStatus>> {
    let status: ClusterStatus = api.get(&["cluster"]).await?;
    let find = |wanted: &String| {
        let is_it =
            |it: &&MemberStatus| it.name == *wanted || it.id == *wanted || (wanted == THIS_NODE && it.answering);
        let found = status.nodes.iter().filter(is_it).min_by_key(|it| (it.state != State::Up, it.standing));
        found.cloned().ok_or_else(|| {
            Exit::Data.because(format_args!("the cluster has no node '{wanted}', only {}", names(&status.nodes)))
        })
    };
    let nodes: Vec<_> = nodes.iter().map(find).try_collect()?;
    api.post::<Value>(&["cluster", verb], &json!({ "nodes": nodes.iter().map(|it| &it.id).collect_vec() })).await?;
    Ok(nodes)
}

fn names(nodes: &[MemberStatus]) -> String {
    nodes.iter().map(|node| &node.name).unique().join(", ")
}

/// The entries of `status` for these nodes.
fn current_status_of<'a>(
    status: &'a ClusterStatus,
    nodes: &'a [MemberStatus],
) -> impl Iterator<Item = &'a MemberStatus> {
    status.nodes.iter().filter(|now| nodes.iter().any(|node| node.id == now.id))
}

fn left_to_drain(status: &ClusterStatus, nodes: &[MemberStatus]) -> Option<usize> {
    let left: usize = current_status_of(status, nodes).map(|node| node.leaders_to_pass).sum();
    if left > 0 { Some(left) } else { None }
}

/// Whether one of the nodes is unsafe to stop, but perhaps only because its leaderships have just been transferred.
fn is_settling(status: &ClusterStatus, nodes: &[MemberStatus]) -> bool {
    status.nodes.iter().all(|node| node.state == State::Up)
        && current_status_of(status, nodes).any(|node| !node.safe_to_stop && node.leaders == 0)
}

/// How many replicas are left on the nodes, or `None` once they are removed. A removed node gets no more updates, so if
/// the answering node is one of them, its answer is final.
fn left_to_remove(status: &ClusterStatus, nodes: &[MemberStatus]) -> anyhow::Result<Option<usize>> {
    if current_status_of(status, nodes).any(|node| node.standing == NodeMode::Removed) {
        let stuck =
            current_status_of(status, nodes).filter(|node| node.standing != NodeMode::Removed && node.replicas > 0);
        let stuck = stuck.cloned().collect_vec();
        let reason = format!("this node has been removed; ask another about {}", names(&stuck));
        ensure!(stuck.is_empty(), Exit::TempFail.because(reason));
        return Ok(None);
    }
    if let Some(node) = current_status_of(status, nodes).find(|node| node.standing != NodeMode::Leaving) {
        return Err(Exit::TempFail.because(format_args!("the removal of {} has been cancelled", node.name)));
    }
    Ok(current_status_of(status, nodes).map(|node| node.replicas).sum1())
}

fn describe_drained(node: &MemberStatus) -> String {
    let leads = match node.leaders {
        0 => "leads nothing".to_owned(),
        leaders => format!("still leads {leaders} of its queues"),
    };
    format!("{} is drained and {leads}. {}", node.name, describe_safety(node))
}

fn describe_safety(node: &MemberStatus) -> String {
    match &node.reason {
        None => "It is safe to stop.".to_owned(),
        Some(reason) => format!("Do not stop {}: {reason}.", node.name),
    }
}

fn show(status: &ClusterStatus, output: &Output) -> anyhow::Result<()> {
    if output.is_json() {
        return output::json(status);
    }
    let columns =
        ["name", "zone", "state", "standing", "replicas", "leaders", "catalog_voter", "safe_to_stop", "version"];
    let has_zones = status.nodes.iter().any(|node| node.zone.is_some());
    let columns = columns.into_iter().filter(|&column| has_zones || column != "zone").collect_vec();
    output.table(&columns, &status.nodes.iter().map(|node| json!(node)).collect_vec())?;
    output.info("")?;
    output.info(format!("The cluster is at version {}.", status.version))?;
    if status.settled {
        output.info("Every queue has all the replicas that it can have, and nothing is moving.")?;
    }
    let warnings = status.nodes.iter().filter(|node| !node.safe_to_stop).map(describe_safety);
    status.notes.iter().cloned().chain(warnings).try_for_each(|note| output.info(note))
}
