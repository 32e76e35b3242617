//! How the cluster is, in figures and in words.

mod assess;
#[cfg(test)]
mod tests;
pub(super) mod text;

use serde::{Deserialize, Serialize};
use warren_machine::placement::NodeMode;
use warren_machine::{QueueId, Version};

use self::assess::Picture;
use super::{catalog_group, describe, groups, leader_reports, node_health};
use crate::Cluster;
use crate::group_machine::to_machine_id;

/// The cluster as one node sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The version of what the cluster stores and sends.
    #[serde(default = "first_version")]
    pub version: u32,
    /// Whether every queue has all its replicas and the right leader, and nothing is left to move.
    pub settled: bool,
    /// Whether replicas and leaders are being evened out, or soon will be.
    pub balancing: bool,
    /// All that is amiss or under way, in sentences.
    pub notes: Vec<String>,
    /// Replicated queues, hidden ones included.
    pub queues: QueueCounts,
    /// About how many replicas and leaderships have yet to move or catch up.
    pub moves_left: usize,
    /// What has been sent of the copies that are being made now.
    pub copied_bytes: u64,
    /// The whole size of those copies.
    pub copying_bytes: u64,
    /// In order of name.
    pub nodes: Vec<MemberStatus>,
}

/// How many queues are in each state.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QueueCounts {
    /// All.
    pub total: usize,
    /// They serve, but fewer replicas than they should have are running and current.
    pub under_replicated: usize,
    /// Most of their replicas are down.
    pub unavailable: usize,
    /// They have a majority, and are between two leaders.
    pub leaderless: usize,
    /// A replica is being added or removed.
    pub moving: usize,
}

/// One node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    /// Its name, which a superseded node shares with its successor.
    pub name: String,
    /// Its data directory's id.
    pub id: String,
    /// Its label.
    pub zone: Option<String>,
    /// The latest cluster version that it supported when it was last heard from, or 0 if it never was.
    #[serde(default = "first_version")]
    pub version: u32,
    /// Whether it is the node that was asked.
    pub answering: bool,
    /// How it is.
    pub state: State,
    /// What the operator wants of it. Only a node that says so of itself is ever shown as removed.
    pub standing: NodeMode,
    /// Whether it has a vote in the catalog.
    pub catalog_voter: bool,
    /// Of how many queues it has a replica.
    pub replicas: usize,
    /// How many queues it leads.
    pub leaders: usize,
    /// How many leaderships it is about to pass on, the catalog's included.
    pub leaders_to_pass: usize,
    /// Whether everything that serves now would go on serving without it.
    pub safe_to_stop: bool,
    /// Why it is not safe to stop.
    pub reason: Option<String>,
    /// The groups that need it. The catalog goes by the id 0.
    #[serde(skip)]
    pub needed_by: Vec<QueueId>,
}

/// Whether a node answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It does.
    Up,
    /// It does not, and is waited for.
    Down,
    /// It has been down for the whole grace period.
    Dead,
    /// A node with an empty disk has taken its name.
    Superseded,
}

/// Release 0.1.0 names no versions in its status.
fn first_version() -> u32 {
    Version::V1.number()
}

impl Cluster {
    /// Asks all nodes how their groups are. It needs no quorum.
    pub async fn status(&self) -> ClusterStatus {
        let (hub, leads) = (self.hub.clone(), leader_reports::leads(&self.hub).await);
        let reckon = move || {
            // In two statements, since the catalog must never be waited for while the view is held.
            let view = hub.view.borrow().clone();
            let roster = hub.catalog_replica().read().node_table().clone();
            let picture = Picture {
                here: hub.origin.node,
                version: hub.codec.version(),
                is_removed: hub.node.is_removed(),
                members: view.members().map(|(node, it)| (to_machine_id(node), it.clone())).collect(),
                sites: node_health::sites(&hub),
                conditions: leader_reports::conditions(&hub),
                catalog: catalog_group(&view),
                groups: groups(&hub),
                roster,
                leads,
            };
            picture.status(&|id| describe(&hub, id))
        };
        let mut status = tokio::task::spawn_blocking(reckon).await.expect("it does not panic");
        status.notes.extend(self.upgrade_note());
        status
    }
}
