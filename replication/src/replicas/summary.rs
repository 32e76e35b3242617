//! What is known of a queue while its replica is unloaded. The log stores it, so its serde form is a data format.

use serde::{Deserialize, Serialize};
use warren_machine::catalog::QueueRecord;
use warren_machine::placement::MemberStates;
use warren_machine::queue::{Queue, QueueStats};
use warren_machine::version::Since;
use warren_machine::{NodeId, Timestamp, Version};

use super::load_queue::Deadline;
use crate::codec::Codec;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) stats: QueueStats,
    /// The time of day at which time alone calls for an entry.
    deadline: Option<Timestamp>,
    /// The revision of the queue's settings, and the epoch of its last finished move.
    revision: u64,
    epoch: u64,
    /// The last leader.
    leader: NodeId,
    /// The nodes that may lack entries.
    pub(crate) behind: Vec<NodeId>,
    /// The time of day as of its last entry.
    #[serde(with = "Since::<2>")]
    as_of: Timestamp,
}

impl Summary {
    pub(super) fn new(queue: &Queue, epoch: u64, leader: NodeId, behind: Vec<NodeId>) -> Self {
        let deadline = queue.next_deadline().map(|stamp| queue.to_time_of_day(stamp));
        let as_of = if queue.version() >= Version::V2 { queue.time_of_day() } else { Timestamp::default() };
        Self { stats: queue.stats(), deadline, revision: queue.revision(), epoch, leader, behind, as_of }
    }

    pub(super) fn deadline(&self) -> Option<Deadline> {
        Some(Deadline { due: self.deadline?, as_of: self.as_of })
    }

    pub(super) fn encode(&self, codec: &Codec) -> Vec<u8> {
        codec.encode(self).expect("a node knows of every version that its queues have")
    }

    /// Whether the record asks for something that cannot wait for the next use. New settings can wait, unless they
    /// might drop messages or the queue itself.
    pub(super) fn is_outdated_by(&self, record: &QueueRecord) -> bool {
        let is_empty = self.stats.ready.messages + self.stats.delayed.messages == 0;
        let settings_matter = || !is_empty || record.wanted_settings(record.version).unused_ttl_ms.is_some();
        record.epoch() != self.epoch || (record.settings_revision > self.revision && settings_matter())
    }

    /// The node that would end up leading the queue if it were loaded. That node reports the queue's statistics.
    pub(crate) fn expected_leader(&self, record: &QueueRecord, states: &MemberStates) -> Option<NodeId> {
        let group = record.group().filter(|group| states.has_quorum(&group.nodes))?;
        let is_current = |node: &NodeId| states.is_up(*node) && !self.behind.contains(node);
        let first = std::iter::once(&self.leader).chain(&group.nodes).copied().find(is_current)?;
        Some(group.next_leader(states, first).filter(is_current).unwrap_or(first))
    }
}
