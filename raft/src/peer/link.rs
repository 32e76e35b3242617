//! One stream to one peer, shared by all groups.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use warren_proto::peer::peer_client::PeerClient;
use warren_proto::peer::{Badge, Reply, Request, SnapshotPart, SnapshotReply, Watermark, reply};

use super::gateway::signed;

/// Past this, requests fail at once, and their groups try again later. Notes are not held to it: their senders keep
/// within windows of their own, and resend only after a round trip through this same queue.
const QUEUED_BYTES_MAX: usize = 256 << 20;

pub(crate) struct Link {
    outbox: mpsc::UnboundedSender<(Request, usize)>,
    queued_bytes: Arc<AtomicUsize>,
    waiting: Mutex<Waiting>,
    closed: CancellationToken,
    snapshots: PeerClient<Channel>,
    badge: Badge,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    askers: HashMap<u64, oneshot::Sender<Option<reply::Kind>>>,
}

/// Resolves to `None` if the link breaks, or the peer cannot serve the request.
pub(crate) struct Answer(oneshot::Receiver<Option<reply::Kind>>);

impl Future for Answer {
    type Output = Option<reply::Kind>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|reply| reply.ok().flatten())
    }
}

impl Link {
    pub(super) fn new(snapshots: PeerClient<Channel>, badge: Badge) -> (Arc<Self>, impl Stream<Item = Request>) {
        let (outbox, queue) = mpsc::unbounded_channel();
        let (queued_bytes, closed) = (Arc::<AtomicUsize>::default(), CancellationToken::new());
        let counter = queued_bytes.clone();
        let requests = UnboundedReceiverStream::new(queue).map(move |(request, bytes)| {
            counter.fetch_sub(bytes, Ordering::Relaxed);
            request
        });
        let requests = requests.take_until(closed.clone().cancelled_owned());
        (Arc::new(Self { outbox, queued_bytes, waiting: Mutex::default(), closed, snapshots, badge }), requests)
    }

    /// Sends a request that has no reply.
    pub(crate) fn post(&self, request: Request) {
        let bytes = request.encoded_len();
        self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        let _ = self.outbox.send((request, bytes)); // A broken link shows in the view.
    }

    /// Sends a request now, so that requests leave in the order of the calls.
    pub(crate) fn ask(&self, request: Request) -> Answer {
        let (asker, answer) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        if !self.closed.is_cancelled() && self.queued_bytes.load(Ordering::Relaxed) < QUEUED_BYTES_MAX {
            waiting.last_id += 1;
            let id = waiting.last_id;
            waiting.askers.insert(id, asker);
            drop(waiting);
            self.post(Request { id, ..request });
        }
        Answer(answer)
    }

    /// Starts a snapshot transfer, on the connection that is kept for them.
    pub(crate) async fn snapshot(
        &self,
        parts: impl Stream<Item = SnapshotPart> + Send + 'static,
    ) -> Result<Streaming<SnapshotReply>, Status> {
        Ok(self.snapshots.clone().snapshot(signed(self.badge, parts)).await?.into_inner())
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Hands out replies until the stream ends. Each one's watermark is noted before anybody can count on the reply.
    pub(super) async fn take_replies(&self, mut replies: Streaming<Reply>, note: impl Fn(Option<Watermark>)) {
        while let Ok(Some(Reply { id, kind, watermark })) = replies.message().await {
            note(watermark);
            let asker = self.waiting.lock().askers.remove(&id);
            if let Some(asker) = asker {
                let _ = asker.send(kind); // It may have stopped waiting.
            }
        }
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
        self.waiting.lock().askers.clear();
    }
}
