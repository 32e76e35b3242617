//! What a node can tell of itself to those who watch it.

use std::sync::atomic::Ordering;

use prometheus::Histogram;

use crate::{Alarm, Node, NodeCondition, NodeId};

/// How a node stands.
pub struct NodeStats {
    /// On the disk of its log.
    pub disk_free_bytes: u64,
    /// Below this, the disk alarm is raised.
    pub disk_free_bytes_min: u64,
    /// Whether it is.
    pub low_on_disk: bool,
    /// Whether the memory alarm is.
    pub low_on_memory: bool,
    /// How many times its replicas have stood for election since it started.
    pub elections: u64,
    /// How long its log has taken to write and sync each frame.
    pub syncs: Histogram,
}

impl Node {
    /// How it stands.
    pub fn node_stats(&self) -> NodeStats {
        NodeStats {
            disk_free_bytes: self.log.free_bytes(),
            disk_free_bytes_min: self.health.disk_free_bytes_min,
            low_on_disk: self
                .peers
                .with_view(|view| view.member(self.id).is_some_and(|me| me.alarm == Some(Alarm::Disk))),
            low_on_memory: self.health.is_low_on_memory(),
            elections: self.groups.elections.load(Ordering::Relaxed),
            syncs: self.log.syncs().clone(),
        }
    }

    /// What a member has last said of itself. `None` until it has, since its link was made.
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
