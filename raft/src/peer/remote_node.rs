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
use crate::lease::LEASE_DURATION_FOR_OTHERS;

/// A member can have several addresses: one that it listens on, one behind a NAT, and some that it has left.
const ADDRESSES_MAX: usize = 4;

pub(super) struct RemoteNode {
    pub(super) state: Mutex<State>,
    /// Notified when an address of the member has been heard of, so that the dialer tries at once.
    pub(super) new_address: Notify,
    /// Cancelled when the node is no longer a member.
    pub(super) gone: CancellationToken,
    /// Bounds the bodies that are read to be sent to the member in peer messages.
    pub(super) messages: Budget,
    /// The groups that wait for room in `messages`.
    pub(super) waiting_messages: Waiters,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) outbound: Option<Arc<Link>>,
    /// The same link as `outbound`, but set before the link is open.
    pub(super) dialled: Weak<Link>,
    /// Ends the link that the peer dialled, when it dials again.
    pub(super) inbound: Option<DropGuard>,
    /// Where the member may be, the most likely address first.
    pub(super) addresses: VecDeque<SocketAddr>,
    pub(super) down_ticks: u32,
    pub(super) connectivity: Connectivity,
    pub(super) exit_evidence: ExitEvidence,
    /// The condition in the member's last pong on this link.
    pub(super) condition: Option<NodeCondition>,
    /// The groups that the member may have to wait for, because of this node's links.
    pub(super) in_transit: InTransit,
    /// The groups that this node may have to wait for because of the peer's links, as of its last pong.
    pub(super) reported_in_transit: InTransit,
    pub(super) has_dialer: bool,
    /// When a pong from this node last helped to renew the member's lease.
    granted_at: Option<Instant>,
    /// The root index in that pong.
    last_told: Option<u64>,
    /// The member's earlier boots hold no lease, and get none.
    first_live_boot: u64,
}

impl RemoteNode {
    pub(super) fn new(address: Option<SocketAddr>, messages: Budget) -> Self {
        // An earlier boot of this node may have renewed the member's lease just now.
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

    /// Adds an address at which the member has been met, or, if not `first_hand`, at which another node has met it.
    pub(super) fn add_address(&self, address: SocketAddr, first_hand: bool) {
        let addresses = &mut self.state.lock().addresses;
        if first_hand || !addresses.contains(&address) {
            addresses.retain(|known| *known != address);
            addresses.insert(usize::from(!first_hand).min(addresses.len()), address);
            addresses.truncate(ADDRESSES_MAX);
            self.new_address.notify_one();
        }
    }

    /// The root index for a pong, which renews the peer's lease. A peer gets none until it has applied the last index
    /// that it was told. So a peer that is stuck, but still pings, loses its lease and stops holding up changes.
    pub(super) fn grant(
        &self,
        boot: u64,
        applied: Option<u64>,
        root_index: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        // The index is read under this lock: whoever asks for the grants after a change must learn of every pong that
        // lacks it.
        let mut state = self.state.lock();
        let is_due = |&index: &u64| boot >= state.first_live_boot && applied >= state.last_told.min(Some(index));
        let index = root_index().filter(is_due)?;
        state.granted_at = Some(Instant::now());
        state.last_told = Some(index);
        state.first_live_boot = boot;
        Some(index)
    }

    /// For how much longer the last pong from this node can support the member's lease.
    pub(super) fn grant_left(&self) -> Duration {
        self.state.lock().granted_at.map_or(Duration::ZERO, |at| LEASE_DURATION_FOR_OTHERS.saturating_sub(at.elapsed()))
    }

    /// Records that this boot of the member has released its lease.
    pub(super) fn release(&self, boot: u64) {
        let mut state = self.state.lock();
        if boot >= state.first_live_boot {
            state.granted_at = None;
            state.first_live_boot = boot + 1;
        }
    }
}
