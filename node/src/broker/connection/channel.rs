//! One channel: its operations in order, then its deliveries.
//!
//! In each pass a channel first carries out all the operations that it can, then yields deliveries for as long as there
//! is room, and at last submits what it has gathered for its queues. It does so in small steps, because the front end
//! encodes the events of one step before the next one looks at the size of the output.

use std::collections::VecDeque;
use std::mem;
use std::task::Context;
use std::time::Duration;

use warren_machine::catalog::Catalog;
use warren_machine::queue::Settlement;
use warren_replication::QuorumTimeout;

use super::batcher::QueueBatcher;
use super::confirms::Confirms;
use super::consumers::Consumers;
use super::deliveries::PostponedGet;
use super::output_limit::WaitingOutput;
use super::publish::{Hold, Publish};
use super::requests::{Request, RunningRequest};
use super::shared::Shared;
use super::transaction::Transaction;
use super::{ChannelEvent, ChannelId, DeliveryRef, FailedIn};
use crate::broker::Error;
use crate::observe::{Activity, ChannelStatus};

/// Something for a channel to do in its turn.
pub(super) enum Operation {
    Publish(Publish),
    Settle(DeliveryRef, Settlement),
    Request(Box<Request>),
}

/// What a channel can do after a step.
pub(super) enum NextStep {
    Again,
    /// Nothing more in this pass, unless it is given another operation.
    Wait,
    Closed,
}

/// Where a channel is in its run.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Operations,
    Deliveries { is_traced: bool },
    Failed,
    Closed,
}

pub(super) struct Channel {
    pub(super) id: ChannelId,
    pub(super) stage: Stage,
    /// The operations that have not begun.
    pub(super) operations: VecDeque<Operation>,
    /// Publishes whose turn has come, but which cannot go yet. They are older than all of `operations`.
    pub(super) held: VecDeque<Publish>,
    /// Why publishes, or the last copies of one, are held.
    pub(super) hold: Option<Hold>,
    /// The memory of `operations` and `held`.
    pub(super) queued_bytes: usize,
    pub(super) running: Option<RunningRequest>,
    /// What the current request has left of its time.
    pub(super) quorum_timeout: QuorumTimeout,
    pub(super) postponed_get: Option<PostponedGet>,

    pub(super) batcher: QueueBatcher,
    pub(super) confirms: Confirms,
    /// Batches with lower ids belong to an earlier channel with the same id.
    pub(super) first_batch_id: u64,
    pub(super) consumers: Consumers,
    /// How many [`DeliveryRef`]s the front end holds.
    pub(super) unsettled_count: usize,
    pub(super) transaction: Option<Box<Transaction>>,
    /// The deliveries that the transaction settles. They are the channel's to give back until the commit has succeeded.
    pub(super) uncommitted_settlements: Vec<DeliveryRef>,
    /// Why the channel must fail, ahead of all operations: one of its consumers may no longer read.
    pub(super) revoked: Option<Box<Error>>,

    pub(super) is_in_confirm_mode: bool,
    /// What the channel has done since its last report.
    pub(super) activity: Activity,
    pub(super) reported_status: ChannelStatus,
}

/// An error, and what the channel was doing.
type Failure = (FailedIn, Box<Error>);

impl Operation {
    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Publish(publish) => publish.memory_bytes(),
            Self::Settle(..) | Self::Request(_) => size_of::<Self>(),
        }
    }
}

impl Channel {
    /// A new channel, whose first request checks the user's limit on channels.
    pub(super) fn open(id: ChannelId, shared: &Shared) -> Self {
        Self {
            id,
            stage: Stage::Operations,
            operations: VecDeque::new(),
            held: VecDeque::new(),
            hold: None,
            queued_bytes: 0,
            running: Some(Self::register(id, shared)),
            quorum_timeout: QuorumTimeout::default(),
            postponed_get: None,
            batcher: QueueBatcher::new(id),
            confirms: Confirms::default(),
            first_batch_id: shared.window.next_batch_id(),
            consumers: Consumers::default(),
            unsettled_count: 0,
            transaction: None,
            uncommitted_settlements: Vec::new(),
            revoked: None,
            is_in_confirm_mode: false,
            activity: Activity::default(),
            reported_status: ChannelStatus::default(),
        }
    }

    pub(super) fn push(&mut self, operation: Operation) {
        self.queued_bytes += operation.memory_bytes();
        self.operations.push_back(operation);
    }

    /// Takes the oldest operation, if it is of the kind that `is_wanted`.
    pub(super) fn pop_if(&mut self, is_wanted: impl FnOnce(&Operation) -> bool) -> Option<Operation> {
        let operation = self.operations.pop_front_if(|operation| is_wanted(operation))?;
        self.queued_bytes -= operation.memory_bytes();
        Some(operation)
    }

    /// The memory of what the channel has been given and has not submitted.
    pub(super) fn memory_bytes(&self) -> usize {
        self.queued_bytes + self.batcher.unsent_copies_bytes()
    }

    pub(super) fn waiting_output(&self) -> WaitingOutput {
        let wanted_bytes = self.postponed_get.as_ref().map_or(0, |get| get.message_bytes);
        self.consumers.waiting_output().plus(WaitingOutput { parked_bytes: 0, wanted_bytes })
    }

