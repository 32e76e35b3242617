//! Moves bytes, events and time between the world and a [`Connection`].

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::io::{poll_read_buf, poll_write_buf};
use warren_replication::Event;

use super::connection::Connection;
use super::error::AmqpError;
use super::handshake::Accepted;
use crate::net::Stream;

/// A read asks for the least at first, and for more each time that it gets all it asked for.
const READ_BYTES_MIN: usize = 2 << 10;
const READ_BYTES_MAX: usize = 256 << 10;
/// While the node is short of memory, for a connection that has no share of it.
const RATIONED_READ_BYTES_MAX: usize = 16 << 10;

const PASS_EVENTS_MAX: usize = 1024;

/// After this many passes in a row, the queues that were given work get the thread.
const POLL_PASSES_MAX: usize = 2;

pub(super) struct Socket {
    stream: Stream,
    connection: Connection,
    input: BytesMut,
    read_bytes: usize,
    peer: Peer,
    mailbox: mpsc::UnboundedReceiver<Event>,
    events: Vec<Event>,
    timer: Pin<Box<Sleep>>,
    period: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Peer {
    Present,
    /// It has closed the socket, but some of what it sent is still unread.
    Departed,
    Gone,
}

impl Socket {
    pub(super) fn new(Accepted { stream, mut input, client, tuning, registration }: Accepted) -> Self {
        let (sender, mailbox) = mpsc::unbounded_channel();
        let mut connection = Connection::open(client, tuning, registration, sender);
        connection.receive(&mut input);
        let period = connection.tick_period();
        let (peer, events, timer) = (Peer::Present, Vec::new(), Box::pin(sleep(period)));
        Self { stream, connection, input, read_bytes: READ_BYTES_MIN, peer, mailbox, events, timer, period }
    }

    /// Runs the connection to its end. The future may be dropped and made anew.
    pub(super) async fn run(&mut self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    pub(super) fn shut_down(&mut self) {
        self.connection.fail(AmqpError::Shutdown.into());
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..POLL_PASSES_MAX {
            let busy = self.pass(cx);
            if self.connection.is_finished() {
                return Poll::Ready(());
            } else if !busy {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// One batch: one read, all that follows from it, and one write. Returns whether another pass could do more.
    fn pass(&mut self, cx: &mut Context<'_>) -> bool {
        let listening = self.is_listening();
        // Reading comes before the clock, so that a client is not blamed for heartbeats that are waiting here.
        let read = listening && self.read(cx);
        self.connection.receive(&mut self.input);
        let notified = self.take_events(cx);
        let ticked = self.sample_forever(cx);
        self.connection.advance(cx);
        let wrote = self.write(cx);
        let shed = !wrote && self.connection.note_standstill();
        if listening && self.connection.awaits_memory() {
            self.shrink_input();
        }
        let stale = self.is_listening() != listening || self.connection.tick_period() != self.period;
        read || notified || ticked || wrote || shed || stale
    }

    fn is_listening(&self) -> bool {
        match self.peer {
            Peer::Present => self.connection.wants_input(),
            // No more can come than the kernel has buffered.
            Peer::Departed => !self.connection.awaits_memory(),
            Peer::Gone => false,
        }
    }

    fn read(&mut self, cx: &mut Context<'_>) -> bool {
        if self.read_bytes > RATIONED_READ_BYTES_MAX && self.connection.is_rationed() {
            self.read_bytes = RATIONED_READ_BYTES_MAX;
        }
        self.input.reserve(self.read_bytes);
        let mut room = (&mut self.input).limit(self.read_bytes);
        match poll_read_buf(Pin::new(&mut self.stream), cx, &mut room) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => {
                self.peer = Peer::Gone;
                self.connection.hang_up();
            }
            Poll::Ready(Ok(bytes)) => {
                if bytes >= self.read_bytes {
                    self.read_bytes = (2 * self.read_bytes).min(READ_BYTES_MAX);
                }
                self.connection.heard(bytes);
            }
        }
        true
    }

    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        if self.connection.output().is_empty() {
            // TLS keeps what the socket had no room for. A failure shows in the next read or write.
            let _ = Pin::new(&mut self.stream).poll_flush(cx);
            return false;
        }
        match poll_write_buf(Pin::new(&mut self.stream), cx, self.connection.output()) {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(_)) => self.note_departure(),
            Poll::Ready(Ok(bytes)) => self.connection.wrote(bytes),
        }
        true
    }

    fn note_departure(&mut self) {
        self.connection.mute();
        if self.peer == Peer::Present {
            self.peer = Peer::Departed;
        }
    }

    fn take_events(&mut self, cx: &mut Context<'_>) -> bool {
        let some = matches!(self.mailbox.poll_recv_many(cx, &mut self.events, PASS_EVENTS_MAX), Poll::Ready(1..));
        self.events.drain(..).for_each(|event| self.connection.notify(event));
        some
    }

    fn sample_forever(&mut self, cx: &mut Context<'_>) -> bool {
        let due = self.timer.as_mut().poll(cx).is_ready();
        if due {
            self.connection.tick(self.period);
            self.check_for_departure();
            self.release_buffers();
        }
        let restart = due || self.connection.tick_period() != self.period;
        if restart {
            self.period = self.connection.tick_period();
            self.timer.as_mut().reset(Instant::now() + self.period);
        }
        restart
    }

    /// While nothing is read, no read can report that the socket is closed.
    fn check_for_departure(&mut self) {
        if !self.is_listening() && self.stream.has_closed() {
            self.note_departure();
        }
    }

    /// A busy connection soon grows them back, and an idle one stays small.
    fn release_buffers(&mut self) {
        self.events = Vec::new();
        self.shrink_input();
        if self.connection.output().is_empty() {
            *self.connection.output() = BytesMut::new();
        }
    }

    /// What is left in it is less than a frame.
    fn shrink_input(&mut self) {
        (self.input, self.read_bytes) = (self.input[..].into(), READ_BYTES_MIN);
    }
}
