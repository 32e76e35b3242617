//! Keeps the link to one address alive, and is the failure detector for the node behind it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use warren_proto::peer::{Ping, Pong};

use super::gateway::{CONNECT_LIMIT, signed};
use super::{Alarm, Gateway, Link, SILENT_TICKS_MAX, ticks};
use crate::NodeId;
use crate::lease::Moment;
use crate::node::Core;

const REDIAL_MIN: Duration = Duration::from_millis(20);
const REDIAL_MAX: Duration = Duration::from_millis(500);
/// Pings that may be unanswered. A peer that is this far behind is as good as silent.
const PINGS_MAX: usize = 32;

enum Attempt {
    Failed,
    /// There was a link, and it has ended.
    Lost,
    /// The address is this node's own.
    Mirror,
}

pub(super) async fn keep_linked(gateway: Arc<Gateway>, core: Arc<Core>, address: String) {
    let (mut pause, mut was_lost) = (REDIAL_MIN, false);
    loop {
        let called = gateway.called.notified();
        match attempt(&gateway, &core, &address, was_lost).await.unwrap_or(Attempt::Failed) {
            Attempt::Mirror => return,
            Attempt::Lost => (pause, was_lost) = (REDIAL_MIN, true),
            Attempt::Failed => pause = REDIAL_MAX.min(pause * 2),
        }
        tokio::time::sleep(REDIAL_MIN).await;
        let _ = timeout(pause.saturating_sub(REDIAL_MIN), called).await;
    }
}

async fn attempt(gateway: &Gateway, core: &Core, address: &str, was_lost: bool) -> Option<Attempt> {
    let (mut client, theirs) = gateway.greet(address).await?;
    let (node, name, ours) = (NodeId(theirs.node), theirs.name.clone(), gateway.hello());
    if node == core.id {
        return Some(Attempt::Mirror);
    }
    if !gateway.is_fellow(&theirs) {
        if theirs.founded || !ours.founders.iter().any(|founder| founder.node == theirs.node) {
            gateway.complain(&format!("{address} is refused: {name:?} is not a member of this cluster"));
        }
        return None;
    }

    let (pings, ping_stream) = mpsc::channel(PINGS_MAX);
    let (link, requests) = Link::new(gateway.client(address), ours.clone());
    let mut bulk_client = gateway.client(address);
    let pulse = client.pulse(signed(&ours, ReceiverStream::new(ping_stream)));
    let opening = async { tokio::try_join!(pulse, bulk_client.link(signed(&ours, requests))) };
    let (echoes, replies) = timeout(CONNECT_LIMIT, opening).await.ok()?.ok()?;
    if !core.peers.linked(theirs, link.clone()) {
        return None;
    }
    if was_lost {
        gateway.forget_complaints();
        tracing::info!("node {name:?} is back");
    }
    let cause = tokio::select! {
        cause = take_pulse(core, node, &pings, echoes.into_inner()) => cause,
        () = link.take_replies(replies.into_inner()) => "its connection closed",
    };
    let left = core.leaving.is_cancelled() || core.peers.look(|view| !view.is_fit(node));
    core.peers.unlinked(node);
    if left {
        tracing::info!("node {name:?} has left");
    } else {
        tracing::warn!("node {name:?} is down: {cause}");
    }
    Some(Attempt::Lost)
}

/// Pings until the peer stops answering, and tells how it stopped.
async fn take_pulse(
    core: &Core,
    node: NodeId,
    pings: &mpsc::Sender<Ping>,
    mut echoes: Streaming<Pong>,
) -> &'static str {
    let (mut ticks, mut silent_ticks, mut unanswered) = (ticks(), 0, VecDeque::new());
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
                core.peers.clock.lock().learn(node, pong.clocks, Instant::now());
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
