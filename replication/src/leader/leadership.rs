//! One leadership: packs what the sessions submit into entries, and reports back as they are applied.
//!
//! It keeps nothing that matters. If anything goes wrong it ends, and the sessions attach again and resend.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use warren_machine::session::Entry;
use warren_machine::{DeliveryId, Origin, Timestamp};
use warren_raft::{Commit, NodeId, Note, Proposer};

use super::Host;
use super::background::{LeaderTask, Order};
use super::clock::{Clock, Reading, span};
use super::delivery::DeliverySender;
use super::entry_builder::{EntryBuilder, Submitted};
use crate::codec;
use crate::group_machine::{Cleanup, GroupMachine, Prerequisites, ReportMark, to_machine_id};
use crate::protocol::{self, Round, ToLeader, ToSession};

/// What arrives while these are in flight becomes the next entry, so batches grow with the load.
const ENTRIES_IN_FLIGHT_MAX: usize = 2;
const NOTES_AT_ONCE_MAX: usize = 256;
/// A leader that is handing over refuses entries for a moment. It tries an empty one this often.
const PROBE_PAUSE: Duration = Duration::from_millis(5);
/// An entry is refused at once or not at all, so one that takes this long only waits for its quorum.
const REFUSAL_LIMIT: Duration = Duration::from_millis(100);
/// Deadlines that are closer together than this share an entry.
const TICK_GAP_MS: u64 = 4;
/// The time of day can step, so a far deadline is looked at again after this long.
const DOZE_MAX: Duration = Duration::from_secs(5);
/// How soon a leader asks again when its machine can take no entry.
const WAIT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Leader<'a, S: GroupMachine> {
    host: &'a mut Host<S>,
    proposer: Proposer,
    callers: BTreeMap<NodeId, Caller>,
    backlog: EntryBuilder<S::Op>,
    in_flight: FuturesOrdered<Commit>,
    /// For each entry in flight, who waits for its steps.
    awaiting: VecDeque<Vec<oneshot::Sender<()>>>,
    clock: Clock,
    errand: Option<LeaderTask<S::LeaderOp>>,
    orders: Vec<Order<S::LeaderOp>>,
    chores_begun: Vec<Cleanup>,
    /// When an amendment gets an entry of its own, if none has come by then.
    turn: Option<Instant>,
    /// No entry is proposed before this.
    paused_until: Option<Instant>,
}

/// An attached session.
struct Caller {
    round: Round,
    /// Of the last report that it was sent.
    told: Option<ReportMark>,
    courier: DeliverySender,
}

impl<'a, S: GroupMachine> Leader<'a, S> {
    pub(super) fn new(host: &'a mut Host<S>, proposer: Proposer) -> Self {
        let (callers, backlog, in_flight, awaiting, errand, orders, chores_begun, turn) = Default::default();
        let elapsed = host.service.elapsed(Timestamp(host.hub.node.now()));
        let clock = Clock::new(host.service.last_stamp(), elapsed, Instant::now());
        Self {
            host,
            proposer,
            callers,
            backlog,
            in_flight,
            awaiting,
            clock,
            errand,
            orders,
            chores_begun,
            turn,
            paused_until: None,
        }
    }

    /// Returns when the leadership ends or falters, or with `None` when the inbox is dropped.
    pub(super) async fn run(mut self) -> Option<()> {
        let mut notes = Vec::new();
        self.host.hub.roster.mark_changed(self.host.id);
        self.see_to_chores();
        self.stir_errand();
        loop {
            let doze = self.doze();
            tokio::select! {
                biased;
                Some(applied) = self.in_flight.next() => {
                    if !applied {
                        self.wait_while_refused().await;
                        break;
                    }
                    self.host.hub.roster.mark_changed(self.host.id);
                    self.report();
                    self.see_to_chores();
                    self.awaiting.pop_front().into_iter().flatten().for_each(|waiter| _ = waiter.send(()));
                    self.stir_errand();
                }
                () = self.host.watch.changed() => {
                    if !self.proposer.is_current() {
                        break;
                    }
                    self.see_to_chores();
                }
                () = self.host.service.changed() => self.stir_errand(),
                Some(()) = async { self.errand.as_mut()?.take_orders(&mut self.orders).await } => {}
                count = self.host.notes.recv_many(&mut notes, NOTES_AT_ONCE_MAX) => {
                    (count > 0).then_some(())?;
                    notes.drain(..).for_each(|(from, note)| self.take(from, note));
                }
                Some(()) = async { pause(doze?).await; Some(()) } => {}
            }
            while self.in_flight.len() < ENTRIES_IN_FLIGHT_MAX && self.needs_entry() {
                self.propose().await;
            }
        }
        self.host.waiting.extend(self.callers.keys());
        self.host.hub.roster.mark_changed(self.host.id);
        Some(())
    }

