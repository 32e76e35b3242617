//! The replicas of queues on this node, for those who only look. Looking writes nothing, loads nothing, and is no use
//! of a queue.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::{Queue, QueueStats};
use warren_machine::{NodeId, QueueId};
use warren_raft::{Group, GroupId, MemberProgress};

use crate::Cluster;
use crate::context::NodeContext;
use crate::group_machine::{to_machine_id, to_raft_id};
use crate::queue::QueueMachine;
use crate::replicas::Summary;

#[derive(Default)]
pub(crate) struct Roster {
    loaded: RwLock<BTreeMap<QueueId, Arc<Loaded>>>,
    /// The queues that may have changed under this node's lead, each as it was when that was first noted.
    stirred: Mutex<BTreeMap<QueueId, QueueStats>>,
}

pub(crate) struct Loaded {
    pub(crate) service: QueueMachine,
    pub(crate) group: Group,
}

/// This node's replica of a queue. While the queue is unloaded, the node that would lead it counts as its leader.
pub struct QueueReplica(Form);

enum Form {
    Loaded(Arc<Loaded>),
    Unloaded { record: Arc<QueueRecord>, summary: Arc<Summary>, keeper: Option<NodeId>, here: NodeId },
}

impl QueueReplica {
    /// The queue that it is a replica of.
    pub fn record(&self) -> Arc<QueueRecord> {
        match &self.0 {
            Form::Loaded(loaded) => loaded.service.record(),
            Form::Unloaded { record, .. } => record.clone(),
        }
    }

    /// Whether it runs.
    pub fn is_loaded(&self) -> bool {
        matches!(self.0, Form::Loaded(_))
    }

    /// What it has applied. On the leader, that includes all that any client has been told.
    pub fn stats(&self) -> QueueStats {
        match &self.0 {
            Form::Loaded(loaded) => loaded.service.look(Queue::stats),
            Form::Unloaded { summary, .. } => summary.stats,
        }
    }

    /// Whether it leads.
    pub fn leads(&self) -> bool {
        match &self.0 {
            Form::Loaded(loaded) => loaded.group.lead().is_some(),
            Form::Unloaded { keeper, here, .. } => *keeper == Some(*here),
        }
    }

    /// The leader that it knows of and can reach. One that has just been elected may not lead yet.
    pub fn leader(&self) -> Option<NodeId> {
        match &self.0 {
            Form::Loaded(loaded) => loaded.group.leader().map(to_machine_id),
            Form::Unloaded { keeper, .. } => *keeper,
        }
    }

    /// How many entries each member lacks, as far as that is known. Only the leader knows any.
    pub fn lags(&self) -> impl Iterator<Item = (NodeId, u64)> + use<> {
        self.members().into_iter().filter_map(|replica| Some((to_machine_id(replica.node), replica.lag?)))
    }

    /// `None` while it is unloaded.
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

/// Keeps a replica on the roster.
pub(crate) struct RunningGuard<'a>(&'a Roster, QueueId);

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        let Self(roster, id) = *self;
        let loaded = roster.loaded.write().remove(&id);
        loaded.inspect(|loaded| roster.mark_changed_with(id, loaded.service.look(Queue::stats)));
    }
}

impl Roster {
    pub(crate) fn enrol(&self, service: &QueueMachine, group: &Group) -> RunningGuard<'_> {
        let id = service.record().id;
        self.loaded.write().insert(id, Arc::new(Loaded { service: service.clone(), group: group.clone() }));
        self.mark_changed(GroupId(id.0));
        RunningGuard(self, id)
    }

    pub(crate) fn loaded(&self, id: QueueId) -> Option<Arc<Loaded>> {
        self.loaded.read().get(&id).cloned()
    }

    /// How many are loaded.
    pub(crate) fn len(&self) -> usize {
        self.loaded.read().len()
    }

    /// Notes that this node may have begun or ceased to lead a group, or has applied an entry as its leader.
    pub(crate) fn mark_changed(&self, group: GroupId) {
        let id = QueueId(group.0);
        let is_news = !self.stirred.lock().contains_key(&id);
        if is_news && let Some(loaded) = self.loaded(id) {
            self.mark_changed_with(id, loaded.service.look(Queue::stats));
        }
    }

    pub(crate) fn mark_changed_with(&self, id: QueueId, stats: QueueStats) {
        self.stirred.lock().entry(id).or_insert(stats);
    }
}

impl NodeContext {
    pub(crate) fn replica(&self, id: QueueId) -> Option<QueueReplica> {
        let unloaded = || {
            let (record, summary) = self.queues.summary(id)?;
            let keeper = self.placement.with_sites(|sites| summary.keeper(&record, sites));
            Some(Form::Unloaded { record, summary, keeper, here: self.origin.node })
        };
        self.roster.loaded(id).map(Form::Loaded).or_else(unloaded).map(QueueReplica)
    }

    /// They are not all as of the same moment.
    pub(crate) fn replicas(&self) -> impl Iterator<Item = QueueReplica> {
        let first = self.queues.replicas_after(QueueId::default());
        let pages = std::iter::successors(Some(first), |(_, last)| last.map(|id| self.queues.replicas_after(id)));
        pages.flat_map(|(ids, _)| ids).filter_map(|id| self.replica(id))
    }
}

impl Cluster {
    /// This node's replica of a queue, if it has one.
    pub fn replica(&self, id: QueueId) -> Option<QueueReplica> {
        self.hub.replica(id)
    }

    /// All of this node's replicas of queues, hidden ones included.
    pub fn replicas(&self) -> Vec<QueueReplica> {
        self.hub.replicas().collect()
    }

    /// The queues that have changed under this node's lead since the last call, or whose lead it has gained or lost,
    /// so that whoever keeps histories need not visit the idle ones. One that was gained has its figures as they were
    /// then. There can be only one caller.
    pub fn take_changed(&self) -> BTreeMap<QueueId, QueueStats> {
        mem::take(&mut self.hub.roster.stirred.lock())
    }
}
