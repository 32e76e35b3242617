//! The forced recovery of a queue that has lost its majority.
//!
//! The queue keeps its name, arguments and bindings, but gets a new id. So for all code that uses ids, the old queue
//! has been deleted: its sessions end, and its replicas are deleted when their nodes return. The old replicas belong to
//! another Raft group than the new ones, so they can never outvote them or replace their log.

use serde::{Deserialize, Serialize};

use super::edit::Edit;
use super::preview::Preview;
use super::{Catalog, Done, QueueRecord, Record};
use crate::placement::NodeMode;
use crate::{NodeId, QueueId};

/// Asks for a queue to start again on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveryOrder {
    /// The queue's present id.
    pub queue: QueueId,
    /// The node of the first new replica. The planner adds the others.
    pub node: NodeId,
    /// Whether the new replica starts as a copy of that node's old one. Otherwise it starts empty.
    pub has_survived: bool,
}

/// Records that a queue has been recovered. Other queues may still hold messages for its old id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// The id that the queue had.
    pub old: QueueId,
    /// Its latest id.
    pub new: QueueId,
    /// The node that copies its replica of `old` to `new`, if one does.
    pub survivor: Option<NodeId>,
}

impl Catalog {
    /// The recovery that replaced this id, if any.
    pub fn recovery_of(&self, old: QueueId) -> Option<Recovery> {
        self.recoveries.get(&old).copied()
    }

    /// One recovery for each id that this queue has had before.
    pub fn recoveries_into(&self, new: QueueId) -> impl Iterator<Item = Recovery> {
        self.recoveries.values().copied().filter(move |recovery| recovery.new == new)
    }

    /// The id that a queue has now, given any that it has had.
    pub fn latest_id(&self, id: QueueId) -> QueueId {
        self.recovery_of(id).map_or(id, |recovery| recovery.new)
    }

    /// The queue that has or has had this id, unless it has been deleted.
    pub fn latest_queue(&self, id: QueueId) -> Option<&QueueRecord> {
        self.queue_by_id(self.latest_id(id))
    }

    /// An order that can no longer be executed is answered with [`Done::Absent`].
    #[expect(clippy::unnecessary_wraps, reason = "every command's preview has this type")]
    pub(super) fn preview_recovery(&self, order: RecoveryOrder) -> Preview {
        let Some(queue) = self.queue_by_id(order.queue) else { return Ok(Some(Done::Absent)) };
        let is_possible = queue.home.owner().is_none()
            && self.node_table().node_mode(order.node) != NodeMode::Removed
            && (queue.is_held_by(order.node) || !order.has_survived);
        Ok(if is_possible { None } else { Some(Done::Absent) })
    }
}

impl Edit<'_> {
    /// Returns the queue's new id.
    pub(super) fn recover_queue(&mut self, order: RecoveryOrder) -> QueueId {
        let old = QueueRecord::clone(&self.catalog.queues[&order.queue]);
        let id = self.issue_queue_id();

        let routed_id = self.catalog.vhosts[&old.vhost].routed_id(old.id);
        self.remove(Record::Queue(old.clone()));
        self.catalog.vhost_mut(&old.vhost).set_routed_id(id, routed_id);
        self.put(Record::Queue(QueueRecord { id, ..old.restarted_on(order.node, order.has_survived) }));

        self.update_earlier_recoveries(order.queue, id);
        let survivor = order.has_survived.then_some(order.node);
        self.put(Record::Recovery(Recovery { old: order.queue, new: id, survivor }));
        id
    }

    /// Points this queue's earlier recoveries to its new id, and removes the recoveries of queues that have been
    /// deleted.
    fn update_earlier_recoveries(&mut self, old: QueueId, new: QueueId) {
        for earlier in self.catalog.recoveries.clone().values().copied() {
            if earlier.new == old {
                self.replace(Record::Recovery(earlier), Record::Recovery(Recovery { new, survivor: None, ..earlier }));
            } else if self.catalog.was_deleted(earlier.new) {
                self.remove(Record::Recovery(earlier));
            }
        }
    }
}
