//! An open connection: sorts frames and events into channels, and sees the closing through.
//!
//! However a connection ends, its channels first carry out what they have received and give back what they hold, and
//! then its exclusive queues go. That is its [`Work`]. What is left to say to the client is its [`Talk`].

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::{debug, warn};
use warren_proto::amqp::protocol::AMQPClass;
use warren_proto::amqp::protocol::connection::{self, AMQPMethod};
use warren_proto::amqp::{Frame, FrameKind, Method};
use warren_replication::{Event, Mailbox};

use super::assembler::Partial;
use super::blockage::Blockage;
use super::channel::Channel;
use super::fault::{Failure, Fault};
use super::handshake::Agreement;
use super::link::Link;
use super::outlet::Waiting;
use super::pulse::{Due, Pulse};
use crate::broker::{self, Client, FREE_BYTES, Lane, Share};
use crate::observe::{Measure, Order, Registration, Tally};

/// The socket is not read while this much has been received and not carried out.
const BACKLOG_BYTES_MAX: usize = 4 << 20;

/// The partly received messages of all channels may take this much, plus a few of the largest.
const PARTIAL_BYTES_MAX: usize = 64 << 20;
const PARTIAL_LARGEST_MAX: usize = 4;

const TICK_PERIOD_MAX: Duration = Duration::from_secs(5);
const CLOSING_TICK_PERIOD: Duration = Duration::from_millis(250);

/// How long the server's `connection.close` waits for the channels, so that their last confirms go out ahead of it.
const CLOSE_DELAY_MAX: Duration = Duration::from_secs(1);

/// How long a closing connection waits for a client that neither reads nor answers.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Connection {
    link: Link,
    channels: BTreeMap<u16, Channel>,
    /// The channels that have something to do, or to wait for. They take turns at being first.
    active: VecDeque<u16>,
    backlog_bytes: usize,
    partial: Partial,
    /// Of the node's budget, for the backlog, for partial messages as if they were whole, and for the window.
    intake: Share,
    pulse: Pulse,
    work: Work,
    talk: Talk,
    /// How long `talk` has been as it is.
    waited: Duration,
    /// The bytes that have come and gone since the last report.
    traffic: Tally,
    reported_blocked: bool,
}

enum Work {
    Serving,
    /// The channels are finishing.
    Draining,
    /// The exclusive queues are being deleted.
    Leaving(BoxFuture<'static, Result<(), broker::Error>>),
    Done,
}

enum Talk {
    Open,
    /// The client has closed, and is answered when the work is done.
    OwesCloseOk,
    OwesClose(Failure),
    AwaitsCloseOk,
    Over,
}

impl Connection {
    /// Starts by sending `connection.open-ok`.
    pub(super) fn open(client: Client, agreement: Agreement, registration: Registration, mailbox: Mailbox) -> Self {
        let mut connection = Self {
            intake: client.broker().capacity().intake.share(),
            link: Link::new(client, agreement, registration, mailbox),
            channels: BTreeMap::new(),
            active: VecDeque::new(),
            backlog_bytes: 0,
            partial: Partial::default(),
            pulse: Pulse::new(agreement.heartbeat),
            work: Work::Serving,
            talk: Talk::Open,
            waited: Duration::ZERO,
            traffic: Tally::default(),
            reported_blocked: false,
        };
        connection.send(AMQPMethod::OpenOk(connection::OpenOk {}));
        connection
    }

    pub(super) fn wants_input(&self) -> bool {
        match self.talk {
            Talk::Open => !self.is_backed_up() && self.link.takes_replies(),
            // A crossing close stays unread until ours is out.
            Talk::OwesClose(_) => false,
            Talk::OwesCloseOk | Talk::AwaitsCloseOk | Talk::Over => true,
        }
    }

    /// Whether it waits for memory that other connections hold.
    pub(super) fn awaits_memory(&self) -> bool {
        matches!(self.talk, Talk::Open) && self.intake.is_stopped()
    }

    /// Whether it should read only a little at a time, for want of memory.
    pub(super) fn is_rationed(&self) -> bool {
        self.intake.is_rationed()
    }

