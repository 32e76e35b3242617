//! The RPC that asks a node about itself: memory, disk, listeners and client counts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fs, process, thread};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use warren_machine::placement::NodeMode;
use warren_replication::{Rpc, RpcAnswers};

use super::{ClientCounts, CountScope, Observer};
use crate::memory;

/// The settings that a node reports about itself.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The node's name.
    pub name: String,
    /// Each protocol, by RabbitMQ's name for it, and where it is served.
    pub listeners: Vec<(&'static str, SocketAddr)>,
    /// The node's data directory.
    pub data_dir: PathBuf,
    /// Above this the memory alarm is raised. `None` if there is no such alarm.
    pub memory_bytes_max: Option<u64>,
}

/// A node's current state. A value that its operating system does not report is `None`.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeState {
    /// The node's name.
    pub name: String,
    /// The release that it runs.
    pub version: String,
    /// The id of its process, on its own machine.
    pub process_id: u32,
    /// The time since it started.
    pub uptime: Duration,
    /// How many threads it can run at once.
    pub processors: Option<usize>,
    /// Each protocol, and the address where it is served.
    pub listeners: Vec<(String, SocketAddr)>,
    /// The path of its data directory.
    pub data_dir: String,
    /// The memory in use, as the memory alarm measures it.
    pub memory_bytes: Option<u64>,
    /// Above this the memory alarm is raised.
    pub memory_bytes_max: Option<u64>,
    /// Whether the memory alarm is raised.
    pub low_on_memory: bool,
    /// The free space on the disk of its data directory.
    pub disk_free_bytes: u64,
    /// Below this the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Whether the disk alarm is raised.
    pub low_on_disk: bool,
    /// How many files and sockets it has open.
    pub files_open: Option<usize>,
    /// How many files and sockets it may have open.
    pub files_max: Option<u64>,
    /// Whether an operator has drained it, or is removing it.
    pub drained: bool,
    /// Its open connections, channels and consumers.
    pub client_counts: ClientCounts,
    /// All that have been opened since it started.
    pub opened: ClientCounts,
    /// The names of the members that it cannot reach.
    pub unreachable: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct GetNodeState;

impl Rpc for GetNodeState {
    const TOPIC: &'static str = "node";
    type Answer = NodeState;
}

impl Observer {
    /// The state of every node that answers.
    pub async fn nodes(&self) -> RpcAnswers<Vec<NodeState>> {
        self.0.cluster.ask_all(&GetNodeState).await.map(|answers| answers.into_iter().map(|(_, node)| node).collect())
    }

    /// This node's name.
    pub fn node_name(&self) -> &str {
        &self.0.setup.name
    }

    /// The memory use above which this node raises its alarm.
    pub fn memory_bytes_max(&self) -> Option<u64> {
        Some(self.0.memory_bytes_max.load(Ordering::Relaxed)).filter(|&bytes| bytes > 0)
    }

    /// Changes [`Self::memory_bytes_max`]. The node's budgets stay as they were at its start.
    pub fn set_memory_bytes_max(&self, bytes: u64) {
        self.0.memory_bytes_max.store(bytes, Ordering::Relaxed);
    }

    /// This node's state. This reads a few files under `/proc`.
    pub fn local_node(&self) -> NodeState {
        let Setup { name, listeners, data_dir, .. } = &self.0.setup;
        let stats = self.0.cluster.node_stats();
        let mode = self.0.cluster.last_known_catalog().node_table().node_mode(self.0.cluster.origin().node);
        let registry = self.registry();
        let client_counts = registry.client_counts(&CountScope::All);
        let opened = registry.opened;
        drop(registry);
        NodeState {
            name: name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            process_id: process::id(),
            uptime: self.0.started.elapsed(),
            processors: thread::available_parallelism().ok().map(Into::into),
            listeners: listeners.iter().map(|&(protocol, address)| (protocol.to_owned(), address)).collect(),
            data_dir: data_dir.display().to_string(),
            memory_bytes: memory::used(),
            memory_bytes_max: self.memory_bytes_max(),
            low_on_memory: stats.low_on_memory,
            disk_free_bytes: stats.disk_free_bytes,
            disk_free_bytes_min: stats.disk_free_bytes_min,
            low_on_disk: stats.low_on_disk,
            files_open: fs::read_dir("/proc/self/fd").ok().map(Iterator::count),
            files_max: getrlimit(Resource::Nofile).current,
            drained: mode != NodeMode::Active,
            client_counts,
            opened,
            unreachable: self.0.cluster.members().into_values().filter(|it| !it.up).map(|it| it.name).collect(),
        }
    }

    pub(super) fn serve_node_rpc(&self) {
        self.answer(|observer, GetNodeState| observer.local_node());
    }
}
