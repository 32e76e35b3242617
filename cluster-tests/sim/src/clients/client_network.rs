//! In-memory connections from clients to nodes. Network faults do not touch them.
//!
//! This file also tracks what may excuse a late reply (paused machines and saturated links), and what each client last
//! sent, for the report of a run that hangs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use tokio::io::DuplexStream;
use tokio::sync::mpsc;

use crate::checks::ConnectionId;
use crate::machine::system::now;

const SOCKET_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Default)]
pub(crate) struct ClientNetwork(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    listeners: BTreeMap<usize, mpsc::UnboundedSender<DuplexStream>>,
    /// When each machine's last pause ended, or `Duration::MAX` while it is paused.
    paused_until: BTreeMap<usize, Duration>,
    /// For how long each link between two machines has been at its capacity.
    saturated_for: BTreeMap<(usize, usize), Duration>,
    /// The open connections, and what each has last sent.
    last_sent: BTreeMap<ConnectionId, AMQPClass>,
    last_number: u64,
}

impl ClientNetwork {
    pub(crate) fn listen(&self, machine: usize) -> mpsc::UnboundedReceiver<DuplexStream> {
        let (listener, clients) = mpsc::unbounded_channel();
        self.0.lock().listeners.insert(machine, listener);
        clients
    }

    pub(crate) fn close(&self, machine: usize) {
        self.0.lock().listeners.remove(&machine);
        self.set_paused(machine, false);
    }

    pub(crate) fn set_paused(&self, machine: usize, is_paused: bool) {
        self.0.lock().paused_until.insert(machine, if is_paused { Duration::MAX } else { now() });
    }

    pub(super) fn was_paused_since(&self, machine: usize, since: Duration) -> bool {
        self.0.lock().paused_until.get(&machine).is_some_and(|&until| until >= since)
    }

    pub(crate) fn record_saturated(&self, link: (usize, usize), time: Duration) {
        *self.0.lock().saturated_for.entry(link).or_default() += time;
    }

    /// Returns a closure that gives the longest time for which any one link has been saturated since this call.
    pub(super) fn watch_links(&self) -> impl Fn() -> Duration + use<> {
        let client_network = self.clone();
        let before = self.0.lock().saturated_for.clone();
        move || {
            let since =
                |(link, time): (_, &Duration)| time.saturating_sub(before.get(link).copied().unwrap_or_default());
            client_network.0.lock().saturated_for.iter().map(since).max().unwrap_or_default()
        }
    }

    /// Connects to a random node among those that run.
    pub(super) fn connect(&self) -> Option<(ConnectionId, DuplexStream)> {
        let mut state = self.0.lock();
        let (ours, theirs) = tokio::io::duplex(SOCKET_BUFFER_BYTES);
        state.last_number += 1;
        let (&machine, listener) = state.listeners.iter().choose(&mut rand::rng())?;
        listener.send(theirs).ok()?;
        Some((ConnectionId { number: state.last_number, machine, opened_at: now() }, ours))
    }

    pub(super) fn record_sent(&self, id: ConnectionId, sent: AMQPClass) {
        self.0.lock().last_sent.insert(id, sent);
    }

    pub(super) fn forget(&self, id: ConnectionId) {
        self.0.lock().last_sent.remove(&id);
    }

    pub(crate) fn describe_waits(&self) -> String {
        let describe =
            |(id, sent): (&ConnectionId, _)| format!("on n{} since {:?}, {sent:?}", id.machine, id.opened_at);
        let waits: Vec<_> = self.0.lock().last_sent.iter().map(describe).collect();
        format!("promise 9: clients still wait: {}", waits.join("; "))
    }
}
