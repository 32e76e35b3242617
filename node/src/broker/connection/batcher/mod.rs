//! Routes a client's publishes, and gathers them and its settlements into one call for each queue.
//!
//! Invariants:
//! - A lane's operations reach each queue in the order in which they were made.
//! - A message is routed once. Its copies then go out as the window and the node's admission control let them, and no
//!   later message goes before its last copy.
//! - Every byte that a lane adds to its [`Window`] leaves it again through [`QueueBatcher::confirmed`].

mod stages;

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_machine::DeliveryId;
use warren_machine::catalog::Catalog;
use warren_machine::queue::Settlement;
use warren_machine::routing::Routes;
use warren_replication::{Mailbox, QueueHandle, Reservation};

use self::stages::Stages;
pub(in crate::broker) use self::stages::copy_bytes;
use crate::broker::{Error, Message, Obstacle, Router, Routing};

/// How much one client may have handed to queues that they have not confirmed. Every copy counts.
const WINDOW_BYTES_MAX: usize = 16 << 20;

/// A ticket is its lane's number, followed by this many bits of a count.
const TICKET_COUNT_BITS: u32 = 48;

/// What all lanes of one client share: where confirms come, and a bound on what awaits them.
pub struct Window {
    mailbox: Mailbox,
    bytes: usize,
}

impl Window {
    /// Whoever reads `mailbox` passes its confirms on to [`QueueBatcher::confirmed`].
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

    fn is_full(&self) -> bool {
        self.bytes >= WINDOW_BYTES_MAX
    }
}

/// What has become of one copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishOutcome {
    /// Its queue has taken it.
    Safe,
    /// Its queue was deleted before it had taken the message, as far as this node knows.
    QueueGone,
    /// Its queue was too full.
    Refused,
}

impl PublishOutcome {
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

/// One ordered stream of publishes and settlements. Nothing is sure to move until [`Self::submit`].
pub struct QueueBatcher {
    routes: Routes,
    stages: Stages,
    remainder: Option<Box<Remainder>>,
}

/// The copies of a message that have yet to go.
struct Remainder {
    message: Message,
    receipt: Option<u64>,
    /// Never empty.
    queues: VecDeque<QueueHandle>,
    /// The first one's place in the line for admission.
    reserving: Option<BoxFuture<'static, Reservation>>,
}

impl QueueBatcher {
    /// No two lanes of a client may have one number, and a lane must be kept until it [`Self::is_idle`].
    pub fn new(number: u16) -> Self {
        let stages = Stages::new(u64::from(number) << TICKET_COUNT_BITS);
        Self { routes: Routes::default(), stages, remainder: None }
    }

    /// The number of the lane that a confirm is for.
    pub fn number_of(ticket: u64) -> u16 {
        (ticket >> TICKET_COUNT_BITS) as u16
    }

    /// Routes a message. [`Self::confirmed`] returns its `receipt` once for each copy. From one [`Self::submit`] to
    /// the next, either all messages have a receipt or none has.
    ///
    /// Some copies may have to wait. Call [`Self::resume`] until none does, before the next message.
    pub fn publish(
        &mut self,
        router: Router<'_>,
        window: &mut Window,
        message: &Message,
        receipt: Option<u64>,
    ) -> Result<Routing, Error> {
        assert!(self.remainder.is_none(), "a lane finishes one message before the next");
        let targets = router.route(&mut self.routes, message)?;
        for &id in targets.queues {
            if let Some(obstacle) = router.obstacle_at(self.stages.enter(id, || router.open(id))) {
                return Ok(Routing::Held(obstacle));
            }
        }
        if window.is_full() && !targets.queues.is_empty() {
            return Ok(Routing::Held(Obstacle::Window));
        }
        let mut rest = targets.queues;
        while let [id, others @ ..] = rest
            && self.stages.try_add(window, *id, message, receipt)
        {
            rest = others;
        }
        if !rest.is_empty() {
            let queues = rest.iter().map(|&id| self.stages.enter(id, || router.open(id)).clone()).collect();
            self.remainder = Some(Box::new(Remainder { message: message.clone(), receipt, queues, reserving: None }));
        }
        for &address in &targets.replies {
            router.client.cluster().reply(address, message.bytes.clone());
        }
        Ok(targets.routing())
    }

