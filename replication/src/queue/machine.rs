//! One replica of a queue: the state machine that Raft applies entries to, and that the leader reads.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use warren_machine::catalog::{Command, QueueRecord};
use warren_machine::placement::NodeMode;
use warren_machine::queue::{
    AHEAD_MS_TOLERATED, Counts, DeadLetters, Item, LeaderOp, LookaheadOp, Op, Outcome, Queue, Reason, Settlement,
    UnackedDelivery, cost,
};
use warren_machine::session::Entry;
use warren_machine::{DeliveryId, MessageId, NodeId, Origin, QueueId, Timestamp, Version};
use warren_raft::{Block, Machine, MachineImage};

use super::forwarder::Forwarder;
use super::forwarder::blockage::{self, Findings};
use super::{QueueServices, QueueTable, outage};
use crate::codec;
use crate::ids::to_raft_id;
use crate::leader::{Cleanup, GroupMachine, LeaderHandle, Prerequisites, Reading, ReportMark};
use crate::long_work::run_maybe_long;
use crate::protocol::Report;
use crate::rewriter::HandoffSource;

#[derive(Clone)]
pub(crate) struct QueueMachine {
    pub(super) services: Arc<QueueServices>,
    pub(super) table: Arc<dyn QueueTable>,
    id: QueueId,
    name: Arc<str>,
    record: watch::Receiver<Arc<QueueRecord>>,
    queue: Arc<Mutex<Queue>>,
    /// Locked after `queue`.
    findings: Arc<Mutex<Findings>>,
    /// Cancelled once the catalog has deleted the queue, and keeps it only until its outbox is empty.
    draining: CancellationToken,
    /// When the replica last applied an operation of a session, or answered a query.
    used_at: Arc<Mutex<Option<Instant>>>,
}

impl QueueMachine {
    pub(crate) fn new(
        services: Arc<QueueServices>,
        table: Arc<dyn QueueTable>,
        record: watch::Receiver<Arc<QueueRecord>>,
        draining: CancellationToken,
    ) -> Self {
        let first = record.borrow().clone();
        Self {
            services,
            table,
            id: first.id,
            name: first.name.as_str().into(),
            record,
            queue: Arc::new(Mutex::new(Queue::new(&first))),
            findings: Arc::default(),
            draining,
            used_at: Arc::default(),
        }
    }

    pub(crate) fn used_at(&self) -> Option<Instant> {
        *self.used_at.lock()
    }

    /// Called after the replay at a load, which is no use of the queue.
    pub(crate) fn forget_use(&self) {
        *self.used_at.lock() = None;
    }

    pub(super) fn handoff_source<'a>(&'a self, item: Item, address: &'a DeadLetters) -> HandoffSource<'a> {
        let source = &*self.name;
        let exchange = if item.reason == Reason::Due { source } else { &address.exchange };
        HandoffSource {
            source,
            reason: item.reason,
            at: item.at,
            exchange,
            routing_key: address.routing_key.as_deref(),
        }
    }

    pub(super) fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock()
    }

    /// The queue's record, as this node's copy of the catalog has it now.
    pub(crate) fn record(&self) -> Arc<QueueRecord> {
        self.record.borrow().clone()
    }

    pub(super) fn draining(&self) -> &CancellationToken {
        &self.draining
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Queue) -> T) -> T {
        read(&self.queue.lock())
    }
}

pub(crate) fn image(queue: &Queue) -> MachineImage {
    MachineImage {
        state: codec::encode(queue.version(), queue).expect("a queue holds nothing of a later version than its own"),
        live: queue.messages().map(|message| (message.id.0, message.size)).collect(),
    }
}

impl Machine for QueueMachine {
    fn apply(&mut self, _: u64, entry: &Block) -> io::Result<()> {
        let command: Entry<Op, LeaderOp> = codec::decode_entry(entry.command())?;
        self.services.context.codec.raise(command.version);
        if !command.batches.is_empty() {
            *self.used_at.lock() = Some(Instant::now());
        }
        self.queue.lock().apply(command, entry.ids().map(MessageId).zip(entry.sizes()));
        Ok(())
    }

    fn live_bytes(&self) -> u64 {
        self.queue.lock().live_bytes()
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> MachineImage + Send> {
        let queue = self.queue.lock().clone();
        Box::new(move || image(&queue))
    }

    fn reset(&mut self) {
        *self.queue.lock() = Queue::new(&self.record());
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        run_maybe_long(state, || {
            let restored = self.services.context.codec.decode(state)?;
            // The old state may take long to drop, so it is dropped after the lock.
            let _old = std::mem::replace(&mut *self.queue.lock(), restored);
            Ok(())
        })
    }
}

impl GroupMachine for QueueMachine {
    type Op = Op;
    type Outcome = Outcome;
    type LeaderOp = LeaderOp;

    fn report(&self, origin: Origin) -> Report<Outcome> {
        let queue = self.queue.lock();
        Report {
            progress: queue.progress(origin),
            evicted_below: queue.holder(origin).map_or(0, |holder| holder.evicted_below),
            timed_out: queue.holder(origin).map(|holder| holder.timed_out.clone()).unwrap_or_default(),
            lookahead: queue.lookahead_status(origin.node),
        }
    }

    fn report_mark(&self, origin: Origin) -> ReportMark {
        let queue = self.queue.lock();
        ReportMark {
            next: queue.finished_below(origin),
            evicted_below: queue.holder(origin).map_or(0, |holder| holder.evicted_below),
            timed_out: queue.holder(origin).map_or(0, |holder| holder.timed_out.len()),
            lookahead: queue.lookahead_status(origin.node),
        }
    }

