//! The task of one client: moves bytes and time between a socket and a [`Protocol`].
//!
//! The driver works in **passes**: one read, all that follows from it, and one write. So whatever a client has sent
//! since the last pass is handled as one batch.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::io::{poll_read_buf, poll_write_buf};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::heartbeat::{Due, HeartbeatTimer};
use crate::broker::Connection;
use crate::net::Stream;

/// A read asks for the least at first, and for more each time that it gets all that it asked for.
const READ_BYTES_MIN: usize = 2 << 10;
const READ_BYTES_MAX: usize = 256 << 10;
/// The largest read while the node is short of memory and this connection has no share of it.
const RATIONED_READ_BYTES_MAX: usize = 16 << 10;

/// After this many passes in a row the task yields, so that the queues that were given work get the thread.
const POLL_PASSES_MAX: usize = 2;

const TICK_PERIOD_MAX: Duration = Duration::from_secs(5);
const CLOSING_TICK_PERIOD: Duration = Duration::from_millis(250);

/// How long a connection that has written its last frame waits for a client that neither reads nor answers.
const LINGER_MAX: Duration = Duration::from_secs(3);

/// One client's connection after its handshake, in some protocol. No method does I/O.
pub(super) trait Protocol {
    /// The broker's side of the connection.
    fn broker(&mut self) -> &mut Connection;

    /// The bytes to send. The driver takes them off the front.
    fn output(&mut self) -> &mut BytesMut;

    fn phase(&self) -> Phase;

    /// Whether to read from the socket.
    fn wants_input(&self) -> bool;

    /// Takes all whole frames off the front of `input`.
    fn receive(&mut self, input: &mut BytesMut);

    /// Runs one pass of the broker's [`Connection`], and encodes its events. `cx` is woken when there may be more to
    /// do.
    fn advance(&mut self, cx: &mut Context<'_>);

    /// Notes that `elapsed` has passed. A longer pause of this node does not count.
    fn tick(&mut self, elapsed: Duration);

    fn write_heartbeat(&mut self);

    /// Begins to close, because the node is stopping.
    fn shut_down(&mut self);

    /// Begins to close without a word, because the client is gone. What it has sent in full is still carried out.
    fn hang_up(&mut self);
}

/// How far a connection is from its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// It is closing, and has yet to write its last frame.
    Closing,
    /// It has written its last frame, and waits for the client's answer.
    AwaitingClient,
    /// It expects nothing more of the client, and waits for its queues.
    AwaitingQueues,
    /// All that is left is to send the output.
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SocketState {
    Open,
    /// The client has closed the socket, but some of what it sent is still unread.
    ClosedWithInput,
    Closed,
}

pub(super) struct Driver<P> {
    stream: Stream,
    socket_state: SocketState,
    protocol: P,
    input: BytesMut,
    /// How much the next read asks for.
    read_bytes: usize,
    heartbeat: HeartbeatTimer,
    /// How long the client has taken no output since the last frame was written.
    lingered: Duration,
    timer: Pin<Box<Sleep>>,
    /// What `timer` was last set to.
    tick_period: Duration,
}

impl<P: Protocol> Driver<P> {
    /// `input` is what the client has sent behind its handshake.
    pub(super) fn new(stream: Stream, input: BytesMut, mut protocol: P, heartbeat: HeartbeatTimer) -> Self {
        protocol.broker().note_read(input.len());
        let tick_period = open_tick_period(&heartbeat);
        Self {
            stream,
            socket_state: SocketState::Open,
            protocol,
            input,
            read_bytes: READ_BYTES_MIN,
            heartbeat,
            lingered: Duration::ZERO,
            timer: Box::pin(sleep(tick_period)),
            tick_period,
        }
    }

