//! A channel: makes the client's commands into operations of the broker, in order, and the broker's events into frames.
//!
//! Publishes and settlements go to the broker as they come. Any other method is **synchronous**: it waits at a
//! [barrier](crate::broker::Connection::barrier) for all that came before it, and all that comes after it waits in the
//! backlog until it has been answered.
//!
//! `methods` and `topology` begin the synchronous methods, and `replies` answers them. `confirms` makes `basic.ack`s of
//! the broker's confirms, `deliveries` sends messages and takes their settlements by the tags in `unacked`, and
//! `consumers` keeps the consumer tags.

mod confirms;
mod consumers;
mod deliveries;
mod methods;
mod replies;
mod topology;
mod unacked;

use std::collections::VecDeque;
use std::mem;

use tracing::info;
use warren_proto::amqp091::protocol::AMQPClass;
use warren_proto::amqp091::protocol::channel::{self, AMQPMethod};
use warren_proto::amqp091::{Frame, FrameKind, MethodId};

use self::consumers::ConsumerTags;
use self::replies::Reply;
use self::unacked::Unacked;
use super::assembler::{Assembler, Command, PartialSize, Publish};
use super::context::ChannelContext;
use super::error::{AmqpError, Failure, Scope};
use crate::broker::{
    Answer, ChannelEvent, ChannelId, Client, DeliveryRef, FailedIn, Prefetch, PublishId, PublishOptions,
};

/// One channel number, through any number of openings and closings.
pub(super) struct Channel {
    number: u16,
    state: State,
    /// Whether the channel is on its connection's active list.
    is_active: bool,
    assembler: Assembler,
    /// Commands that have been received, and have not begun.
    backlog: VecDeque<Command>,
    /// The memory of `backlog`.
    backlog_bytes: usize,
    /// How many of the next commands were sent behind the client's `channel.close`, before it could have had the
    /// answer.
    late_commands: usize,
    awaiting: Awaiting,
    open: OpenState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    /// The broker has a channel of this number.
    Open,
    /// The server has sent `channel.close`, and ignores everything until the client's `channel.close-ok`.
    Failed,
}

/// What the broker's next answer is for.
enum Awaiting {
    Nothing,
    /// The first command of the backlog begins then.
    Barrier,
    /// A method has begun, and gets this reply then.
    Request(MethodId, Reply),
}

/// All that starts afresh when a channel is opened.
#[derive(Default)]
struct OpenState {
    mode: Mode,
    consumers: ConsumerTags,
    prefetch: Prefetch,
    unacked: Unacked<DeliveryRef>,
    /// What an empty queue name stands for.
    last_declared_queue: Option<String>,
}

/// How a client learns that its publishes are safe. Once it has chosen, it cannot choose again.
#[derive(Default)]
enum Mode {
    #[default]
    Plain,
    /// Publishes are numbered from 1.
    Confirm { publish_count: u64 },
    /// A rollback gives the deliveries that the transaction settles their tags back.
    Tx { settled_tags: Vec<u64> },
}

impl Channel {
    pub(super) fn new(number: u16) -> Self {
        Self {
            number,
            state: State::Closed,
            is_active: false,
            assembler: Assembler::default(),
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            late_commands: 0,
            awaiting: Awaiting::Nothing,
            open: OpenState::default(),
        }
    }

    pub(super) fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    pub(super) fn partial_size(&self) -> PartialSize {
        self.assembler.partial_size()
    }

    /// Whether the channel is neither open nor about to be, so that nothing would be lost by dropping it.
    pub(super) fn is_closed(&self) -> bool {
        self.state == State::Closed && self.backlog.is_empty() && !self.assembler.is_mid_message()
    }

    /// Puts the channel on its connection's active list, unless it is there.
    pub(super) fn activate(&mut self, active: &mut Vec<u16>) {
        if !self.is_active {
            self.is_active = true;
            active.push(self.number);
        }
    }

    /// Whether the channel has unfinished commands. If not, the caller must take it off the active list.
    pub(super) fn stay_active(&mut self) -> bool {
        self.is_active = !self.backlog.is_empty() || !matches!(self.awaiting, Awaiting::Nothing);
        self.is_active
    }

    /// Gives back the memory of an empty backlog.
    pub(super) fn shrink_backlog(&mut self) {
        if self.backlog.is_empty() {
            self.backlog = VecDeque::new();
        }
    }

