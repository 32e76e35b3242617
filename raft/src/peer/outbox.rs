//! The requests of one link, from when they are queued until they are answered.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::Instant;
use warren_proto::peer::{Done, Request, reply, request};

use super::fragments::Splitter;
use crate::GroupId;
use crate::admission::links::{Chunk, LinkPermit, SendQueue, UNANSWERED_MAX, Window};

/// The id of every request for a receipt. Receipts are answered in order, so they need no ids of their own.
const RECEIPT_ID: u64 = u64::MAX;

pub(super) struct Outbox {
    queue: SendQueue<Request>,
    window: Window,
    /// For each receipt that is awaited, the group whose request came just before it.
    awaited: VecDeque<GroupId>,
    pending_replies: HashMap<u64, PendingReply>,
    last_id: u64,
    /// Whether the peer takes a request in fragments.
    can_split: bool,
    is_closed: bool,
    /// The connection's waker, while the connection waits for a request or for the window.
    sender: Option<Waker>,
}

pub(super) struct PendingReply {
    pub(super) reply_to: oneshot::Sender<Option<reply::Kind>>,
    pub(super) permit: Option<LinkPermit>,
}

impl Outbox {
    pub(super) fn new(can_split: bool) -> Self {
        Self {
            queue: SendQueue::default(),
            window: Window::new(Instant::now()),
            awaited: VecDeque::new(),
            pending_replies: HashMap::new(),
            last_id: 0,
            can_split,
            is_closed: false,
            sender: None,
        }
    }

    pub(super) fn post(&mut self, request: Request) {
        if self.is_closed {
            return;
        }
        // If the queue is not empty, the connection is sending, or will be woken by a receipt.
        if self.queue.is_empty() {
            self.wake_sender();
        }
        let group = GroupId(request.group);
        let bytes = request.encoded_len();
        self.queue.push(group, request, bytes);
    }

    /// Queues a request that has a reply. If it cannot be sent, `pending` is dropped, which fails the call.
    pub(super) fn call(&mut self, request: Request, pending: PendingReply) {
        if !self.is_closed && self.pending_replies.len() < UNANSWERED_MAX {
            self.last_id += 1;
            self.pending_replies.insert(self.last_id, pending);
            self.post(Request { id: self.last_id, ..request });
        }
    }

    /// Records that the reply to `id` has arrived. Returns the caller that waits for it, unless it is a receipt.
    pub(super) fn answered(&mut self, id: u64) -> Option<PendingReply> {
        if id != RECEIPT_ID {
            return self.pending_replies.remove(&id);
        }
        self.awaited.pop_front();
        self.window.received(Instant::now());
        if !self.queue.is_empty() {
            self.wake_sender();
        }
        None
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.queue.groups().chain(self.awaited.iter().copied())
    }

    /// Closes the outbox, and returns its contents, for the caller to drop after releasing the lock.
    pub(super) fn close(&mut self) -> Self {
        self.wake_sender();
        let closed = Self { is_closed: true, ..Self::new(self.can_split) };
        std::mem::replace(self, closed)
    }

    fn wake_sender(&mut self) {
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
    }

    /// The next chunk to send, and whether to ask for a receipt after it.
    fn poll_chunk(&mut self, context: &Context<'_>) -> Poll<Option<(Chunk<Request>, bool)>> {
        if self.is_closed {
            return Poll::Ready(None);
        }
        let Some(next) = self.next_chunk() else {
            self.sender = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(Some(next))
    }

    fn next_chunk(&mut self) -> Option<(Chunk<Request>, bool)> {
        if self.queue.is_empty() {
            return None;
        }
        let now = Instant::now();
        let room = self.window.room(now)?;
        let withdraw = |request: &Request| {
            let is_unwanted = |pending: &PendingReply| pending.permit.is_some() && pending.reply_to.is_closed();
            self.pending_replies.get(&request.id).is_some_and(is_unwanted)
                && self.pending_replies.remove(&request.id).is_some()
        };
        let chunk = self.queue.pop(if self.can_split { room } else { usize::MAX }, withdraw)?;
        if chunk.bytes >= room {
            self.window.held_back(now);
        }
        let wants_receipt = self.window.sent(chunk.bytes, now);
        if wants_receipt {
            self.awaited.push_back(chunk.group);
        }
        Some((chunk, wants_receipt))
    }
}

/// The stream of requests for the connection. It ends when the outbox is closed.
pub(super) fn requests(outbox: Arc<Mutex<Outbox>>) -> impl Stream<Item = Request> {
    let mut splitter = Splitter::default();
    let mut wants_receipt = false;
    let mut ends_frame = false;
    stream::poll_fn(move |context| {
        // Yields once after a request for a receipt. tonic puts all that is ready into one HTTP/2 frame, and the peer
        // reads nothing of a frame until it has all of it. So the receipt would be delayed by whatever followed.
        if std::mem::take(&mut ends_frame) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if std::mem::take(&mut wants_receipt) {
            ends_frame = true;
            let kind = Some(request::Kind::Receipt(Done {}));
            return Poll::Ready(Some(Request { id: RECEIPT_ID, kind, ..Request::default() }));
        }
        let next = ready!(outbox.lock().poll_chunk(context));
        let Some((chunk, is_receipt_due)) = next else { return Poll::Ready(None) };
        wants_receipt = is_receipt_due;
        Poll::Ready(Some(splitter.request_for(chunk)))
    })
}
