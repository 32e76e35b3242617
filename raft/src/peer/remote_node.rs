//! What this node keeps about one other member.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::in_transit::{InTransit, Waiters};
use super::{Connectivity, ExitEvidence, Link};
use crate::NodeCondition;
use crate::admission::links::Budget;
use crate::lease::TERM_FOR_OTHERS;

/// A member can have several: one that it listens on, one behind a translation, and some that it has left.
const ADDRESSES_MAX: usize = 4;

pub(super) struct RemoteNode {
    pub(super) state: Mutex<State>,
    /// It has been heard of, so it is worth dialling at once.
    pub(super) new_address: Notify,
    /// It is no longer a member.
    pub(super) gone: CancellationToken,
    /// For the bodies that are read to be sent to it in notes.
    pub(super) messages: Budget,
    /// The groups that wait for room in that budget.
    pub(super) waiting_messages: Waiters,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) outbound: Option<Arc<Link>>,
    /// The same link, but from before it is open.
    pub(super) dialled: Weak<Link>,
    /// Ends the link that the peer dialled, when it dials again.
    pub(super) inbound: Option<DropGuard>,
    /// Where it may be, the latest news first.
    pub(super) addresses: VecDeque<SocketAddr>,
    pub(super) down_ticks: u32,
    pub(super) connectivity: Connectivity,
    pub(super) exit_evidence: ExitEvidence,
    /// As of its last pong on this link.
    pub(super) condition: Option<NodeCondition>,
    /// The groups that it may have to wait for, because of this node's links.
    pub(super) in_transit: InTransit,
    /// The groups that this node may have to wait for because of the peer's links, as of its last pong.
    pub(super) reported_in_transit: InTransit,
    pub(super) has_dialer: bool,
    /// When this node last helped to renew its lease.
    granted_at: Option<Instant>,
    /// The index in that pong.
    last_told: Option<u64>,
    /// Its earlier boots hold no lease, and get none.
    first_live_boot: u64,
}

impl RemoteNode {
    pub(super) fn new(address: Option<SocketAddr>, messages: Budget) -> Self {
        // An earlier boot of this node may have renewed its lease just now.
        let state =
            State { addresses: address.into_iter().collect(), granted_at: Some(Instant::now()), ..State::default() };

        Self {
            state: Mutex::new(state),
            new_address: Notify::new(),
            gone: CancellationToken::new(),
            messages,
            waiting_messages: Waiters::default(),
        }
    }

    /// It has been met at this address, or another node says that it has.
    pub(super) fn add_address(&self, address: SocketAddr, first_hand: bool) {
        let addresses = &mut self.state.lock().addresses;
        if first_hand || !addresses.contains(&address) {
            addresses.retain(|known| *known != address);
            addresses.insert(usize::from(!first_hand).min(addresses.len()), address);
            addresses.truncate(ADDRESSES_MAX);
            self.new_address.notify_one();
        }
    }

    /// The root index for a pong. A peer gets none until it has applied the last, so that one that is stuck, but still
    /// pings, loses its lease and stops holding up changes.
    pub(super) fn grant(
        &self,
        boot: u64,
        applied: Option<u64>,
        root_index: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        // Under one lock: whoever asks about grants after a change must learn of every pong that lacks it.
        let mut state = self.state.lock();
        let is_due = |&index: &u64| boot >= state.first_live_boot && applied >= state.last_told.min(Some(index));
        let index = root_index().filter(is_due)?;
        state.granted_at = Some(Instant::now());
        state.last_told = Some(index);
        state.first_live_boot = boot;
        Some(index)
    }

    /// For how much longer a pong that it has had from this node can count.
    pub(super) fn grant_left(&self) -> Duration {
        self.state.lock().granted_at.map_or(Duration::ZERO, |at| TERM_FOR_OTHERS.saturating_sub(at.elapsed()))
    }

    /// This boot of it has given up its lease.
    pub(super) fn release(&self, boot: u64) {
        let mut state = self.state.lock();
        if boot >= state.first_live_boot {
            state.granted_at = None;
            state.first_live_boot = boot + 1;
        }
    }
}
