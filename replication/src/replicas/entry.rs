//! One queue in the directory, and the ways in which its replica here comes and goes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::Queue;
use warren_raft::{GroupId, LoadPermit, NodeId, Note};

use super::load_queue::LoadQueue;
use super::summary::Summary;
use super::task::{ReplicaTask, Signs};
use crate::context::NodeContext;
use crate::group_machine::to_raft_id;
use crate::leader::{self, Inbox};
use crate::queue::{QueueMachine, QueueSession};
use crate::recovery::source;

pub(super) struct ReplicaEntry {
    pub(super) record: Arc<QueueRecord>,
    pub(super) session: Option<Arc<QueueSession>>,
    /// There while the replica is unloaded. It then stays, and stands in for it while it loads.
    summary: Option<Arc<Summary>>,
    unloaded_at: Option<Instant>,
    /// Dropping it ends the tenant, which then deletes the replica.
    host: Option<Box<Host>>,
    /// Set once the latest task for a replica here has ended. The next one waits for that.
    vacated: Option<CancellationToken>,
}

/// The directory's end of a loaded replica.
pub(super) struct Host {
    inbox: Inbox,
    record: watch::Sender<Arc<QueueRecord>>,
    /// Set once it is deleted as far as sessions are concerned, and only its hosts go on.
    draining: CancellationToken,
    pub(super) signs: Arc<Signs>,
}

impl Host {
    pub(super) fn post(&self, from: NodeId, note: Note) {
        self.signs.noted.store(true, Ordering::Relaxed);
        let _ = self.inbox.send((from, note)); // The node is stopping.
    }
}

impl ReplicaEntry {
    pub(super) fn new(record: &QueueRecord) -> Self {
        Self {
            record: Arc::new(record.clone()),
            session: None,
            summary: None,
            unloaded_at: None,
            host: None,
            vacated: None,
        }
    }

    pub(super) fn host(&self) -> Option<&Host> {
        self.host.as_deref()
    }

    pub(super) fn summary(&self) -> Option<(Arc<QueueRecord>, Arc<Summary>)> {
        Some((self.record.clone(), self.summary.clone()?))
    }

    pub(super) fn has_replica(&self) -> bool {
        self.host.is_some() || self.summary.is_some()
    }

    /// Brings the replica here in line with the record, which may be new or changed.
    pub(super) fn follow(&mut self, hub: &Arc<NodeContext>, agenda: &mut LoadQueue, record: &QueueRecord) {
        if *self.record != *record {
            self.record = Arc::new(record.clone());
            self.host.iter().for_each(|host| _ = host.record.send_replace(self.record.clone()));
        }
        let lives_here =
            record.home.owner().map_or_else(|| record.is_held_by(hub.origin.node), |owner| owner.origin == hub.origin);
        if !lives_here {
            return self.evict(hub, agenda);
        }
        if !self.has_replica() {
            match self.find_summary(hub) {
                Some(summary) => {
                    (summary.stats.totals.published > 0)
                        .then(|| hub.roster.mark_changed_with(record.id, summary.stats));
                    self.set_unloaded(agenda, Arc::new(summary));
                }
                None => self.start_tenant(hub, None),
            }
        }
        match (&self.host, &self.summary) {
            (Some(host), _) if record.draining => host.draining.cancel(),
            (None, _) if is_pressing(record) => self.load(hub, agenda, None),
            (None, Some(summary)) if summary.is_outdated_by(record) => agenda.outdate(record.id),
            (None, Some(_)) if hub.node.is_unverified(GroupId(record.id.0)) => agenda.outdate(record.id),
            _ => {}
        }
    }

    /// A new queue starts unloaded, and so does one that was when the node stopped.
    fn find_summary(&self, hub: &NodeContext) -> Option<Summary> {
        let (record, group) = (&self.record, GroupId(self.record.id.0));
        // What the log has of a queue that has been here before is on its way out.
        (record.home.owner().is_none() && self.vacated.is_none()).then_some(())?;
        if let Some(stored) = hub.node.summary(group) {
            return hub.codec.decode(&stored).ok();
        }
        let founders = record.founders_for(hub.origin.node);
        let summary = Summary::new(&Queue::new(record), 0, *founders.first()?, Vec::new());
        let founders: Vec<_> = founders.iter().copied().map(to_raft_id).collect();
        // One that expires needs a first entry to start its clock. If there is no room now, the agenda sees to that.
        let can_wait = summary.deadline().is_none() || !hub.node.loads().has_room();
        (can_wait && hub.node.bootstrap_unloaded(group, &founders, summary.encode(&hub.codec))).then_some(summary)
    }

