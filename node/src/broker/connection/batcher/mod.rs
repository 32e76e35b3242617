//! Routes a channel's publishes, and gathers them and its settlements into one call for each queue.
//!
//! This file spreads a message over its queues, and `batches` keeps what has been gathered for each.
//!
//! Invariants:
//! - A channel's operations reach each queue in the order in which they were given to the batcher.
//! - A message is routed once. Its copies then go out as the window and the node's admission control let them, and no
//!   later message goes before its last copy.

mod batches;

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_machine::DeliveryId;
use warren_machine::catalog::Catalog;
use warren_machine::queue::Settlement;
use warren_machine::routing::Routes;
use warren_replication::{QueueHandle, Reservation};

use self::batches::Batches;
use super::backpressure::{Obstacle, RouteResult};
use super::window::Window;
use super::{ChannelId, PublishId};
use crate::broker::routing::{Router, copy_bytes};
use crate::broker::{Error, Message};

/// One ordered stream of publishes and settlements. Nothing is sure to move until [`Self::submit`].
pub(super) struct QueueBatcher {
    routes: Routes,
    batches: Batches,
    unsent: Option<Box<UnsentCopies>>,
}

/// The copies of the last message that have yet to go.
struct UnsentCopies {
    message: Message,
    confirm: Option<PublishId>,
    /// Never empty.
    queues: VecDeque<QueueHandle>,
    /// The first copy's place in the line for admission.
    reserving: Option<BoxFuture<'static, Reservation>>,
}

impl QueueBatcher {
    pub(super) fn new(channel: ChannelId) -> Self {
        Self { routes: Routes::default(), batches: Batches::new(channel), unsent: None }
    }

    /// Routes a message, and adds a copy to the batch of each of its queues.
    ///
    /// Some copies may have to wait. Call [`Self::send_remaining_copies`] until none does, before the next message.
    pub(super) fn publish(
        &mut self,
        router: Router<'_>,
        window: &mut Window,
        message: &Message,
        confirm: Option<PublishId>,
    ) -> Result<RouteResult, Error> {
        assert!(self.unsent.is_none(), "a batcher finishes one message before the next");
        let targets = router.route(&mut self.routes, message)?;
        for &id in targets.queues {
            let queue = self.batches.open_queue(id, || router.open(id));
            if let Some(obstacle) = Obstacle::at_queue(router, queue) {
                return Ok(RouteResult::Held(obstacle));
            }
        }
        if window.is_full() && !targets.queues.is_empty() {
            return Ok(RouteResult::Held(Obstacle::Window));
        }
        let mut rest = targets.queues;
        while let [id, others @ ..] = rest
            && self.batches.try_add(window, *id, message, confirm)
        {
            rest = others;
        }
        if !rest.is_empty() {
            let queues = rest.iter().map(|&id| self.batches.open_queue(id, || router.open(id)).clone()).collect();
            self.unsent = Some(Box::new(UnsentCopies { message: message.clone(), confirm, queues, reserving: None }));
        }
        for &address in &targets.replies {
            router.client.cluster().reply(address, message.bytes.clone());
        }
        Ok(RouteResult::taken_for(&targets))
    }

    /// Goes on with the copies of the last message, and tells what the rest wait for. `cx` is woken when that may be
    /// over, unless it is the window, which opens with a confirm.
    pub(super) fn send_remaining_copies(&mut self, window: &mut Window, cx: &mut Context<'_>) -> Option<Obstacle> {
        let UnsentCopies { message, confirm, queues, reserving } = self.unsent.as_deref_mut()?;
        let bytes = copy_bytes(message);
        while let Some(queue) = queues.front() {
            self.batches.open_queue(queue.id(), || queue.clone());
            if let Some(admission) = reserving {
                let Poll::Ready(reservation) = admission.poll_unpin(cx) else {
                    return Some(Obstacle::at_admission(queue, bytes));
                };
                *reserving = None;
                self.batches.add_reserved(window, queue.id(), message, *confirm, reservation);
            } else if window.is_full() {
                return Some(Obstacle::Window);
            } else if !self.batches.try_add(window, queue.id(), message, *confirm) {
                *reserving = Some(queue.reserve(bytes).boxed());
                continue;
            }
            queues.pop_front();
        }
        self.unsent = None;
        None
    }

    /// How many copies of the last message have yet to go.
    pub(super) fn unsent_copies(&self) -> usize {
        self.unsent.as_ref().map_or(0, |unsent| unsent.queues.len())
    }

    /// The memory that the copies that have yet to go take. They share one body.
    pub(super) fn unsent_copies_bytes(&self) -> usize {
        let Some(unsent) = &self.unsent else { return 0 };
        unsent.message.bytes.len() + unsent.queues.len() * size_of::<QueueHandle>()
    }

    /// Adds a settlement to its queue's batch. It passes copies that have yet to go.
    pub(super) fn settle(&mut self, window: &mut Window, queue: &QueueHandle, delivery: DeliveryId, how: Settlement) {
        self.batches.settle(window, queue, delivery, how);
    }

    /// Submits all batches to their queues. Whatever this node asks of those queues afterwards comes after them.
    pub(super) fn submit(&mut self, window: &mut Window) {
        self.batches.submit(window);
    }

    /// Submits all batches, and gives up the copies that have yet to go. The future resolves once the queues have
    /// committed everything. It fails if a queue had taken back a delivery before the channel accepted or rejected it.
    pub(super) fn flush(&mut self, window: &mut Window) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.unsent = None;
        self.batches.flush(window)
    }

    /// Drops the handles of deleted queues, or a channel that replies to short-lived queues would grow for ever.
    pub(super) fn forget_deleted_queues(&mut self, catalog: &Catalog) {
        self.batches.forget_deleted_queues(catalog);
    }
}
