//! One client's publishes, consumers and transactions, with all of their flow control, in any protocol.
//!
//! [`Connection`] is the API, and `event` has what it yields. `channels` decides which channel runs next, and `channel`
//! carries out the operations of one channel in order. `shared` has what the channels of a connection use together.
//!
//! - **A publish** is routed in `publish`. The `batcher` gathers its copies into one call of
//!   [`QueueHandle::publish`](warren_replication::QueueHandle::publish) for each queue, and the `window` remembers
//!   those calls until the queues answer. `confirms` then counts the copies, and decides the publish with the last one.
//!   `backpressure` says why a publish has to wait, and `blocked` tells the client if that is an alarm.
//! - **A delivery** comes from a `subscription`, waits in `consumers` for room in the output, and leaves through
//!   `deliveries`, which also takes the client's settlements. `shared_prefetch` divides a channel's prefetch among its
//!   consumers, and `pauses` covers those that have had to give their deliveries back.
//! - **A request**, such as a subscribe, a get or a commit, runs in `requests`. `transaction` holds uncommitted work,
//!   within the `tx_limit`.
//! - **Memory** is accounted for in `memory` and `output_limit`, and `report` keeps the operator's view up to date.
//!
//! `oneshot` and `tap` drive a connection on behalf of an HTTP request.

mod backpressure;
mod batcher;
mod blocked;
mod channel;
mod channels;
mod confirms;
mod consumers;
mod deliveries;
mod event;
mod memory;
mod oneshot;
mod operations;
mod output_limit;
mod pauses;
mod publish;
mod report;
mod requests;
mod shared;
mod shared_prefetch;
mod subscription;
mod tap;
#[cfg(test)]
mod tests;
mod transaction;
mod tx_limit;
mod window;

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use warren_replication::Event as QueueEvent;

use self::channel::NextStep;
use self::channels::Channels;
pub use self::consumers::Prefetch;
pub use self::event::{
    Answer, ChannelEvent, ChannelId, ConfirmBatch, ConnectionFailure, Delivery, DeliveryRef, Event, FailedIn,
    PublishId, PublishOutcome,
};
pub use self::memory::InputSizes;
pub use self::oneshot::GetBatch;
pub use self::publish::PublishOptions;
use self::report::TrafficReport;
pub use self::requests::TxStep;
use self::shared::{Purpose, Shared};
pub use self::subscription::ConsumerSpec;
pub use self::tap::Tap;
use super::{BrokerEvent, Budget, Client, Error, Pending, Share};
use crate::observe::{ConnectionCommand, Registration};

/// How many confirms and batches of deliveries one pass takes from the queues.
const PASS_QUEUE_EVENTS_MAX: usize = 1024;

/// One client's publishes and consumers, in any protocol. It has no task of its own, and no method blocks.
///
/// # Channels
///
/// Every operation is made on a channel, which carries out its operations in order. A protocol without channels opens
/// just one. There are three kinds of operation:
///
/// - **Publishes and settlements** flow through in batches. The only overtaking is by settlements, which pass publishes
///   that are held, since they may be what makes room.
/// - **Requests** have the channel to themselves: all earlier operations have been submitted to their queues, and all
///   later ones wait. Each request ends in exactly one [`ChannelEvent::Answered`] or [`ChannelEvent::Failed`].
/// - [`Self::requeue`] and [`Self::abort_channel`] take effect at once.
///
/// # Calling order
///
/// The owner runs a **pass** after each read from its socket, and whenever its task is woken:
///
/// 1. [`Self::begin_pass`] takes in what the queues have sent.
/// 2. The owner makes the operations that it has decoded, with [`Self::publish`], [`Self::settle`] and the requests.
/// 3. It calls [`Self::poll_event`] until that is `Pending`. This is where the work is done: the publishes of a channel
///    are routed under one lock on the catalog, and go to each queue in one call. The owner encodes each event before
///    it polls again, and may make more operations in between.
/// 4. [`Self::end_pass`] accounts for the memory that the connection now holds.
/// 5. The owner writes to its socket, and reads again only if [`Self::wants_input`].
///
/// It also calls [`Self::tick`] every few seconds. To end the connection it calls [`Self::begin_close`], closes each
/// channel, and then calls [`Self::poll_close`] until that is `Ready`.
pub struct Connection {
    shared: Shared,
    channels: Channels,
    /// Where queues send their confirms and deliveries. The window bounds the former, and consumers' credit the latter.
    mailbox: mpsc::UnboundedReceiver<QueueEvent>,
    /// Empty between passes. It is kept for its allocation.
    received: Vec<QueueEvent>,
    /// Of the node's budget for input: for the backlog, for partial messages as if they were whole, and for the window.
    input_share: Share,
    /// As of the last [`Self::end_pass`]. The backlog includes the operations that wait in the channels.
    input: InputSizes,
    /// Whether the node's budget for output stopped this connection as the pass began.
    output_was_stopped: bool,
    traffic: TrafficReport,
    /// Deletes the client's exclusive queues.
    leaving: Option<Pending>,
}

