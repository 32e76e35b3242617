//! One queue's row in the table, and how its replica here is created, loaded, unloaded and deleted.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::QueueRecord;
use warren_machine::queue::Queue;
use warren_raft::{GroupId, LoadPermit, NodeId, PeerMessage};

use super::ReplicaTable;
use super::load_queue::LoadQueue;
use super::replica::RunningReplica;
use super::summary::Summary;
use super::task::{ReplicaTask, TaskSignals};
use crate::context::NodeContext;
use crate::ids::to_raft_id;
use crate::leader::{self, Inbox};
use crate::queue::{QueueHandle, QueueMachine, QueueServices};

pub(super) struct ReplicaEntry {
    pub(super) record: Arc<QueueRecord>,
    /// Present once the queue has been used from this node.
    pub(super) handle: Option<QueueHandle>,
    /// Present once the replica has been unloaded. It stays after a load, and stands in until the replica runs.
    summary: Option<Arc<Summary>>,
    unloaded_at: Option<Instant>,
    /// Present while the replica is loaded. Dropping it ends the task, which then deletes the replica.
    task: Option<Box<TaskHandle>>,
    /// Present while a task has the replica open.
    running: Option<Arc<RunningReplica>>,
    /// Cancelled once the latest task for this queue has ended. The next task waits for that.
    last_task_ended: Option<CancellationToken>,
}

/// The table's end of a [`ReplicaTask`].
pub(super) struct TaskHandle {
    inbox: Inbox,
    record: watch::Sender<Arc<QueueRecord>>,
    /// Cancelled once the queue is deleted for clients, and only hands off what is left in its outbox.
    draining: CancellationToken,
    pub(super) signals: Arc<TaskSignals>,
}

impl TaskHandle {
    pub(super) fn post(&self, from: NodeId, message: PeerMessage) {
        self.signals.has_message.store(true, Ordering::Relaxed);
        let _ = self.inbox.send((from, message)); // It fails only while the node stops.
    }
}

impl ReplicaEntry {
    pub(super) fn new(record: &QueueRecord) -> Self {
        Self {
            record: Arc::new(record.clone()),
            handle: None,
            summary: None,
            unloaded_at: None,
            task: None,
            running: None,
            last_task_ended: None,
        }
    }

    pub(super) fn task(&self) -> Option<&TaskHandle> {
        self.task.as_deref()
    }

    pub(super) fn summary(&self) -> Option<(Arc<QueueRecord>, Arc<Summary>)> {
        Some((self.record.clone(), self.summary.clone()?))
    }

    pub(super) fn has_replica(&self) -> bool {
        self.task.is_some() || self.summary.is_some()
    }

    pub(super) fn running(&self) -> Option<Arc<RunningReplica>> {
        self.running.clone()
    }

    pub(super) fn set_running(&mut self, replica: Option<Arc<RunningReplica>>) {
        self.running = replica;
        if let Some(handle) = &self.handle {
            handle.session().set_running_here(self.running.is_some());
        }
    }

    /// The handle on the queue, which is made at the first use. Returns `None` if the queue has been deleted.
    pub(super) fn open(&mut self, services: &Arc<QueueServices>) -> Option<QueueHandle> {
        if self.record.draining {
            return None;
        }
        let handle = self.handle.get_or_insert_with(|| QueueHandle::new(services, &self.record));
        handle.session().set_running_here(self.running.is_some());
        Some(handle.clone())
    }

    /// Brings the replica here in line with the record, which may be new or changed.
    pub(super) fn on_record(&mut self, table: &Arc<ReplicaTable>, load_queue: &mut LoadQueue, record: &QueueRecord) {
        let context = &table.context;
        if *self.record != *record {
            self.record = Arc::new(record.clone());
            if let Some(task) = &self.task {
                task.record.send_replace(self.record.clone());
            }
        }
        let lives_here = match record.home.owner() {
            Some(owner) => owner.origin == context.origin,
            None => record.is_held_by(context.origin.node),
        };
        if !lives_here {
            return self.delete_replica(table, load_queue);
        }
        if !self.has_replica() {
            match self.find_summary(context) {
                Some(summary) => {
                    if summary.stats.totals.published > 0 {
                        table.mark_changed_with(record.id, summary.stats);
                    }
                    self.set_unloaded(load_queue, Arc::new(summary));
                }
                None => self.start_task(table, None),
            }
        }
        match (&self.task, &self.summary) {
            (Some(task), _) if record.draining => task.draining.cancel(),
            (None, _) if must_stay_loaded(record) => self.load(table, load_queue, None),
            (None, Some(summary)) if summary.is_outdated_by(record) => load_queue.add_outdated(record.id),
            (None, Some(_)) if context.node.is_unverified(GroupId(record.id.0)) => load_queue.add_outdated(record.id),
            _ => {}
        }
    }

