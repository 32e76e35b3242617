//! The fast path of a channel: publishes and settlements, a batch at a time, under one lock on the catalog.

use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use warren_machine::catalog::Catalog;
use warren_replication::QUORUM_TIMEOUT;

use super::backpressure::{Obstacle, RouteResult};
use super::channel::{Channel, Operation};
use super::shared::Shared;
use super::window::SubmittedBatch;
use super::{ChannelEvent, ConfirmBatch, PublishId, PublishOutcome};
use crate::broker::routing::Router;
use crate::broker::{Envelope, Error, Message};
use crate::observe::Measure;

/// What a publisher asks for, besides that its message be stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct PublishOptions {
    /// The id to confirm the publish by, if it is to be confirmed. In a transaction it never is.
    pub confirm: Option<PublishId>,
    /// Whether the message is returned if it ends up in no queue.
    pub mandatory: bool,
    /// Whether the message asks for replies at [`DIRECT_REPLY_TO`](crate::broker::DIRECT_REPLY_TO), and must be given
    /// the address of the channel's reply consumer.
    pub wants_direct_reply: bool,
}

pub(super) struct Publish {
    pub(super) message: Message,
    pub(super) options: PublishOptions,
}

/// Why a channel's publishes are held.
pub(super) struct Hold {
    obstacle: Obstacle,
    /// How long a request has waited behind the publishes, with none of them moving. Publishes may wait for ever, but a
    /// request must be answered.
    request_waited: Duration,
    /// Wakes the connection's task when it is worth trying again.
    lifted: BoxFuture<'static, ()>,
}

/// What all publishes of a batch are routed by.
#[derive(Clone, Copy)]
struct RoutingContext<'a> {
    catalog: &'a Catalog,
    is_traced: bool,
}

impl Publish {
    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Operation>() + self.message.bytes.len()
    }
}

impl Hold {
    /// Counts the time for which a request has waited, unless an alarm or a slow link is the reason.
    pub(super) fn note_request_waiting(&mut self, shared: &Shared, elapsed: Duration) {
        let waits_for_alarm = self.obstacle.alarm().is_some() && shared.waits_out_alarms();
        if !waits_for_alarm && !self.obstacle.is_due_to_slow_link(&shared.client) {
            self.request_waited += elapsed;
        }
    }
}

impl Channel {
    pub(super) fn holds_publishes(&self) -> bool {
        !self.held.is_empty() || self.batcher.unsent_copies() > 0
    }