    /// The bytes to send. Whoever sends them takes them off the front.
    pub(super) fn output(&mut self) -> &mut BytesMut {
        self.link.out.buffer()
    }

    /// How long to wait before the next [`Self::tick`].
    pub(super) fn tick_period(&self) -> Duration {
        match self.talk {
            Talk::Open => self.pulse.period().map_or(TICK_PERIOD_MAX, |period| period.min(TICK_PERIOD_MAX)),
            _ => CLOSING_TICK_PERIOD,
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!((&self.work, &self.talk), (Work::Done, Talk::Over)) && self.link.out.pending_bytes() == 0
    }

    /// Takes all whole frames off `input`.
    pub(super) fn receive(&mut self, input: &mut BytesMut) {
        let mut rest = &input[..];
        while !matches!(self.talk, Talk::OwesClose(_)) {
            let handled = match Frame::split_off(&mut rest, self.link.agreement.frame_max) {
                Ok(None) => break,
                Ok(Some(frame)) => self.handle(frame),
                Err(error) => {
                    rest = &[];
                    Err(error.into())
                }
            };
            if let (Err(failure), Talk::Open) = (handled, &self.talk) {
                self.fail(failure);
            }
        }
        let taken = input.len() - rest.len();
        self.traffic[Measure::BytesIn] += taken as u64;
        input.advance(taken);
    }

    pub(super) fn notify(&mut self, event: Event) {
        let number = match &event {
            Event::Confirmed { ticket, .. } => Some(Lane::number_of(*ticket)),
            Event::Deliveries { consumer, .. } | Event::Ended { consumer, .. } => {
                self.link.consumers.get(consumer).copied()
            }
        };
        if let Some(channel) = number.and_then(|number| self.channels.get_mut(&number)) {
            channel.notify(&mut self.link, event);
            channel.activate(&mut self.active);
        }
    }

    /// Does all that can be done now. `cx` is woken when there may be more.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        self.take_orders(cx);
        self.account_for_output(cx);
        let (unsent, was_stopped) = (self.link.out.pending_bytes(), self.link.outlet.is_stopped());
        let failure = self.advance_channels(cx);
        while let Some(news) = self.link.blockage.news(self.link.client.broker(), cx) {
            if self.link.agreement.habits.blocked_notify {
                self.send(news);
            }
        }
        if self.link.muted {
            self.output().truncate(unsent);
        }
        if let Some(failure) = failure {
            self.fail(failure);
            cx.waker().wake_by_ref();
        }
        self.account_for_output(cx);
        self.account_for_input(cx);
        if was_stopped && !self.link.outlet.is_stopped() {
            cx.waker().wake_by_ref();
        }
        self.report();
        self.wind_down(cx);
    }

    /// Notes that nothing can be sent now. Returns whether it has had to give deliveries back for that.
    pub(super) fn note_standstill(&mut self) -> bool {
        self.link.outlet.is_overfull() && self.shed_deliveries()
    }

