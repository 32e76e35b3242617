//! Carries out what the planner decides.
//!
//! Every node has a `lookout`, which knows how the nodes stand. On the catalog's leader, the `director` runs the
//! planner and records its orders. Beside each replica, a `steward` aims the group at what its record says. None of them
//! keeps anything that matters, so any node can be killed in the middle of a move.

mod coordinator;
pub(crate) mod leader_reports;
mod node_health;
mod operator;
pub(crate) mod queue_status;
pub(crate) mod reconciler;
mod status;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use warren_machine::catalog::{Catalog, EffectivePolicy, Home, QueueRecord};
use warren_machine::placement::{self, Group, Loads, Locator, PlacementOptions, Sites};
use warren_machine::{NodeId, QueueId, Table};

use self::node_health::NodeHealth;
pub use self::operator::OperatorError;
pub use self::queue_status::{QueueStatus, ReplicaStatus};
pub use self::status::{ClusterStatus, MemberStatus, QueueCounts, State};
use crate::Cluster;
use crate::context::NodeContext;
use crate::group_machine::to_machine_id;

/// How many leaderships a node passes on at once.
const HAND_OVERS_MAX: usize = 4;
/// Policies that may take more steps than this for a name are not matched on a thread that serves clients.
const BRIEF_MATCHING_STEPS_MAX: u64 = 10_000;

/// What the parts of placement on one node share.
pub(crate) struct Placement {
    lookout: NodeHealth,
    hand_overs: Semaphore,
    /// Held while costly policies are matched, so that no crowd of declares takes more than one core.
    matching: Arc<tokio::sync::Mutex<()>>,
    /// The loads at this index of the catalog, with what has been placed here since. A burst of declares, which the
    /// catalog has yet to see, would otherwise all go to the same nodes.
    promised: Mutex<(u64, Loads)>,
}

impl Placement {
    pub(crate) fn new(heal_after: Duration) -> Self {
        let (lookout, hand_overs) = (NodeHealth::new(heal_after), Semaphore::new(HAND_OVERS_MAX));
        Self { lookout, hand_overs, matching: Arc::default(), promised: Mutex::default() }
    }

    /// How the nodes stand, a moment ago at most.
    pub(crate) fn sites(&self) -> watch::Receiver<Sites> {
        self.lookout.watch()
    }

    pub(crate) fn with_sites<T>(&self, look: impl FnOnce(&Sites) -> T) -> T {
        look(&self.sites().borrow())
    }
}

/// Starts this node's part, once it serves its replica of the catalog.
pub(crate) fn start(hub: &Arc<NodeContext>, catalog: &warren_raft::Group) {
    leader_reports::answer(hub, catalog.clone());
    queue_status::answer(hub);
    hub.node.spawn(node_health::run(hub.clone()));
    hub.node.spawn(coordinator::run(hub.clone(), catalog.clone()));
    hub.node.spawn(reconciler::tend_catalog(hub.clone(), catalog.clone()));
}

/// The group of every replicated queue.
fn groups(hub: &NodeContext) -> Vec<Group> {
    hub.catalog_replica().snapshot().queues().filter_map(QueueRecord::group).collect()
}

/// The deleted queues that can never hand off what they still hold, because too many of their replicas are lost.
/// Nobody can delete them again, and they would keep the lost nodes in the cluster for ever.
fn forlorn(hub: &NodeContext, groups: &[Group], is_lost: impl Fn(NodeId) -> bool) -> Vec<QueueId> {
    let is_lost = |group: &&Group| 2 * group.nodes.iter().filter(|&&node| is_lost(node)).count() >= group.nodes.len();
    let is_deleted = |&id: &QueueId| hub.catalog_replica().read().queue_by_id(id).is_none();
    groups.iter().filter(is_lost).map(|group| group.id).filter(is_deleted).collect()
}

/// The catalog as a group, whose size and leader are not the planner's concern.
fn catalog_group(view: &warren_raft::View) -> Group {
    let nodes: Vec<_> = view.voters().map(to_machine_id).collect();
    Group { id: QueueId::default(), size: nodes.len(), nodes, epoch: 0, under_way: None }
}

/// How texts refer to a group.
fn describe(hub: &NodeContext, id: QueueId) -> String {
    if id == QueueId::default() {
        return "the catalog".to_owned();
    }
    let catalog = hub.catalog_replica().read();
    let queue = catalog.queues_after(QueueId(id.0 - 1)).next().filter(|queue| queue.id == id);
    queue.map_or_else(|| "a queue that has been deleted".to_owned(), crate::replicas::describe)
}

impl Cluster {
    /// Where a replicated queue should live, with the `usual` locator unless it asks for another. The catalog must not
    /// be held.
    pub async fn place(&self, vhost: &str, name: &str, arguments: &Table, usual: Locator) -> Home {
        let effective_policy = self.effective_policy_for_queue(vhost, name, arguments).await;
        let catalog = self.hub.catalog_replica().read();
        let is_new = catalog.queue_named(vhost, name).is_err();
        self.home(
            &catalog,
            PlacementOptions::new(|argument| effective_policy.effective(argument, arguments), usual),
            is_new,
        )
    }

    async fn effective_policy_for_queue(&self, vhost: &str, name: &str, arguments: &Table) -> Arc<EffectivePolicy> {
        let vhost = {
            let catalog = self.hub.catalog_replica().read();
            if let Ok(queue) = catalog.queue_named(vhost, name) {
                return queue.effective_policy.clone();
            }
            let Ok(vhost) = catalog.vhost(vhost) else { return Arc::default() };
            vhost.clone()
        };
        if vhost.policy_cost().steps <= BRIEF_MATCHING_STEPS_MAX {
            return vhost.effective_policy_for_queue(name, arguments).into();
        }
        let (name, arguments) = (name.to_owned(), arguments.clone());
        let turn = self.hub.placement.matching.clone().lock_owned().await;
        let matching = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            vhost.effective_policy_for_queue(&name, &arguments)
        });
        // It fails only when the process is ending.
        matching.await.unwrap_or_default().into()
    }

    /// The same for the hidden queue of a delayed exchange.
    pub fn place_hidden(&self) -> Home {
        self.home(&self.hub.catalog_replica().read(), PlacementOptions::new(|_| None, Locator::ClientLocal), true)
    }

    fn home(&self, catalog: &Catalog, wish: PlacementOptions, is_new: bool) -> Home {
        let NodeContext { placement: shared, view, origin, .. } = &*self.hub;
        let sites = shared.lookout.sites(&view.borrow(), catalog.node_table());
        let (index, mut promised) = (self.hub.catalog_replica().index(), shared.promised.lock());
        if promised.0 != index {
            *promised = (index, catalog.loads().clone());
        }
        let nodes = placement::place(&sites, &promised.1, origin.node, wish);
        if is_new {
            promised.1.add(&nodes);
        }
        Home::Replicated(nodes)
    }
}
