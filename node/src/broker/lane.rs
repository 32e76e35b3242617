//! Routes a client's publishes, and gathers them and its settlements into one call for each queue.
//!
//! Invariants:
//! - A lane's operations reach each queue in the order in which they were made.
//! - A message goes to all of its queues or, for now, to none.
//! - Every byte that a lane adds to its [`Window`] leaves it again through [`Lane::confirmed`].

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;
use warren_machine::catalog::Catalog;
use warren_machine::queue::Settlement;
use warren_machine::routing::Routes;
use warren_machine::{DeliveryId, QueueId};
use warren_replication::{Mailbox, QueueHandle, StaleFlag};

use super::{Error, Message, Obstacle, Router, Routing};

/// How much one client may have handed to queues that they have not confirmed.
const WINDOW_BYTES_MAX: usize = 16 << 20;

/// What a message costs in each of its queues besides its bytes, so that empty ones fill a window too.
const COPY_OVERHEAD_BYTES: usize = 64;

/// How much one call hands to a queue, unless a single message is larger.
const RUN_BYTES_MAX: usize = 256 << 10;

/// A ticket is its lane's number, followed by this many bits of a count.
const TICKET_COUNT_BITS: u32 = 48;

/// What all lanes of one client share: where confirms come, and a bound on what awaits them.
pub struct Window {
    mailbox: Mailbox,
    bytes: usize,
}

impl Window {
    /// Whoever reads `mailbox` passes its confirms on to [`Lane::confirmed`].
    pub fn new(mailbox: Mailbox) -> Self {
        Self { mailbox, bytes: 0 }
    }

    /// How much awaits its confirms.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Where the client's events come.
    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }
}

/// What has become of one copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its queue has taken it.
    Safe,
    /// Its queue was deleted before it had taken the message, as far as this node knows.
    QueueGone,
    /// Its queue was too full.
    Refused,
}

impl Fate {
    /// The fate of a message with these two copies. One refusal refuses it, and otherwise one safe copy is enough.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Refused, _) | (_, Self::Refused) => Self::Refused,
            (Self::Safe, _) | (_, Self::Safe) => Self::Safe,
            (Self::QueueGone, Self::QueueGone) => Self::QueueGone,
        }
    }
}

/// One ordered stream of publishes and settlements. Nothing is sure to move until [`Self::hand_over`].
pub struct Lane {
    routes: Routes,
    /// Every queue that it has used, and what it has gathered for each.
    stages: BTreeMap<QueueId, Stage>,
    /// The stages that may hold something.
    loaded: Vec<QueueId>,
    tickets: Tickets,
}

struct Stage {
    queue: QueueHandle,
    run: Option<Run>,
    /// Whether an acknowledgement or a rejection has come too late.
    stale: StaleFlag,
}

/// Consecutive operations of one kind.
enum Run {
    Publish { messages: Vec<Message>, bytes: usize, stub: Stub },
    Settle { deliveries: Vec<DeliveryId>, settlement: Settlement },
}

/// What is kept of a run of publishes until its queue confirms it.
#[derive(Default)]
struct Stub {
    /// One for each message, or none at all.
    receipts: Vec<u64>,
    window_bytes: usize,
    handed_over: Option<Instant>,
}

struct Tickets {
    next: u64,
    stubs: HashMap<u64, Stub>,
}

impl Lane {
    /// No two lanes of a client may have one number, and a lane must be kept until it [`Self::is_idle`].
    pub fn new(number: u16) -> Self {
        let tickets = Tickets { next: u64::from(number) << TICKET_COUNT_BITS, stubs: HashMap::new() };
        Self { routes: Routes::default(), stages: BTreeMap::new(), loaded: Vec::new(), tickets }
    }

    /// The number of the lane that a confirm is for.
    pub fn number_of(ticket: u64) -> u16 {
        (ticket >> TICKET_COUNT_BITS) as u16
    }

    /// Routes a message. [`Self::confirmed`] returns its `receipt` once for each copy. From one [`Self::hand_over`] to
    /// the next, either all messages have a receipt or none has.
    pub fn publish(
        &mut self,
        router: Router<'_>,
        window: &mut Window,
        message: &Message,
        receipt: Option<u64>,
    ) -> Result<Routing, Error> {
        let targets = router.route(&mut self.routes, message)?;
        for &id in targets.queues {
            let stage = self.stages.entry(id).or_insert_with(|| Stage::new(router.open(id)));
            if let Some(obstacle) = router.obstacle_at(&stage.queue) {
                return Ok(Routing::Held(obstacle));
            }
        }
        if window.bytes >= WINDOW_BYTES_MAX && !targets.queues.is_empty() {
            return Ok(Routing::Held(Obstacle::Window));
        }
        for &id in targets.queues {
            let stage = self.stages.get_mut(&id).expect("it was entered above");
            match &stage.run {
                None => self.loaded.push(id),
                Some(Run::Publish { bytes, .. }) if bytes + message.bytes.len() <= RUN_BYTES_MAX => {}
                Some(_) => stage.hand_over(&mut self.tickets, window),
            }
            // The copies share their bytes, and so share the cost.
            let cost = message.bytes.len() / targets.queues.len() + COPY_OVERHEAD_BYTES;
            window.bytes += cost;
            stage.add_message(message.clone(), receipt, cost);
        }
        for &address in &targets.replies {
            router.client.cluster().reply(address, message.bytes.clone());
        }
        Ok(targets.routing())
    }

