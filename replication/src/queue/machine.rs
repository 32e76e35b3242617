//! One replica of a queue: the machine that Raft feeds, and that its host reads.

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
    AHEAD_MS_TOLERATED, DeadLetters, Held, Item, LeaderOp, Op, Outcome, Queue, Reason, Settlement, cost,
};
use warren_machine::session::Entry;
use warren_machine::{DeliveryId, MessageId, Origin, Timestamp, Version};
use warren_raft::{Block, Machine, MachineImage, View};

use super::forwarder::Forwarder;
use super::forwarder::blockage::{self, Findings};
use super::outage;
use crate::HandoffSource;
use crate::codec::{self, Codec};
use crate::context::NodeContext;
use crate::group_machine::{Cleanup, GroupMachine, Prerequisites, ReportMark, to_raft_id};
use crate::leader::{LeaderHandle, Reading};
use crate::protocol::Report;

#[derive(Clone)]
pub(crate) struct QueueMachine {
    name: Arc<str>,
    codec: Codec,
    record: watch::Receiver<Arc<QueueRecord>>,
    queue: Arc<Mutex<Queue>>,
    /// Locked after `queue`.
    findings: Arc<Mutex<Findings>>,
    /// Set once the catalog has deleted it, and keeps it only for the sake of its outbox.
    draining: CancellationToken,
    /// When it last applied an operation of a session.
    used_at: Arc<Mutex<Option<Instant>>>,
}

impl QueueMachine {
    pub(crate) fn new(record: watch::Receiver<Arc<QueueRecord>>, draining: CancellationToken, codec: Codec) -> Self {
        let first = record.borrow().clone();
        let queue = Arc::new(Mutex::new(Queue::new(&first)));
        let (findings, used_at) = Default::default();
        Self { name: first.name.as_str().into(), codec, record, queue, findings, draining, used_at }
    }

    pub(crate) fn used_at(&self) -> Option<Instant> {
        *self.used_at.lock()
    }

    /// What has been applied so far was only a replay.
    pub(crate) fn forget_use(&self) {
        *self.used_at.lock() = None;
    }

    pub(super) fn departure<'a>(&'a self, item: Item, address: &'a DeadLetters) -> HandoffSource<'a> {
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

    /// As this node's copy of the catalog has it now.
    pub(crate) fn record(&self) -> Arc<QueueRecord> {
        self.record.borrow().clone()
    }

    pub(super) fn draining(&self) -> &CancellationToken {
        &self.draining
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&Queue) -> T) -> T {
        look(&self.queue.lock())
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
        self.codec.raise(command.version);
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
        *self.queue.lock() = self.codec.decode(state)?;
        Ok(())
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
        }
    }

    fn report_mark(&self, origin: Origin) -> ReportMark {
        let queue = self.queue.lock();
        ReportMark {
            next: queue.finished_below(origin),
            evicted_below: queue.holder(origin).map_or(0, |holder| holder.evicted_below),
            timed_out: queue.holder(origin).map_or(0, |holder| holder.timed_out.len()),
        }
    }

    fn listeners(&self) -> Vec<Origin> {
        let queue = self.queue.lock();
        queue.sessions().iter().map(|(origin, _)| origin).collect()
    }

    fn deliveries(&self, origin: Origin, after: DeliveryId, bytes_max: u64) -> Vec<(DeliveryId, Held)> {
        let (queue, mut bytes) = (self.queue.lock(), 0);
        let held = queue.held_after(origin, after);
        let has_room = |(_, held): &(_, Held)| {
            let before = bytes;
            bytes += cost(held.message.stored.size.into());
            before < bytes_max
        };
        held.take_while(has_room).collect()
    }

    fn chores(&self, view: &watch::Receiver<View>) -> Vec<Cleanup> {
        let (queue, view) = (self.queue.lock(), view.borrow());
        let has_left = |origin: Origin| {
            view.member(to_raft_id(origin.node)).is_none_or(|it| it.is_given_up() || it.boot > origin.boot.0)
        };
        let left = queue.sessions().iter().filter(|&(origin, _)| has_left(origin) && queue.is_used_by(origin.node));
        let strangers = queue.sessions().iter().filter(|(origin, _)| view.member(to_raft_id(origin.node)).is_none());
        left.map(|(origin, next)| Cleanup::ClearUp { origin, next })
            .chain(strangers.map(|(origin, _)| Cleanup::Forget(origin.node)))
            .chain((queue.is_sealed() && !self.draining.is_cancelled()).then_some(Cleanup::Delete))
            .collect()
    }

    fn begin(&self, chore: Cleanup, hub: &Arc<NodeContext>) {
        match chore {
            Cleanup::ClearUp { origin, next } => {
                hub.queues.open_session(hub, &self.record()).tell(Op::Evict { origin, next });
            }
            Cleanup::Forget(node) => {
                let is_removed = hub.catalog_replica().read().node_table().node_mode(node) == NodeMode::Removed;
                is_removed.then(|| hub.queues.open_session(hub, &self.record()).tell(Op::Forget(node)));
            }
            Cleanup::Delete => hub.catalog().tell(Command::DeleteQueue(self.record().id)),
        }
    }

    fn can_wait(op: &Op) -> bool {
        matches!(op, Op::Settle(_, Settlement::Accept) | Op::Credit(..))
    }

    fn needs_acks_now(&self) -> bool {
        self.look(|queue| queue.counts().ready > 0)
    }

    fn last_stamp(&self) -> Timestamp {
        self.look(Queue::now)
    }

    fn elapsed(&self, time_of_day: Timestamp) -> Duration {
        Duration::from_millis(self.look(|queue| queue.elapsed_ms(time_of_day)))
    }

    fn next_deadline(&self, hub: &NodeContext, now: Reading) -> Option<Timestamp> {
        let queue = self.queue.lock();
        let deadline = queue.next_deadline()?;
        // Only once the log says that the clock was set back can another leader, or an unloaded queue, keep the deadline.
        let was_set_back = queue.time_of_day().0.saturating_sub(now.time_of_day.0) > AHEAD_MS_TOLERATED;
        Some(if was_set_back && hub.codec.version() >= Version::V2 { queue.now() } else { deadline })
    }

    fn next_delivery_time(&self) -> Option<Timestamp> {
        self.look(Queue::next_delivery_time)
    }

    fn preamble(
        &self,
        hub: &NodeContext,
        version: Version,
        now: Reading,
        is_applied: bool,
    ) -> Prerequisites<Op, LeaderOp> {
        let record = self.record();
        let mut preamble = self.look(|queue| outage::preamble(hub, &record, queue, version, now, is_applied));
        if let Prerequisites::Steps(steps) = &mut preamble
            && version >= Version::V2
        {
            steps.extend(blockage::find(hub, self).map(LeaderOp::Blocked));
        }
        preamble
    }

    fn pending_settings(&self) -> Option<LeaderOp> {
        let (record, known) = (self.record(), self.look(Queue::revision));
        let revision = record.settings_revision;
        (revision > known).then(|| LeaderOp::Configure { revision, settings: Box::new(record.wanted_settings()) })
    }

    async fn changed(&mut self) {
        if self.record.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    fn has_errand(&self) -> bool {
        self.record().hands_off() || self.look(|queue| !queue.outbox().is_empty() || queue.sources().next().is_some())
    }

    fn run_errand(self, helm: LeaderHandle<LeaderOp>) -> impl Future<Output = ()> + Send + 'static {
        Forwarder { source: self, helm }.run()
    }
}