    fn sessions(&self) -> Vec<Origin> {
        let queue = self.queue.lock();
        queue.sessions().iter().map(|(origin, _)| origin).collect()
    }

    fn deliveries(&self, origin: Origin, after: DeliveryId, bytes_max: u64) -> Vec<(DeliveryId, UnackedDelivery)> {
        let queue = self.queue.lock();
        let mut bytes = 0;
        let held = queue.unacked_after(origin, after);
        let has_room = |(_, held): &(_, UnackedDelivery)| {
            let before = bytes;
            bytes += cost(held.message.stored.size.into());
            before < bytes_max
        };
        held.take_while(has_room).collect()
    }

    fn cleanups(&self) -> Vec<Cleanup> {
        let queue = self.queue.lock();
        let view = self.services.context.view.borrow();
        let mut cleanups = Vec::new();
        for (origin, next) in queue.sessions().iter() {
            let member = view.member(to_raft_id(origin.node));
            let has_left = member.is_none_or(|member| member.is_timed_out() || member.boot > origin.boot.0);
            if has_left && queue.is_used_by(origin.node) {
                cleanups.push(Cleanup::Evict { origin, next });
            }
        }
        for (origin, _) in queue.sessions().iter() {
            if view.member(to_raft_id(origin.node)).is_none() {
                cleanups.push(Cleanup::Forget(origin.node));
            }
        }
        if queue.is_sealed() && !self.draining.is_cancelled() {
            cleanups.push(Cleanup::Delete);
        }
        cleanups
    }

    fn start_cleanup(&self, cleanup: Cleanup) {
        let submit = |op| self.table.open(&self.record()).session().tell(op);
        match cleanup {
            Cleanup::Evict { origin, next } => submit(Op::Evict { origin, next }),
            Cleanup::Forget(node) => {
                let is_removed = self.services.catalog.read().node_table().node_mode(node) == NodeMode::Removed;
                if is_removed {
                    submit(Op::Forget(node));
                }
            }
            Cleanup::Delete => {
                let record = self.record();
                let can_end = record.auto_delete || record.wanted_settings(record.version).unused_ttl_ms.is_some();
                if can_end && self.queue.lock().has_ended_by_itself() {
                    let _ = self.services.ended_queues.send(record); // Nobody need be listening.
                }
                self.services.catalog.session().tell(Command::DeleteQueue(self.id));
            }
        }
    }

    fn mark_changed(&self) {
        self.table.mark_changed(self.id);
    }

    fn can_wait(&self, op: &Op) -> bool {
        match op {
            Op::Settle(_, Settlement::Accept) | Op::Credit(..) | Op::Lookahead(LookaheadOp::Take(..)) => true,
            // The next fill follows within milliseconds.
            Op::Settle(_, Settlement::Reject) => self.read(Queue::has_full_lookahead),
            _ => false,
        }
    }

    fn needs_acks_now(&self) -> bool {
        self.read(|queue| {
            let Counts { ready, consumers, .. } = queue.counts();
            ready > 0 && consumers > 0 && !queue.has_full_lookahead()
        })
    }

    fn counts_without_entry(&self, node: NodeId, now: Reading) -> Option<Counts> {
        *self.used_at.lock() = Some(Instant::now());
        if self.draining.is_cancelled() || self.pending_settings(self.services.context.codec.version()).is_some() {
            return None;
        }
        self.read(|queue| queue.counts_without_entry(node, now.stamp))
    }

    fn last_stamp(&self) -> Timestamp {
        self.read(Queue::now)
    }

    fn elapsed(&self, time_of_day: Timestamp) -> Duration {
        Duration::from_millis(self.read(|queue| queue.elapsed_ms(time_of_day)))
    }

    fn next_deadline(&self, now: Reading) -> Option<Timestamp> {
        let queue = self.queue.lock();
        let deadline = queue.next_deadline()?;
        // Only once the log says that the clock was set back can another leader, or an unloaded queue, keep the
        // deadline.
        let was_set_back = queue.time_of_day().0.saturating_sub(now.time_of_day.0) > AHEAD_MS_TOLERATED;
        Some(if was_set_back && self.services.context.codec.version() >= Version::V2 { queue.now() } else { deadline })
    }

    fn next_delivery_time(&self) -> Option<Timestamp> {
        self.read(Queue::next_delivery_time)
    }

    fn prerequisites(&self, version: Version, now: Reading, is_idle: bool) -> Prerequisites<Op, LeaderOp> {
        let record = self.record();
        let mut prerequisites =
            self.read(|queue| outage::prerequisites(&self.services, &record, queue, version, now, is_idle));
        if let Prerequisites::LeaderOps(leader_ops) = &mut prerequisites
            && version >= Version::V2
        {
            leader_ops.extend(blockage::find(self).map(LeaderOp::Blocked));
        }
        prerequisites
    }

    fn pending_settings(&self, version: Version) -> Option<LeaderOp> {
        let record = self.record();
        let revision = record.settings_revision;
        if !self.read(|queue| queue.lacks_settings(revision, record.has_quorum_settings(version))) {
            return None;
        }
        Some(LeaderOp::Configure { revision, settings: Box::new(record.wanted_settings(version)) })
    }

    async fn changed(&mut self) {
        if self.record.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    fn needs_background_task(&self) -> bool {
        self.record().hands_off() || self.read(|queue| !queue.outbox().is_empty() || queue.sources().next().is_some())
    }

    fn run_background_task(self, leader: LeaderHandle<LeaderOp>) -> impl Future<Output = ()> + Send + 'static {
        Forwarder { source: self, leader }.run()
    }
}
