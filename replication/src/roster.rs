//! The replicas of queues that run on this node, for those who only look. Looking writes nothing, and is no use of a
//! queue.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::{Figures, Queue};
use warren_machine::{NodeId, QueueId};
use warren_raft::{Group, GroupId};

use crate::Cluster;
use crate::queue::QueueService;
use crate::service::member;

#[derive(Default)]
pub(crate) struct Roster {
    replicas: RwLock<BTreeMap<QueueId, Arc<QueueReplica>>>,
    /// The queues that may have changed under this node's lead, each as it was when that was first noted.
    stirred: Mutex<BTreeMap<QueueId, Figures>>,
}

/// This node's replica of a queue.
pub struct QueueReplica {
    pub(crate) service: QueueService,
    pub(crate) group: Group,
}

impl QueueReplica {
    /// The queue that it is a replica of.
    pub fn record(&self) -> Arc<QueueRecord> {
        self.service.record()
    }

    /// What it has applied. On the leader, that includes all that any client has been told.
    pub fn figures(&self) -> Figures {
        self.service.look(Queue::figures)
    }

    /// Whether it leads.
    pub fn leads(&self) -> bool {
        self.group.lead().is_some()
    }

    /// The leader that it knows of and can reach. One that has just been elected may not lead yet.
    pub fn leader(&self) -> Option<NodeId> {
        self.group.leader().map(member)
    }

    /// How many entries each member lacks, as far as that is known. Only the leader knows any.
    pub fn lags(&self) -> impl Iterator<Item = (NodeId, u64)> + use<> {
        self.group.replicas().into_iter().filter_map(|replica| Some((member(replica.node), replica.lag?)))
    }
}

/// Keeps a replica on the roster.
pub(crate) struct Enrolment<'a>(&'a Roster, QueueId);

impl Drop for Enrolment<'_> {
    fn drop(&mut self) {
        self.0.replicas.write().remove(&self.1);
        self.0.stirred.lock().entry(self.1).or_default();
    }
}

impl Roster {
    pub(crate) fn enrol(&self, service: &QueueService, group: &Group) -> Enrolment<'_> {
        let (id, replica) = (service.record().id, QueueReplica { service: service.clone(), group: group.clone() });
        self.replicas.write().insert(id, Arc::new(replica));
        Enrolment(self, id)
    }

    pub(crate) fn replica(&self, id: QueueId) -> Option<Arc<QueueReplica>> {
        self.replicas.read().get(&id).cloned()
    }

    pub(crate) fn replicas(&self) -> Vec<Arc<QueueReplica>> {
        self.replicas.read().values().cloned().collect()
    }

    /// Notes that this node has begun or ceased to lead a group, or has applied an entry as its leader.
    pub(crate) fn stir(&self, group: GroupId) {
        let id = QueueId(group.0);
        let is_news = !self.stirred.lock().contains_key(&id);
        if is_news && let Some(figures) = self.replica(id).map(|replica| replica.figures()) {
            self.stirred.lock().entry(id).or_insert(figures);
        }
    }
}

impl Cluster {
    /// This node's replica of a queue, if it has one.
    pub fn replica(&self, id: QueueId) -> Option<Arc<QueueReplica>> {
        self.hub.roster.replica(id)
    }

    /// All of this node's replicas of queues, hidden ones included.
    pub fn replicas(&self) -> Vec<Arc<QueueReplica>> {
        self.hub.roster.replicas()
    }

    /// The queues that have changed under this node's lead since the last call, or whose lead it has gained or lost,
    /// so that whoever keeps histories need not visit the idle ones. One that was gained has its figures as they were
    /// then. There can be only one caller.
    pub fn take_stirred(&self) -> BTreeMap<QueueId, Figures> {
        mem::take(&mut self.hub.roster.stirred.lock())
    }
}