    /// A new start has the sessions resend what is pending, and the forwarder offer its run again. So there is none
    /// until the leadership has ended, or an empty entry shows that the group takes entries again.
    async fn wait_while_refused(&mut self) {
        self.errand = None;
        self.orders.clear();
        self.backlog = EntryBuilder::default();
        loop {
            let _ = timeout(PROBE_PAUSE, self.host.watch.changed()).await;
            if !self.proposer.is_current() {
                return;
            }
            self.in_flight = FuturesOrdered::new();
            self.awaiting.clear();
            self.propose().await;
            let was_refused = timeout(REFUSAL_LIMIT, self.in_flight.next()).await == Ok(Some(false));
            if !was_refused {
                return;
            }
        }
    }

    fn now(&mut self) -> Reading {
        self.clock.read(Timestamp(self.host.hub.node.now()), Instant::now())
    }

    /// How long until time alone may call for an entry. An entry in flight will move time on by itself.
    fn doze(&mut self) -> Option<Duration> {
        self.in_flight.is_empty().then_some(())?;
        if let Some(until) = self.paused_until {
            return Some(until.saturating_duration_since(Instant::now()));
        }
        [self.until_backlog(), self.until_deadline(), self.until_turn()].into_iter().flatten().min()
    }

    fn until_backlog(&self) -> Option<Duration> {
        let wait = self.backlog.due_at()?.saturating_duration_since(Instant::now());
        Some(if wait.is_zero() || self.host.service.needs_acks_now() { Duration::ZERO } else { wait })
    }

    fn until_turn(&mut self) -> Option<Duration> {
        let (amendment, turn) = (self.host.service.pending_settings(), self.turn.take());
        self.turn = amendment.map(|_| turn.unwrap_or_else(|| self.host.hub.amendments.take_turn(Instant::now())));
        self.turn.map(|turn| turn.saturating_duration_since(Instant::now()))
    }

    fn until_deadline(&mut self) -> Option<Duration> {
        let now = self.now();
        let deadline = self.host.service.next_deadline(&self.host.hub, now)?;
        let last = self.host.service.last_stamp();
        if deadline <= last {
            return Some(Duration::ZERO);
        }
        let mut wait = span(now.stamp, deadline);
        if let Some(due) = self.host.service.next_delivery_time() {
            wait = wait.min(span(now.time_of_day, due));
        }
        let until_next_tick = span(now.stamp, Timestamp(last.0.saturating_add(TICK_GAP_MS)));
        Some(wait.max(until_next_tick).min(DOZE_MAX))
    }

    fn needs_entry(&mut self) -> bool {
        self.paused_until.take_if(|until| *until <= Instant::now());
        if self.paused_until.is_some() {
            return false;
        }
        self.backlog.is_large() || !self.orders.is_empty() || self.doze() == Some(Duration::ZERO)
    }

    /// Tells the errand that the machine may have changed, or starts it if there is now a call for one.
    fn stir_errand(&mut self) {
        match &self.errand {
            Some(errand) => errand.mark_changed(),
            None if self.host.service.has_errand() => self.errand = Some(LeaderTask::start(self.host)),
            None => {}
        }
    }

