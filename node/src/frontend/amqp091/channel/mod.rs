//! A channel: carries out a client's commands in order, and sends it confirms and deliveries.
//!
//! Publishes and settlements flow through in batches. Any other method has the channel to itself: all before it has
//! been handed to the queues, and all after it waits until it is answered. The only overtaking is by settlements, which
//! pass publishes that are held, since they may be what makes room.

mod confirms;
mod consumers;
mod deliveries;
mod methods;
mod pauses;
mod relay;
mod report;
mod topology;
mod tx;
mod unacked;

use std::collections::VecDeque;
use std::mem;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use tracing::debug;
use warren_machine::catalog::Catalog;
use warren_machine::queue::Settlement;
use warren_proto::amqp091::protocol::AMQPClass;
use warren_proto::amqp091::protocol::basic;
use warren_proto::amqp091::protocol::channel::{self, AMQPMethod};
use warren_proto::amqp091::{Content, Frame, FrameKind, MethodId};
use warren_replication::{Event, QuorumTimeout};

use self::confirms::Confirms;
use self::consumers::Consumers;
use self::deliveries::{Held, Postponed};
use self::methods::Done;
use self::relay::Hold;
pub(super) use self::topology::table;
use self::tx::Tx;
use self::unacked::Unacked;
use super::assembler::{Assembler, Command, PartialSize, Publish};
use super::context::ChannelContext;
use super::error::{AmqpError, Failure, Scope};
use super::output_limit::Waiting;
use crate::broker::{Client, Envelope, LimitedResource, QueueBatcher};
use crate::observe::{Activity, ChannelStatus};

/// The part of a method that waits for the cluster.
type Task = BoxFuture<'static, Result<Done, AmqpError>>;

/// One channel number, through any number of openings and closings.
pub(super) struct Channel {
    number: u16,
    state: State,
    /// Whether it is on its connection's list of channels to advance.
    active: bool,
    assembler: Assembler,
    /// Received, and not yet begun.
    backlog: VecDeque<Command>,
    /// Publishes whose turn has come, but which cannot go yet. They are older than all of the backlog.
    held: VecDeque<Publish>,
    hold: Option<Hold>,
    /// The memory of `backlog` and `held`.
    backlog_bytes: usize,
    task: Option<(MethodId, Task)>,
    /// Of the method that the task belongs to.
    patience: QuorumTimeout,
    batcher: QueueBatcher,
    /// What it has done since it last reported.
    activity: Activity,
    session: Session,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Open,
    /// The server has closed it, and ignores everything until the client agrees.
    Failed,
}

/// All that starts afresh when a channel is opened.
#[derive(Default)]
struct Session {
    mode: Mode,
    consumers: Consumers,
    unacked: Unacked<Held>,
    postponed: Option<Postponed>,
    /// What an empty queue name stands for.
    last_declared_queue: Option<String>,
    reported: ChannelStatus,
    /// Why it must close, ahead of all that is waiting: one of its consumers may no longer read.
    revoked: Option<AmqpError>,
}

/// How a client learns that its publishes are safe. Once it has chosen, it cannot choose again.
#[derive(Default)]
enum Mode {
    #[default]
    Plain,
    Confirm(Confirms),
    Tx(Box<Tx>),
}

impl Channel {
    pub(super) fn new(number: u16) -> Self {
        Self {
            number,
            state: State::Closed,
            active: false,
            assembler: Assembler::default(),
            backlog: VecDeque::new(),
            held: VecDeque::new(),
            hold: None,
            backlog_bytes: 0,
            task: None,
            patience: QuorumTimeout::default(),
            batcher: QueueBatcher::new(number),
            activity: Activity::default(),
            session: Session::default(),
        }
    }

    pub(super) fn backlog_bytes(&self) -> usize {
        self.backlog_bytes + self.batcher.remainder_bytes()
    }

    pub(super) fn partial(&self) -> PartialSize {
        self.assembler.partial()
    }

    pub(super) fn waiting(&self) -> Waiting {
        let wanted_bytes = self.session.postponed.as_ref().map_or(0, |get| get.bytes);
        self.session.consumers.waiting().plus(Waiting { parked_bytes: 0, wanted_bytes })
    }

    /// Gives its parked deliveries back to their queues. Returns whether there were any.
    pub(super) fn shed_deliveries(&mut self) -> bool {
        self.session.consumers.shed()
    }

    /// Whether it is neither open nor about to be.
    pub(super) fn is_closed(&self) -> bool {
        self.state == State::Closed && self.backlog.is_empty() && !self.assembler.is_mid_message()
    }

    /// Whether nothing would be lost by dropping it.
    pub(super) fn is_spent(&self) -> bool {
        self.is_closed() && self.batcher.is_idle()
    }

    /// Puts it on its connection's list, unless it is there.
    pub(super) fn activate(&mut self, list: &mut VecDeque<u16>) {
        if !mem::replace(&mut self.active, true) {
            list.push_back(self.number);
        }
    }