impl Connection {
    /// The connection of a client that has logged in, and that operators see under `registration`.
    pub fn new(client: Client, registration: Registration) -> Self {
        client.announce(BrokerEvent::login(true, client.user().name()));
        client.announce(BrokerEvent::connection_created(&registration, client.broker().observer().node_name()));
        let capacity = client.broker().capacity();
        let input_share = capacity.input.share();
        let output_share = capacity.output.share();
        Self::with_shares(client, Purpose::Client(registration), input_share, output_share)
    }

    /// A connection for one HTTP request. It stays out of the node's budgets, because it is polled only while its
    /// client reads, and so could keep its place in line from others for ever. HTTP has bounds of its own.
    fn unlisted(client: Client, purpose: Purpose) -> Self {
        let unlimited = Budget::new(usize::MAX);
        Self::with_shares(client, purpose, unlimited.share(), unlimited.share())
    }

    fn with_shares(client: Client, purpose: Purpose, input_share: Share, output_share: Share) -> Self {
        let (sender, mailbox) = mpsc::unbounded_channel();
        Self {
            shared: Shared::new(client, purpose, sender, output_share),
            channels: Channels::default(),
            mailbox,
            received: Vec::new(),
            input_share,
            input: InputSizes::default(),
            output_was_stopped: false,
            traffic: TrafficReport::default(),
            leaving: None,
        }
    }

    /// Who is connected. The client declares, binds, purges and deletes; [`Self::run`] does that in a channel's order.
    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    /// Takes in the queues' confirms and deliveries, and the operators' commands. `output` is what waits to be sent.
    ///
    /// After an error the owner begins to close the connection, and goes on with the pass.
    pub fn begin_pass(&mut self, cx: &mut Context<'_>, output: &mut BytesMut) -> Result<(), ConnectionFailure> {
        self.receive_from_queues(cx);
        let obeyed = self.obey_operator(cx);
        self.account_for_output(cx, output);
        self.output_was_stopped = self.shared.output_limit.is_stopped();
        self.channels.schedule_active();
        obeyed
    }

    /// Does the work that can be done now, up to the next event. `unsent_bytes` is how much output waits to be sent,
    /// including that of all earlier events: deliveries come only while there is room for them.
    pub fn poll_event(&mut self, cx: &mut Context<'_>, unsent_bytes: usize) -> Poll<Event> {
        self.shared.unsent_bytes = unsent_bytes;
        loop {
            if let Some(event) = self.shared.events.pop_front() {
                return Poll::Ready(event);
            }
            let Some((id, channel)) = self.channels.first_runnable() else {
                return self.shared.blocked.poll_event(&self.shared.client, cx);
            };
            match channel.step(&mut self.shared, cx) {
                NextStep::Again => {}
                NextStep::Wait => self.channels.unschedule_first(),
                NextStep::Closed => _ = self.channels.remove(id),
            }
        }
    }

    /// Accounts for the memory that the connection holds, and reports to the node's observer. This may move `output`
    /// into a smaller buffer.
    pub fn end_pass(&mut self, cx: &mut Context<'_>, input: InputSizes, output: &mut BytesMut) {
        let queued_bytes = self.channels.deactivate_idle();
        self.input = InputSizes { backlog_bytes: input.backlog_bytes + queued_bytes, ..input };
        self.account_for_output(cx, output);
        self.account_for_input(cx);
        if self.output_was_stopped && !self.shared.output_limit.is_stopped() {
            cx.waker().wake_by_ref();
        }
        self.traffic.report(&self.shared);
    }

