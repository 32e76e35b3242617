//! What a channel has gathered for each of its queues, and the calls that submit it.

use std::collections::BTreeMap;
use std::mem;

use futures_util::future::try_join_all;
use tokio::time::Instant;
use warren_machine::catalog::Catalog;
use warren_machine::queue::Settlement;
use warren_machine::{DeliveryId, QueueId};
use warren_replication::{QueueHandle, Reservation, StaleFlag};

use crate::broker::connection::window::{SubmittedBatch, Window};
use crate::broker::routing::copy_bytes;
use crate::broker::{ChannelId, Error, Message, PublishId};

/// How much one call gives to a queue, unless a single message is larger.
const BATCH_BYTES_MAX: usize = 256 << 10;

const QUEUE_IS_OPEN: &str = "a queue is opened before it gets a batch, and kept while it has one";

pub(super) struct Batches {
    channel: ChannelId,
    /// Every queue that the channel has used.
    queues: BTreeMap<QueueId, Destination>,
    /// The queues that have a batch.
    unsubmitted: Vec<QueueId>,
}

struct Destination {
    queue: QueueHandle,
    batch: Option<Batch>,
    /// Set by the queue if an acknowledgement or a rejection has come too late.
    stale: StaleFlag,
}

/// Consecutive operations of one kind, which make one call.
enum Batch {
    Publish(Publishes),
    Settle { deliveries: Vec<DeliveryId>, how: Settlement },
}

struct Publishes {
    messages: Vec<Message>,
    /// The messages that are to be confirmed, each with its place in `messages`.
    confirms: Vec<(usize, PublishId)>,
    bytes: usize,
    /// The node's admission of `bytes`.
    reservation: Reservation,
}

impl Batches {
    pub(super) fn new(channel: ChannelId) -> Self {
        Self { channel, queues: BTreeMap::new(), unsubmitted: Vec::new() }
    }

    /// The handle on a queue. `open` is called only the first time.
    pub(super) fn open_queue(&mut self, id: QueueId, open: impl FnOnce() -> QueueHandle) -> &QueueHandle {
        &self.queues.entry(id).or_insert_with(|| Destination::new(open())).queue
    }

    /// Adds a copy for an open queue, unless it would have to wait for the window or for admission. Returns whether it
    /// was added.
    pub(super) fn try_add(
        &mut self,
        window: &mut Window,
        id: QueueId,
        message: &Message,
        confirm: Option<PublishId>,
    ) -> bool {
        if window.is_full() {
            return false;
        }
        let destination = self.queues.get_mut(&id).expect(QUEUE_IS_OPEN);
        let bytes = copy_bytes(message);
        if let Some(Batch::Publish(publishes)) = &mut destination.batch
            && publishes.bytes + bytes <= BATCH_BYTES_MAX
        {
            let is_admitted = destination.queue.try_extend(&mut publishes.reservation, bytes);
            if is_admitted {
                publishes.push(window, message, confirm);
            }
            return is_admitted;
        }
        let Some(reservation) = destination.queue.try_reserve(bytes) else { return false };
        self.add_reserved(window, id, message, confirm, reservation);
        true
    }

    /// Begins a batch with a copy that has been admitted.
    pub(super) fn add_reserved(
        &mut self,
        window: &mut Window,
        id: QueueId,
        message: &Message,
        confirm: Option<PublishId>,
        reservation: Reservation,
    ) {
        let mut publishes = Publishes { messages: Vec::new(), confirms: Vec::new(), bytes: 0, reservation };
        publishes.push(window, message, confirm);
        self.begin_batch(window, id, Batch::Publish(publishes));
    }

    pub(super) fn settle(&mut self, window: &mut Window, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        let destination = self.queues.entry(queue.id()).or_insert_with(|| Destination::new(queue.clone()));
        match &mut destination.batch {
            Some(Batch::Settle { deliveries, how: same }) if *same == how => deliveries.push(delivery),
            _ => self.begin_batch(window, queue.id(), Batch::Settle { deliveries: vec![delivery], how }),
        }
    }

    /// A queue's earlier batch is submitted first, which keeps the order.
    fn begin_batch(&mut self, window: &mut Window, id: QueueId, batch: Batch) {
        let destination = self.queues.get_mut(&id).expect(QUEUE_IS_OPEN);
        if destination.batch.is_none() {
            self.unsubmitted.push(id);
        }
        destination.submit(self.channel, window);
        destination.batch = Some(batch);
    }

    pub(super) fn submit(&mut self, window: &mut Window) {
        for id in self.unsubmitted.drain(..) {
            self.queues.get_mut(&id).expect(QUEUE_IS_OPEN).submit(self.channel, window);
        }
    }

    pub(super) fn flush(&mut self, window: &mut Window) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.submit(window);
        let flushes = try_join_all(mem::take(&mut self.queues).into_values().map(Destination::flush));
        async { flushes.await.map(drop) }
    }

    pub(super) fn forget_deleted_queues(&mut self, catalog: &Catalog) {
        self.queues.retain(|&id, destination| {
            destination.batch.is_some() || destination.stale.is_set() || catalog.queue_by_id(id).is_some()
        });
    }
}

impl Publishes {
    fn push(&mut self, window: &mut Window, message: &Message, confirm: Option<PublishId>) {
        let bytes = copy_bytes(message);
        window.add_bytes(bytes);
        self.bytes += bytes;
        if let Some(id) = confirm {
            self.confirms.push((self.messages.len(), id));
        }
        self.messages.push(message.clone());
    }
}

impl Destination {
    fn new(queue: QueueHandle) -> Self {
        Self { queue, batch: None, stale: StaleFlag::default() }
    }

    /// This is where publishes and settlements leave the connection. The queue's confirm comes to the window's mailbox.
    fn submit(&mut self, channel: ChannelId, window: &mut Window) {
        match self.batch.take() {
            Some(Batch::Publish(Publishes { messages, confirms, bytes, reservation })) => {
                let batch_id = window.insert(SubmittedBatch { channel, confirms, bytes, submitted_at: Instant::now() });
                self.queue.publish(messages, reservation, window.mailbox(), batch_id);
            }
            Some(Batch::Settle { deliveries, how }) => self.queue.settle_and_check(&deliveries, how, &self.stale),
            None => {}
        }
    }

    fn flush(self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let flushed = self.queue.flush();
        async move {
            flushed.await?;
            if self.stale.is_set() {
                return Err(Error::StaleAcknowledgements(self.queue.description().to_owned()));
            }
            Ok(())
        }
    }
}