    /// Notes that `elapsed` has passed. A longer pause of this node does not count.
    pub(super) fn tick(&mut self, elapsed: Duration) {
        self.waited += elapsed;
        self.tick_channels(elapsed);
        if matches!(self.talk, Talk::Open) {
            self.give_way(elapsed);
        }
        if !matches!(self.talk, Talk::Open) || self.is_backed_up() {
            self.pulse.reset();
        }
        match (self.pulse.tick(elapsed), &self.talk) {
            (_, Talk::AwaitsCloseOk | Talk::Over) if self.waited > FAREWELL_PATIENCE => self.hang_up(),
            (Due::Timeout, _) => {
                warn!(heartbeat = ?self.link.agreement.heartbeat, "dropping a client that missed its heartbeats");
                self.hang_up();
            }
            (Due::Heartbeat, _) if !self.link.muted && self.link.out.pending_bytes() == 0 => self.link.out.heartbeat(),
            _ => {}
        }
        if let Err(error) = self.link.client.check_exclusive_queues()
            && matches!(self.talk, Talk::Open)
        {
            self.fail(Fault::from(error).into());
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
        self.link.outlet.note_sent(bytes);
        if !self.wants_input() {
            self.pulse.reset();
        }
        if self.link.muted {
            self.waited = Duration::ZERO;
        }
    }

    /// Notes that nothing reaches the client any more.
    pub(super) fn mute(&mut self) {
        self.link.muted = true;
        self.output().clear();
    }

    /// Notes that nothing comes from the client any more either.
    pub(super) fn hang_up(&mut self) {
        self.mute();
        self.end(Talk::Over);
    }

    /// Closes the connection from this side.
    pub(super) fn fail(&mut self, failure: Failure) {
        match (&failure.fault, &self.talk) {
            // A client that is leaving anyway gets its answer, if there is time.
            (Fault::Shutdown, Talk::OwesCloseOk) => return,
            (Fault::Shutdown, _) => debug!("closing a connection to shut down"),
            _ => warn!(reason = ?failure.text(), "closing a connection"),
        }
        if matches!(self.talk, Talk::Open | Talk::OwesCloseOk) {
            self.end(Talk::OwesClose(failure));
        }
    }

    /// Whether it takes no input, through no fault of the client.
    fn is_backed_up(&self) -> bool {
        self.backlog_bytes >= BACKLOG_BYTES_MAX || self.intake.is_stopped()
    }

    fn account_for_input(&mut self, cx: &Context<'_>) {
        let partial_bytes = self.partial.final_bytes.min(self.partial_bytes_max());
        let taken_bytes = self.backlog_bytes + self.link.window.bytes() + self.link.outlet.overdraft_bytes();
        self.intake.hold_in_turn(partial_bytes + taken_bytes, cx);
    }

    fn account_for_output(&mut self, cx: &Context<'_>) {
        let waiting = self.active.iter().map(|number| self.channels[number].waiting());
        self.link.outlet.account_for(self.link.out.buffer(), waiting.fold(Waiting::default(), Waiting::plus), cx);
    }

    /// Frees memory that the node is short of: by giving deliveries back, or else by dropping a client that has stalled.
    fn give_way(&mut self, elapsed: Duration) {
        let has_shed = self.link.outlet.is_in_the_way() && self.shed_deliveries();
        let is_mid_message = self.partial.final_bytes >= FREE_BYTES && self.wants_input();
        // Some clients stop writing wherever they are when they are told that they are blocked.
        if self.intake.has_stalled(elapsed, is_mid_message && matches!(self.link.blockage, Blockage::Clear)) {
            self.fail(Fault::StalledContent.into());
        } else if self.link.outlet.has_stalled(self.link.out.pending_bytes(), elapsed) && !has_shed {
            warn!("dropping a client that does not read, as this node needs its memory");
            self.hang_up();
        }
    }

    /// Returns whether there were any.
    fn shed_deliveries(&mut self) -> bool {
        let mut has_shed = false;
        for number in &self.active {
            has_shed |= self.channels.get_mut(number).expect("an active channel is kept").shed_deliveries();
        }
        has_shed
    }

    fn partial_bytes_max(&self) -> usize {
        let largest = self.link.client.broker().limits().body_bytes_max;
        largest.saturating_mul(PARTIAL_LARGEST_MAX).saturating_add(PARTIAL_BYTES_MAX)
    }

    fn take_orders(&mut self, cx: &mut Context<'_>) {
        match (self.link.registration.poll_order(cx), &self.talk) {
            (Poll::Ready(Order::Close(reason)), Talk::Open) => self.fail(Fault::Forced(reason).into()),
            (Poll::Ready(Order::Review), Talk::Open) => self.review(),
            _ => {}
        }
    }

    /// Ends whatever the client has lost the right to.
    fn review(&mut self) {
        if let Err(error) = self.link.client.review() {
            return self.fail(Fault::from(error).into());
        }
        for channel in self.channels.values_mut() {
            channel.review(&mut self.active);
        }
    }

    fn report(&mut self) {
        let blocked = !matches!(self.link.blockage, Blockage::Clear);
        if mem::replace(&mut self.reported_blocked, blocked) != blocked || self.traffic != Tally::default() {
            self.link.registration.report(&mem::take(&mut self.traffic), blocked);
        }
    }

    fn handle(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => Ok(()),
            (FrameKind::Method, 0) => self.handle_own_method(frame.payload),
            (kind @ FrameKind::Heartbeat, channel) | (kind, channel @ 0) => {
                Err(Fault::WrongChannel { kind: kind as u8, channel }.into())
            }
            _ if matches!(self.talk, Talk::Open) => self.pass_to_channel(frame),
            _ => Ok(()),
        }
    }

