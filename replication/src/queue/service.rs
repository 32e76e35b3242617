//! One replica of a queue: the machine that Raft feeds, and that its host reads.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use warren_machine::catalog::{Command, QueueRecord};
use warren_machine::queue::{Held, Op, Outcome, Queue, cost};
use warren_machine::{DeliveryId, MessageId, Origin, QueueId};
use warren_raft::{Block, Image, Machine, View};

use crate::hub::Hub;
use crate::note::Report;
use crate::service::{Chore, Service, peer};

#[derive(Clone)]
pub(crate) struct QueueService {
    record: Arc<QueueRecord>,
    queue: Arc<Mutex<Queue>>,
}

impl QueueService {
    pub(crate) fn new(record: &QueueRecord) -> Self {
        Self { record: Arc::new(record.clone()), queue: Arc::new(Mutex::new(Queue::new(record.auto_delete))) }
    }

    fn id(&self) -> QueueId {
        self.record.id
    }
}

impl Machine for QueueService {
    fn apply(&mut self, _: u64, entry: &Block) -> io::Result<()> {
        let command = postcard::from_bytes(entry.command()).map_err(io::Error::other)?;
        self.queue.lock().apply(command, entry.ids().map(MessageId).zip(entry.sizes()));
        Ok(())
    }

    fn live_bytes(&self) -> u64 {
        self.queue.lock().live_bytes()
    }

    fn freeze(&self) -> Box<dyn FnOnce() -> Image + Send> {
        let queue = self.queue.lock().clone();
        Box::new(move || Image {
            state: postcard::to_stdvec(&queue).expect("a queue always encodes"),
            live: queue.messages().map(|message| (message.id.0, message.size)).collect(),
        })
    }

    fn reset(&mut self) {
        *self.queue.lock() = Queue::new(self.record.auto_delete);
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        *self.queue.lock() = postcard::from_bytes(state).map_err(io::Error::other)?;
        Ok(())
    }
}

impl Service for QueueService {
    type Op = Op;
    type Outcome = Outcome;

    fn report(&self, origin: Origin) -> Report<Outcome> {
        let queue = self.queue.lock();
        Report {
            progress: queue.sessions().progress(origin).cloned().unwrap_or_default(),
            evicted_below: queue.holder(origin).map_or(0, |holder| holder.evicted_below),
        }
    }

    fn listeners(&self) -> Vec<Origin> {
        let queue = self.queue.lock();
        queue.sessions().iter().map(|(origin, _)| origin).collect()
    }

    fn deliveries(&self, origin: Origin, after: DeliveryId, bytes_max: u64) -> Vec<(DeliveryId, Held)> {
        let (queue, mut bytes) = (self.queue.lock(), 0);
        let held = queue.holder(origin).into_iter().flat_map(|holder| holder.held_after(after));
        let has_room = |(_, held): &(_, Held)| {
            let before = bytes;
            bytes += cost(held.message.size.into());
            before < bytes_max
        };
        held.take_while(has_room).collect()
    }

    fn chores(&self, view: &View) -> Vec<Chore> {
        let queue = self.queue.lock();
        let has_left =
            |origin: Origin| view.member(peer(origin.node)).is_none_or(|it| it.absent || it.boot > origin.boot.0);
        let left = queue.sessions().iter().filter(|&(origin, _)| has_left(origin) && queue.is_used_by(origin.node));
        left.map(|(origin, next)| Chore::ClearUp { origin, next })
            .chain(queue.is_sealed().then_some(Chore::Delete))
            .collect()
    }

    fn begin(&self, chore: Chore, hub: &Arc<Hub>) {
        match chore {
            Chore::ClearUp { origin, next } => {
                hub.queues.open_session(hub, &self.record).tell(Op::Evict { origin, next });
            }
            Chore::Delete => hub.catalog().tell(Command::DeleteQueue(self.id())),
        }
    }
}
