//! What a lane has gathered for each of its queues, and what it has handed to them and awaits confirms for.

use std::collections::{BTreeMap, HashMap};
use std::mem;

use futures_util::future::try_join_all;
use tokio::time::Instant;
use warren_machine::catalog::Catalog;
use warren_machine::queue::{Settlement, cost};
use warren_machine::{DeliveryId, QueueId};
use warren_replication::{QueueHandle, Reservation, StaleFlag};

use super::Window;
use crate::broker::{Error, Message};

/// How much one call hands to a queue, unless a single message is larger.
const RUN_BYTES_MAX: usize = 256 << 10;

pub(super) struct Stages {
    /// Every queue that the lane has used.
    by_queue: BTreeMap<QueueId, Stage>,
    /// Those that may hold something.
    loaded: Vec<QueueId>,
    pub(super) tickets: Tickets,
}

struct Stage {
    queue: QueueHandle,
    run: Option<Run>,
    /// Whether an acknowledgement or a rejection has come too late.
    stale: StaleFlag,
}

/// Consecutive operations of one kind.
enum Run {
    Publish(Publishes),
    Settle { deliveries: Vec<DeliveryId>, settlement: Settlement },
}

struct Publishes {
    messages: Vec<Message>,
    reservation: Reservation,
    stub: Stub,
}

/// What is kept of a run of publishes until its queue confirms it.
#[derive(Default)]
pub(super) struct Stub {
    /// One for each message, or none at all.
    pub(super) receipts: Vec<u64>,
    pub(super) window_bytes: usize,
    pub(super) handed_over: Option<Instant>,
}

pub(super) struct Tickets {
    next: u64,
    pub(super) stubs: HashMap<u64, Stub>,
}

/// What one copy of a message counts for, in a window and in a reservation.
pub(in crate::broker) fn copy_bytes(message: &Message) -> usize {
    usize::try_from(cost(message.bytes.len() as u64)).expect("the message is in memory")
}

impl Stages {
    pub(super) fn new(first_ticket: u64) -> Self {
        let tickets = Tickets { next: first_ticket, stubs: HashMap::new() };
        Self { by_queue: BTreeMap::new(), loaded: Vec::new(), tickets }
    }

    /// The handle on a queue, which is opened if it has no stage.
    pub(super) fn enter(&mut self, id: QueueId, open: impl FnOnce() -> QueueHandle) -> &QueueHandle {
        &self.by_queue.entry(id).or_insert_with(|| Stage::new(open())).queue
    }

    /// Adds a copy for a queue that has been entered, unless that would take waiting for the window or for admission.
    pub(super) fn try_add(
        &mut self,
        window: &mut Window,
        id: QueueId,
        message: &Message,
        receipt: Option<u64>,
    ) -> bool {
        if window.is_full() {
            return false;
        }
        let (stage, bytes) = (self.by_queue.get_mut(&id).expect("it has been entered"), copy_bytes(message));
        if let Some(Run::Publish(run)) = &mut stage.run
            && run.stub.window_bytes + bytes <= RUN_BYTES_MAX
        {
            let is_admitted = stage.queue.try_extend(&mut run.reservation, bytes);
            if is_admitted {
                run.push(window, message, receipt);
            }
            return is_admitted;
        }
        let Some(reservation) = stage.queue.try_reserve(bytes) else { return false };
        self.add_reserved(window, id, message, receipt, reservation);
        true
    }

    /// Begins a run with a copy that has been admitted.
    pub(super) fn add_reserved(
        &mut self,
        window: &mut Window,
        id: QueueId,
        message: &Message,
        receipt: Option<u64>,
        reservation: Reservation,
    ) {
        let mut run = Publishes { messages: Vec::new(), reservation, stub: Stub::default() };
        run.push(window, message, receipt);
        self.begin_run(window, id, Run::Publish(run));
    }

    pub(super) fn settle(&mut self, window: &Window, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        let stage = self.by_queue.entry(queue.id()).or_insert_with(|| Stage::new(queue.clone()));
        match &mut stage.run {
            Some(Run::Settle { deliveries, settlement }) if *settlement == how => deliveries.push(delivery),
            _ => self.begin_run(window, queue.id(), Run::Settle { deliveries: vec![delivery], settlement: how }),
        }
    }

    fn begin_run(&mut self, window: &Window, id: QueueId, run: Run) {
        let stage = self.by_queue.get_mut(&id).expect("it has been entered");
        if stage.run.is_none() {
            self.loaded.push(id);
        }
        stage.submit(&mut self.tickets, window);
        stage.run = Some(run);
    }

    pub(super) fn submit(&mut self, window: &Window) {
        for id in self.loaded.drain(..) {
            self.by_queue.get_mut(&id).expect("a loaded stage is kept").submit(&mut self.tickets, window);
        }
    }

    pub(super) fn flush(&mut self, window: &Window) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.submit(window);
        let flushes = try_join_all(mem::take(&mut self.by_queue).into_values().map(Stage::flush));
        async { flushes.await.map(drop) }
    }

    pub(super) fn forget_deleted_queues(&mut self, catalog: &Catalog) {
        self.by_queue
            .retain(|&id, stage| stage.run.is_some() || stage.stale.is_set() || catalog.queue_by_id(id).is_some());
    }

    pub(super) fn is_idle(&self) -> bool {
        self.loaded.is_empty() && self.tickets.stubs.is_empty()
    }
}

impl Publishes {
    fn push(&mut self, window: &mut Window, message: &Message, receipt: Option<u64>) {
        window.bytes += copy_bytes(message);
        self.stub.window_bytes += copy_bytes(message);
        self.stub.receipts.extend(receipt);
        self.messages.push(message.clone());
    }
}

impl Stage {
    fn new(queue: QueueHandle) -> Self {
        Self { queue, run: None, stale: StaleFlag::default() }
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

    fn submit(&mut self, tickets: &mut Tickets, window: &Window) {
        match self.run.take() {
            Some(Run::Publish(Publishes { messages, reservation, stub })) => {
                tickets.next += 1;
                tickets.stubs.insert(tickets.next, Stub { handed_over: Some(Instant::now()), ..stub });
                self.queue.publish(messages, reservation, &window.mailbox, tickets.next);
            }
            Some(Run::Settle { deliveries, settlement }) => {
                self.queue.settle_and_check(&deliveries, settlement, &self.stale);
            }
            None => {}
        }
    }
}
