//! An open connection: sorts the client's frames and the broker's events into channels, and handles channel 0.
//!
//! `closing` has the end of a connection.

mod closing;

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use warren_proto::amqp091::protocol::AMQPClass;
use warren_proto::amqp091::protocol::connection::{self, AMQPMethod};
use warren_proto::amqp091::{Frame, FrameKind, FrameWriter, Method};

use self::closing::{Cleanup, CloseState};
use super::assembler::PartialSize;
use super::channel::Channel;
use super::context::ChannelContext;
use super::error::{AmqpError, Failure};
use super::handshake::{Capabilities, Tuning};
use crate::broker::{ChannelId, Connection, Event, InputSizes};
use crate::frontend::driver::{Phase, Protocol};

pub(super) struct AmqpConnection {
    context: ChannelContext,
    tuning: Tuning,
    /// Boxed, since a node of the map has room for eleven, and most connections have one.
    channels: BTreeMap<u16, Box<Channel>>,
    /// The channels that have commands to carry out, or an answer to wait for.
    active: Vec<u16>,
    /// Of all channels.
    partial: PartialSize,
    cleanup: Cleanup,
    close_state: CloseState,
}

impl AmqpConnection {
    /// Starts by sending `connection.open-ok`.
    pub(super) fn open(broker: Connection, tuning: Tuning, capabilities: Capabilities) -> Self {
        let mut connection = Self {
            context: ChannelContext { broker, capabilities, out: FrameWriter::new(tuning.frame_max) },
            tuning,
            channels: BTreeMap::new(),
            active: Vec::new(),
            partial: PartialSize::default(),
            cleanup: Cleanup::NotBegun,
            close_state: CloseState::Open,
        };
        connection.send(AMQPMethod::OpenOk(connection::OpenOk {}));
        connection
    }

    fn is_open(&self) -> bool {
        matches!(self.close_state, CloseState::Open)
    }

    fn handle_frame(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => Ok(()),
            (FrameKind::Method, 0) => self.handle_connection_method(frame.payload),
            (kind @ FrameKind::Heartbeat, channel) | (kind, channel @ 0) => {
                Err(AmqpError::WrongChannel { kind: kind as u8, channel }.into())
            }
            _ if self.is_open() => self.pass_to_channel(frame),
            _ => Ok(()),
        }
    }

    fn handle_connection_method(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let (id, method) = Method::parse(payload)?;
        let unexpected = Err(AmqpError::UnexpectedMethod("running").at(id));
        let Method::Other(AMQPClass::Connection(method)) = method else { return unexpected };
        match (method, &self.close_state) {
            (AMQPMethod::Close(_), CloseState::Open) => self.close(CloseState::OwesCloseOk),
            (AMQPMethod::Close(_), CloseState::AwaitsCloseOk) => {
                self.send(AMQPMethod::CloseOk(connection::CloseOk {}));
                self.close(CloseState::Closed);
            }
            (AMQPMethod::CloseOk(_), CloseState::AwaitsCloseOk) => self.close(CloseState::Closed),
            // A password does not expire, so there is nothing to renew.
            (AMQPMethod::UpdateSecret(_), CloseState::Open) => {
                self.send(AMQPMethod::UpdateSecretOk(connection::UpdateSecretOk {}));
            }
            _ => return unexpected,
        }
        Ok(())
    }

    fn pass_to_channel(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        let channel_max = self.tuning.channel_max;
        if self.channels.len() >= channel_max.into()
            && !self.channels.contains_key(&frame.channel)
            && self.channels.values().filter(|channel| !channel.is_closed()).count() >= channel_max.into()
        {
            return Err(AmqpError::TooManyChannels(channel_max).into());
        }
        let channel = self.channels.entry(frame.channel).or_insert_with(|| Box::new(Channel::new(frame.channel)));
        let partial_before = channel.partial_size();
        let received = channel.receive(self.context.broker.client(), frame);
        self.partial.replace(partial_before, channel.partial_size());
        channel.activate(&mut self.active);

        let partial_bytes_max = self.context.broker.partial_bytes_max();
        if self.partial.bytes > partial_bytes_max {
            return Err(AmqpError::TooMuchPartialContent(partial_bytes_max).into());
        }
        received
    }

    /// Gives the channels' commands to the broker, and encodes its events. Returns the first failure that ends the
    /// connection; the other channels go on after it.
    fn run_channels(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let mut result = Ok(());
        for number in &self.active {
            let channel = self.channels.get_mut(number).expect("an active channel is kept");
            result = result.and(channel.advance(&mut self.context));
        }
        while let Poll::Ready(event) = self.context.broker.poll_event(cx, self.context.out.pending_bytes()) {
            match event {
                Event::Channel(ChannelId(number), event) => {
                    let channel = self.channels.get_mut(&number).expect("a channel is kept while it is open");
                    if let Err(failure) = channel.handle_event(&mut self.context, event) {
                        result = result.and(Err(failure));
                    }
                }
                Event::Blocked(_) | Event::Unblocked if !self.context.capabilities.blocked_notify => {}
                Event::Blocked(alarm) => {
                    self.send(AMQPMethod::Blocked(connection::Blocked { reason: alarm.to_string().into() }));
                }
                Event::Unblocked => self.send(AMQPMethod::Unblocked(connection::Unblocked {})),
            }
        }
        result
    }

    /// Takes idle channels off the active list, and drops closed ones. Returns the memory of the commands that wait.
    fn deactivate_idle_channels(&mut self) -> usize {
        let mut backlog_bytes = 0;
        self.active.retain(|number| {
            let channel = self.channels.get_mut(number).expect("an active channel is kept");
            backlog_bytes += channel.backlog_bytes();
            let is_active = channel.stay_active();
            if !is_active && channel.is_closed() {
                self.channels.remove(number);
            }
            is_active
        });
        backlog_bytes
    }

    fn send(&mut self, method: AMQPMethod) {
        self.context.out.method(0, &AMQPClass::Connection(method));
    }
}

