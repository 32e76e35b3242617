//! Serves the requests that come over a link.
//!
//! Each is answered within [`REPLY_LIMIT`] of its arrival. So senders need no time limit of their own, which could not
//! tell a slow link from a peer that is stuck.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::task::unconstrained;
use tokio::time::timeout;
use tonic::Streaming;
use warren_proto::peer::{Reply, Request, reply, request};

use super::fragments::Assembler;
use super::{PeerContext, ReplyFuture};
use crate::admission::links::WAITING_BYTES_MAX;
use crate::{GroupId, NodeId};

const REPLY_LIMIT: Duration = Duration::from_secs(10);

pub(super) async fn serve_link(
    context: Arc<PeerContext>,
    from: NodeId,
    mut requests: Streaming<Request>,
    replies: mpsc::Sender<Reply>,
) {
    let mut inbound = Inbound {
        context,
        from,
        waiting: Arc::default(),
        pending: FuturesUnordered::new(),
        has_met_unknown_kind: false,
    };
    let mut assembler = Assembler::default();
    loop {
        let (id, kind) = tokio::select! {
            biased;
            Some(answered) = inbound.pending.next() => answered,
            request = requests.message() => {
                let Ok(Some(request)) = request else { return };
                let Ok(whole) = assembler.take(request) else {
                    tracing::error!("the fragments of a request from node {:?} do not fit together", inbound.name());
                    return;
                };
                let Some(answered) = whole.and_then(|request| inbound.take(request)) else { continue };
                answered
            }
        };
        if replies.send(Reply { id, kind, watermark: Some(inbound.context.restores.watermark()) }).await.is_err() {
            return;
        }
    }
}

/// Serves a request that has come as a call of its own.
pub(super) async fn serve_one(context: Arc<PeerContext>, from: NodeId, request: Request) -> Reply {
    let id = request.id;
    let kind = timeout(REPLY_LIMIT, context.handler.clone().answer(from, request)).await.ok().flatten();
    Reply { id, kind, watermark: Some(context.restores.watermark()) }
}

struct Inbound {
    context: Arc<PeerContext>,
    from: NodeId,
    waiting: Arc<Mutex<WaitingAppends>>,
    /// The requests that are being served. Each future gives a request's id and its answer.
    pending: FuturesUnordered<BoxFuture<'static, (u64, Option<reply::Kind>)>>,
    has_met_unknown_kind: bool,
}

impl Inbound {
    /// Returns the request's id and its answer, if that is known at once.
    fn take(&mut self, request: Request) -> Option<(u64, Option<reply::Kind>)> {
        let id = request.id;
        let group = GroupId(request.group);
        if request.kind.is_none() && !self.has_met_unknown_kind {
            self.has_met_unknown_kind = true;
            tracing::error!("a request from node {:?} is of a kind that this release does not know", self.name());
        }
        let answering = match request.kind {
            Some(request::Kind::Message(message)) => {
                self.context.handler.receive(self.from, group, message);
                return None;
            }
            Some(request::Kind::Receipt(_)) => return Some((id, None)),
            Some(request::Kind::Append(_) | request::Kind::SpaceCheck(_)) if self.must_wait(group) => {
                self.defer(request)
            }
            _ => self.context.handler.clone().answer(self.from, request),
        };
        let mut answering = timeout(REPLY_LIMIT, answering).map(move |kind| (id, kind.ok().flatten())).boxed();
        // The first poll passes the request to its group. Polling here keeps a group's appends in order.
        let answered = unconstrained(&mut answering).now_or_never();
        if answered.is_none() {
            self.pending.push(answering);
        }
        answered
    }

    fn must_wait(&self, group: GroupId) -> bool {
        !self.context.handler.is_loaded(group)
            || self.context.log.is_backlogged()
            || self.waiting.lock().groups.contains_key(&group)
    }

    /// Answers an append once its replica is loaded and the log keeps up. A refusal would have the leader send it
    /// again.
    fn defer(&self, request: Request) -> ReplyFuture {
        let context = self.context.clone();
        let from = self.from;
        let group = GroupId(request.group);
        let entry = WaitingAppend::take(&self.waiting, group, request.encoded_len());
        let loading = context.handler.load(group);
        let answer_in_turn = async move {
            let mut entry = entry?;
            entry.await_turn().await;
            loading.await;
            context.log.wait_for_capacity().await;
            let mut answering = context.handler.clone().answer_loaded(from, request);
            if let Some(kind) = unconstrained(&mut answering).now_or_never() {
                return kind;
            }
            drop(entry);
            answering.await
        };
        answer_in_turn.boxed()
    }

    fn name(&self) -> String {
        self.context.peers.with_view(|view| Some(view.member(self.from)?.name.clone())).unwrap_or_default()
    }
}

/// The appends that have yet to be passed to their groups.
#[derive(Default)]
struct WaitingAppends {
    bytes: usize,
    /// For each group: how many appends wait, and a channel that closes when the last of them has been passed on.
    groups: HashMap<GroupId, (usize, oneshot::Receiver<()>)>,
}

/// One append that waits behind the earlier ones of its group. Dropping it lets the next one go.
struct WaitingAppend {
    waiting: Arc<Mutex<WaitingAppends>>,
    group: GroupId,
    bytes: usize,
    earlier: Option<oneshot::Receiver<()>>,
    _done: oneshot::Sender<()>,
}

impl WaitingAppend {
    /// Returns `None` if too many bytes wait already.
    fn take(waiting: &Arc<Mutex<WaitingAppends>>, group: GroupId, bytes: usize) -> Option<Self> {
        let mut appends = waiting.lock();
        if appends.bytes >= WAITING_BYTES_MAX {
            return None;
        }
        appends.bytes += bytes;
        let (done, ended) = oneshot::channel();
        let (count, earlier) = appends.groups.remove(&group).unzip();
        appends.groups.insert(group, (count.unwrap_or(0) + 1, ended));
        Some(Self { waiting: waiting.clone(), group, bytes, earlier, _done: done })
    }

    async fn await_turn(&mut self) {
        if let Some(earlier) = self.earlier.take() {
            let _ = earlier.await; // The channel only ever closes.
        }
    }
}

impl Drop for WaitingAppend {
    fn drop(&mut self) {
        let mut appends = self.waiting.lock();
        appends.bytes -= self.bytes;
        match appends.groups.get_mut(&self.group) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => {
                appends.groups.remove(&self.group);
            }
        }
    }
}