    /// Goes on with the copies of the last message, and tells what the rest wait for. `cx` is woken when that may be
    /// over, unless it is the window.
    pub fn resume(&mut self, window: &mut Window, cx: &mut Context<'_>) -> Option<Obstacle> {
        let Remainder { message, receipt, queues, reserving } = &mut **self.remainder.as_mut()?;
        let bytes = copy_bytes(message);
        while let Some(queue) = queues.front() {
            self.stages.enter(queue.id(), || queue.clone());
            if let Some(admission) = reserving {
                let Poll::Ready(reservation) = admission.poll_unpin(cx) else {
                    return Some(Obstacle::to_admission(queue, bytes));
                };
                *reserving = None;
                self.stages.add_reserved(window, queue.id(), message, *receipt, reservation);
            } else if window.is_full() {
                return Some(Obstacle::Window);
            } else if !self.stages.try_add(window, queue.id(), message, *receipt) {
                *reserving = Some(queue.reserve(bytes).boxed());
                continue;
            }
            queues.pop_front();
        }
        self.remainder = None;
        None
    }

    /// How many copies of the last message have yet to go.
    pub fn copies_left(&self) -> usize {
        self.remainder.as_ref().map_or(0, |remainder| remainder.queues.len())
    }

    /// The memory that those take.
    pub fn remainder_bytes(&self) -> usize {
        self.remainder.as_ref().map_or(0, |it| it.message.bytes.len() + it.queues.len() * size_of::<QueueHandle>())
    }

    /// Settles a delivery. It passes copies that have yet to go.
    pub fn settle(&mut self, window: &Window, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        self.stages.settle(window, queue, delivery, how);
    }

    /// Hands all that was gathered to the queues. Whatever this node asks of them afterwards comes after it.
    pub fn submit(&mut self, window: &Window) {
        self.stages.submit(window);
    }

    /// How long the publishes under a ticket have waited for their queue.
    pub fn time_since(&self, ticket: u64) -> Option<Duration> {
        Some(self.stages.tickets.stubs.get(&ticket)?.handed_over?.elapsed())
    }

    /// Takes a queue's confirm, with the places of the messages that it refused. Returns the fate of each receipt.
    pub fn confirmed(
        &mut self,
        window: &mut Window,
        ticket: u64,
        refused: Vec<usize>,
        queue_gone: bool,
    ) -> impl Iterator<Item = (u64, PublishOutcome)> + use<> {
        let stub = self.stages.tickets.stubs.remove(&ticket).unwrap_or_default();
        window.bytes -= stub.window_bytes;
        let usual = if queue_gone { PublishOutcome::QueueGone } else { PublishOutcome::Safe };
        let fate = move |place| if refused.binary_search(&place).is_ok() { PublishOutcome::Refused } else { usual };
        stub.receipts.into_iter().zip((0..).map(fate))
    }

    /// Hands over all that was gathered, gives up the copies that have yet to go, and starts afresh. The future resolves
    /// once all of it is committed. It fails if a queue had taken back a delivery before the lane accepted or rejected it.
    pub fn flush(&mut self, window: &Window) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.remainder = None;
        self.stages.flush(window)
    }

    /// Returns no receipt for anything that was handed over so far.
    pub fn forget_receipts(&mut self) {
        self.stages.tickets.stubs.values_mut().for_each(|stub| stub.receipts.clear());
    }

    /// Lets go of queues that were deleted, or a lane that answers to short-lived ones would grow for ever.
    pub fn forget_deleted_queues(&mut self, catalog: &Catalog) {
        self.stages.forget_deleted_queues(catalog);
    }

    /// Whether no confirm is still to come.
    pub fn is_idle(&self) -> bool {
        self.remainder.is_none() && self.stages.is_idle()
    }
}
