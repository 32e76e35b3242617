//! Which node a session talks to, and when it should start over.
//!
//! There is one remedy for every kind of break: attach again. The leader then reports how far the session has got, and
//! both sides resend from there. Ticks do not count while bytes of the group are in transit, so a slow link causes no
//! resend and no timeout.

use std::time::Duration;

use warren_raft::{NodeId, View};

use super::Destination;
use crate::context::TICK;
use crate::quorum_timeout::QUORUM_TIMEOUT;

/// An attached session that gets no answer for this long suspects that a message was lost. The wait doubles each time,
/// so that a leader that is merely slow is not flooded with resends.
const SILENCE_MIN: Duration = Duration::from_secs(2);
const SILENCE_MAX: Duration = Duration::from_secs(32);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Detached,
    Attaching,
    Attached,
    /// A message to or from the target could not be decoded, and resending it would not help. Nothing is sent until
    /// there is another leader or a new link, as after a restart of the target.
    Suspended,
}

pub(super) struct LeaderTracker {
    /// The leader, as far as this session knows.
    pub(super) target: NodeId,
    pub(super) round: u64,
    /// Whether deliveries may have been lost before this round.
    pub(super) after_a_break: bool,
    phase: Phase,
    /// How many links there had been with the target when this round began.
    links: u64,
    /// How long the session has waited for an answer.
    silence: Duration,
    silence_max: Duration,
    /// How long the session's consumers have been without a leader or a quorum.
    cut_off_for: Duration,
}

impl LeaderTracker {
    pub(super) fn new(target: NodeId) -> Self {
        Self {
            target,
            round: 0,
            after_a_break: true,
            phase: Phase::Detached,
            links: 0,
            silence: Duration::ZERO,
            silence_max: SILENCE_MIN,
            cut_off_for: Duration::ZERO,
        }
    }

    pub(super) fn is_attached(&self) -> bool {
        self.phase == Phase::Attached
    }

    pub(super) fn is_detached(&self) -> bool {
        self.phase == Phase::Detached
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.phase == Phase::Suspended
    }

    /// Makes the session attach again before it sends its next operation.
    pub(super) fn detach(&mut self) {
        self.phase = Phase::Detached;
    }

    /// Called when a message to or from `node` could not be decoded.
    pub(super) fn suspend(&mut self, node: NodeId) {
        if node == self.target && !self.is_detached() {
            self.phase = Phase::Suspended;
        }
    }

    /// Whether the queue has been out of reach for too long to keep consumers waiting.
    pub(super) fn is_cut_off(&self) -> bool {
        self.cut_off_for >= QUORUM_TIMEOUT
    }

    /// Begins a new round: with the target if it is up, otherwise with the node that will be the first to campaign.
    pub(super) fn attach(&mut self, to: &Destination, view: &View) {
        if !view.is_up(self.target) {
            self.target = view.succession(to.group, &to.replicas(), None).first().copied().unwrap_or(self.target);
        }
        self.links = view.member(self.target).map_or(0, |member| member.links);
        self.phase = Phase::Attaching;
        self.round += 1;
        self.silence = Duration::ZERO;
        self.after_a_break = true;
    }

    /// The leader has reported. Returns true if that completes the attach.
    pub(super) fn on_report(&mut self, progressed: bool) -> bool {
        if progressed {
            self.silence = Duration::ZERO;
            self.silence_max = SILENCE_MIN;
        }
        if self.is_suspended() || self.is_attached() {
            return false;
        }
        self.phase = Phase::Attached;
        true
    }

    /// Deliveries show that the queue is in reach, even if its reports are queued behind them.
    pub(super) fn on_deliveries(&mut self) {
        self.cut_off_for = Duration::ZERO;
    }

    /// `from` says that `leader` leads.
    pub(super) fn on_redirect(&mut self, from: NodeId, leader: NodeId, view: &View) {
        if view.is_up(leader) && (from == self.target || from == leader) {
            self.target = leader;
            self.phase = Phase::Detached;
        } else if from == self.target && matches!(self.phase, Phase::Attached | Phase::Suspended) {
            self.phase = Phase::Detached;
        }
    }

    /// `from` has sent deliveries that do not continue from the last one received.
    pub(super) fn on_gap(&mut self, from: NodeId) {
        let will_be_filled = self.phase == Phase::Attaching && self.after_a_break;
        if from == self.target && !will_be_filled && !self.is_suspended() {
            self.phase = Phase::Detached;
        }
    }

    /// Leaves a target that no longer has a replica, since that node will not even say who leads.
    pub(super) fn on_replicas(&mut self, replicas: &[NodeId]) {
        if !replicas.contains(&self.target) {
            self.target = replicas[0];
            self.phase = Phase::Detached;
        }
    }

    /// Detaches if a link with the target has broken, or if the target is down and another replica is up.
    pub(super) fn on_view(&mut self, to: &Destination, view: &View) {
        let replaceable = !view.is_up(self.target) && to.replicas().iter().any(|&node| view.is_up(node));
        if replaceable || view.member(self.target).is_some_and(|member| member.links != self.links) {
            self.phase = Phase::Detached;
        }
    }

    /// Returns true if an answer is overdue, and the session should ask again.
    pub(super) fn tick(&mut self, has_pending: bool, has_consumers: bool, has_quorum: bool) -> bool {
        let is_served = self.is_attached() && has_quorum;
        self.cut_off_for = if has_consumers && !is_served { self.cut_off_for + TICK } else { Duration::ZERO };
        self.silence = if has_pending || !self.is_attached() { self.silence + TICK } else { Duration::ZERO };
        match self.phase {
            Phase::Attaching if self.silence > TICK => {}
            Phase::Attached if self.silence >= self.silence_max && has_quorum => {
                self.phase = Phase::Attaching;
                self.round += 1;
                self.after_a_break = false;
                self.silence_max = SILENCE_MAX.min(self.silence_max * 2);
            }
            _ => return false,
        }
        self.silence = Duration::ZERO;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks_until_overdue(tracker: &mut LeaderTracker) -> usize {
        (1..1000).find(|_| tracker.tick(true, true, true)).unwrap()
    }

    #[test]
    fn a_slow_answer_is_still_welcome_and_costs_no_second_copy_of_the_deliveries() {
        let mut tracker = LeaderTracker { phase: Phase::Attached, ..LeaderTracker::new(NodeId(1)) };
        assert_eq!((ticks_until_overdue(&mut tracker), tracker.round, tracker.after_a_break), (8, 1, false));
        assert_eq!((ticks_until_overdue(&mut tracker), tracker.round), (2, 1));
        assert!(tracker.on_report(false));
        assert_eq!((ticks_until_overdue(&mut tracker), tracker.round), (16, 2));
        tracker.on_gap(NodeId(1));
        assert!(tracker.is_detached());
    }

    #[test]
    fn what_cannot_be_read_is_not_sent_again_until_another_node_is_to_lead() {
        let mut tracker = LeaderTracker { phase: Phase::Attached, ..LeaderTracker::new(NodeId(1)) };
        tracker.suspend(NodeId(2));
        assert!(tracker.is_attached());
        tracker.suspend(NodeId(1));
        tracker.on_gap(NodeId(1));
        assert!(!tracker.on_report(true));
        assert!((0..1000).all(|_| !tracker.tick(true, true, true)));
        assert!(tracker.is_suspended() && tracker.is_cut_off());
        tracker.on_redirect(NodeId(1), NodeId(2), &View::default());
        assert!(tracker.is_detached());
    }
}
