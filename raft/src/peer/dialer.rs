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

use super::gateway::{CONNECT_LIMIT, NoGreeting, signed};
use super::pulse::{PINGS_MAX, take_pulse};
use super::tls::Purpose;
use super::{Contact, Gateway, Greeting, Link};
use crate::NodeId;
use crate::admission::links::Budget;
use crate::shared::Core;

const REDIAL_MIN: Duration = Duration::from_millis(20);
const REDIAL_MAX: Duration = Duration::from_millis(500);
/// How long the last address of a member is the only one tried. One that it has left may swallow a call.
const HEAD_START: Duration = Duration::from_millis(500);

/// Gives each member a dialer, for as long as it is one.
pub(super) async fn dial_all(gateway: Arc<Gateway>, core: Arc<Core>) {
    let mut rosters = core.peers.rosters();
    loop {
        for (node, contact) in core.peers.all_contacts() {
            if !std::mem::replace(&mut contact.state.lock().has_dialer, true) {
                let (gone, dialer) = (
                    contact.gone.clone(),
                    Dialer { gateway: gateway.clone(), core: core.clone(), node, contact: contact.clone() },
                );
                core.tasks.spawn(async move { _ = gone.run_until_cancelled(dialer.keep_linked()).await });
            }
        }
        let _ = rosters.changed().await; // The core holds the sender.
    }
}

struct Dialer {
    gateway: Arc<Gateway>,
    core: Arc<Core>,
    node: NodeId,
    contact: Arc<Contact>,
}

impl Dialer {
    async fn keep_linked(self) {
        let (mut pause, mut was_lost) = (REDIAL_MIN, false);
        loop {
            match self.attempt(was_lost).await {
                Some(()) => (pause, was_lost) = (REDIAL_MIN, true),
                None => pause = REDIAL_MAX.min(pause * 2),
            }
            sleep(REDIAL_MIN).await;
            let _ = timeout(pause.saturating_sub(REDIAL_MIN), self.contact.news.notified()).await;
        }
    }

    /// Greets the member where it last answered, and failing that wherever else it may be.
    async fn find(&self) -> Option<(PeerClient<Channel>, Greeting)> {
        let Self { gateway, core, node, contact } = self;
        let last_address = core.peers.look(|view| view.member(*node)?.address);
        let greet = async |address| {
            let is_it = |theirs: &Greeting| theirs.node == *node && theirs.cluster == Some(core.cluster);
            let answer = gateway.try_greet(address, Purpose::Pulse).await;
            if Some(address) == last_address {
                contact.state.lock().exit_signs.refused = matches!(answer, Err(NoGreeting::Refused));
            }
            answer.ok().filter(|(_, theirs)| is_it(theirs))
        };
        let mut tried = Vec::from_iter(last_address);
        let mut greetings: FuturesUnordered<_> = tried.iter().copied().map(greet).collect();
        if let Ok(Some(Some(found))) = timeout(HEAD_START, greetings.next()).await {
            return Some(found);
        }
        loop {
            let known = contact.state.lock().addresses.clone();
            let untried: Vec<_> = known.into_iter().filter(|address| !tried.contains(address)).collect();
            greetings.extend(untried.iter().copied().map(greet));
            tried.extend(untried);
            tokio::select! {
                answer = greetings.next() => if let Some(found) = answer? {
                    return Some(found);
                },
                () = contact.news.notified() => {}
            }
        }
    }

    /// Returns `Some` if there was a link, once it has ended.
    async fn attempt(&self, was_lost: bool) -> Option<()> {
        let Self { gateway, core, node, contact } = self;
        let (mut client, theirs) = self.find().await?;
        let (badge, (pings, ping_stream)) = (gateway.badge(), mpsc::channel(PINGS_MAX));
        let appends = Budget::new(core.peers.memory_bytes_max);
        let (link, requests) = Link::new(gateway.client(theirs.address), badge, theirs.card.protocol, appends);
        contact.state.lock().dialled = Arc::downgrade(&link);
        let mut bulk_client = gateway.client(theirs.address);
        let pulse = client.pulse(signed(badge, ReceiverStream::new(ping_stream)));
        let opening = async { tokio::try_join!(pulse, bulk_client.link(signed(badge, requests))) };
        let (echoes, replies) = timeout(CONNECT_LIMIT, opening).await.ok()?.ok()?;
        core.peers.linked(contact, &theirs, link.clone());
        let name = theirs.card.name;
        if was_lost {
            gateway.forget_complaints();
            tracing::info!("node {name:?} is back");
        }
        let pinging = take_pulse(core.clone(), *node, contact.clone(), link.clone(), pings, echoes.into_inner());
        let pinging = AbortOnDropHandle::new(gateway.pulse_runtime.spawn(pinging));
        link.take_replies(replies.into_inner(), |shown| core.restores.note(*node, shown)).await;
        link.close();
        // Once that task has ended, no pong can count the peer as up again.
        let cause = pinging.await.unwrap_or("this node is stopping");
        let left = core.leaving.is_cancelled() || core.peers.look(|view| view.member(*node).is_none_or(|it| it.unfit));
        core.peers.unlinked(contact, *node);
        if left {
            tracing::info!("node {name:?} has left");
        } else {
            tracing::warn!("node {name:?} is down: {cause}");
        }
        Some(())
    }
}
