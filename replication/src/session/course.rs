//! Which node a session talks to, and when it should start over.
//!
//! There is one remedy for every kind of break: attach again. The leader then says where the session stands, and both
//! sides resend from there.

use std::time::Duration;

use warren_raft::{NodeId, View};

use super::Destination;
use crate::PATIENCE;
use crate::hub::TICK;

/// Attached and unanswered for this long, the session suspects a loss that nothing told it of. The wait doubles each
/// time, so that a leader that is merely slow is not buried in resends.
const SILENCE_MIN: Duration = Duration::from_secs(2);
const SILENCE_MAX: Duration = Duration::from_secs(32);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Detached,
    Attaching,
    Attached,
}

pub(super) struct Course {
    /// The leader, as far as this session knows.
    pub(super) target: NodeId,
    pub(super) round: u64,
    phase: Phase,
    /// How many links there had been with the target when this round began.
    links: u64,
    silence: Duration,
    silence_max: Duration,
    stranded: Duration,
}

impl Course {
    pub(super) fn new(first_leader: NodeId) -> Self {
        let (silence, stranded) = Default::default();
        Self {
            target: first_leader,
            round: 0,
            phase: Phase::Detached,
            links: 0,
            silence,
            silence_max: SILENCE_MIN,
            stranded,
        }
    }

    pub(super) fn is_attached(&self) -> bool {
        self.phase == Phase::Attached
    }

    pub(super) fn is_detached(&self) -> bool {
        self.phase == Phase::Detached
    }

    /// Whether the queue has been out of reach for too long to keep consumers waiting.
    pub(super) fn is_stranded(&self) -> bool {
        self.stranded >= PATIENCE
    }

    /// Begins a new round: with the target if it can lead, otherwise with the node that will be the first to try.
    pub(super) fn attach(&mut self, to: &Destination, view: &View) {
        self.target =
            view.succession(to.group, &to.replicas, Some(self.target)).first().copied().unwrap_or(self.target);
        self.links = view.member(self.target).map_or(0, |member| member.links);
        (self.phase, self.round, self.silence) = (Phase::Attaching, self.round + 1, Duration::ZERO);
    }

    /// The leader has reported. Returns true if that completes the attach.
    pub(super) fn heard(&mut self, progressed: bool) -> bool {
        if progressed {
            (self.silence, self.silence_max) = (Duration::ZERO, SILENCE_MIN);
        }
        std::mem::replace(&mut self.phase, Phase::Attached) != Phase::Attached
    }

    /// `from` says that `leader` leads.
    pub(super) fn redirect(&mut self, from: NodeId, leader: NodeId, view: &View) {
        if view.can_lead(leader) && (from == self.target || from == leader) {
            (self.target, self.phase) = (leader, Phase::Detached);
        } else if from == self.target && self.phase == Phase::Attached {
            self.phase = Phase::Detached;
        }
    }

    pub(super) fn lose_track(&mut self) {
        self.phase = Phase::Detached;
    }

    /// Detaches if a link with the target has broken, or another should be leading.
    pub(super) fn observe(&mut self, to: &Destination, view: &View) {
        let replaceable = !view.can_lead(self.target) && to.replicas.iter().any(|&node| view.can_lead(node));
        if replaceable || view.member(self.target).is_some_and(|member| member.links != self.links) {
            self.phase = Phase::Detached;
        }
    }

    /// Detaches if an answer is overdue.
    pub(super) fn tick(&mut self, to: &Destination, unanswered: bool, has_takers: bool, has_quorum: bool) {
        let served = self.is_attached() && has_quorum;
        self.stranded = if has_takers && !served { self.stranded + TICK } else { Duration::ZERO };
        self.silence = if unanswered || !self.is_attached() { self.silence + TICK } else { Duration::ZERO };
        match self.phase {
            // A node can be up while its replica is not, so ask the next. Any other will point back if need be.
            Phase::Attaching if self.silence > TICK => {
                let after = to.replicas.iter().skip_while(|&&node| node != self.target).nth(1);
                (self.target, self.phase) = (*after.unwrap_or(&to.replicas[0]), Phase::Detached);
            }
            Phase::Attached if self.silence >= self.silence_max && has_quorum => {
                (self.phase, self.silence_max) = (Phase::Detached, SILENCE_MAX.min(self.silence_max * 2));
            }
            _ => {}
        }
    }
}
