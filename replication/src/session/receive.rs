//! How a session reacts to messages from the leader, to ticks, and to nodes that go up or down.

use tokio::time::Instant;
use warren_machine::QueueId;
use warren_raft::{NodeId, PeerMessage};

use super::{Answer, ConsumerEnd, Operation, Session, State};
use crate::protocol::{self, Report, ToLeader, ToSession, Wire};

impl<Op: Operation, Outcome: Wire + Answer> Session<Op, Outcome> {
    pub(crate) fn receive(&self, from: NodeId, message: PeerMessage) {
        let Some(head) = protocol::read::<ToSession<Outcome>>(&self.context, from, &message) else {
            // The operations stay pending, so none is skipped or confirmed.
            return self.with_state(|state| state.tracker.suspend(from));
        };
        self.with_state(|state| match head {
            ToSession::Redirect(leader) => state.tracker.on_redirect(from, leader, &self.context.view.borrow()),
            ToSession::Report { round, report } if round == self.round(state) && !state.tracker.is_detached() => {
                self.apply_report(state, report);
            }
            // Deliveries are committed, so it does not matter who sends them, only that none is skipped.
            ToSession::Deliveries { boot, after, listed } if boot == self.context.origin.boot => {
                if after <= state.consumers.received {
                    for (consumer, share) in state.consumers.take_new(listed, message.bodies) {
                        if let Some(share) = state.lookahead.on_deliveries(consumer, share, Instant::now()) {
                            state.consumers.pass_on(consumer, share);
                        }
                    }
                    state.tracker.on_deliveries();
                } else {
                    state.tracker.on_gap(from);
                }
            }
            ToSession::Counts(query, counts) if query.boot == self.context.origin.boot => {
                if counts.is_some() {
                    state.load.note_loaded();
                }
                state.queries.answer(query.number, counts);
            }
            // These are meant for an earlier round or boot.
            ToSession::Report { .. } | ToSession::Deliveries { .. } | ToSession::Counts(..) => {}
        });
    }

    /// Answers the operations that the group has applied. If the report completes an attach, resends the rest.
    fn apply_report(&self, state: &mut State<Op, Outcome>, report: Report<Outcome>) {
        if !state.gone && !state.pending.has_sent_all_applied(&report.progress) {
            let evidence = format!("{:?} has had operations from it that it has not sent", self.to.name);
            return self.context.node.report_restore(&evidence);
        }
        state.load.release_permit();
        state.consumers.evict_below(report.evicted_below);
        state.consumers.time_out(report.timed_out);
        state.lookahead.on_report(report.lookahead, report.progress.next);
        let has_progressed = state.pending.advance(report.progress);
        let has_just_attached = state.tracker.on_report(has_progressed);
        if has_just_attached {
            self.send_all_pending(state);
        }
    }

    /// Checks which nodes are up, and after a tick also what is overdue.
    pub(crate) fn review(&self, ticked: bool) {
        self.with_state(|state| {
            state.tracker.on_view(&self.to, &self.context.view.borrow());
            self.review_load(state);
            if ticked {
                self.count_tick(state);
            }
            if state.tracker.is_cut_off() {
                state.consumers.end_all(ConsumerEnd::CutOff);
            }
            if ticked && !state.is_busy() && state.is_listed {
                state.is_listed = false;
                state.pending.shrink();
                self.activity.set_idle(QueueId(self.to.group.0));
            }
        });
    }

    fn count_tick(&self, state: &mut State<Op, Outcome>) {
        let has_pending = !state.pending.is_empty();
        let has_consumers = !state.consumers.is_empty();
        // A slow link loses nothing, so the time that it takes is no cause to ask again or to give up.
        let time_counts = state.load.tick(has_pending) && !self.is_in_transit_with(state.tracker.target);
        if !time_counts {
            return;
        }
        let is_overdue = state.tracker.tick(has_pending, has_consumers, self.has_quorum());
        if is_overdue && state.is_busy() {
            self.look_for_leader(state);
        }
    }

    /// Attaches again, and asks the other replicas who leads. The target may be up while its replica is not, or may
    /// wrongly believe that it leads.
    fn look_for_leader(&self, state: &State<Op, Outcome>) {
        self.send_attach(state);
        for &node in self.to.replicas().iter() {
            if node != state.tracker.target {
                self.send_without_bodies(node, &ToLeader::WhoLeads);
            }
        }
    }
}