    /// Takes a frame. The command that it completes, if any, waits for [`Self::advance`].
    pub(super) fn receive(&mut self, client: &Client, frame: Frame<'_>) -> Result<(), Failure> {
        if self.state == State::Failed && frame.kind == FrameKind::Method {
            // A client that is told of an error may break off the message that it was sending.
            self.assembler.reset();
        }
        if let Some(command) = self.assembler.push(frame, client.user(), client.broker().limits())? {
            self.push_command(command);
        }
        Ok(())
    }

    /// Has the channel close, without a word, once it has carried out what it has received.
    pub(super) fn end(&mut self) {
        self.assembler.reset();
        self.push_command(Command::End);
    }

    /// Carries out the backlog, up to a command that has to wait. An error is one that ends the connection.
    pub(super) fn advance(&mut self, context: &mut ChannelContext) -> Result<(), Failure> {
        while matches!(self.awaiting, Awaiting::Nothing) && !self.backlog.is_empty() {
            if self.state == State::Open {
                self.advance_open(context);
            } else if !context.broker.has_room_for_answer(context.out.pending_bytes()) {
                break;
            } else if let Err(failure) = self.advance_closed(context) {
                self.fail(context, failure)?;
            }
        }
        Ok(())
    }

    /// Encodes one event of the broker, and goes on with the backlog. An error is one that ends the connection.
    pub(super) fn handle_event(&mut self, context: &mut ChannelContext, event: ChannelEvent) -> Result<(), Failure> {
        let handled = match event {
            ChannelEvent::Confirmed(batch) => {
                self.send_confirms(context, &batch);
                Ok(())
            }
            ChannelEvent::Returned(message) => self.send_return(context, &message).map_err(Failure::from),
            ChannelEvent::Delivered(consumer, delivery) => {
                self.send_delivery(context, consumer, delivery).map_err(Failure::from)
            }
            ChannelEvent::ConsumerEnded(consumer, ending) => {
                self.send_cancel(context, consumer, ending).map_err(Failure::from)
            }
            ChannelEvent::Answered(answer) => self.handle_answer(context, answer),
            ChannelEvent::Failed(failed_in, error) => Err(AmqpError::from(error).at(self.method_to_blame(failed_in))),
        };
        if let Err(failure) = handled {
            self.fail(context, failure)?;
        }
        self.advance(context)
    }

    /// Takes the first command of an open channel.
    fn advance_open(&mut self, context: &mut ChannelContext) {
        match self.pop_command() {
            Command::Publish(publish) => self.publish(context, publish),
            Command::Settle(id, settle) => {
                if let Err(error) = self.settle(context, settle) {
                    // The error waits its turn, or it would take earlier publishes with it.
                    self.await_barrier(context, Command::refuse(error.at(id)));
                }
            }
            synchronous => self.await_barrier(context, synchronous),
        }
    }

    fn publish(&mut self, context: &mut ChannelContext, publish: Publish) {
        let Publish { message, mandatory, wants_direct_reply } = publish;
        let mut confirm = None;
        if let Mode::Confirm { publish_count } = &mut self.open.mode {
            *publish_count += 1;
            confirm = Some(PublishId(*publish_count));
        }
        context.broker.publish(self.id(), message, PublishOptions { confirm, mandatory, wants_direct_reply });
    }

    /// Puts a command back at the front of the backlog, until the broker has carried out all that came before it.
    fn await_barrier(&mut self, context: &mut ChannelContext, command: Command) {
        self.backlog_bytes += command.memory_bytes();
        self.backlog.push_front(command);
        context.broker.barrier(self.id());
        self.awaiting = Awaiting::Barrier;
    }

    fn handle_answer(&mut self, context: &mut ChannelContext, answer: Answer) -> Result<(), Failure> {
        match mem::replace(&mut self.awaiting, Awaiting::Nothing) {
            Awaiting::Barrier => self.begin_synchronous(context),
            Awaiting::Request(id, reply) => self.send_reply(context, reply, answer).map_err(|error| error.at(id)),
            Awaiting::Nothing => unreachable!("the broker answers each request once"),
        }
    }