    /// Notes that `elapsed` has passed. The connection reads no clock for its time-outs, so a pause of this node that
    /// is not passed here counts against nobody. After an error the owner closes the connection.
    pub fn tick(&mut self, elapsed: Duration, unsent_bytes: usize) -> Result<(), ConnectionFailure> {
        self.tick_channels(elapsed);
        // A busy connection soon grows these back, and an idle one stays small.
        self.received = Vec::new();
        self.shared.events.shrink_to_fit();
        if self.shared.is_closing {
            return Ok(());
        }
        self.free_scarce_memory(elapsed, unsent_bytes)?;
        Ok(self.shared.client.check_exclusive_queues()?)
    }

    /// Stops deliveries for good. The channels still carry out the operations that they have been given.
    pub fn begin_close(&mut self) {
        self.shared.is_closing = true;
    }

    /// Notes that no event reaches the client any more. A get then leaves its message unsettled, so that it goes back
    /// to its queue, and a request no longer waits for the end of an alarm.
    pub fn mute(&mut self) {
        self.shared.is_muted = true;
    }

    /// Whether [`Self::mute`] has been called.
    pub fn is_muted(&self) -> bool {
        self.shared.is_muted
    }

    /// Deletes the client's exclusive queues, and takes the connection off the node's list. All channels must have been
    /// closed or aborted.
    pub fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let leaving = self.leaving.get_or_insert_with(|| self.shared.client.clone().leave().boxed());
        let result = ready!(leaving.poll_unpin(cx));
        self.leaving = None;
        // A client that is told that it has left must find its place free if it comes back at once.
        if let Some(registration) = self.shared.registration() {
            registration.end();
        }
        Poll::Ready(result)
    }

    fn receive_from_queues(&mut self, cx: &mut Context<'_>) {
        // Only a poll that ends in `Pending` leaves the waker with the mailbox.
        while self.mailbox.poll_recv_many(cx, &mut self.received, PASS_QUEUE_EVENTS_MAX).is_ready() {
            if self.received.len() >= PASS_QUEUE_EVENTS_MAX {
                cx.waker().wake_by_ref();
                break;
            }
        }
        for event in self.received.drain(..) {
            pass_to_channel(event, &mut self.channels, &mut self.shared);
        }
    }

    fn obey_operator(&mut self, cx: &mut Context<'_>) -> Result<(), ConnectionFailure> {
        let Some(registration) = self.shared.registration() else { return Ok(()) };
        match registration.poll_command(cx) {
            Poll::Pending => Ok(()),
            Poll::Ready(_) if self.shared.is_closing => Ok(()),
            Poll::Ready(ConnectionCommand::Close(reason)) => Err(ConnectionFailure::ClosedByOperator(reason)),
            Poll::Ready(ConnectionCommand::Review) => {
                self.shared.client.review()?;
                self.channels.review_permissions();
                Ok(())
            }
        }
    }

    fn tick_channels(&mut self, elapsed: Duration) {
        let catalog = self.shared.client.cluster().catalog();
        for channel in self.channels.all_mut() {
            channel.tick(&self.shared, elapsed, catalog.as_deref());
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let node = self.client().broker().observer().node_name();
        self.shared.announce(|registration| BrokerEvent::connection_closed(registration, node));
    }
}

/// Gives what a queue has sent to the channel that it is for. That channel or consumer may have ended meanwhile.
fn pass_to_channel(event: QueueEvent, channels: &mut Channels, shared: &mut Shared) {
    match event {
        QueueEvent::Confirmed { batch_id, refused, queue_gone } => {
            let Some(batch) = shared.window.remove(batch_id) else { return };
            shared.record_confirm_latency(batch.submitted_at);
            if let Some(channel) = channels.schedule(batch.channel) {
                channel.note_confirmed(batch_id, &batch, &refused, queue_gone);
            }
        }
        QueueEvent::Deliveries { consumer, deliveries } => {
            if let Some(channel) = shared.channel_of(consumer).and_then(|id| channels.schedule(id)) {
                channel.consumers.park(consumer, deliveries);
            }
        }
        QueueEvent::Ended { consumer, ending } => {
            if let Some(channel) = shared.channel_of(consumer).and_then(|id| channels.schedule(id)) {
                channel.consumers.note_ended(consumer, ending);
            }
        }
    }
}
