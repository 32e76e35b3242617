//! Too many clients, and clients that misbehave. Memory stays bounded, and the others are served.
//!
//! The tests are a program of their own, so that their load disturbs no other test. They misbehave through
//! `raw_client`, measure the node with `usage`, and check that well-behaved [`bystanders`] notice nothing.
#![cfg(test)]

mod closing;
mod connections;
mod http;
mod publishers;
mod raw_client;
mod readers;
mod silent_clients;
mod usage;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use warren_cluster_tests::{Cluster, Load, Node};

const MIB: u64 = 1 << 20;
const LARGEST_BODY_BYTES: usize = 16 << 20;

/// Gives each of a node's budgets 32 MiB, so that little load is enough to spend them.
const SMALL_MEMORY: (&str, &str) = ("WARREN_MEMORY_BYTES_MAX", "268435456");
const SMALL_MEMORY_BYTES: u64 = 256 * MIB;

fn allow_open_files() {
    let limit = getrlimit(Resource::Nofile);
    assert!(limit.maximum.is_none_or(|max| max >= 16_000), "this test needs `ulimit -Hn` to be 16000 or more");
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

/// A standalone node, started after `adjust` has changed it.
async fn standalone_node(adjust: impl FnOnce(&mut Node)) -> Cluster {
    let mut cluster = Cluster::prepare_standalone().await;
    adjust(&mut cluster[0]);
    cluster.start_all().await;
    cluster
}

async fn small_node() -> Cluster {
    standalone_node(|node| _ = node.command.envs([SMALL_MEMORY])).await
}

/// A publisher and a consumer that behave, on a queue of their own.
async fn bystanders(node: &Node) -> Load {
    node.client().await.declare("bystanders").await;
    Load::start("bystanders", node, node).await
}

/// Checks that the bystanders have had no error, and that no message is lost, repeated or out of order.
async fn assert_undisturbed(bystanders: Load, node: &Node) {
    bystanders.progress().await;
    assert_eq!(bystanders.finish(node).await.check_undisturbed(), Ok(()));
}
