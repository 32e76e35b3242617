//! Pings and pongs, which detect failures and renew the lease.
//!
//! They have a connection, a runtime and a thread of their own, so no amount of other work delays them. Nothing that
//! runs on that thread may block, or take long.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread;

use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};
use warren_proto::peer::{Ping, Pong};

use super::in_transit::InTransit;
use super::{Link, PeerContext, RemoteNode, ticks};
use crate::lease::Moment;
use crate::{Alarm, NodeCondition, NodeId, View};

/// A peer that has not answered for this many ticks is down.
const SILENT_TICKS_MAX: u32 = 6;
/// The most pings that may be unanswered. A peer that is further behind counts as silent.
pub(super) const PINGS_MAX: usize = 32;
const CLOSED: &str = "its connection closed";

/// The owner of the runtime for pings. Dropping it ends all tasks there.
pub(crate) struct PingThread {
    runtime: Handle,
    stop: CancellationToken,
}

impl PingThread {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let ping_thread = Self { runtime: runtime.handle().clone(), stop: CancellationToken::new() };
        let stopped = ping_thread.stop.clone().cancelled_owned();
        thread::Builder::new().name("ping".to_owned()).spawn(move || runtime.block_on(stopped))?;
        Ok(ping_thread)
    }

    /// Uses the current runtime and starts no thread: for a simulation, and for a node that has no peers.
    pub(crate) fn none() -> Self {
        Self { runtime: Handle::current(), stop: CancellationToken::new() }
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }
}

impl Drop for PingThread {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Pings until the peer stops answering or the link is closed. Then closes the link, and returns the reason.
pub(super) async fn run_pings(
    context: Arc<PeerContext>,
    node: NodeId,
    remote: Arc<RemoteNode>,
    link: Arc<Link>,
    pings: mpsc::Sender<Ping>,
    mut answers: Streaming<Pong>,
) -> &'static str {
    let mut ticks = ticks();
    let mut silent_ticks = 0;
    let mut unanswered = VecDeque::<Moment>::new();
    let cause = loop {
        tokio::select! {
            biased;
            () = link.closed() => break CLOSED,
            pong = answers.message() => match (pong, unanswered.pop_front()) {
                (Ok(Some(pong)), Some(sent)) => {
                    silent_ticks = 0;
                    on_pong(&context, node, &remote, pong, sent);
                }
                (Err(status), _) if status.code() == tonic::Code::Aborted => break "it hangs",
                _ => break CLOSED,
            },
            _ = ticks.tick() => {
                unanswered.push_back(Moment::now());
                let ping = Ping { root_applied: context.lease.borrow().applied() };
                if silent_ticks == SILENT_TICKS_MAX || unanswered.len() > PINGS_MAX || pings.try_send(ping).is_err() {
                    break "it does not answer";
                }
                silent_ticks += 1;
            }
        }
    };
    link.close();
    cause
}

/// Records the pong to the ping that was sent at `sent`.
fn on_pong(context: &PeerContext, node: NodeId, remote: &RemoteNode, pong: Pong, sent: Moment) {
    let alarm = if pong.low_on_disk {
        Some(Alarm::Disk)
    } else if pong.low_on_memory {
        Some(Alarm::Memory)
    } else {
        None
    };
    context.peers.update(node, |member| {
        member.unfit = pong.unfit;
        member.alarm = alarm;
    });
    compare_connectivity(context, node, remote, &pong);
    context.restores.record_watermark(node, pong.watermark);
    if let Some(room) = pong.disk_room {
        context.admission.on_report(node, room, pong.unstored_bytes);
    }
    let unreached = pong.unreached.iter().copied().map(NodeId).collect();
    let mut state = remote.state.lock();
    state.reported_in_transit = InTransit::read(&pong);
    state.exit_evidence.reported = pong.closed_ports.into_iter().map(NodeId).collect();
    state.condition = Some(NodeCondition { recovering: pong.recovering, stalled: pong.stalled, unreached });
    drop(state);
    context.peers.learn_clocks(node, pong.clocks, sent.age(Moment::now()));
    if let Some(index) = pong.root_index {
        context.lease.send_modify(|lease| lease.on_pong(node, sent, index));
    }
}

/// Marks a peer that cannot dial back as down. The link stays open, so that the pongs show when it can again.
fn compare_connectivity(context: &PeerContext, node: NodeId, remote: &RemoteNode, pong: &Pong) {
    let comparison = pong.reachable_count.cmp(&context.peers.with_view(View::reachable_count));
    let mut state = remote.state.lock();
    state.connectivity.on_pong(!pong.unlinked, comparison);
    let is_mutual = state.connectivity.is_mutual();
    drop(state);
    context.peers.update(node, |member| {
        match (member.up, is_mutual) {
            (true, false) => {
                tracing::warn!("node {:?} is down: it answers, but cannot connect to this one", member.name);
            }
            (false, true) => tracing::info!("node {:?} is back", member.name),
            _ => {}
        }
        member.up = is_mutual;
        member.absent = member.absent && !is_mutual;
    });
}

/// Answers a ping from `remote`, whose boot number is `boot`. An error ends the peer's link.
pub(super) fn answer(context: &PeerContext, remote: &RemoteNode, boot: u64, ping: Ping) -> Result<Pong, Status> {
    if context.peers.watchdog.has_expired() {
        return Err(Status::aborted("this node hangs"));
    }
    let (unfit, alarm) =
        context.peers.with_view(|view| view.member(context.id).map(|me| (me.unfit, me.alarm))).unwrap_or_default();
    let state = remote.state.lock();
    let unlinked = state.outbound.is_none();
    let (in_transit, all_in_transit) = state.in_transit.write();
    drop(state);
    let condition = context.handler.condition();
    Ok(Pong {
        root_index: remote.grant(boot, ping.root_applied, || context.handler.root_index()),
        unfit: unfit || context.leaving.is_cancelled() || context.restores.is_verifying(),
        low_on_disk: alarm == Some(Alarm::Disk),
        low_on_memory: alarm == Some(Alarm::Memory),
        clocks: context.peers.clocks(),
        unlinked,
        reachable_count: context.peers.with_view(View::reachable_count),
        closed_ports: context.peers.closed_ports(),
        watermark: Some(context.restores.watermark()),
        recovering: condition.recovering,
        stalled: condition.stalled,
        unreached: condition.unreached.iter().map(|node| node.0).collect(),
        in_transit,
        all_in_transit,
        disk_room: Some(context.handler.disk_room()),
        unstored_bytes: context.admission.unstored_bytes(),
    })
}