    /// Settles a delivery.
    pub fn settle(&mut self, window: &Window, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        let stage = self.stages.entry(queue.id()).or_insert_with(|| Stage::new(queue.clone()));
        match &mut stage.run {
            None => self.loaded.push(queue.id()),
            Some(Run::Settle { deliveries, settlement }) if *settlement == how => return deliveries.push(delivery),
            Some(_) => stage.hand_over(&mut self.tickets, window),
        }
        stage.run = Some(Run::Settle { deliveries: vec![delivery], settlement: how });
    }

    /// Hands all that was gathered to the queues. Whatever this node asks of them afterwards comes after it.
    pub fn hand_over(&mut self, window: &Window) {
        for id in self.loaded.drain(..) {
            self.stages.get_mut(&id).expect("a loaded stage is kept").hand_over(&mut self.tickets, window);
        }
    }

    /// How long the publishes under a ticket have waited for their queue.
    pub fn time_since(&self, ticket: u64) -> Option<Duration> {
        Some(self.tickets.stubs.get(&ticket)?.handed_over?.elapsed())
    }

    /// Takes a queue's confirm, with the places of the messages that it refused. Returns the fate of each receipt.
    pub fn confirmed(
        &mut self,
        window: &mut Window,
        ticket: u64,
        refused: Vec<usize>,
        queue_gone: bool,
    ) -> impl Iterator<Item = (u64, Fate)> + use<> {
        let stub = self.tickets.stubs.remove(&ticket).unwrap_or_default();
        window.bytes -= stub.window_bytes;
        let usual = if queue_gone { Fate::QueueGone } else { Fate::Safe };
        let fate = move |place| if refused.binary_search(&place).is_ok() { Fate::Refused } else { usual };
        stub.receipts.into_iter().zip((0..).map(fate))
    }

    /// Hands everything over, and starts afresh. The future resolves once all of it is committed. It fails if a
    /// queue had taken back a delivery before the lane accepted or rejected it.
    pub fn flush(&mut self, window: &Window) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.hand_over(window);
        let flushes = try_join_all(mem::take(&mut self.stages).into_values().map(Stage::flush));
        async { flushes.await.map(drop) }
    }

    /// Returns no receipt for anything that was handed over so far.
    pub fn forget_receipts(&mut self) {
        self.tickets.stubs.values_mut().for_each(|stub| stub.receipts.clear());
    }

    /// Lets go of queues that were deleted, or a lane that answers to short-lived ones would grow for ever.
    pub fn forget_deleted_queues(&mut self, catalog: &Catalog) {
        self.stages
            .retain(|&id, stage| stage.run.is_some() || stage.stale.is_set() || catalog.queue_by_id(id).is_some());
    }

    /// Whether no confirm is still to come.
    pub fn is_idle(&self) -> bool {
        self.loaded.is_empty() && self.tickets.stubs.is_empty()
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

    fn add_message(&mut self, message: Message, receipt: Option<u64>, cost: usize) {
        let run =
            self.run.get_or_insert_with(|| Run::Publish { messages: Vec::new(), bytes: 0, stub: Stub::default() });
        let Run::Publish { messages, bytes, stub } = run else { unreachable!("settlements were handed over first") };
        *bytes += message.bytes.len();
        messages.push(message);
        stub.receipts.extend(receipt);
        stub.window_bytes += cost;
    }

    fn hand_over(&mut self, tickets: &mut Tickets, window: &Window) {
        match self.run.take() {
            Some(Run::Publish { messages, stub, .. }) => {
                tickets.next += 1;
                tickets.stubs.insert(tickets.next, Stub { handed_over: Some(Instant::now()), ..stub });
                self.queue.publish(messages, &window.mailbox, tickets.next);
            }
            Some(Run::Settle { deliveries, settlement }) => {
                self.queue.settle_and_check(deliveries, settlement, &self.stale);
            }
            None => {}
        }
    }
}
