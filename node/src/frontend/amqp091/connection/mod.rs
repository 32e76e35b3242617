//! An open connection: sorts frames and events into channels.

mod closing;
mod memory;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tracing::warn;
use warren_proto::amqp091::protocol::AMQPClass;
use warren_proto::amqp091::protocol::connection::{self, AMQPMethod};
use warren_proto::amqp091::{Frame, FrameKind, Method};
use warren_replication::{Event, Mailbox};

use self::closing::{CloseState, Work};
use super::assembler::PartialSize;
use super::blocked::BlockedState;
use super::channel::Channel;
use super::context::ChannelContext;
use super::error::{AmqpError, Failure};
use super::handshake::Tuning;
use super::heartbeat::{Due, HeartbeatTimer};
use crate::broker::{Client, QueueBatcher, Share};
use crate::observe::{ConnectionCommand, Counters, Measure, Registration};

const TICK_PERIOD_MAX: Duration = Duration::from_secs(5);
const CLOSING_TICK_PERIOD: Duration = Duration::from_millis(250);

/// How long a closing connection waits for a client that neither reads nor answers.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Connection {
    context: ChannelContext,
    channels: BTreeMap<u16, Channel>,
    /// The channels that have something to do, or to wait for. They take turns at being first.
    active: VecDeque<u16>,
    backlog_bytes: usize,
    partial: PartialSize,
    /// Of the node's budget, for the backlog, for partial messages as if they were whole, and for the window.
    intake: Share,
    pulse: HeartbeatTimer,
    work: Work,
    close_state: CloseState,
    /// How long `close_state` has been as it is.
    waited: Duration,
    /// The bytes that have come and gone since the last report.
    traffic: Counters,
    reported_blocked: bool,
}

impl Connection {
    /// Starts by sending `connection.open-ok`.
    pub(super) fn open(client: Client, tuning: Tuning, registration: Registration, mailbox: Mailbox) -> Self {
        let mut connection = Self {
            intake: client.broker().capacity().input.share(),
            context: ChannelContext::new(client, tuning, registration, mailbox),
            channels: BTreeMap::new(),
            active: VecDeque::new(),
            backlog_bytes: 0,
            partial: PartialSize::default(),
            pulse: HeartbeatTimer::new(tuning.heartbeat),
            work: Work::Serving,
            close_state: CloseState::Open,
            waited: Duration::ZERO,
            traffic: Counters::default(),
            reported_blocked: false,
        };
        connection.send(AMQPMethod::OpenOk(connection::OpenOk {}));
        connection
    }

    pub(super) fn wants_input(&self) -> bool {
        match self.close_state {
            CloseState::Open => !self.is_backed_up() && self.context.takes_replies(),
            // A crossing close stays unread until ours is out.
            CloseState::OwesClose(_) => false,
            CloseState::OwesCloseOk | CloseState::AwaitsCloseOk | CloseState::Over => true,
        }
    }

    /// The bytes to send. Whoever sends them takes them off the front.
    pub(super) fn output(&mut self) -> &mut BytesMut {
        self.context.out.buffer()
    }

    /// How long to wait before the next [`Self::tick`].
    pub(super) fn tick_period(&self) -> Duration {
        match self.close_state {
            CloseState::Open => self.pulse.period().map_or(TICK_PERIOD_MAX, |period| period.min(TICK_PERIOD_MAX)),
            // It only waits for its queues, and each tick looks at all of its channels.
            CloseState::Over if self.context.out.pending_bytes() == 0 => TICK_PERIOD_MAX,
            _ => CLOSING_TICK_PERIOD,
        }
    }