    fn handle_own_method(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let (id, method) = Method::parse(payload)?;
        let unexpected = Err(Fault::UnexpectedMethod("running").at(id));
        let Method::Other(AMQPClass::Connection(method)) = method else { return unexpected };
        match (method, &self.talk) {
            (AMQPMethod::Close(_), Talk::Open) => self.end(Talk::OwesCloseOk),
            (AMQPMethod::Close(_), Talk::AwaitsCloseOk) => {
                self.send(AMQPMethod::CloseOk(connection::CloseOk {}));
                self.end(Talk::Over);
            }
            (AMQPMethod::CloseOk(_), Talk::AwaitsCloseOk) => self.end(Talk::Over),
            // A password does not expire, so there is nothing to renew.
            (AMQPMethod::UpdateSecret(_), Talk::Open) => {
                self.send(AMQPMethod::UpdateSecretOk(connection::UpdateSecretOk {}));
            }
            _ => return unexpected,
        }
        Ok(())
    }

    fn pass_to_channel(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        let channel_max = self.link.agreement.channel_max;
        if self.channels.len() >= channel_max.into()
            && !self.channels.contains_key(&frame.channel)
            && self.channels.values().filter(|channel| !channel.is_closed()).count() >= channel_max.into()
        {
            return Err(Fault::TooManyChannels(channel_max).into());
        }
        let channel = self.channels.entry(frame.channel).or_insert_with(|| Channel::new(frame.channel));
        let before = channel.partial();
        let received = channel.receive(&self.link.client, frame);
        self.partial.replace(before, channel.partial());
        channel.activate(&mut self.active);

        let max = self.partial_bytes_max();
        if self.partial.bytes > max { Err(Fault::TooMuchPartialContent(max).into()) } else { received }
    }

    /// Returns the first failure that is more than a channel can deal with.
    fn advance_channels(&mut self, cx: &mut Context<'_>) -> Option<Failure> {
        let mut failure = None;
        self.backlog_bytes = 0;
        self.active.retain(|number| {
            let channel = self.channels.get_mut(number).expect("an active channel is kept");
            let advanced = channel.advance(&mut self.link, cx);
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
        let catalog = self.link.client.broker().cluster().catalog();
        for channel in self.channels.values_mut() {
            channel.tick(&self.link, elapsed, catalog.as_deref());
        }
    }

    fn end(&mut self, talk: Talk) {
        (self.talk, self.waited) = (talk, Duration::ZERO);
        if matches!(self.work, Work::Serving) {
            (self.work, self.link.ending) = (Work::Draining, true);
            self.partial = Partial::default();
            for channel in self.channels.values_mut() {
                channel.end();
                channel.activate(&mut self.active);
            }
        }
    }

    fn wind_down(&mut self, cx: &mut Context<'_>) {
        if matches!(self.work, Work::Draining) && self.active.is_empty() {
            self.work = Work::Leaving(self.link.client.clone().leave().boxed());
        }
        if let Work::Leaving(leaving) = &mut self.work
            && let Poll::Ready(left) = leaving.poll_unpin(cx)
        {
            self.work = Work::Done;
            // A client that is told that it has left must find its place free if it comes back at once.
            self.link.registration.end();
            if let Err(error) = left {
                self.fail(Fault::from(error).into());
            }
        }
        let done = matches!(self.work, Work::Done);
        let next = match &self.talk {
            Talk::OwesCloseOk if done => {
                self.send(AMQPMethod::CloseOk(connection::CloseOk {}));
                Talk::Over
            }
            Talk::OwesClose(failure) if done || self.waited >= CLOSE_DELAY_MAX => {
                failure.write(&mut self.link.out, 0);
                Talk::AwaitsCloseOk
            }
            _ => return,
        };
        self.link.muted = true;
        self.end(next);
    }

    fn send(&mut self, method: AMQPMethod) {
        self.link.out.method(0, &AMQPClass::Connection(method));
    }
}