    /// Begins the command that has waited at the barrier.
    fn begin_synchronous(&mut self, context: &mut ChannelContext) -> Result<(), Failure> {
        match self.pop_command() {
            Command::Method(id, call) => {
                if let Some(reply) = self.begin_method(context, *call).map_err(|error| error.at(id))? {
                    self.awaiting = Awaiting::Request(id, reply);
                }
            }
            Command::Refuse(failure) => return Err(*failure),
            Command::End => {
                context.broker.close_channel(self.id(), self.open.unacked.take_all());
                self.awaiting = Awaiting::Request(MethodId::NONE, Reply::Closed { by_client: false });
            }
            Command::Publish(_) | Command::Settle(..) => unreachable!("these wait at no barrier"),
        }
        Ok(())
    }

    /// Takes the first command of a channel that is closed, or that the server is closing.
    fn advance_closed(&mut self, context: &mut ChannelContext) -> Result<(), Failure> {
        let is_late = self.late_commands > 0;
        self.late_commands = self.late_commands.saturating_sub(1);
        match (self.state, self.pop_command()) {
            (_, Command::End) => self.state = State::Closed,
            (State::Failed, Command::Method(_, call)) => match call.method {
                AMQPClass::Channel(AMQPMethod::CloseOk(_)) => self.state = State::Closed,
                // The two closes have crossed, and each side answers the other's.
                AMQPClass::Channel(AMQPMethod::Close(_)) => self.send_close_ok(context),
                _ => {}
            },
            (State::Failed, _) => {}
            (_, Command::Method(id, call)) if matches!(call.method, AMQPClass::Channel(AMQPMethod::Open(_))) => {
                self.state = State::Open;
                self.late_commands = 0;
                context.broker.open_channel(self.id());
                let open_ok = AMQPClass::Channel(AMQPMethod::OpenOk(channel::OpenOk {}));
                self.awaiting = Awaiting::Request(id, Reply::method(open_ok));
            }
            (_, Command::Method(_, call))
                if is_late && matches!(call.method, AMQPClass::Channel(AMQPMethod::Close(_))) =>
            {
                self.send_close_ok(context);
            }
            // One thread of a client may close a channel that another is using.
            _ if is_late => {}
            (_, Command::Method(id, ..) | Command::Settle(id, _)) => return Err(AmqpError::ChannelNotOpen.at(id)),
            (_, Command::Publish(_) | Command::Refuse(_)) => {
                return Err(AmqpError::ChannelNotOpen.at(MethodId::PUBLISH));
            }
        }
        Ok(())
    }

    fn method_to_blame(&self, failed_in: FailedIn) -> MethodId {
        match (failed_in, &self.awaiting) {
            (FailedIn::Publish, _) => MethodId::PUBLISH,
            (FailedIn::Request, &Awaiting::Request(id, _)) => id,
            (FailedIn::Request | FailedIn::Consumer, _) => MethodId::NONE,
        }
    }

    /// Closes the channel from the server's side. A failure that ends the connection is returned instead of sent.
    fn fail(&mut self, context: &mut ChannelContext, failure: Failure) -> Result<(), Failure> {
        context.broker.abort_channel(self.id(), self.open.unacked.take_all());
        self.reset();
        if failure.scope() == Scope::Connection {
            self.backlog = VecDeque::new();
            self.backlog_bytes = 0;
            return Err(failure);
        }
        let client = context.broker.client();
        let user = client.user().name();
        info!(user, vhost = client.vhost(), channel = self.number, reason = ?failure.text(), "closing a channel");
        failure.write(&mut context.out, self.number);
        self.state = State::Failed;
        Ok(())
    }

    /// Notes that the broker's channel is gone.
    fn reset(&mut self) {
        self.state = State::Closed;
        self.awaiting = Awaiting::Nothing;
        self.open = OpenState::default();
    }

    fn send_close_ok(&self, context: &mut ChannelContext) {
        context.out.method(self.number, &AMQPClass::Channel(AMQPMethod::CloseOk(channel::CloseOk {})));
    }

    fn id(&self) -> ChannelId {
        ChannelId(self.number)
    }

    fn push_command(&mut self, command: Command) {
        self.backlog_bytes += command.memory_bytes();
        self.backlog.push_back(command);
    }

    fn pop_command(&mut self) -> Command {
        let command = self.backlog.pop_front().expect("a command is taken only from a backlog that has one");
        self.backlog_bytes -= command.memory_bytes();
        command
    }
}

/// A count as the protocol can carry it.
fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