    /// The summary with which the replica can start unloaded. A new queue has one, and so has a queue that was unloaded
    /// when the node stopped.
    fn find_summary(&self, context: &NodeContext) -> Option<Summary> {
        let record = &self.record;
        let group = GroupId(record.id.0);
        let is_exclusive = record.home.owner().is_some();
        // If the queue has been here before, what the log has of it is being deleted.
        if is_exclusive || self.last_task_ended.is_some() {
            return None;
        }
        if let Some(stored) = context.node.summary(group) {
            return context.codec.decode(&stored).ok();
        }
        let members = record.initial_members_for(context.origin.node);
        let summary = Summary::new(&Queue::new(record), 0, *members.first()?, Vec::new());
        // A queue that expires needs a first entry to start its clock. If there is no room now, the loader sees to
        // that.
        if summary.deadline().is_some() && context.node.loads().has_room() {
            return None;
        }
        let members: Vec<_> = members.iter().copied().map(to_raft_id).collect();
        let is_new = context.node.bootstrap_unloaded(group, &members, summary.encode(&context.codec));
        is_new.then_some(summary)
    }

    /// Starts the task, if the replica is unloaded.
    pub(super) fn load(&mut self, table: &Arc<ReplicaTable>, load_queue: &mut LoadQueue, permit: Option<LoadPermit>) {
        if let (None, Some(summary)) = (&self.task, &self.summary) {
            load_queue.remove(self.record.id, summary.deadline(), &summary.behind);
            self.start_task(table, permit);
        }
    }

    /// Replaces the running task with a new one. The old task stops the replica, and keeps its data.
    #[cfg(feature = "sim")]
    pub(super) fn reload(&mut self, table: &Arc<ReplicaTable>) {
        if let Some(task) = self.task.take() {
            task.signals.is_replaced.store(true, Ordering::Relaxed);
            self.start_task(table, None);
        }
    }

    /// Drops the task that has these signals, unless a message or a record has come that it has yet to handle.
    pub(super) fn try_unload(
        &mut self,
        load_queue: &mut LoadQueue,
        signals: &Arc<TaskSignals>,
        summary: &Arc<Summary>,
    ) -> bool {
        let is_idle = self.task().is_some_and(|task| Arc::ptr_eq(&task.signals, signals))
            && !signals.has_message.load(Ordering::Relaxed)
            && !must_stay_loaded(&self.record)
            && !summary.is_outdated_by(&self.record);
        if is_idle {
            self.unloaded_at = Some(Instant::now());
            self.set_unloaded(load_queue, summary.clone());
        }
        is_idle
    }

    fn set_unloaded(&mut self, load_queue: &mut LoadQueue, summary: Arc<Summary>) {
        load_queue.add(self.record.id, summary.deadline(), &summary.behind);
        self.task = None;
        self.summary = Some(summary);
    }

    /// Has the replica here deleted, if there is one.
    pub(super) fn delete_replica(&mut self, table: &ReplicaTable, load_queue: &mut LoadQueue) {
        let summary = self.summary.take();
        // A loaded replica is deleted by its task.
        let was_loaded = self.task.take().is_some();
        if !was_loaded && let Some(summary) = summary {
            load_queue.remove(self.record.id, summary.deadline(), &summary.behind);
            table.mark_changed_with(self.record.id, summary.stats);
            self.delete_stored(table);
        }
    }

    pub(super) fn delete_stored(&mut self, table: &ReplicaTable) {
        let recovery = table.recovery.clone();
        let id = self.record.id;
        self.spawn_after_last(&table.context, async move { recovery.remove_replica(id).await });
    }

    fn start_task(&mut self, table: &Arc<ReplicaTable>, permit: Option<LoadPermit>) {
        let (inbox, messages) = leader::inbox();
        let (record_sender, record) = watch::channel(self.record.clone());
        let signals = Arc::<TaskSignals>::default();
        let draining = CancellationToken::new();
        if self.record.draining {
            draining.cancel();
        }
        let machine = QueueMachine::new(table.services.clone(), table.clone(), record.clone(), draining.clone());
        let is_recurring = self.unloaded_at.is_some_and(|at| at.elapsed() < table.unload_after);
        let task = ReplicaTask { table: table.clone(), record, machine, signals: signals.clone(), is_recurring };
        let slot = table.context.node.loads().add_replica();
        self.spawn_after_last(&table.context, task.run(messages, slot, permit));
        self.task = Some(Box::new(TaskHandle { inbox, record: record_sender, draining, signals }));
    }

    /// Runs `task` once the last task for this queue has ended.
    fn spawn_after_last(&mut self, context: &NodeContext, task: impl Future<Output = ()> + Send + 'static) {
        let task = Box::pin(task);
        let ended = CancellationToken::new();
        let previous = self.last_task_ended.replace(ended.clone());
        context.node.spawn(async move {
            if let Some(previous) = previous {
                previous.cancelled().await;
            }
            task.await;
            ended.cancel();
        });
    }
}

/// A queue that is being deleted or moved is loaded at once. Others wait for it, and the planner bounds the moves.
fn must_stay_loaded(record: &QueueRecord) -> bool {
    record.draining || record.under_way().is_some()
}