    /// Takes all whole frames off `input`.
    pub(super) fn receive(&mut self, input: &mut BytesMut) {
        let mut rest = &input[..];
        while !matches!(self.close_state, CloseState::OwesClose(_)) {
            let handled = match Frame::split_off(&mut rest, self.context.tuning.frame_max) {
                Ok(None) => break,
                Ok(Some(frame)) => self.handle(frame),
                Err(error) => {
                    rest = &[];
                    Err(error.into())
                }
            };
            if let (Err(failure), CloseState::Open) = (handled, &self.close_state) {
                self.fail(failure);
            }
        }
        let taken = input.len() - rest.len();
        self.traffic[Measure::BytesIn] += taken as u64;
        input.advance(taken);
    }

    pub(super) fn notify(&mut self, event: Event) {
        let number = match &event {
            Event::Confirmed { ticket, .. } => Some(QueueBatcher::number_of(*ticket)),
            Event::Deliveries { consumer, .. } | Event::Ended { consumer, .. } => {
                self.context.consumers.get(consumer).copied()
            }
        };
        if let Some(channel) = number.and_then(|number| self.channels.get_mut(&number)) {
            channel.notify(&mut self.context, event);
            channel.activate(&mut self.active);
        }
    }

    /// Does all that can be done now. `cx` is woken when there may be more.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        self.take_orders(cx);
        self.account_for_output(cx);
        let (unsent, was_stopped) = (self.context.out.pending_bytes(), self.context.outlet.is_stopped());
        let failure = self.advance_channels(cx);
        while let Some(news) = self.context.blockage.news(&self.context.client, cx) {
            if self.context.tuning.capabilities.blocked_notify {
                self.send(news);
            }
        }
        if self.context.muted {
            self.output().truncate(unsent);
        }
        if let Some(failure) = failure {
            self.fail(failure);
            cx.waker().wake_by_ref();
        }
        self.account_for_output(cx);
        self.account_for_input(cx);
        if was_stopped && !self.context.outlet.is_stopped() {
            cx.waker().wake_by_ref();
        }
        self.report();
        self.wind_down(cx);
    }

    /// Notes that `elapsed` has passed. A longer pause of this node does not count.
    pub(super) fn tick(&mut self, elapsed: Duration) {
        self.waited += elapsed;
        self.tick_channels(elapsed);
        if matches!(self.close_state, CloseState::Open) {
            self.give_way(elapsed);
        }
        if !matches!(self.close_state, CloseState::Open) || self.is_backed_up() {
            self.pulse.reset();
        }
        match (self.pulse.tick(elapsed), &self.close_state) {
            (_, CloseState::AwaitsCloseOk | CloseState::Over) if self.waited > FAREWELL_PATIENCE => self.hang_up(),
            (Due::Timeout, _) => {
                warn!(heartbeat = ?self.context.tuning.heartbeat, "dropping a client that missed its heartbeats");
                self.hang_up();
            }
            (Due::Heartbeat, _) if !self.context.muted && self.context.out.pending_bytes() == 0 => {
                self.context.out.heartbeat();
            }
            _ => {}
        }
        if let Err(error) = self.context.client.check_exclusive_queues()
            && matches!(self.close_state, CloseState::Open)
        {
            self.fail(AmqpError::from(error).into());
        }
    }

    /// Notes that the client has sent something.
    pub(super) fn heard(&mut self, bytes: usize) {
        self.intake.note_progress(bytes);
        self.pulse.reset();
    }

    /// Notes that the client has taken some output, which is its only sign of life while it is not listened to.
    pub(super) fn wrote(&mut self, bytes: usize) {
        self.traffic[Measure::BytesOut] += bytes as u64;
        self.context.outlet.note_sent(bytes);
        if !self.wants_input() {
            self.pulse.reset();
        }
        if self.context.muted {
            self.waited = Duration::ZERO;
        }
    }

    fn take_orders(&mut self, cx: &mut Context<'_>) {
        match (self.context.registration.poll_command(cx), &self.close_state) {
            (Poll::Ready(ConnectionCommand::Close(reason)), CloseState::Open) => {
                self.fail(AmqpError::Forced(reason).into());
            }
            (Poll::Ready(ConnectionCommand::Review), CloseState::Open) => self.review(),
            _ => {}
        }
    }

    /// Ends whatever the client has lost the right to.
    fn review(&mut self) {
        if let Err(error) = self.context.client.review() {
            return self.fail(AmqpError::from(error).into());
        }
        for channel in self.channels.values_mut() {
            channel.review(&mut self.active);
        }
    }

    fn report(&mut self) {
        let blocked = !matches!(self.context.blockage, BlockedState::Clear);
        if mem::replace(&mut self.reported_blocked, blocked) != blocked || self.traffic != Counters::default() {
            self.context.registration.report(&mem::take(&mut self.traffic), blocked);
        }
    }

    fn handle(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => Ok(()),
            (FrameKind::Method, 0) => self.handle_own_method(frame.payload),
            (kind @ FrameKind::Heartbeat, channel) | (kind, channel @ 0) => {
                Err(AmqpError::WrongChannel { kind: kind as u8, channel }.into())
            }
            _ if matches!(self.close_state, CloseState::Open) => self.pass_to_channel(frame),
            _ => Ok(()),
        }
    }

    fn handle_own_method(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let (id, method) = Method::parse(payload)?;
        let unexpected = Err(AmqpError::UnexpectedMethod("running").at(id));
        let Method::Other(AMQPClass::Connection(method)) = method else { return unexpected };
        match (method, &self.close_state) {
            (AMQPMethod::Close(_), CloseState::Open) => self.end(CloseState::OwesCloseOk),
            (AMQPMethod::Close(_), CloseState::AwaitsCloseOk) => {
                self.send(AMQPMethod::CloseOk(connection::CloseOk {}));
                self.end(CloseState::Over);
            }
            (AMQPMethod::CloseOk(_), CloseState::AwaitsCloseOk) => self.end(CloseState::Over),
            // A password does not expire, so there is nothing to renew.
            (AMQPMethod::UpdateSecret(_), CloseState::Open) => {
                self.send(AMQPMethod::UpdateSecretOk(connection::UpdateSecretOk {}));
            }
            _ => return unexpected,
        }
        Ok(())
    }

    fn pass_to_channel(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        let channel_max = self.context.tuning.channel_max;
        if self.channels.len() >= channel_max.into()
            && !self.channels.contains_key(&frame.channel)
            && self.channels.values().filter(|channel| !channel.is_closed()).count() >= channel_max.into()
        {
            return Err(AmqpError::TooManyChannels(channel_max).into());
        }
        let channel = self.channels.entry(frame.channel).or_insert_with(|| Channel::new(frame.channel));
        let before = channel.partial();
        let received = channel.receive(&self.context.client, frame);
        self.partial.replace(before, channel.partial());
        channel.activate(&mut self.active);

        let max = self.partial_bytes_max();
        if self.partial.bytes > max { Err(AmqpError::TooMuchPartialContent(max).into()) } else { received }
    }

    /// Returns the first failure that is more than a channel can deal with.
    fn advance_channels(&mut self, cx: &mut Context<'_>) -> Option<Failure> {
        let mut failure = None;
        self.backlog_bytes = 0;
        self.active.retain(|number| {
            let channel = self.channels.get_mut(number).expect("an active channel is kept");
            let advanced = channel.advance(&mut self.context, cx);
            failure = failure.take().or(advanced.err());
            self.backlog_bytes += channel.backlog_bytes();
            let active = channel.stay_active();
            if !active && channel.is_spent() {
                self.channels.remove(number);
            }
            active
        });
        self.active.rotate_left(self.active.len().min(1));
        failure
    }

    fn tick_channels(&mut self, elapsed: Duration) {
        let catalog = self.context.client.broker().cluster().catalog();
        for channel in self.channels.values_mut() {
            channel.tick(&self.context, elapsed, catalog.as_deref());
        }
    }

    fn send(&mut self, method: AMQPMethod) {
        self.context.out.method(0, &AMQPClass::Connection(method));
    }
}
