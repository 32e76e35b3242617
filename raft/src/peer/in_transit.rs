//! Tracks which groups wait only because their bytes take time on a link. Time limits above Raft pause for those
//! groups.
//!
//! A node that waits for a group's leader can see its own link to that leader. It learns the rest from the leader's
//! pongs: what is queued for the way back, and what is on its way to the followers and not yet committed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use warren_proto::peer::Pong;

use super::{PeerContext, Peers};
use crate::admission::links::LinkPermit;
use crate::log::GroupIndex;
use crate::{GroupId, NodeId};

/// How often the links are checked.
pub(super) const PERIOD: Duration = Duration::from_millis(250);
/// The most groups that a pong lists, so that it stays small.
const LISTED_MAX: usize = 512;

/// The groups that are in transit. If they are too many to list, all groups count.
#[derive(Default)]
pub(super) struct InTransit {
    listed: BTreeSet<GroupId>,
    is_all: bool,
}

impl InTransit {
    fn of(groups: BTreeSet<GroupId>) -> Self {
        if groups.len() > LISTED_MAX {
            return Self { listed: BTreeSet::new(), is_all: true };
        }
        Self { listed: groups, is_all: false }
    }

    pub(super) fn read(pong: &Pong) -> Self {
        Self { listed: pong.in_transit.iter().copied().map(GroupId).collect(), is_all: pong.all_in_transit }
    }

    /// The values of a pong's fields `in_transit` and `all_in_transit`.
    pub(super) fn write(&self) -> (Vec<u64>, bool) {
        (self.listed.iter().map(|group| group.0).collect(), self.is_all)
    }

    fn contains(&self, group: GroupId) -> bool {
        self.is_all || self.listed.contains(&group)
    }
}

/// Counts for each group how many of its tasks wait for something.
#[derive(Default)]
pub(super) struct Waiters(Mutex<BTreeMap<GroupId, usize>>);

/// Counts one task as waiting, until it is dropped.
pub(crate) struct Waiter<'a> {
    waiters: &'a Waiters,
    group: GroupId,
}

impl Waiters {
    pub(super) fn add(&self, group: GroupId) -> Waiter<'_> {
        *self.0.lock().entry(group).or_default() += 1;
        Waiter { waiters: self, group }
    }

    fn groups(&self) -> Vec<GroupId> {
        self.0.lock().keys().copied().collect()
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut counts = self.waiters.0.lock();
        match counts.get_mut(&self.group) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                counts.remove(&self.group);
            }
        }
    }
}

/// Works out anew which groups each peer, and this node itself, may have to wait for.
pub(super) fn review(context: &PeerContext) {
    let mut replicating = BTreeSet::new();
    let mut for_each_peer = Vec::new();
    for (_, remote) in context.peers.all_remotes() {
        let state = remote.state.lock();
        let link = state.outbound.clone();
        let is_stalled = state.condition.as_ref().is_some_and(|condition| condition.stalled);
        drop(state);
        let mut sending = BTreeSet::new();
        if let Some(link) = link {
            sending = link.sending();
            // Waiting for a peer whose disk has stalled is no progress.
            if !is_stalled {
                replicating.extend(sending.iter().copied().chain(link.replicating.groups()));
            }
            sending.extend(remote.waiting_messages.groups());
        }
        for_each_peer.push((remote, sending));
    }
    // Nobody waits for a follower that only catches up with what is committed.
    let has_uncommitted = |stored: &GroupIndex| stored.last_entry() != stored.committed;
    replicating.retain(|&group| context.log.inspect(group, has_uncommitted) == Some(true));
    for (remote, mut sending) in for_each_peer {
        sending.extend(&replicating);
        remote.state.lock().in_transit = InTransit::of(sending);
    }
    *context.peers.replicating.lock() = InTransit::of(replicating);
}

impl Peers {
    /// Whether an answer from `leader`, which may be this node, can be late only because bytes of the group are still
    /// on their way: to that node, from there to the followers, or back.
    pub(crate) fn is_in_transit(&self, leader: NodeId, group: GroupId) -> bool {
        let Some(remote) = self.remote(leader) else {
            return leader == self.me && self.replicating.lock().contains(group);
        };
        let state = remote.state.lock();
        state.in_transit.contains(group) || state.reported_in_transit.contains(group)
    }

    /// Waits for room to read bodies that will be sent to `to`, which may be this node. Keep the permit for as long as
    /// the bodies are in memory.
    pub(crate) async fn permit_for_message(&self, to: NodeId, group: GroupId, bytes: usize) -> LinkPermit {
        let Some(remote) = self.remote(to) else {
            return self.own_messages.acquire(bytes).await;
        };
        if let Some(permit) = remote.messages.try_acquire(bytes) {
            return permit;
        }
        let _waiting = remote.waiting_messages.add(group);
        remote.messages.acquire(bytes).await
    }
}
