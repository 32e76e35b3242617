//! Keeps the link to each member alive, and is the failure detector for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;
use warren_proto::peer::peer_client::PeerClient;
use warren_proto::peer::{Ping, Pong};

use super::gateway::{CONNECT_LIMIT, NoGreeting, signed};
use super::{Alarm, Contact, Gateway, Greeting, Link, SILENT_TICKS_MAX, View, ticks};
use crate::lease::Moment;
use crate::shared::Core;
use crate::{NodeCondition, NodeId};

const REDIAL_MIN: Duration = Duration::from_millis(20);
const REDIAL_MAX: Duration = Duration::from_millis(500);
/// How long the last address of a member is the only one tried. One that it has left may swallow a call.
const HEAD_START: Duration = Duration::from_millis(500);
/// Pings that may be unanswered. A peer that is this far behind is as good as silent.
const PINGS_MAX: usize = 32;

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
            let answer = gateway.try_greet(address).await;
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
        let (link, requests) = Link::new(gateway.client(theirs.address), badge);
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
        let cause = tokio::select! {
            cause = take_pulse(core, *node, contact, &pings, echoes.into_inner()) => cause,
            () = link.take_replies(replies.into_inner(), |shown| core.restores.note(*node, shown)) => "its connection closed",
        };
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

/// Pings until the peer stops answering, and tells how it stopped.
async fn take_pulse(
    core: &Core,
    node: NodeId,
    contact: &Contact,
    pings: &mpsc::Sender<Ping>,
    mut echoes: Streaming<Pong>,
) -> &'static str {
    let (mut ticks, mut silent_ticks, mut unanswered) = (ticks(), 0, VecDeque::<Moment>::new());
    loop {
        tokio::select! {
            biased;
            pong = echoes.message() => {
                let (Ok(Some(pong)), Some(sent)) = (pong, unanswered.pop_front()) else {
                    return "its connection closed";
                };
                silent_ticks = 0;
                let alarm = pong.low_on_disk.then_some(Alarm::Disk).or(pong.low_on_memory.then_some(Alarm::Memory));
                core.peers.update(node, |member| (member.unfit, member.alarm) = (pong.unfit, alarm));
                compare_reach(core, node, contact, &pong);
                contact.state.lock().exit_signs.reported = pong.closed_ports.into_iter().map(NodeId).collect();
                core.restores.note(node, pong.watermark);
                if let Some(room) = pong.disk_room {
                    core.admission.hear(node, room, pong.unstored_bytes);
                }
                let unreached = pong.unreached.iter().copied().map(NodeId).collect();
                contact.state.lock().condition = Some(NodeCondition { recovering: pong.recovering, stalled: pong.stalled, unreached });
                core.peers.learn_clocks(node, pong.clocks, sent.age(Moment::now()));
                if let Some(index) = pong.root_index {
                    core.lease.send_modify(|lease| lease.heard(node, sent, index));
                }
            }
            _ = ticks.tick() => {
                unanswered.push_back(Moment::now());
                let ping = Ping { root_applied: core.lease.borrow().applied() };
                if silent_ticks == SILENT_TICKS_MAX || unanswered.len() > PINGS_MAX || pings.try_send(ping).is_err() {
                    return "it does not answer";
                }
                silent_ticks += 1;
            }
        }
    }
}

/// A peer that cannot dial back counts as down. The link stays, and tells when it can again.
fn compare_reach(core: &Core, node: NodeId, contact: &Contact, pong: &Pong) {
    let comparison = pong.reach.cmp(&core.peers.look(View::reach));
    let mut state = contact.state.lock();
    state.reach.hear(!pong.unlinked, comparison);
    let is_mutual = state.reach.is_mutual();
    drop(state);
    core.peers.update(node, |member| {
        match (member.up, is_mutual) {
            (true, false) => {
                tracing::warn!("node {:?} is down: it answers, but cannot connect to this one", member.name);
            }
            (false, true) => tracing::info!("node {:?} is back", member.name),
            _ => {}
        }
        (member.up, member.absent) = (is_mutual, member.absent && !is_mutual);
    });
}
