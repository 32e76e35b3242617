//! Carries out what the planner decides.
//!
//! Every node has a `lookout`, which knows how the nodes stand. On the catalog's leader, the `director` runs the
//! planner and records its orders. Beside each replica, a `steward` aims the group at what its record says. None of them
//! keeps anything that matters, so any node can be killed in the middle of a move.

mod director;
mod lookout;
mod operator;
pub(crate) mod queue_status;
mod status;
pub(crate) mod steward;
pub(crate) mod survey;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use warren_machine::catalog::{Catalog, Home};
use warren_machine::placement::{self, Group, Loads, Locator, Sites, Wish};
use warren_machine::{NodeId, QueueId, Table};

use self::lookout::Lookout;
pub use self::operator::OperatorError;
pub use self::queue_status::{QueueStatus, ReplicaStatus};
pub use self::status::{ClusterStatus, MemberStatus, QueueCounts, State};
use crate::Cluster;
use crate::hub::Hub;
use crate::service::member;

/// How many leaderships a node passes on at once.
const HAND_OVERS_MAX: usize = 4;
/// The catalog is let go of after this many queues, so that no change to it, and no publish behind that, has to wait.
const PAGE_QUEUES: usize = 1024;

/// What the parts of placement on one node share.
pub(crate) struct Placement {
    lookout: Lookout,
    hand_overs: Semaphore,
    /// The loads at this index of the catalog, with what has been placed here since. A burst of declares, which the
    /// catalog has yet to see, would otherwise all go to the same nodes.
    promised: Mutex<(u64, Loads)>,
}

impl Placement {
    pub(crate) fn new(heal_after: Duration) -> Self {
        let (lookout, hand_overs) = (Lookout::new(heal_after), Semaphore::new(HAND_OVERS_MAX));
        Self { lookout, hand_overs, promised: Mutex::default() }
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
pub(crate) fn start(hub: &Arc<Hub>, catalog: &warren_raft::Group) {
    survey::answer(hub, catalog.clone());
    queue_status::answer(hub);
    hub.node.spawn(lookout::run(hub.clone()));
    hub.node.spawn(director::run(hub.clone(), catalog.clone()));
    hub.node.spawn(steward::tend_catalog(hub.clone(), catalog.clone()));
}

/// The group of every replicated queue. They are not all as of the same moment.
fn groups(hub: &Hub) -> Vec<Group> {
    let (mut groups, mut after) = (Vec::new(), Some(QueueId::default()));
    while let Some(id) = after.take() {
        for queue in hub.catalog_replica().read().queues_after(id).take(PAGE_QUEUES) {
            groups.extend(queue.group());
            after = Some(queue.id);
        }
    }
    groups
}

/// The deleted queues that can never hand off what they still hold, because too many of their replicas are lost.
/// Nobody can delete them again, and they would keep the lost nodes in the cluster for ever.
fn forlorn(hub: &Hub, groups: &[Group], is_lost: impl Fn(NodeId) -> bool) -> Vec<QueueId> {
    let is_lost = |group: &&Group| 2 * group.nodes.iter().filter(|&&node| is_lost(node)).count() >= group.nodes.len();
    let is_deleted = |&id: &QueueId| hub.catalog_replica().read().queue_by_id(id).is_none();
    groups.iter().filter(is_lost).map(|group| group.id).filter(is_deleted).collect()
}

/// The catalog as a group, whose size and leader are not the planner's concern.
fn catalog_group(view: &warren_raft::View) -> Group {
    let nodes: Vec<_> = view.voters().map(member).collect();
    Group { id: QueueId::default(), size: nodes.len(), nodes, epoch: 0, under_way: None }
}

/// How texts refer to a group.
fn describe(hub: &Hub, id: QueueId) -> String {
    if id == QueueId::default() {
        return "the catalog".to_owned();
    }
    let catalog = hub.catalog_replica().read();
    let queue = catalog.queues_after(QueueId(id.0 - 1)).next().filter(|queue| queue.id == id);
    queue.map_or_else(|| "a queue that has been deleted".to_owned(), crate::directory::describe)
}

impl Cluster {
    /// Where a replicated queue should live, with the `usual` locator unless it asks for another. The catalog must not
    /// be held.
    pub fn place(&self, vhost: &str, name: &str, arguments: &Table, usual: Locator) -> Home {
        let catalog = self.hub.catalog_replica().read();
        let vhost = catalog.vhost(vhost).ok();
        let ruling = vhost.map(|vhost| vhost.ruling_for_queue(name, arguments)).unwrap_or_default();
        let is_new = vhost.is_none_or(|vhost| vhost.queue_id(name).is_none());
        self.home(&catalog, Wish::new(|argument| ruling.effective(argument, arguments), usual), is_new)
    }

    /// The same for the hidden queue of a delayed exchange.
    pub fn place_hidden(&self) -> Home {
        self.home(&self.hub.catalog_replica().read(), Wish::new(|_| None, Locator::ClientLocal), true)
    }

    fn home(&self, catalog: &Catalog, wish: Wish, is_new: bool) -> Home {
        let Hub { placement: shared, view, origin, .. } = &*self.hub;
        let sites = shared.lookout.sites(&view.borrow(), catalog.roster());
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
