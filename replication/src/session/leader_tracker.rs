//! Which node a session talks to, and when it should start over.
//!
//! There is one remedy for every kind of break: attach again. The leader then says where the session stands, and both
//! sides resend from there. The session gives no ticks while bytes of its group are on their way between nodes, so
//! nothing is sent again, and nobody is given up, because a link is slow.

use std::time::Duration;

use warren_raft::{NodeId, View};

use super::Destination;
use crate::QUORUM_TIMEOUT;
use crate::context::TICK;

/// Attached and unanswered for this long, the session suspects a loss that nothing told it of. The wait doubles each
/// time, so that a leader that is merely slow is not buried in resends.
const SILENCE_MIN: Duration = Duration::from_secs(2);
const SILENCE_MAX: Duration = Duration::from_secs(32);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Detached,
    Attaching,
    Attached,
    /// A note to or from the target could not be read, and would not be if it were sent again. Nothing is sent until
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
    silence: Duration,
    silence_max: Duration,
    stranded: Duration,
}

impl LeaderTracker {
    pub(super) fn new(target: NodeId) -> Self {
        let (round, links, silence, stranded) = Default::default();
        let (phase, silence_max) = (Phase::Detached, SILENCE_MIN);
        Self { target, round, after_a_break: true, phase, links, silence, silence_max, stranded }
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

    /// Starts over with the next operation.
    pub(super) fn detach(&mut self) {
        self.phase = Phase::Detached;
    }

    /// A note to or from `node` could not be read.
    pub(super) fn suspend(&mut self, node: NodeId) {
        if node == self.target && !self.is_detached() {
            self.phase = Phase::Suspended;
        }
    }

    /// Whether the queue has been out of reach for too long to keep consumers waiting.
    pub(super) fn is_stranded(&self) -> bool {
        self.stranded >= QUORUM_TIMEOUT
    }

    /// Begins a new round: with the target if it is up, otherwise with the node that will be the first to campaign.
    pub(super) fn attach(&mut self, to: &Destination, view: &View) {
        if !view.is_up(self.target) {
            self.target = view.succession(to.group, &to.replicas(), None).first().copied().unwrap_or(self.target);
        }
        self.links = view.member(self.target).map_or(0, |member| member.links);
        (self.phase, self.round, self.silence) = (Phase::Attaching, self.round + 1, Duration::ZERO);
        self.after_a_break = true;
    }

    /// The leader has reported. Returns true if that completes the attach.
    pub(super) fn heard(&mut self, progressed: bool) -> bool {
        if progressed {
            (self.silence, self.silence_max) = (Duration::ZERO, SILENCE_MIN);
        }
        !self.is_suspended() && std::mem::replace(&mut self.phase, Phase::Attached) != Phase::Attached
    }

    /// Deliveries have come, so the queue is not out of reach, whatever waits behind them.
    pub(super) fn served(&mut self) {
        self.stranded = Duration::ZERO;
    }

    /// `from` says that `leader` leads.
    pub(super) fn redirect(&mut self, from: NodeId, leader: NodeId, view: &View) {
        if view.is_up(leader) && (from == self.target || from == leader) {
            (self.target, self.phase) = (leader, Phase::Detached);
        } else if from == self.target && matches!(self.phase, Phase::Attached | Phase::Suspended) {
            self.phase = Phase::Detached;
        }
    }

    /// `from` has sent deliveries that do not follow on from the last.
    pub(super) fn gap(&mut self, from: NodeId) {
        let will_be_filled = self.phase == Phase::Attaching && self.after_a_break;
        if from == self.target && !will_be_filled && !self.is_suspended() {
            self.phase = Phase::Detached;
        }
    }

    /// Turns away from a target that no longer has a replica, and so will not even say who leads.
    pub(super) fn follow(&mut self, replicas: &[NodeId]) {
        if !replicas.contains(&self.target) {
            (self.target, self.phase) = (replicas[0], Phase::Detached);
        }
    }

    /// Detaches if a link with the target has broken, or it is down and another is not.
    pub(super) fn observe(&mut self, to: &Destination, view: &View) {
        let replaceable = !view.is_up(self.target) && to.replicas().iter().any(|&node| view.is_up(node));
        if replaceable || view.member(self.target).is_some_and(|member| member.links != self.links) {
            self.phase = Phase::Detached;
        }
    }

    /// Returns true if an answer is overdue, and the session should ask again.
    pub(super) fn tick(&mut self, unanswered: bool, has_takers: bool, has_quorum: bool) -> bool {
        let served = self.is_attached() && has_quorum;
        self.stranded = if has_takers && !served { self.stranded + TICK } else { Duration::ZERO };
        self.silence = if unanswered || !self.is_attached() { self.silence + TICK } else { Duration::ZERO };
        match self.phase {
            Phase::Attaching if self.silence > TICK => {}
            Phase::Attached if self.silence >= self.silence_max && has_quorum => {
                (self.phase, self.round, self.after_a_break) = (Phase::Attaching, self.round + 1, false);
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

    fn ticks_until_overdue(course: &mut LeaderTracker) -> usize {
        (1..1000).find(|_| course.tick(true, true, true)).unwrap()
    }

    #[test]
    fn a_slow_answer_is_still_welcome_and_costs_no_second_copy_of_the_deliveries() {
        let mut course = LeaderTracker { phase: Phase::Attached, ..LeaderTracker::new(NodeId(1)) };
        assert_eq!((ticks_until_overdue(&mut course), course.round, course.after_a_break), (8, 1, false));
        assert_eq!((ticks_until_overdue(&mut course), course.round), (2, 1));
        assert!(course.heard(false));
        assert_eq!((ticks_until_overdue(&mut course), course.round), (16, 2));
        course.gap(NodeId(1));
        assert!(course.is_detached());
    }

    #[test]
    fn what_cannot_be_read_is_not_sent_again_until_another_node_is_to_lead() {
        let mut course = LeaderTracker { phase: Phase::Attached, ..LeaderTracker::new(NodeId(1)) };
        course.suspend(NodeId(2));
        assert!(course.is_attached());
        course.suspend(NodeId(1));
        course.gap(NodeId(1));
        assert!(!course.heard(true));
        assert!((0..1000).all(|_| !course.tick(true, true, true)));
        assert!(course.is_suspended() && course.is_stranded());
        course.redirect(NodeId(1), NodeId(2), &View::default());
        assert!(course.is_detached());
    }
}