    /// Runs the connection to its end. After `shutdown` it closes the connection in good order.
    pub(super) async fn run(&mut self, shutdown: &CancellationToken) {
        // These frames go before a first read that may find the socket closed.
        self.protocol.receive(&mut self.input);
        if shutdown.run_until_cancelled(poll_fn(|cx| self.poll(cx))).await.is_none() {
            self.protocol.shut_down();
            poll_fn(|cx| self.poll(cx)).await;
        }
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..POLL_PASSES_MAX {
            let is_busy = self.pass(cx);
            if self.protocol.phase() == Phase::Finished && self.protocol.output().is_empty() {
                return Poll::Ready(());
            }
            if !is_busy {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns whether another pass could do more.
    fn pass(&mut self, cx: &mut Context<'_>) -> bool {
        let was_reading = self.wants_to_read();
        // Reading comes before the clock, so that a client is not blamed for heartbeats that wait in the socket.
        let has_read = was_reading && self.read(cx);
        self.protocol.receive(&mut self.input);
        let timer_was_reset = self.poll_timer(cx);
        self.protocol.advance(cx);
        let has_written = self.write(cx);
        let has_shed = !has_written && self.protocol.broker().note_nothing_written();
        if was_reading && self.protocol.broker().awaits_memory() {
            self.shrink_input();
        }
        let waits_for_something_else =
            self.wants_to_read() != was_reading || self.wanted_tick_period() != self.tick_period;
        has_read || timer_was_reset || has_written || has_shed || waits_for_something_else
    }

    fn wants_to_read(&mut self) -> bool {
        match self.socket_state {
            SocketState::Open => self.protocol.wants_input(),
            // No more can come than the kernel has buffered.
            SocketState::ClosedWithInput => !self.protocol.broker().awaits_memory(),
            SocketState::Closed => false,
        }
    }

    /// Returns whether the socket was ready.
    fn read(&mut self, cx: &mut Context<'_>) -> bool {
        if self.read_bytes > RATIONED_READ_BYTES_MAX && self.protocol.broker().is_rationed() {
            self.read_bytes = RATIONED_READ_BYTES_MAX;
        }
        self.input.reserve(self.read_bytes);
        let mut room = (&mut self.input).limit(self.read_bytes);
        match poll_read_buf(Pin::new(&mut self.stream), cx, &mut room) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => {
                self.socket_state = SocketState::Closed;
                self.protocol.hang_up();
            }
            Poll::Ready(Ok(bytes)) => {
                if bytes >= self.read_bytes {
                    self.read_bytes = (2 * self.read_bytes).min(READ_BYTES_MAX);
                }
                self.protocol.broker().note_read(bytes);
                self.heartbeat.note_alive();
            }
        }
        true
    }

    /// Returns whether there was output and the socket was ready.
    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        if self.protocol.output().is_empty() {
            // TLS keeps what the socket had no room for. A failure shows in the next read or write.
            let _ = Pin::new(&mut self.stream).poll_flush(cx);
            return false;
        }
        match poll_write_buf(Pin::new(&mut self.stream), cx, self.protocol.output()) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => self.note_closed_by_client(),
            Poll::Ready(Ok(bytes)) => {
                self.protocol.broker().note_written(bytes);
                self.lingered = Duration::ZERO;
                // While the socket is not read, taking output is the client's only sign of life.
                if !self.protocol.wants_input() {
                    self.heartbeat.note_alive();
                }
            }
        }
        true
    }

    fn note_closed_by_client(&mut self) {
        self.protocol.broker().mute();
        self.protocol.output().clear();
        if self.socket_state == SocketState::Open {
            self.socket_state = SocketState::ClosedWithInput;
        }
    }

    /// Ticks if that is due. Returns whether the timer has been set anew, and so must be polled again.
    fn poll_timer(&mut self, cx: &mut Context<'_>) -> bool {
        let is_due = self.timer.as_mut().poll(cx).is_ready();
        if is_due {
            self.tick(self.tick_period);
        }
        let tick_period = self.wanted_tick_period();
        if !is_due && tick_period == self.tick_period {
            return false;
        }
        self.tick_period = tick_period;
        self.timer.as_mut().reset(Instant::now() + tick_period);
        true
    }

    fn wanted_tick_period(&mut self) -> Duration {
        match self.protocol.phase() {
            Phase::Open => open_tick_period(&self.heartbeat),
            // This wait can be long, and each tick looks at all channels.
            Phase::AwaitingQueues | Phase::Finished if self.protocol.output().is_empty() => TICK_PERIOD_MAX,
            _ => CLOSING_TICK_PERIOD,
        }
    }

    fn tick(&mut self, elapsed: Duration) {
        let was_lingering = !matches!(self.protocol.phase(), Phase::Open | Phase::Closing);
        self.protocol.tick(elapsed);
        self.tick_heartbeat(elapsed);
        if was_lingering {
            self.lingered += elapsed;
            if self.lingered > LINGER_MAX {
                self.protocol.hang_up();
            }
        }
        // While the socket is not read, no read can report that it is closed.
        if !self.wants_to_read() && self.stream.has_closed() {
            self.note_closed_by_client();
        }
        // A busy connection soon grows its buffers back, and an idle one stays small.
        self.shrink_input();
        if self.protocol.output().is_empty() {
            *self.protocol.output() = BytesMut::new();
        }
    }

    fn tick_heartbeat(&mut self, elapsed: Duration) {
        let is_open = self.protocol.phase() == Phase::Open;
        if self.protocol.broker().is_backed_up() {
            // The client's heartbeats cannot be read, which is not its fault.
            self.heartbeat.note_alive();
        }
        if !is_open {
            // A closing connection has time limits of its own.
            self.heartbeat.stop_expecting();
        }
        match self.heartbeat.tick(elapsed) {
            Due::Timeout(silence) => {
                warn!(?silence, "dropping a client that missed its heartbeats");
                self.protocol.hang_up();
            }
            Due::Heartbeat if !self.protocol.broker().is_muted() && self.protocol.output().is_empty() => {
                self.protocol.write_heartbeat();
            }
            Due::Heartbeat | Due::Nothing => {}
        }
    }

    /// Moves what is left of the input, which is less than a frame, into a buffer of its own size.
    fn shrink_input(&mut self) {
        self.input = BytesMut::from(&self.input[..]);
        self.read_bytes = READ_BYTES_MIN;
    }
}

fn open_tick_period(heartbeat: &HeartbeatTimer) -> Duration {
    heartbeat.send_period().map_or(TICK_PERIOD_MAX, |period| period.min(TICK_PERIOD_MAX))
}
