//! The link: one gRPC stream to one peer, which all groups share.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use warren_proto::peer::peer_client::PeerClient;
use warren_proto::peer::{CallerId, Reply, Request, SnapshotPart, SnapshotReply, Watermark, reply};

use super::in_transit::{Waiter, Waiters};
use super::outbox::{self, Outbox, PendingReply};
use super::transport::with_caller_id;
use crate::GroupId;
use crate::admission::links::{Budget, LinkPermit};

pub(crate) struct Link {
    outbox: Arc<Mutex<Outbox>>,
    /// Bounds the appends from before they are read until they are answered, and so also what the peer holds of them.
    appends: Budget,
    /// The groups that wait for room in `appends`, or are sending a snapshot.
    pub(super) replicating: Waiters,
    closed: CancellationToken,
    bulk: PeerClient<Channel>,
    caller_id: CallerId,
    supports_version_2: bool,
}

/// Resolves to `None` if the link breaks, or the peer cannot serve the request. It needs no time limit: the peer
/// answers within ten seconds of the request's arrival.
pub(crate) struct Answer(oneshot::Receiver<Option<reply::Kind>>);

impl Future for Answer {
    type Output = Option<reply::Kind>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|reply| reply.ok().flatten())
    }
}

impl Link {
    /// `protocol` is the newest version that the peer speaks.
    pub(super) fn new(
        bulk: PeerClient<Channel>,
        caller_id: CallerId,
        protocol: u32,
        appends: Budget,
    ) -> (Arc<Self>, impl Stream<Item = Request>) {
        let supports_version_2 = protocol >= 2;
        let outbox = Arc::new(Mutex::new(Outbox::new(supports_version_2)));
        let requests = outbox::requests(outbox.clone());

        let link = Self {
            outbox,
            appends,
            replicating: Waiters::default(),
            closed: CancellationToken::new(),
            bulk,
            caller_id,
            supports_version_2,
        };
        (Arc::new(link), requests)
    }

    pub(crate) fn supports_version_2(&self) -> bool {
        self.supports_version_2
    }

    /// Queues a request that has no reply. It is lost if the link breaks, which shows in the view. The outbox does not
    /// bound such requests: the sender holds a permit or a reservation for their bodies.
    pub(crate) fn post(&self, request: Request) {
        self.outbox.lock().post(request);
    }

    /// Queues a request now, so that the requests of one group leave in the order of the calls.
    pub(crate) fn call(&self, request: Request) -> Answer {
        self.call_with(request, None)
    }

    /// Waits for room for an append. Returns `None` if the link breaks.
    pub(crate) async fn acquire(&self, group: GroupId, bytes: usize) -> Option<LinkPermit> {
        if let Some(permit) = self.appends.try_acquire(bytes) {
            return Some(permit);
        }
        let _waiting = self.replicating(group);
        self.closed.run_until_cancelled(self.appends.acquire(bytes)).await
    }

    /// Like [`Self::call`], for an append. If the answer is dropped before the append's turn has come, it is not sent.
    pub(crate) fn call_with_permit(&self, request: Request, permit: LinkPermit) -> Answer {
        self.call_with(request, Some(permit))
    }

    fn call_with(&self, request: Request, permit: Option<LinkPermit>) -> Answer {
        let (reply_to, answer) = oneshot::channel();
        self.outbox.lock().call(request, PendingReply { reply_to, permit });
        Answer(answer)
    }

    /// Makes a call whose reply may be large, on the connection for snapshots, so that it holds up no other reply.
    pub(crate) async fn call_bulk(&self, request: Request) -> Option<reply::Kind> {
        if !self.supports_version_2 {
            return self.call(request).await;
        }
        let mut client = self.bulk.clone();
        let call = Box::pin(client.bulk(with_caller_id(self.caller_id, request)));
        self.closed.run_until_cancelled(call).await?.ok()?.into_inner().kind
    }

    /// Starts a snapshot transfer, on the connection for snapshots.
    pub(crate) async fn snapshot(
        &self,
        parts: impl Stream<Item = SnapshotPart> + Send + 'static,
    ) -> Result<Streaming<SnapshotReply>, Status> {
        Ok(self.bulk.clone().snapshot(with_caller_id(self.caller_id, parts)).await?.into_inner())
    }

    /// Counts the group as being replicated over this link, until the result is dropped.
    pub(crate) fn replicating(&self, group: GroupId) -> Waiter<'_> {
        self.replicating.add(group)
    }

    /// The groups whose requests are queued, or are large and not yet known to have arrived.
    pub(super) fn sending(&self) -> BTreeSet<GroupId> {
        self.outbox.lock().groups().collect()
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Passes replies to their callers until the stream ends or the link is closed. Each reply's watermark is recorded
    /// before its caller can act on the reply.
    pub(super) async fn take_replies(
        &self,
        mut replies: Streaming<Reply>,
        record_watermark: impl Fn(Option<Watermark>),
    ) {
        let take_all = async {
            while let Ok(Some(Reply { id, kind, watermark })) = replies.message().await {
                record_watermark(watermark);
                let pending = self.outbox.lock().answered(id);
                if let Some(pending) = pending {
                    let _ = pending.reply_to.send(kind); // The caller may have stopped waiting.
                }
            }
        };
        self.closed.run_until_cancelled(take_all).await;
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
        let unsent = self.outbox.lock().close();
        drop(unsent); // Freeing the requests can take long, so the lock is released first.
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}
