//! A read-only view of one replica on this node. Reading it writes nothing, loads nothing, and is no use of the queue.

use std::sync::Arc;

use warren_machine::NodeId;
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::{Queue, QueueStats};
use warren_raft::{Group, MemberProgress};

use super::summary::Summary;
use crate::ids::{to_machine_id, to_raft_id};
use crate::queue::QueueMachine;

/// A replica that its task has opened.
pub(super) struct RunningReplica {
    pub(super) machine: QueueMachine,
    pub(super) group: Group,
}

/// This node's replica of a queue. While the queue is unloaded, the node that would lead it counts as its leader.
pub struct QueueReplica(Form);

enum Form {
    Loaded(Arc<RunningReplica>),
    Unloaded { record: Arc<QueueRecord>, summary: Arc<Summary>, leader: Option<NodeId>, here: NodeId },
}

impl QueueReplica {
    pub(super) fn loaded(replica: Arc<RunningReplica>) -> Self {
        Self(Form::Loaded(replica))
    }

    pub(super) fn unloaded(
        record: Arc<QueueRecord>,
        summary: Arc<Summary>,
        leader: Option<NodeId>,
        here: NodeId,
    ) -> Self {
        Self(Form::Unloaded { record, summary, leader, here })
    }

    /// The queue that it is a replica of.
    pub fn record(&self) -> Arc<QueueRecord> {
        match &self.0 {
            Form::Loaded(loaded) => loaded.machine.record(),
            Form::Unloaded { record, .. } => record.clone(),
        }
    }

    /// Whether the replica is loaded and running.
    pub fn is_loaded(&self) -> bool {
        matches!(self.0, Form::Loaded(_))
    }

    /// The statistics of what the replica has applied. On the leader, that includes all that any client has been told.
    pub fn stats(&self) -> QueueStats {
        match &self.0 {
            Form::Loaded(loaded) => loaded.machine.read(Queue::stats),
            Form::Unloaded { summary, .. } => summary.stats,
        }
    }

    /// Whether this replica is the leader.
    pub fn leads(&self) -> bool {
        match &self.0 {
            Form::Loaded(loaded) => loaded.group.lead().is_some(),
            Form::Unloaded { leader, here, .. } => *leader == Some(*here),
        }
    }

    /// The leader that this replica knows of and can reach. One that has just been elected may not lead yet.
    pub fn leader(&self) -> Option<NodeId> {
        match &self.0 {
            Form::Loaded(loaded) => loaded.group.leader().map(to_machine_id),
            Form::Unloaded { leader, .. } => *leader,
        }
    }

    /// How many entries each member lacks, as far as that is known. Only the leader knows any.
    pub fn lags(&self) -> impl Iterator<Item = (NodeId, u64)> + use<> {
        self.members().into_iter().filter_map(|replica| Some((to_machine_id(replica.node), replica.lag?)))
    }

    /// The Raft group, unless the replica is unloaded.
    pub(crate) fn group(&self) -> Option<Group> {
        match &self.0 {
            Form::Loaded(loaded) => Some(loaded.group.clone()),
            Form::Unloaded { .. } => None,
        }
    }

    pub(crate) fn members(&self) -> Vec<MemberProgress> {
        match &self.0 {
            Form::Loaded(loaded) => loaded.group.replicas(),
            Form::Unloaded { record, summary, .. } => {
                let lag = |node| (self.leads() && !summary.behind.contains(node)).then_some(0);
                let progress = |node| MemberProgress {
                    last_index: None,
                    lag: lag(node),
                    node: to_raft_id(*node),
                    voter: true,
                    transfer: None,
                };
                record.nodes().iter().map(progress).collect()
            }
        }
    }
}
