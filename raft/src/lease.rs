//! The lease that lets a node trust its copy of the root group without asking anybody.
//!
//! Each pong tells the last index in the sender's log of the root group. Once this node has applied that index, the
//! pong counts, as of the time when its *ping* was sent. The lease holds while a majority of the voters have a pong
//! that counts and is younger than [`LEASE_DURATION`].
//!
//! A committed change is in the logs of a majority, so any round of pings after the commit reveals it. One
//! [`LEASE_DURATION`] after a commit, then, every node has applied the change or lost its lease. No leader takes part,
//! so a failover stalls nobody.
//!
//! The voters are those of the last entry that this node has applied. They change by one at a time, so a majority of
//! them overlaps the majority that commits the next change, and a node that lacks that change gets no lease from them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::NodeId;

pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(2);
/// How long other nodes assume that a lease lasts, in case the holder's clock runs slow.
pub(crate) const LEASE_DURATION_FOR_OTHERS: Duration = Duration::from_millis(2020);
/// How many pongs of one voter are kept. Any further ones would be older than [`LEASE_DURATION`].
const PENDING_MAX: usize = 32;

/// A reading of two clocks. The monotonic one stops while a machine sleeps, and the wall clock can be set back, so an
/// age is the greater of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(Instant, SystemTime);

impl Moment {
    pub(crate) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub(crate) fn age(self, now: Self) -> Duration {
        (now.0 - self.0).max(now.1.duration_since(self.1).unwrap_or_default())
    }
}

pub(crate) struct Lease {
    applied: Option<u64>,
    voters: BTreeMap<NodeId, Voter>,
    voters_since: Instant,
    since: Option<Moment>,
    is_released: bool,
}

#[derive(Default)]
struct Voter {
    /// Pings whose pongs name an index that is not yet applied.
    pending: VecDeque<(Moment, u64)>,
    granted: Option<Moment>,
}

impl Lease {
    pub(crate) fn new() -> Self {
        Self { applied: None, voters: BTreeMap::new(), voters_since: Instant::now(), since: None, is_released: false }
    }

    /// Sets the voters as of `index`. A replica that is being rebuilt replays old voters, which are ignored.
    pub(crate) fn set_voters(&mut self, voters: BTreeSet<NodeId>, index: u64) {
        if self.applied <= Some(index) && !self.voters.keys().eq(&voters) {
            let mut before = std::mem::take(&mut self.voters);
            self.voters = voters.into_iter().map(|node| (node, before.remove(&node).unwrap_or_default())).collect();
            self.voters_since = Instant::now();
        }
    }

    pub(crate) fn release(&mut self) {
        self.is_released = true;
    }

    /// Records that `node` has answered the ping that was sent at `sent`, and that its log ends at `index`.
    pub(crate) fn on_pong(&mut self, node: NodeId, sent: Moment, index: u64) {
        let Some(Voter { pending, .. }) = self.voters.get_mut(&node) else { return };
        if pending.len() == PENDING_MAX {
            pending.pop_front();
        }
        pending.push_back((sent, index));
        self.renew();
    }

    pub(crate) fn advance(&mut self, applied: u64) {
        self.applied = self.applied.max(Some(applied));
        self.renew();
    }

    pub(crate) fn applied(&self) -> Option<u64> {
        self.applied
    }

    pub(crate) fn has_applied(&self, index: u64) -> bool {
        self.applied >= Some(index)
    }

    pub(crate) fn holds(&self, now: Moment) -> bool {
        !self.is_released && self.since.is_some_and(|since| since.age(now) < LEASE_DURATION)
    }

    fn renew(&mut self) {
        for voter in self.voters.values_mut() {
            if let Some(newest) = voter.pending.iter().rposition(|&(_, index)| Some(index) <= self.applied) {
                voter.granted = voter.pending.drain(..=newest).next_back().map(|(sent, _)| sent);
            }
        }
        let mut grants: Vec<_> = self.voters.values().filter_map(|voter| voter.granted).collect();
        grants.sort_unstable();
        self.since = self.since.max(grants.iter().rev().nth(self.voters.len() / 2).copied());
    }
}

/// Works out when no node can still trust a copy that lacks some committed change.
pub(crate) struct Barrier {
    voters: BTreeSet<NodeId>,
    latest: Instant,
    /// Until this time, a lease may have been granted by earlier voters.
    earliest: Instant,
    /// Until this time, a node that has been removed may hold a lease.
    removed_lease_until: Option<Instant>,
    /// For each node that has not reported the change: when the grants of each voter run out.
    lagging: BTreeMap<NodeId, Vec<Instant>>,
}

impl Barrier {
    /// `lease` must have applied the change.
    pub(crate) fn new(
        lease: &Lease,
        nodes: &[NodeId],
        committed_by: Instant,
        removed_lease_until: Option<Instant>,
    ) -> Self {
        Self {
            voters: lease.voters.keys().copied().collect(),
            latest: committed_by + LEASE_DURATION_FOR_OTHERS,
            earliest: lease.voters_since + LEASE_DURATION_FOR_OTHERS,
            removed_lease_until,
            lagging: nodes.iter().map(|&node| (node, Vec::new())).collect(),
        }
    }

