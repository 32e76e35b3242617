//! The status of the cluster. This file gathers the input, `assess` works out the figures, and `text` words the notes.

mod assess;
#[cfg(test)]
mod tests;
pub(super) mod text;

use serde::{Deserialize, Serialize};
use warren_machine::placement::NodeMode;
use warren_machine::{QueueId, Version};

use self::assess::StatusInput;
use super::leader_reports;
use crate::cluster::Cluster;
use crate::ids::to_machine_id;
use crate::placement::catalog_group;
use crate::upgrade;

/// The cluster as one node sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The version of what the cluster stores and sends.
    #[serde(default = "first_version")]
    pub version: u32,
    /// Whether every queue has all its replicas and the right leader, and nothing is left to move.
    pub settled: bool,
    /// Whether a rebalance is under way, or soon will be.
    pub balancing: bool,
    /// All that is wrong or under way, in sentences.
    pub notes: Vec<String>,
    /// Replicated queues, hidden ones included.
    pub queues: QueueCounts,
    /// About how many replicas and leaderships have yet to move or catch up.
    pub moves_left: usize,
    /// The bytes that have been sent of the snapshots in transfer.
    pub copied_bytes: u64,
    /// The whole size of those snapshots.
    pub copying_bytes: u64,
    /// The members, in order of name.
    pub nodes: Vec<MemberStatus>,
}

/// How many queues are in each state.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QueueCounts {
    /// All queues.
    pub total: usize,
    /// Queues that work, but have fewer running and up-to-date replicas than they should.
    pub under_replicated: usize,
    /// Queues that lack a majority of their replicas.
    pub unavailable: usize,
    /// Queues that have a majority, and are between two leaders.
    pub leaderless: usize,
    /// Queues in which a replica is being added or removed.
    pub moving: usize,
}

/// One node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    /// Its name, which a superseded node shares with its successor.
    pub name: String,
    /// Its data directory's id.
    pub id: String,
    /// Its zone.
    pub zone: Option<String>,
    /// The latest cluster version that it supported when it was last heard from, or 0 if it never was.
    #[serde(default = "first_version")]
    pub version: u32,
    /// Whether it is the node that was asked.
    pub answering: bool,
    /// Whether it is up.
    pub state: State,
    /// Whether it is active, drained or leaving. Only a node that says so of itself is ever shown as removed.
    pub standing: NodeMode,
    /// Whether it has a vote in the catalog.
    pub catalog_voter: bool,
    /// Of how many queues it has a replica.
    pub replicas: usize,
    /// How many queues it leads.
    pub leaders: usize,
    /// How many leaderships it is about to transfer, the catalog's included.
    pub leaders_to_pass: usize,
    /// Whether everything that serves now would go on serving without it.
    pub safe_to_stop: bool,
    /// Why it is not safe to stop.
    pub reason: Option<String>,
    /// The groups that need it. The catalog has the id 0.
    #[serde(skip)]
    pub needed_by: Vec<QueueId>,
}

/// Whether a node answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The node answers.
    Up,
    /// The node does not answer, and is waited for.
    Down,
    /// The node has been down for so long that its replicas are rebuilt on others.
    Dead,
    /// A node with an empty disk has taken its name.
    Superseded,
}

/// Release 0.1.0 names no versions in its status.
fn first_version() -> u32 {
    Version::V1.number()
}

impl Cluster {
    /// Asks all nodes for the state of their groups. It needs no quorum.
    pub async fn status(&self) -> ClusterStatus {
        let leads = leader_reports::gather(&self.rpc).await;
        let Self { context, catalog, placement, .. } = self.clone();
        let assess = move || {
            // In two statements, since the catalog must never be waited for while the view is held.
            let view = context.view.borrow().clone();
            let node_table = catalog.read().node_table().clone();
            let input = StatusInput {
                here: context.origin.node,
                version: context.codec.version(),
                is_removed: context.node.is_removed(),
                members: view.members().map(|(node, it)| (to_machine_id(node), it.clone())).collect(),
                states: placement.states(),
                conditions: leader_reports::conditions(&context),
                catalog: catalog_group(&view),
                groups: placement.groups(),
                node_table,
                leads,
            };
            input.status(&|id| placement.describe(id))
        };
        let mut status = tokio::task::spawn_blocking(assess).await.expect("it does not panic");
        status.notes.extend(upgrade::status_note(&self.context));
        status
    }
}