impl Protocol for AmqpConnection {
    fn broker(&mut self) -> &mut Connection {
        &mut self.context.broker
    }

    fn output(&mut self) -> &mut BytesMut {
        self.context.out.buffer()
    }

    fn phase(&self) -> Phase {
        match (&self.close_state, self.cleanup) {
            (CloseState::Open, _) => Phase::Open,
            (CloseState::OwesCloseOk | CloseState::OwesClose { .. }, _) => Phase::Closing,
            (CloseState::AwaitsCloseOk, _) => Phase::AwaitingClient,
            (CloseState::Closed, Cleanup::Done) => Phase::Finished,
            (CloseState::Closed, _) => Phase::AwaitingQueues,
        }
    }

    fn wants_input(&self) -> bool {
        match self.close_state {
            CloseState::Open => self.context.broker.wants_input(self.context.out.pending_bytes()),
            // A close from the client that crosses the server's stays unread until the server's is out.
            CloseState::OwesClose { .. } => false,
            CloseState::OwesCloseOk | CloseState::AwaitsCloseOk | CloseState::Closed => true,
        }
    }

    fn receive(&mut self, input: &mut BytesMut) {
        let mut rest = &input[..];
        while !matches!(self.close_state, CloseState::OwesClose { .. }) {
            let handled = match Frame::split_off(&mut rest, self.tuning.frame_max) {
                Ok(None) => break,
                Ok(Some(frame)) => self.handle_frame(frame),
                Err(error) => {
                    // There is no telling where the next frame begins.
                    rest = &[];
                    Err(error.into())
                }
            };
            if let Err(failure) = handled
                && self.is_open()
            {
                self.fail(failure);
            }
        }
        let taken_bytes = input.len() - rest.len();
        input.advance(taken_bytes);
    }

    fn advance(&mut self, cx: &mut Context<'_>) {
        if let Err(failure) = self.context.broker.begin_pass(cx, self.context.out.buffer()) {
            self.fail_for_broker(failure);
        }
        let unsent_before = self.context.out.pending_bytes();
        let ran = self.run_channels(cx);
        if self.context.broker.is_muted() {
            self.context.out.buffer().truncate(unsent_before);
        }
        let backlog_bytes = self.deactivate_idle_channels();
        if let Err(failure) = ran {
            self.fail(failure);
            // The channels have been told to close, which takes another pass.
            cx.waker().wake_by_ref();
        }
        let input = InputSizes { backlog_bytes, partial_bytes: self.partial.final_bytes };
        self.context.broker.end_pass(cx, input, self.context.out.buffer());
        self.advance_close(cx);
    }

    fn tick(&mut self, elapsed: Duration) {
        if let CloseState::OwesClose { waited, .. } = &mut self.close_state {
            *waited += elapsed;
        }
        for channel in self.channels.values_mut() {
            channel.shrink_backlog();
        }
        if let Err(failure) = self.context.broker.tick(elapsed, self.context.out.pending_bytes()) {
            self.fail_for_broker(failure);
        }
    }

    fn write_heartbeat(&mut self) {
        self.context.out.heartbeat();
    }

    fn shut_down(&mut self) {
        self.fail(AmqpError::Shutdown.into());
    }

    fn hang_up(&mut self) {
        self.context.broker.mute();
        self.context.out.buffer().clear();
        self.close(CloseState::Closed);
    }
}
