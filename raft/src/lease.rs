//! The lease that lets a node trust its copy of the root group without asking anybody.
//!
//! Each pong tells how long the sender's root log is. Once this node has applied that much, the pong counts from the
//! time of its *ping*. The lease holds while the pongs of a majority count and are younger than [`TERM`].
//!
//! A committed change is in the logs of a majority, so any ping sent after the commit brings news of it. One term
//! after a commit, then, every node has applied it or lost its lease. No leader takes part, so a failover stalls
//! nobody.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::NodeId;

pub(crate) const TERM: Duration = Duration::from_secs(2);
/// How long others allow for a term, in case the holder's clock runs slow.
pub(crate) const TERM_FOR_OTHERS: Duration = Duration::from_millis(2020);
/// More pongs than this from one voter would be older than a term.
const PENDING_MAX: usize = 32;

/// A reading of two clocks. The monotonic one stops while a machine sleeps, and the wall clock can be set back, so an
/// age is the greater of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(Instant, SystemTime);

impl Moment {
    pub(crate) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn age(self, now: Self) -> Duration {
        (now.0 - self.0).max(now.1.duration_since(self.1).unwrap_or_default())
    }
}

pub(crate) struct Lease {
    majority: usize,
    applied: Option<u64>,
    voters: BTreeMap<NodeId, Voter>,
    since: Option<Moment>,
}

#[derive(Default)]
struct Voter {
    /// Pings whose pongs name an index that is not yet applied.
    pending: VecDeque<(Moment, u64)>,
    granted: Option<Moment>,
}

impl Lease {
    pub(crate) fn new(voters: usize) -> Self {
        Self { majority: voters / 2 + 1, applied: None, voters: BTreeMap::new(), since: None }
    }

    /// `voter` answered the ping that was sent at `sent`, and its log went up to `index`.
    pub(crate) fn heard(&mut self, voter: NodeId, sent: Moment, index: u64) {
        let pending = &mut self.voters.entry(voter).or_default().pending;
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
        self.since.is_some_and(|since| since.age(now) < TERM)
    }

    fn renew(&mut self) {
        for voter in self.voters.values_mut() {
            if let Some(newest) = voter.pending.iter().rposition(|&(_, index)| Some(index) <= self.applied) {
                voter.granted = voter.pending.drain(..=newest).next_back().map(|(sent, _)| sent);
            }
        }
        let mut grants: Vec<_> = self.voters.values().filter_map(|voter| voter.granted).collect();
        grants.sort_unstable();
        self.since = grants.iter().rev().nth(self.majority - 1).copied();
    }
}

/// Works out when no node can still trust a copy that lacks some committed change.
pub(crate) struct Barrier {
    majority: usize,
    latest: Instant,
    /// For each node that has not reported the change: when the grants of each of the others run out.
    lagging: BTreeMap<NodeId, Vec<Instant>>,
}

impl Barrier {
    pub(crate) fn new(nodes: impl IntoIterator<Item = NodeId>, committed_by: Instant) -> Self {
        let lagging: BTreeMap<_, _> = nodes.into_iter().map(|node| (node, Vec::new())).collect();
        Self { majority: lagging.len() / 2 + 1, latest: committed_by + TERM_FOR_OTHERS, lagging }
    }

    /// `node` has applied the change. What it granted others before that runs out at the given times.
    pub(crate) fn report(&mut self, node: NodeId, grants: impl IntoIterator<Item = (NodeId, Instant)>) {
        self.lagging.remove(&node);
        for (holder, until) in grants {
            self.lagging.entry(holder).and_modify(|ends| ends.insert(ends.partition_point(|&end| end < until), until));
        }
    }

    /// `None` if it is passed already. Any majority whose grants have run out meets the one that gave the lease.
    pub(crate) fn passed_at(&self) -> Option<Instant> {
        let lapse = |ends: &Vec<Instant>| ends.get(self.majority - 1).map_or(self.latest, |&end| end.min(self.latest));
        self.lagging.values().map(lapse).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

    fn after(start: Moment, ms: u64) -> Moment {
        Moment(start.0 + Duration::from_millis(ms), start.1 + Duration::from_millis(ms))
    }

    #[test]
    fn a_pong_counts_from_its_ping_and_only_once_its_log_is_applied() {
        let (mut lease, start) = (Lease::new(3), Moment::now());
        lease.advance(4);
        lease.heard(NODES[0], after(start, 500), 4);
        lease.heard(NODES[1], start, 5);
        assert!(!lease.holds(after(start, 600)));
        lease.advance(5);
        assert!(lease.holds(after(start, 1999)));
        assert!(!lease.holds(after(start, 2000)));
    }

    #[test]
    fn a_sleep_that_only_the_wall_clock_saw_ends_the_lease() {
        let (mut lease, start) = (Lease::new(1), Moment::now());
        lease.advance(0);
        lease.heard(NODES[0], start, 0);
        assert!(lease.holds(start));
        assert!(!lease.holds(Moment(start.0, start.1 + TERM)));
    }

    #[test]
    fn a_silent_node_holds_up_a_change_only_while_it_could_have_a_lease() {
        let start = Instant::now();
        let ms = |ms| start + Duration::from_millis(ms);
        let mut barrier = Barrier::new(NODES, start);
        barrier.report(NODES[0], [(NODES[1], ms(1900)), (NODES[2], ms(300))]);
        assert_eq!(barrier.passed_at(), Some(start + TERM_FOR_OTHERS));
        barrier.report(NODES[1], [(NODES[0], ms(1900)), (NODES[2], ms(100))]);
        assert_eq!(barrier.passed_at(), Some(ms(300)));
        barrier.report(NODES[2], []);
        assert_eq!(barrier.passed_at(), None);
    }
}