    pub(super) fn load(&mut self, hub: &Arc<NodeContext>, agenda: &mut LoadQueue, permit: Option<LoadPermit>) {
        if let (None, Some(summary)) = (&self.host, &self.summary) {
            agenda.remove(self.record.id, summary.deadline(), &summary.behind);
            self.start_tenant(hub, permit);
        }
    }

    /// Puts a new tenant in place of the one that runs, which stops the replica and keeps its data.
    pub(super) fn reload(&mut self, hub: &Arc<NodeContext>) {
        if let Some(host) = self.host.take() {
            host.signs.is_replaced.store(true, Ordering::Relaxed);
            self.start_tenant(hub, None);
        }
    }

    /// Lets go of the tenant with these signs, unless a note or a record has come that it has yet to deal with.
    pub(super) fn unload(&mut self, agenda: &mut LoadQueue, signs: &Arc<Signs>, summary: &Arc<Summary>) -> bool {
        let is_idle = self.host().is_some_and(|host| Arc::ptr_eq(&host.signs, signs))
            && !signs.noted.load(Ordering::Relaxed)
            && !is_pressing(&self.record)
            && !summary.is_outdated_by(&self.record);
        if is_idle {
            self.unloaded_at = Some(Instant::now());
            self.set_unloaded(agenda, summary.clone());
        }
        is_idle
    }

    fn set_unloaded(&mut self, agenda: &mut LoadQueue, summary: Arc<Summary>) {
        agenda.add(self.record.id, summary.deadline(), &summary.behind);
        (self.host, self.summary) = (None, Some(summary));
    }

    /// Has the replica here deleted, if there is one.
    pub(super) fn evict(&mut self, hub: &Arc<NodeContext>, agenda: &mut LoadQueue) {
        if let (None, Some(summary)) = (self.host.take(), self.summary.take()) {
            agenda.remove(self.record.id, summary.deadline(), &summary.behind);
            hub.roster.mark_changed_with(self.record.id, summary.stats);
            self.delete_stored(hub);
        }
    }

    pub(super) fn delete_stored(&mut self, hub: &Arc<NodeContext>) {
        let owner = hub.clone();
        let id = self.record.id;
        self.in_turn(hub, async move { source::remove_replica(&owner, id).await });
    }

    fn start_tenant(&mut self, hub: &Arc<NodeContext>, permit: Option<LoadPermit>) {
        let ((inbox, notes), (sender, record)) = (leader::inbox(), watch::channel(self.record.clone()));
        let (draining, signs) = (CancellationToken::new(), Arc::<Signs>::default());
        self.record.draining.then(|| draining.cancel());
        let service = QueueMachine::new(record.clone(), draining.clone(), hub.codec.clone());
        let is_recurring = self.unloaded_at.is_some_and(|at| at.elapsed() < hub.queues.unload_after);
        let tenant = ReplicaTask { hub: hub.clone(), record, service, signs: signs.clone(), is_recurring };
        let slot = hub.node.loads().add_replica();
        self.in_turn(hub, tenant.run(notes, slot, permit));
        self.host = Some(Box::new(Host { inbox, record: sender, draining, signs }));
    }

    /// Runs `task` once the last one for this queue has ended.
    fn in_turn(&mut self, hub: &NodeContext, task: impl Future<Output = ()> + Send + 'static) {
        let (vacated, task) = (CancellationToken::new(), Box::pin(task));
        let before = self.vacated.replace(vacated.clone());
        hub.node.spawn(async move {
            if let Some(before) = before {
                before.cancelled().await;
            }
            task.await;
            vacated.cancel();
        });
    }
}

/// Others wait for these, and the planner already bounds the moves.
fn is_pressing(record: &QueueRecord) -> bool {
    record.draining || record.under_way().is_some()
}