    fn take(&mut self, from: NodeId, note: Note) {
        let current = self.callers.get(&from).map(|caller| caller.round);
        match protocol::read(&self.host.hub, from, &note) {
            Some(ToLeader::Attach { round, received, after_a_break }) if current <= Some(round) => {
                self.attach(from, round, received, after_a_break);
            }
            Some(ToLeader::WhoLeads) if self.host.has_quorum() => self.host.redirect(from, self.host.hub.node.id()),
            Some(ToLeader::Submit { round, batch }) if current == Some(round) => {
                let bytes = note.head.len() + note.bodies.iter().map(Bytes::len).sum::<usize>();
                // It would stop the log for all groups. The session sends it again when its answer is overdue.
                if !note.bodies.is_empty() && !self.host.hub.node.can_store(bytes) {
                    return;
                }
                let can_wait = batch.ops.iter().all(S::can_wait);
                self.backlog.push(Submitted { batch, bodies: note.bodies, bytes }, can_wait, Instant::now());
            }
            Some(ToLeader::Nudge) => self.backlog.hurry(Instant::now()),
            Some(ToLeader::Submit { .. }) if current.is_none() => self.host.redirect(from, self.host.hub.node.id()),
            Some(_) => {}
            None => {
                if let Some(answer) = protocol::not_understood(&self.host.hub, from) {
                    self.host.hub.send(from, self.host.id, answer);
                }
            }
        }
    }

    fn attach(&mut self, node: NodeId, round: Round, received: DeliveryId, after_a_break: bool) {
        let before = self.callers.remove(&node);
        let repeated = before.as_ref().is_some_and(|caller| caller.round == round);
        let origin = Origin { node: to_machine_id(node), boot: round.boot };
        self.backlog.attach(origin, self.host.service.report(origin).progress.next);
        let unbroken = before.filter(|_| repeated || !after_a_break);
        let courier = unbroken.map_or_else(|| DeliverySender::new(received), |caller| caller.courier);
        self.callers.insert(node, Caller { round, told: None, courier });
        self.report();
    }

    async fn propose(&mut self) {
        // A message that got too early a stamp would fall due or expire too soon.
        self.host.hub.node.await_time().await;
        let now = self.now();
        let version = self.host.hub.codec.version();
        let mut steps = Vec::new();
        match self.host.service.preamble(&self.host.hub, version, now, self.in_flight.is_empty()) {
            Prerequisites::Steps(first) => steps = first,
            Prerequisites::Entries(entries) => {
                for entry in entries {
                    self.append(entry, Vec::new(), Vec::new()).await;
                }
            }
            Prerequisites::Wait => {
                self.paused_until = Some(Instant::now() + WAIT_PAUSE);
                return;
            }
        }
        let (batches, bodies) = self.backlog.take();
        let (ordered, waiters): (Vec<_>, _) = self.orders.drain(..).unzip();
        steps.extend(self.host.service.pending_settings().into_iter().chain(ordered));
        self.append(Entry { version, stamp: now.stamp, steps, batches }, bodies, waiters).await;
    }

    async fn append(
        &mut self,
        entry: Entry<S::Op, S::LeaderOp>,
        bodies: Vec<Bytes>,
        waiters: Vec<oneshot::Sender<()>>,
    ) {
        let command = codec::encode_entry(&entry).expect("nothing of a later version is used before the raise");
        self.awaiting.push_back(waiters);
        self.in_flight.push_back(self.proposer.propose(&command, bodies).await);
    }

    fn report(&mut self) {
        for (&node, caller) in &mut self.callers {
            let origin = Origin { node: to_machine_id(node), boot: caller.round.boot };
            let mark = self.host.service.report_mark(origin);
            if caller.told.replace(mark) != Some(mark) {
                let report = self.host.service.report(origin);
                let note = ToSession::Report { round: caller.round, report }.with(&self.host.hub.codec, Vec::new());
                self.host.hub.send(node, self.host.id, note);
            }
            caller.courier.wake(self.host, origin);
        }
    }

    fn see_to_chores(&mut self) {
        let chores = self.host.service.chores(&self.host.hub.view);
        for &chore in chores.iter().filter(|chore| !self.chores_begun.contains(chore)) {
            self.host.service.begin(chore, &self.host.hub);
        }
        self.chores_begun = chores;
    }
}

/// Even a sleep of no time would wait for the timer's next millisecond.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}
