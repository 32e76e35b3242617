//! Keeps a link to each member, and makes a new one when it breaks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use warren_proto::peer::peer_client::PeerClient;

use super::ping::{PINGS_MAX, run_pings};
use super::tls::Purpose;
use super::transport::{CONNECT_LIMIT, HelloError, with_caller_id};
use super::{Link, PeerContext, PeerHello, RemoteNode, Transport};
use crate::NodeId;
use crate::admission::links::Budget;

const REDIAL_MIN: Duration = Duration::from_millis(20);
/// Well under the time for which an empty node listens, so that a wiped member hears a call before it bootstraps.
const REDIAL_MAX: Duration = Duration::from_millis(100);
/// How long only a member's last address is tried. A call to an address that it has left may never be answered.
const HEAD_START: Duration = Duration::from_millis(500);

/// Gives each member a dialer, until it is removed.
pub(super) async fn dial_all(transport: Arc<Transport>, context: Arc<PeerContext>) {
    let mut memberships = context.peers.memberships();
    loop {
        for (node, remote) in context.peers.all_remotes() {
            let has_dialer = std::mem::replace(&mut remote.state.lock().has_dialer, true);
            if has_dialer {
                continue;
            }
            let gone = remote.gone.clone();
            let dialer = Dialer { transport: transport.clone(), context: context.clone(), node, remote };
            context.tasks.spawn(async move {
                gone.run_until_cancelled(dialer.keep_linked()).await;
            });
        }
        let _ = memberships.changed().await; // The context holds the sender.
    }
}

/// How one attempt to link up with a member has ended.
enum Attempt {
    /// The member did not answer, or the streams could not be opened.
    Failed,
    /// There was a link, and it has broken since.
    LinkLost,
}

struct Dialer {
    transport: Arc<Transport>,
    context: Arc<PeerContext>,
    node: NodeId,
    remote: Arc<RemoteNode>,
}

impl Dialer {
    async fn keep_linked(self) {
        let mut pause = REDIAL_MIN;
        let mut was_lost = false;
        loop {
            match self.attempt(was_lost).await {
                Attempt::LinkLost => {
                    pause = REDIAL_MIN;
                    was_lost = true;
                }
                Attempt::Failed => pause = REDIAL_MAX.min(pause * 2),
            }
            sleep(REDIAL_MIN).await;
            let _ = timeout(pause.saturating_sub(REDIAL_MIN), self.remote.new_address.notified()).await;
        }
    }

    /// Greets the member where it last answered, and failing that wherever else it may be.
    async fn find(&self) -> Option<(PeerClient<Channel>, PeerHello)> {
        let Self { transport, context, node, remote } = self;
        let last_address = context.peers.with_view(|view| view.member(*node)?.address);
        let greet = async |address| {
            let is_the_member = |theirs: &PeerHello| theirs.node == *node && theirs.cluster == Some(context.cluster);
            let answer = transport.try_greet(address, Purpose::Ping).await;
            if Some(address) == last_address {
                remote.state.lock().exit_evidence.refused = matches!(answer, Err(HelloError::Refused));
            }
            answer.ok().filter(|(_, theirs)| is_the_member(theirs))
        };
        let mut tried = Vec::from_iter(last_address);
        let mut hellos: FuturesUnordered<_> = tried.iter().copied().map(greet).collect();
        if let Ok(Some(Some(found))) = timeout(HEAD_START, hellos.next()).await {
            return Some(found);
        }
        loop {
            let known = remote.state.lock().addresses.clone();
            let untried: Vec<_> = known.into_iter().filter(|address| !tried.contains(address)).collect();
            hellos.extend(untried.iter().copied().map(greet));
            tried.extend(untried);
            tokio::select! {
                answer = hellos.next() => if let Some(found) = answer? {
                    return Some(found);
                },
                () = remote.new_address.notified() => {}
            }
        }
    }

    /// Makes one link, and returns when that has failed or ended.
    async fn attempt(&self, was_lost: bool) -> Attempt {
        let Self { transport, context, node, remote } = self;
        let Some((mut client, theirs)) = self.find().await else { return Attempt::Failed };
        let caller_id = transport.caller_id();
        let (pings, ping_stream) = mpsc::channel(PINGS_MAX);
        let appends = Budget::new(context.peers.memory_bytes_max);
        let (link, requests) = Link::new(transport.client(theirs.address), caller_id, theirs.info.protocol, appends);
        remote.state.lock().dialled = Arc::downgrade(&link);
        let mut bulk_client = transport.client(theirs.address);
        let ping_call = client.pulse(with_caller_id(caller_id, ReceiverStream::new(ping_stream)));
        let opening = async { tokio::try_join!(ping_call, bulk_client.link(with_caller_id(caller_id, requests))) };
        let Ok(Ok((answers, replies))) = timeout(CONNECT_LIMIT, opening).await else { return Attempt::Failed };
        context.peers.linked(remote, &theirs, link.clone());
        let name = theirs.info.name;
        if was_lost {
            transport.reset_warnings();
            tracing::info!("node {name:?} is back");
        }
        let pinging = run_pings(context.clone(), *node, remote.clone(), link.clone(), pings, answers.into_inner());
        let pinging = AbortOnDropHandle::new(transport.ping_runtime.spawn(pinging));
        link.take_replies(replies.into_inner(), |shown| context.restores.record_watermark(*node, shown)).await;
        link.close();
        // Once the ping task has ended, no pong can mark the peer as up again.
        let cause = pinging.await.unwrap_or("this node is stopping");
        let left = context.leaving.is_cancelled()
            || context.peers.with_view(|view| view.member(*node).is_none_or(|member| member.unfit));
        context.peers.unlinked(remote, *node);
        if left {
            tracing::info!("node {name:?} has left");
        } else {
            tracing::warn!("node {name:?} is down: {cause}");
        }
        Attempt::LinkLost
    }
}