    /// Whether it needs advancing even without a new frame or event. If not, it must be taken off the list.
    pub(super) fn stay_active(&mut self) -> bool {
        let waiting = self.task.is_some() || !self.backlog.is_empty() || self.holds_publishes();
        let Session { consumers, postponed, .. } = &self.session;
        self.active = waiting || postponed.is_some() || consumers.have_parked_deliveries() || consumers.are_paused();
        self.active
    }

    pub(super) fn receive(&mut self, client: &Client, frame: Frame<'_>) -> Result<(), Failure> {
        if self.state == State::Failed && frame.kind == FrameKind::Method {
            // A client that is told of an error may break off the message that it was sending.
            self.assembler.reset();
        }
        if let Some(command) = self.assembler.push(frame, client.user(), client.broker().limits())? {
            self.enqueue(command);
        }
        Ok(())
    }

    /// Has it close, without a word, once it has carried out what it has received.
    pub(super) fn end(&mut self) {
        self.assembler.reset();
        self.enqueue(Command::End);
    }

    /// Has it close if one of its consumers may no longer read.
    pub(super) fn review(&mut self, active: &mut VecDeque<u16>) {
        if let Err(error) = self.session.consumers.review() {
            self.session.revoked = Some(error.into());
            self.activate(active);
        }
    }

    pub(super) fn notify(&mut self, context: &mut ChannelContext, event: Event) {
        match event {
            Event::Confirmed { ticket, refused, queue_gone } => {
                if let Some(waited) = self.batcher.time_since(ticket) {
                    context.client.broker().observer().confirm_latency().observe(waited.as_secs_f64());
                }
                let fates = self.batcher.confirmed(&mut context.window, ticket, refused, queue_gone);
                if let Mode::Confirm(confirms) = &mut self.session.mode {
                    fates.for_each(|(number, fate)| confirms.answered(number, fate));
                }
            }
            Event::Deliveries { consumer, deliveries } => self.session.consumers.park(consumer, deliveries),
            Event::Ended { consumer, ending } => self.session.consumers.note_ended(consumer, ending),
        }
    }

    pub(super) fn tick(&mut self, context: &ChannelContext, elapsed: Duration, catalog: Option<&Catalog>) {
        if let Some(catalog) = catalog {
            self.batcher.forget_deleted_queues(catalog);
        }
        match &mut self.hold {
            Some(hold) if !self.backlog.is_empty() => hold.keep_method_waiting(context, elapsed),
            Some(_) => {}
            None => {
                self.backlog.shrink_to_fit();
                self.held.shrink_to_fit();
            }
        }
    }

    /// Does all that can be done now. An error is one that ends the connection.
    pub(super) fn advance(&mut self, context: &mut ChannelContext, cx: &mut Context<'_>) -> Result<(), Failure> {
        loop {
            let stepped = match self.step(context, cx) {
                Ok(true) => continue,
                Ok(false) => self.deliver(context).map_err(Failure::from),
                Err(failure) => Err(failure),
            };
            self.session.consumers.resume(context, cx);
            self.batcher.submit(&context.window);
            self.send_confirms(context);
            self.report(context);
            let Err(failure) = stepped else { return Ok(()) };
            self.abort(context);
            if failure.scope() == Scope::Connection {
                (self.state, self.backlog, self.backlog_bytes) = (State::Closed, VecDeque::new(), 0);
                return Err(failure);
            }
            debug!(channel = self.number, reason = ?failure.text(), "closing a channel");
            failure.write(&mut context.out, self.number);
            self.state = State::Failed;
        }
    }

    /// Returns whether there may be another step to take.
    fn step(&mut self, context: &mut ChannelContext, cx: &mut Context<'_>) -> Result<bool, Failure> {
        if let Some(error) = self.session.revoked.take() {
            return Err(error.into());
        }
        if let Some((id, task)) = &mut self.task {
            let (id, Poll::Ready(done)) = (*id, self.patience.charge(|| task.poll_unpin(cx))) else { return Ok(false) };
            self.task = None;
            self.send_confirms(context);
            let next = done.and_then(|done| self.finish(context, done)).map_err(|error| error.at(id))?;
            self.task = next.map(|task| (id, task));
            if self.session.postponed.is_some() {
                // The connection must first ask for room.
                cx.waker().wake_by_ref();
                return Ok(false);
            }
            return Ok(true);
        }
        if self.session.postponed.is_some() {
            self.task = self.retry_get(context).map(|task| (MethodId(basic::CLASS_ID, basic::Get::METHOD_ID), task));
            return Ok(self.task.is_some());
        }
        if let Some((consumer, ending)) = self.session.consumers.next_ended() {
            self.report_ended(context, consumer, ending)?;
            return Ok(true);
        }
        if self.state == State::Open {
            self.relay(context, cx)?;
        }
        if let Some(hold) = &self.hold {
            return hold.check(context).map(|()| false);
        }
        if !context.takes_replies() {
            return Ok(false);
        }
        let Some(command) = self.dequeue() else { return Ok(false) };
        self.batcher.submit(&context.window);
        self.send_confirms(context);
        self.patience = QuorumTimeout::default();
        self.task = self.begin(context, command)?;
        Ok(true)
    }