    /// Records that `node` has applied the change. The leases that it renewed before that run out at the given times.
    pub(crate) fn report(&mut self, node: NodeId, grants: impl IntoIterator<Item = (NodeId, Instant)>) {
        self.lagging.remove(&node);
        if !self.voters.contains(&node) {
            return;
        }
        for (holder, until) in grants {
            if let Some(ends) = self.lagging.get_mut(&holder) {
                ends.insert(ends.partition_point(|&end| end < until), until);
            }
        }
    }

    /// When the last lagging node will have lost its lease, or `None` if no node lags. A lease has ended once the
    /// grants of any majority have run out, since that majority overlaps the one that gave the lease.
    pub(crate) fn passed_at(&self) -> Option<Instant> {
        let lapse =
            |ends: &Vec<Instant>| ends.get(self.voters.len() / 2).map_or(self.latest, |&end| end.max(self.earliest));
        self.lagging.values().map(lapse).chain(self.removed_lease_until).max().map(|end| end.min(self.latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

    fn lease_of(voters: &[NodeId]) -> Lease {
        let mut lease = Lease::new();
        lease.set_voters(voters.iter().copied().collect(), 0);
        lease
    }

    fn after(start: Moment, ms: u64) -> Moment {
        Moment(start.0 + Duration::from_millis(ms), start.1 + Duration::from_millis(ms))
    }

    #[test]
    fn a_pong_counts_from_its_ping_and_only_once_its_log_is_applied() {
        let mut lease = lease_of(&NODES);
        let start = Moment::now();
        lease.advance(4);
        lease.on_pong(NODES[0], after(start, 500), 4);
        lease.on_pong(NODES[1], start, 5);
        assert!(!lease.holds(after(start, 600)));
        lease.advance(5);
        assert!(lease.holds(after(start, 1999)));
        assert!(!lease.holds(after(start, 2000)));
    }

    #[test]
    fn a_sleep_that_only_the_wall_clock_saw_ends_the_lease() {
        let mut lease = lease_of(&NODES[..1]);
        let start = Moment::now();
        lease.advance(0);
        lease.on_pong(NODES[0], start, 0);
        assert!(lease.holds(start));
        assert!(!lease.holds(Moment(start.0, start.1 + LEASE_DURATION)));
    }

    #[test]
    fn a_silent_node_holds_up_a_change_only_while_it_could_have_a_lease() {
        let lease = lease_of(&NODES);
        let start = lease.voters_since + LEASE_DURATION_FOR_OTHERS;
        let ms = |ms| start + Duration::from_millis(ms);
        let mut barrier = Barrier::new(&lease, &NODES, start, None);
        barrier.report(NODES[0], [(NODES[1], ms(1900)), (NODES[2], ms(300))]);
        assert_eq!(barrier.passed_at(), Some(start + LEASE_DURATION_FOR_OTHERS));
        barrier.report(NODES[1], [(NODES[0], ms(1900)), (NODES[2], ms(100))]);
        assert_eq!(barrier.passed_at(), Some(ms(300)));
        barrier.report(NODES[2], []);
        assert_eq!(barrier.passed_at(), None);
    }

    #[test]
    fn only_the_voters_of_the_applied_log_renew_a_lease() {
        let mut lease = lease_of(&NODES);
        let start = Moment::now();
        lease.advance(4);
        for node in [NODES[0], NodeId(4), NodeId(5)] {
            lease.on_pong(node, start, 4);
        }
        assert!(!lease.holds(start));
        lease.set_voters([NODES[0]].into(), 3);
        lease.on_pong(NODES[0], start, 4);
        assert!(!lease.holds(start));
        lease.on_pong(NODES[1], start, 4);
        assert!(lease.holds(start));
        lease.release();
        assert!(!lease.holds(start));
    }

    #[test]
    fn a_change_waits_for_leases_that_learners_earlier_voters_or_removed_nodes_know_nothing_of() {
        let lease = lease_of(&NODES);
        let learner = NodeId(4);
        let ms = |ms| lease.voters_since + Duration::from_millis(ms);
        let passed_at = |committed_by, reporters: &[NodeId], removed_lease_until| {
            let mut barrier =
                Barrier::new(&lease, &[NODES[0], NODES[1], NODES[2], learner], committed_by, removed_lease_until);
            for &node in reporters {
                barrier.report(node, [(NODES[1], committed_by), (NODES[2], committed_by)]);
            }
            barrier.passed_at()
        };
        assert_eq!(passed_at(ms(5000), &[NODES[0], learner], None), Some(ms(7020)));
        assert_eq!(passed_at(ms(5000), &[NODES[0], NODES[1], learner], None), Some(ms(5000)));
        assert_eq!(passed_at(ms(500), &[NODES[0], NODES[1], learner], None), Some(ms(2020)));
        assert_eq!(passed_at(ms(5000), &[NODES[0], NODES[1], NODES[2], learner], Some(ms(6000))), Some(ms(6000)));
    }
}
