//! A node's stats and condition, for metrics and operators.

use std::sync::atomic::Ordering;

use prometheus::Histogram;

use crate::{Alarm, Node, NodeCondition, NodeId};

/// The stats of one node.
pub struct NodeStats {
    /// The free space on the log's disk.
    pub disk_free_bytes: u64,
    /// Below this much free space, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Whether the disk alarm is raised.
    pub low_on_disk: bool,
    /// Whether the memory alarm is raised.
    pub low_on_memory: bool,
    /// How many times the node's replicas have campaigned since it started.
    pub elections: u64,
    /// How long the log has taken to write and sync each frame.
    pub syncs: Histogram,
}

impl Node {
    /// This node's stats.
    pub fn node_stats(&self) -> NodeStats {
        NodeStats {
            disk_free_bytes: self.log.free_bytes(),
            disk_free_bytes_min: self.health.disk_free_bytes_min(),
            low_on_disk: self
                .peers
                .with_view(|view| view.member(self.id).is_some_and(|me| me.alarm == Some(Alarm::Disk))),
            low_on_memory: self.health.is_low_on_memory(),
            elections: self.groups.elections.load(Ordering::Relaxed),
            syncs: self.log.syncs().clone(),
        }
    }

    /// The condition that a member has last reported, or `None` if it has sent no pong on its current link.
    pub fn condition_of(&self, node: NodeId) -> Option<NodeCondition> {
        if node == self.id { Some(self.health.condition()) } else { self.peers.condition_of(node) }
    }

    /// Whether so many disks have stalled that no majority of the root group's voters can store anything.
    pub fn is_stalled(&self) -> bool {
        let view = self.view().borrow().clone();
        let can_store =
            |&node: &NodeId| view.is_up(node) && self.condition_of(node).is_none_or(|condition| !condition.stalled);
        view.has_majority() && view.voters().filter(can_store).count() <= view.voters().count() / 2
    }
}