    /// Carries out the publishes and settlements up to the next request. Afterwards there is a [`Hold`] if, and only
    /// if, publishes or copies of one are held.
    pub(super) fn publish_and_settle(&mut self, shared: &mut Shared, cx: &mut Context<'_>) -> Result<(), Error> {
        if !self.holds_publishes() && !self.operations.front().is_some_and(is_batched) {
            return Ok(());
        }
        let client = shared.client.clone();
        let obstacle = match client.catalog_for_publishing() {
            Ok(catalog) => {
                let routing = RoutingContext { catalog: &catalog, is_traced: client.is_traced(&catalog) };
                self.run_batch(shared, Ok(routing), cx)?
            }
            Err(obstacle) => self.run_batch(shared, Err(&obstacle), cx)?,
        };
        let request_waited = self.hold.take().map_or(Duration::ZERO, |hold| hold.request_waited);
        let Some(obstacle) = obstacle else { return Ok(()) };
        shared.blocked.note_held(&obstacle);
        if request_waited > QUORUM_TIMEOUT {
            return Err(obstacle.to_error(&client));
        }
        let lifted = obstacle.clone().lifted(client).boxed();
        let hold = self.hold.insert(Hold { obstacle, request_waited, lifted });
        if hold.lifted.poll_unpin(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    /// `routing` is an error if no new publish can go at all. Returns what the channel's next publish has to wait for.
    fn run_batch(
        &mut self,
        shared: &mut Shared,
        routing: Result<RoutingContext<'_>, &Obstacle>,
        cx: &mut Context<'_>,
    ) -> Result<Option<Obstacle>, Error> {
        let unsent_before = self.batcher.unsent_copies();
        let mut obstacle = self.batcher.send_remaining_copies(&mut shared.window, cx);
        if self.batcher.unsent_copies() < unsent_before {
            // Progress restarts the time-out of a request that waits.
            self.hold = None;
        }
        while obstacle.is_none()
            && let Some(publish) = self.held.pop_front()
        {
            self.queued_bytes -= publish.memory_bytes();
            obstacle = self.publish_or_hold(shared, routing, publish, cx)?;
        }
        while let Some(operation) = self.pop_if(is_batched) {
            match operation {
                Operation::Publish(publish) if obstacle.is_some() => {
                    self.queued_bytes += publish.memory_bytes();
                    self.held.push_back(publish);
                }
                Operation::Publish(publish) => obstacle = self.publish_or_hold(shared, routing, publish, cx)?,
                Operation::Settle(delivery, how) => self.settle_now(shared, delivery, how),
                Operation::Request(_) => unreachable!("a request ends a batch"),
            }
        }
        Ok(obstacle)
    }

    /// Takes the channel's oldest publish. If that cannot go, it becomes the first of those held. Returns what the next
    /// publish has to wait for.
    fn publish_or_hold(
        &mut self,
        shared: &mut Shared,
        routing: Result<RoutingContext<'_>, &Obstacle>,
        publish: Publish,
        cx: &mut Context<'_>,
    ) -> Result<Option<Obstacle>, Error> {
        let obstacle = match routing {
            Ok(_) if shared.client.end_matching_turn() => Some(Obstacle::PermissionChecks),
            Ok(routing) => self.route(shared, routing, &publish)?,
            Err(obstacle) => Some(obstacle.clone()),
        };
        if obstacle.is_some() {
            self.queued_bytes += publish.memory_bytes();
            self.held.push_front(publish);
            return Ok(obstacle);
        }
        self.hold = None;
        Ok(self.batcher.send_remaining_copies(&mut shared.window, cx))
    }

    /// Gives one message to the batcher or to the transaction. Returns an obstacle if the message has gone nowhere.
    fn route(
        &mut self,
        shared: &mut Shared,
        routing: RoutingContext<'_>,
        publish: &Publish,
    ) -> Result<Option<Obstacle>, Error> {
        let PublishOptions { confirm, mandatory, wants_direct_reply } = publish.options;
        let with_reply_address;
        let message = if wants_direct_reply {
            with_reply_address = self.consumers.add_reply_address(shared, &publish.message)?;
            &with_reply_address
        } else {
            &publish.message
        };

        let router = Router { client: &shared.client, catalog: routing.catalog };
        let offer = match &mut self.transaction {
            Some(transaction) => transaction.publish(router, message, mandatory)?,
            None => self.batcher.publish(router, &mut shared.window, message, confirm)?,
        };
        let (copies, is_unroutable) = match offer {
            RouteResult::Routed { copies } => (copies, false),
            RouteResult::Unroutable => (0, true),
            RouteResult::Held(obstacle) => return Ok(Some(obstacle)),
        };

        self.activity.published(Envelope::open(&message.bytes)?.exchange, copies);
        if is_unroutable && !mandatory {
            self.activity.tally[Measure::Dropped] += 1;
        }
        if routing.is_traced {
            shared.client.trace_publish(routing.catalog, shared.via(self.id), message);
        }
        if self.transaction.is_some() {
            // A transaction returns its messages at the commit.
            return Ok(None);
        }
        if is_unroutable && mandatory {
            // Some clients pair each return with the confirm that follows it.
            self.emit_confirms(shared);
            self.emit_return(shared, message.bytes.clone());
        }
        match confirm {
            Some(id) if is_unroutable => self.confirms.decide(id, PublishOutcome::Unroutable),
            Some(id) if copies == 0 => self.confirms.decide(id, PublishOutcome::Routed),
            Some(id) => self.confirms.await_copies(id, copies, mandatory.then(|| message.bytes.clone())),
            None => {}
        }
        Ok(None)
    }

    /// Takes a queue's answer to a batch. `refused` has the places in the batch of the messages that it had no room
    /// for.
    pub(super) fn note_confirmed(
        &mut self,
        batch_id: u64,
        batch: &SubmittedBatch,
        refused: &[usize],
        queue_gone: bool,
    ) {
        if batch_id < self.first_batch_id {
            return;
        }
        let unless_refused = if queue_gone { PublishOutcome::Unroutable } else { PublishOutcome::Routed };
        for &(place, id) in &batch.confirms {
            let outcome = if refused.binary_search(&place).is_ok() { PublishOutcome::Refused } else { unless_refused };
            self.confirms.note_copy(id, outcome);
        }
    }

    /// Yields the confirms of all publishes that have been decided. A return comes just before its own confirm.
    pub(super) fn emit_confirms(&mut self, shared: &mut Shared) {
        let Some(mut batch) = self.confirms.take_decided() else { return };
        self.count_confirms(shared, &batch);
        for (returned, message) in self.confirms.take_returns() {
            let earlier = batch.outcomes.partition_point(|&(id, _)| id < returned);
            if earlier > 0 {
                let outcomes = batch.outcomes.drain(..earlier).collect();
                shared.emit(self.id, ChannelEvent::Confirmed(ConfirmBatch { outcomes, ..batch }));
            }
            self.emit_return(shared, message);
        }
        shared.emit(self.id, ChannelEvent::Confirmed(batch));
    }

    pub(super) fn emit_return(&mut self, shared: &mut Shared, message: Bytes) {
        self.activity.tally[Measure::Returned] += 1;
        shared.emit(self.id, ChannelEvent::Returned(message));
    }
}

fn is_batched(operation: &Operation) -> bool {
    matches!(operation, Operation::Publish(_) | Operation::Settle(..))
}
