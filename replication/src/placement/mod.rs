//! Chooses where queues live, and carries out the moves that the planner decides on.
//!
//! On every node, `node_health` rates the nodes, and `new_queue` picks the replicas of a queue that is being declared.
//! On the catalog's leader, the `coordinator` runs the planner, and commits its orders to the catalog. Beside each
//! replica, the `reconciler` changes the group's members and leader to match the catalog.
//!
//! None of them keeps state that matters, so any node can be killed in the middle of a move.

mod coordinator;
mod new_queue;
mod node_health;
pub(crate) mod reconciler;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use warren_machine::catalog::QueueRecord;
use warren_machine::placement::{Group, Loads, MemberStates};
use warren_machine::{NodeId, QueueId};

use self::node_health::NodeHealth;
use crate::catalog::CatalogMachine;
use crate::context::NodeContext;
use crate::ids::to_machine_id;
use crate::queue;

/// How many leaderships a node transfers at once.
const TRANSFERS_MAX: usize = 4;

/// What the parts of placement on one node share.
pub(crate) struct Placement {
    context: Arc<NodeContext>,
    catalog: CatalogMachine,
    health: NodeHealth,
    transfers: Semaphore,
    /// Held while costly policies are matched, so that a flood of declares takes no more than one core.
    matching: Arc<tokio::sync::Mutex<()>>,
    /// An index of the catalog, and the loads at that index plus what this node has placed since. A burst of declares,
    /// which the catalog has yet to see, would otherwise all go to the same nodes.
    expected_loads: Mutex<(u64, Loads)>,
}

impl Placement {
    pub(crate) fn new(context: Arc<NodeContext>, catalog: CatalogMachine, heal_after: Duration) -> Arc<Self> {
        Arc::new(Self {
            context,
            catalog,
            health: NodeHealth::new(heal_after),
            transfers: Semaphore::new(TRANSFERS_MAX),
            matching: Arc::default(),
            expected_loads: Mutex::default(),
        })
    }

    /// Spawns this node's tasks. Call it once the node serves its replica of the catalog.
    pub(crate) fn start(self: &Arc<Self>, catalog_group: &warren_raft::Group) {
        let node = &self.context.node;
        node.spawn(node_health::run(self.clone()));
        node.spawn(coordinator::run(self.clone(), catalog_group.clone()));
        node.spawn(reconciler::run_for_catalog(self.clone(), catalog_group.clone()));
    }

    /// The zone, mode and health of each node at this moment.
    pub(crate) fn states(&self) -> MemberStates {
        let catalog = self.catalog.read();
        self.health.states(&self.context.view.borrow(), catalog.node_table())
    }

    /// Follows [`Self::states`], a moment behind at most.
    pub(crate) fn watch_member_states(&self) -> watch::Receiver<MemberStates> {
        self.health.watch()
    }

    /// The group of every replicated queue.
    pub(crate) fn groups(&self) -> Vec<Group> {
        self.catalog.snapshot().queues().filter_map(QueueRecord::group).collect()
    }

    /// The deleted queues that can never hand off what they still hold, because too many of their replicas are lost.
    /// Nobody can delete them again, and they would keep the lost nodes in the cluster for ever.
    pub(crate) fn stuck_deleted_queues(&self, groups: &[Group], is_lost: impl Fn(NodeId) -> bool) -> Vec<QueueId> {
        let mut stuck = Vec::new();
        for group in groups {
            let lost = group.nodes.iter().filter(|&&node| is_lost(node)).count();
            if 2 * lost >= group.nodes.len() && self.catalog.read().queue_by_id(group.id).is_none() {
                stuck.push(group.id);
            }
        }
        stuck
    }

    /// How error texts and log lines refer to a group.
    pub(crate) fn describe(&self, id: QueueId) -> String {
        if id == QueueId::default() {
            return "the catalog".to_owned();
        }
        let catalog = self.catalog.read();
        let record = catalog.queues_after(QueueId(id.0 - 1)).next().filter(|record| record.id == id);
        record.map_or_else(|| "a queue that has been deleted".to_owned(), queue::describe)
    }
}

/// The catalog as a group, whose size and leader are not the planner's concern.
pub(crate) fn catalog_group(view: &warren_raft::View) -> Group {
    let nodes: Vec<_> = view.voters().map(to_machine_id).collect();
    Group { id: QueueId::default(), size: nodes.len(), nodes, epoch: 0, under_way: None }
}
