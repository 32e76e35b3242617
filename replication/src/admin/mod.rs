//! What operators ask of a cluster. Each file adds its methods to [`Cluster`](crate::Cluster).
//!
//! `status` describes the whole cluster, from the `leader_reports` of all nodes, and `queue_status` describes one
//! queue. `operator` drains and removes nodes, and rebalances. `recovery` recovers a queue that has lost its majority.

pub(crate) mod leader_reports;
mod operator;
pub(crate) mod queue_status;
mod recovery;
mod status;

use std::sync::Arc;

use warren_raft::Group;

pub use self::operator::OperatorError;
pub use self::queue_status::{QueueStatus, ReplicaStatus};
pub use self::recovery::RecoveryReport;
pub use self::status::{ClusterStatus, MemberStatus, QueueCounts, State};
use crate::replicas::ReplicaTable;

/// Registers the RPCs through which other nodes ask about this node's replicas.
pub(crate) fn serve(replicas: &Arc<ReplicaTable>, catalog_group: &Group) {
    leader_reports::serve(replicas, catalog_group.clone());
    queue_status::serve(replicas);
}
