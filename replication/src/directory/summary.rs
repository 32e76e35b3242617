//! What is known of a queue while its replica is unloaded. The log stores it, so its serde form is a data format.

use serde::{Deserialize, Serialize};
use warren_machine::catalog::QueueRecord;
use warren_machine::placement::Sites;
use warren_machine::queue::{Figures, Queue};
use warren_machine::{NodeId, Timestamp};

use crate::codec::Codec;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) figures: Figures,
    /// When time alone calls for an entry.
    pub(super) deadline: Option<Timestamp>,
    /// The revision of the settings that it has, and the epoch of the moves that it has made.
    revision: u64,
    epoch: u64,
    /// Who led last.
    leader: NodeId,
    /// The nodes that may lack entries.
    pub(crate) behind: Vec<NodeId>,
}

impl Summary {
    pub(super) fn new(queue: &Queue, epoch: u64, leader: NodeId, behind: Vec<NodeId>) -> Self {
        let (figures, deadline, revision) = (queue.figures(), queue.next_deadline(), queue.revision());
        Self { figures, deadline, revision, epoch, leader, behind }
    }

    pub(super) fn encode(&self, codec: &Codec) -> Vec<u8> {
        codec.encode(self).expect("a node knows of every version that its queues have")
    }

    /// Whether the record asks for something that cannot wait for the next use. New settings can, unless they might
    /// drop messages or the queue itself.
    pub(super) fn is_outdated_by(&self, record: &QueueRecord) -> bool {
        let is_empty = self.figures.ready.messages + self.figures.delayed.messages == 0;
        let settings_matter = || !is_empty || record.wanted_settings().unused_ttl_ms.is_some();
        record.epoch() != self.epoch || (record.settings_revision > self.revision && settings_matter())
    }

    /// The node that speaks for the queue, which is the one that would end up leading it.
    pub(crate) fn keeper(&self, record: &QueueRecord, sites: &Sites) -> Option<NodeId> {
        let group = record.group().filter(|group| sites.has_quorum(&group.nodes))?;
        let is_current = |node: &NodeId| sites.is_up(*node) && !self.behind.contains(node);
        let first = std::iter::once(&self.leader).chain(&group.nodes).copied().find(is_current)?;
        Some(group.heir(sites, first).filter(is_current).unwrap_or(first))
    }
}