    /// Whether a new operation would have to wait for earlier ones.
    pub(super) fn has_unfinished_operations(&self) -> bool {
        !self.operations.is_empty() || self.holds_publishes() || self.running.is_some() || self.postponed_get.is_some()
    }

    /// Whether the channel needs no run until it gets an operation, a confirm or a delivery.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_unfinished_operations() && !self.consumers.have_parked_deliveries() && !self.consumers.are_waiting()
    }

    /// Has the next step look at the operations again, which go before deliveries.
    pub(super) fn restart_run(&mut self) {
        if let Stage::Deliveries { .. } = self.stage {
            self.stage = Stage::Operations;
        }
    }

    /// Does the next piece of work, and leaves its events in `shared`.
    pub(super) fn step(&mut self, shared: &mut Shared, cx: &mut Context<'_>) -> NextStep {
        let stepped = match self.stage {
            Stage::Operations => self.step_operations(shared, cx),
            Stage::Deliveries { is_traced } => self.step_deliveries(shared, is_traced),
            Stage::Failed => return NextStep::Wait,
            Stage::Closed => return NextStep::Closed,
        };
        match stepped {
            // The front end may open another channel with this id as soon as it has the answer.
            Ok(_) if matches!(self.stage, Stage::Closed) => NextStep::Closed,
            Ok(NextStep::Wait) => {
                // A commit that is running may be about to make room.
                if self.running.is_none() {
                    self.consumers.give_back_if_full();
                }
                self.consumers.divide_shared_prefetch(cx);
                self.consumers.resume_paused(shared, cx);
                self.end_run(shared);
                self.consumers.begin_idle_check(cx);
                NextStep::Wait
            }
            Ok(step) => step,
            Err((failed_in, error)) => {
                self.end_run(shared);
                self.stage = Stage::Failed;
                shared.emit(self.id, ChannelEvent::Failed(failed_in, *error));
                NextStep::Wait
            }
        }
    }

    fn step_operations(&mut self, shared: &mut Shared, cx: &mut Context<'_>) -> Result<NextStep, Failure> {
        if !self.advance_operations(shared, cx)? {
            let is_traced = self.consumers.have_parked_deliveries() && shared.traces_deliveries();
            self.stage = Stage::Deliveries { is_traced };
        }
        Ok(NextStep::Again)
    }

    /// Returns whether another call could do more.
    fn advance_operations(&mut self, shared: &mut Shared, cx: &mut Context<'_>) -> Result<bool, Failure> {
        let in_request = |error| (FailedIn::Request, Box::new(error));
        if let Some(error) = self.revoked.take() {
            return Err((FailedIn::Consumer, error));
        }
        if self.running.is_some() {
            return self.poll_request(shared, cx).map_err(in_request);
        }
        if self.postponed_get.is_some() {
            return Ok(self.retry_get(shared));
        }
        if let Some((consumer, ending)) = self.consumers.take_ended(shared) {
            self.emit_confirms(shared);
            shared.emit(self.id, ChannelEvent::ConsumerEnded(consumer, ending));
            return Ok(true);
        }

        self.publish_and_settle(shared, cx).map_err(|error| (FailedIn::Publish, Box::new(error)))?;
        if self.hold.is_some() {
            return Ok(false);
        }
        if !shared.events.is_empty() {
            // Returned messages go into the output before its size decides about the next request.
            return Ok(true);
        }
        if !shared.has_room_for_answer(shared.unsent_bytes) {
            return Ok(false);
        }
        let Some(Operation::Request(request)) = self.pop_if(|next| matches!(next, Operation::Request(_))) else {
            return Ok(false);
        };
        self.begin_request(shared, *request).map_err(in_request)?;
        Ok(true)
    }

    fn step_deliveries(&mut self, shared: &mut Shared, is_traced: bool) -> Result<NextStep, Failure> {
        let has_delivered =
            self.deliver_next(shared, is_traced).map_err(|error| (FailedIn::Consumer, Box::new(error)))?;
        Ok(if has_delivered { NextStep::Again } else { NextStep::Wait })
    }

    fn end_run(&mut self, shared: &mut Shared) {
        self.batcher.submit(&mut shared.window);
        self.emit_confirms(shared);
        self.report(shared);
    }

    /// `catalog` is `None` while this node cannot know that its copy is current.
    pub(super) fn tick(&mut self, shared: &Shared, elapsed: Duration, catalog: Option<&Catalog>) {
        if let Some(catalog) = catalog {
            self.batcher.forget_deleted_queues(catalog);
        }
        match &mut self.hold {
            Some(hold) if !self.operations.is_empty() => hold.note_request_waiting(shared, elapsed),
            Some(_) => {}
            None => {
                self.operations.shrink_to_fit();
                self.held.shrink_to_fit();
            }
        }
    }

    /// Closes without waiting for the queues.
    pub(super) fn abort(mut self, shared: &mut Shared, mut unsettled: Vec<DeliveryRef>) {
        self.running = None;
        for operation in mem::take(&mut self.operations) {
            match operation {
                Operation::Publish(_) => {}
                Operation::Settle(delivery, _) => unsettled.push(delivery),
                Operation::Request(request) => {
                    if let Request::Close(deliveries) = *request {
                        unsettled.extend(deliveries);
                    }
                }
            }
        }
        // The queues are told by this call. Its future only waits for their answers.
        drop(self.release_all(shared, unsettled));
        self.unregister(shared);
    }
}