    fn begin(&mut self, context: &mut ChannelContext, command: Command) -> Result<Option<(MethodId, Task)>, Failure> {
        match (self.state, command) {
            (State::Open, Command::Method(id, method, _)) => {
                let task = self.begin_method(context, *method).map_err(|error| error.at(id))?;
                return Ok(task.map(|task| (id, task)));
            }
            (State::Open, Command::Refuse(failure)) => return Err(*failure),
            (State::Open, Command::End) => return Ok(Some((MethodId::NONE, self.close(context, Done::Ended)))),
            (State::Open, Command::Publish(_) | Command::Settle(..)) => unreachable!("the relay takes these"),

            (State::Closed | State::Failed, Command::End) => self.state = State::Closed,

            (State::Closed, Command::Method(id, method, _))
                if let AMQPClass::Channel(AMQPMethod::Open(_)) = *method =>
            {
                return Ok(self.open(context).map(|task| (id, task)));
            }
            (State::Closed, Command::Method(id, ..) | Command::Settle(id, _)) => {
                return Err(AmqpError::ChannelNotOpen.at(id));
            }
            (State::Closed, _) => return Err(AmqpError::ChannelNotOpen.at(MethodId::PUBLISH)),

            (State::Failed, Command::Method(_, method, _)) => match *method {
                AMQPClass::Channel(AMQPMethod::CloseOk(_)) => self.state = State::Closed,
                // The two closes have crossed, and each side answers the other's.
                AMQPClass::Channel(AMQPMethod::Close(_)) => {
                    self.send(context, AMQPMethod::CloseOk(channel::CloseOk {}));
                }
                _ => {}
            },
            (State::Failed, _) => {}
        }
        Ok(None)
    }

    /// There is a task if the other nodes must be asked how many channels the user has.
    fn open(&mut self, context: &mut ChannelContext) -> Option<Task> {
        self.state = State::Open;
        let ((), within_limits) = context
            .client
            .acquire_within_limits(LimitedResource::Channel, || context.registration.open_channel(self.number));
        let opened = AMQPMethod::OpenOk(channel::OpenOk {});
        let Some(within_limits) = within_limits else {
            self.send(context, opened);
            return None;
        };
        Some(within_limits.map_ok(|()| Done::Reply(AMQPClass::Channel(opened))).err_into().boxed())
    }

    /// Gives back all that the channel holds, at once. The task yields `done` when that, and all else that the channel
    /// has done, is committed.
    fn close(&mut self, context: &mut ChannelContext, done: Done) -> Task {
        self.batcher.submit(&context.window);
        self.roll_back(context);
        let (consumers, mut unacked) = (mem::take(&mut self.session.consumers), mem::take(&mut self.session.unacked));
        // A consumer that closes gives back its own. It goes first, so as not to be handed the rest.
        let strays: Vec<_> = unacked.take_all().filter(|held| !consumers.answers_for(held)).collect();
        let closed = try_join_all(consumers.close_all(context));
        for held in strays {
            self.batcher.settle(&context.window, &held.queue, held.delivery, Settlement::Fail);
        }
        try_join(closed, self.batcher.flush(&context.window)).map_ok(|_| done).err_into().boxed()
    }

    /// Closes without waiting for the queues.
    fn abort(&mut self, context: &mut ChannelContext) {
        self.backlog_bytes -= self.held.drain(..).map(|publish| publish.memory_bytes()).sum::<usize>();
        (self.hold, self.task) = (None, None);
        drop(self.close(context, Done::Ended));
        self.forget_session(context);
    }

    fn forget_session(&mut self, context: &ChannelContext) {
        self.report(context);
        context.registration.close_channel(self.number);
        self.batcher.forget_receipts();
        (self.state, self.session) = (State::Closed, Session::default());
    }

    fn enqueue(&mut self, command: Command) {
        self.backlog_bytes += command.memory_bytes();
        self.backlog.push_back(command);
    }

    fn dequeue(&mut self) -> Option<Command> {
        self.backlog.pop_front().inspect(|command| self.backlog_bytes -= command.memory_bytes())
    }

    fn send(&self, context: &mut ChannelContext, method: AMQPMethod) {
        context.out.method(self.number, &AMQPClass::Channel(method));
    }
}

/// A stored message as it goes to a client.
fn content(stored: &[u8]) -> Result<Content<'_>, AmqpError> {
    let Envelope { exchange, routing_key, properties, body, .. } = Envelope::open(stored)?;
    Ok(Content { exchange, routing_key, properties, body })
}

/// A count as the protocol can carry it.
fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
