//! One leadership: packs what the sessions submit into entries, and reports back as they are applied.
//!
//! The leader keeps no state that matters. If anything goes wrong it ends, and the sessions attach again and resend.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use warren_machine::session::Entry;
use warren_machine::{DeliveryId, Origin, Timestamp};
use warren_raft::{AppliedFuture, NodeId, PeerMessage, Proposer};

use super::background::{LeaderOpRequest, LeaderTask};
use super::clock::{Clock, Reading, time_between};
use super::delivery::DeliverySender;
use super::entry_builder::{EntryBuilder, Submitted};
use super::group_machine::{Cleanup, GroupMachine, Prerequisites, ReportMark};
use super::queries::{Queries, Query};
use super::{GroupServer, RoleEnd};
use crate::codec;
use crate::ids::to_machine_id;
use crate::protocol::{self, Round, ToLeader, ToSession};

/// What arrives while these are in flight becomes the next entry, so batches grow with the load.
const ENTRIES_IN_FLIGHT_MAX: usize = 2;
const MESSAGES_AT_ONCE_MAX: usize = 256;
/// While a leadership is being transferred, Raft refuses entries. The leader then tries an empty one this often.
const PROBE_PAUSE: Duration = Duration::from_millis(5);
/// An entry is refused at once or not at all, so one that takes this long only waits for its quorum.
const REFUSAL_LIMIT: Duration = Duration::from_millis(100);
/// Deadlines that are closer together than this share an entry.
const TICK_GAP_MS: u64 = 4;
/// The time of day can step, so a far deadline is looked at again after this long.
const DEADLINE_CHECK_MAX: Duration = Duration::from_secs(5);
/// How soon a leader asks again when its machine can take no entry.
const WAIT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Leader<'a, M: GroupMachine> {
    server: &'a mut GroupServer<M>,
    proposer: Proposer,
    sessions: BTreeMap<NodeId, AttachedSession>,
    builder: EntryBuilder<M::Op>,
    in_flight: FuturesOrdered<AppliedFuture>,
    /// For each entry in flight: when it was proposed, and who waits for its leader operations.
    awaiting: VecDeque<(Instant, Vec<oneshot::Sender<()>>)>,
    clock: Clock,
    queries: Queries,
    background: Option<LeaderTask<M::LeaderOp>>,
    requests: Vec<LeaderOpRequest<M::LeaderOp>>,
    started_cleanups: Vec<Cleanup>,
    /// When new settings get an entry of their own, if no other entry has carried them by then.
    settings_due_at: Option<Instant>,
    /// No entry is proposed before this.
    paused_until: Option<Instant>,
}

/// An attached session.
struct AttachedSession {
    round: Round,
    /// The mark of the last report that the session was sent.
    last_report: Option<ReportMark>,
    deliveries: DeliverySender,
}

impl<'a, M: GroupMachine> Leader<'a, M> {
    pub(super) fn new(server: &'a mut GroupServer<M>, proposer: Proposer) -> Self {
        let elapsed = server.machine.elapsed(Timestamp(server.context.node.now()));
        let clock = Clock::new(server.machine.last_stamp(), elapsed, Instant::now());
        Self {
            server,
            proposer,
            sessions: BTreeMap::new(),
            builder: EntryBuilder::default(),
            in_flight: FuturesOrdered::new(),
            awaiting: VecDeque::new(),
            clock,
            queries: Queries::default(),
            background: None,
            requests: Vec::new(),
            started_cleanups: Vec::new(),
            settings_due_at: None,
            paused_until: None,
        }
    }

    /// The leader's loop. Each round handles one event, and then proposes the entries that are due.
    pub(super) async fn run(mut self) -> RoleEnd {
        let mut messages = Vec::new();
        self.server.machine.mark_changed();
        self.start_cleanups();
        self.wake_background_task();
        loop {
            let until_due = self.until_entry_is_due();
            tokio::select! {
                biased;
                Some(is_applied) = self.in_flight.next() => {
                    if !is_applied {
                        self.wait_while_refused().await;
                        break;
                    }
                    self.on_applied();
                }
                () = self.server.watch.changed() => {
                    if !self.proposer.is_current() {
                        break;
                    }
                    self.start_cleanups();
                }
                () = self.server.machine.changed() => self.wake_background_task(),
                true = receive_requests(self.background.as_mut(), &mut self.requests) => {}
                Some((queries, may_read)) = self.queries.renewed(&self.proposer) => {
                    for query in queries {
                        self.answer(query, may_read);
                    }
                }
                count = self.server.messages.recv_many(&mut messages, MESSAGES_AT_ONCE_MAX) => {
                    if count == 0 {
                        return RoleEnd::InboxClosed;
                    }
                    for (from, message) in messages.drain(..) {
                        self.receive(from, message);
                    }
                }
                () = pause(until_due.unwrap_or_default()), if until_due.is_some() => {}
            }
            while self.in_flight.len() < ENTRIES_IN_FLIGHT_MAX && self.needs_entry() {
                self.propose().await;
            }
        }
        self.server.waiting.extend(self.sessions.keys());
        self.server.machine.mark_changed();
        RoleEnd::LeaderChanged
    }

    /// Called when the oldest entry in flight has been committed, and applied here.
    fn on_applied(&mut self) {
        self.server.machine.mark_changed();
        self.report();
        self.start_cleanups();
        if let Some((proposed_at, waiters)) = self.awaiting.pop_front() {
            let now = Instant::now();
            self.builder.restart_hold(now - proposed_at, now);
            for waiter in waiters {
                let _ = waiter.send(()); // The background task may have stopped waiting.
            }
        }
        self.wake_background_task();
    }

    /// Waits until the leadership has ended, or an empty entry shows that the group takes entries again. To start over
    /// sooner would make the sessions and the forwarder resend everything, only to be refused again.
    async fn wait_while_refused(&mut self) {
        self.background = None;
        self.requests.clear();
        self.builder = EntryBuilder::default();
        loop {
            let _ = timeout(PROBE_PAUSE, self.server.watch.changed()).await;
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
        self.clock.read(Timestamp(self.server.context.node.now()), Instant::now())
    }

    /// How long until time alone may call for an entry. An entry in flight will move time on by itself.
    fn until_entry_is_due(&mut self) -> Option<Duration> {
        if !self.in_flight.is_empty() {
            return None;
        }
        if let Some(until) = self.paused_until {
            return Some(until.saturating_duration_since(Instant::now()));
        }
        [self.until_operations_are_due(), self.until_deadline(), self.until_settings_are_due()]
            .into_iter()
            .flatten()
            .min()
    }

    fn until_operations_are_due(&self) -> Option<Duration> {
        let wait = self.builder.due_at()?.saturating_duration_since(Instant::now());
        Some(if wait.is_zero() || self.server.machine.needs_acks_now() { Duration::ZERO } else { wait })
    }

    fn until_settings_are_due(&mut self) -> Option<Duration> {
        if self.server.machine.pending_settings(self.server.context.codec.version()).is_none() {
            self.settings_due_at = None;
            return None;
        }
        let due_at = self.settings_due_at.get_or_insert_with(|| self.server.settings_rate.schedule(Instant::now()));
        Some(due_at.saturating_duration_since(Instant::now()))
    }

    fn until_deadline(&mut self) -> Option<Duration> {
        let now = self.now();
        let deadline = self.server.machine.next_deadline(now)?;
        let last = self.server.machine.last_stamp();
        if deadline <= last {
            return Some(Duration::ZERO);
        }
        let mut wait = time_between(now.stamp, deadline);
        if let Some(due) = self.server.machine.next_delivery_time() {
            wait = wait.min(time_between(now.time_of_day, due));
        }
        let until_next_tick = time_between(now.stamp, Timestamp(last.0.saturating_add(TICK_GAP_MS)));
        Some(wait.max(until_next_tick).min(DEADLINE_CHECK_MAX))
    }

    fn needs_entry(&mut self) -> bool {
        if self.paused_until.is_some_and(|until| until <= Instant::now()) {
            self.paused_until = None;
        }
        if self.paused_until.is_some() {
            return false;
        }
        self.builder.is_large() || !self.requests.is_empty() || self.until_entry_is_due() == Some(Duration::ZERO)
    }

    /// Tells the background task that the machine may have changed, or starts the task if it is now needed.
    fn wake_background_task(&mut self) {
        match &self.background {
            Some(background) => background.mark_changed(),
            None if self.server.machine.needs_background_task() => {
                self.background = Some(LeaderTask::start(self.server));
            }
            None => {}
        }
    }

    /// Handles one message from a session.
    fn receive(&mut self, from: NodeId, message: PeerMessage) {
        let current = self.sessions.get(&from).map(|session| session.round);
        match protocol::read(&self.server.context, from, &message) {
            Some(ToLeader::Attach { round, received, after_a_break }) if current <= Some(round) => {
                self.attach(from, round, received, after_a_break);
            }
            Some(ToLeader::WhoLeads) if self.server.has_quorum() => {
                self.server.redirect(from, self.server.context.node.id());
            }
            Some(ToLeader::Submit { round, batch }) if current == Some(round) => {
                let bytes = message.head.len() + message.bodies.iter().map(Bytes::len).sum::<usize>();
                // A body that does not fit would stop the log for all groups. The session resends it once its answer is
                // overdue.
                if !message.bodies.is_empty() && !self.server.context.node.can_store(bytes) {
                    return;
                }
                let can_wait = batch.ops.iter().all(|op| self.server.machine.can_wait(op));
                self.builder.push(Submitted { batch, bodies: message.bodies, bytes }, can_wait, Instant::now());
            }
            Some(ToLeader::Count(id)) => {
                if let Some(query) = self.queries.admit((from, id), &self.proposer) {
                    self.answer(query, true);
                }
            }
            Some(ToLeader::Nudge) => self.builder.make_due(Instant::now()),
            Some(ToLeader::Submit { .. }) if current.is_none() => {
                self.server.redirect(from, self.server.context.node.id());
            }
            Some(_) => {}
            None => {
                if let Some(answer) = protocol::not_understood(&self.server.context, from) {
                    self.server.context.send(from, self.server.id, answer);
                }
            }
        }
    }

    fn answer(&mut self, (node, id): Query, may_read: bool) {
        let now = self.now();
        let counts = if may_read { self.server.machine.counts_without_entry(to_machine_id(node), now) } else { None };
        self.server.send_counts(node, id, counts);
    }

    fn attach(&mut self, node: NodeId, round: Round, received: DeliveryId, after_a_break: bool) {
        let before = self.sessions.remove(&node);
        let repeated = before.as_ref().is_some_and(|session| session.round == round);
        let origin = Origin { node: to_machine_id(node), boot: round.boot };
        self.builder.attach(origin, self.server.machine.report(origin).progress.next);
        let unbroken = before.filter(|_| repeated || !after_a_break);
        let deliveries = unbroken.map_or_else(|| DeliverySender::new(received), |session| session.deliveries);
        self.sessions.insert(node, AttachedSession { round, last_report: None, deliveries });
        self.report();
    }

    /// Proposes one entry, with the leader's own operations and as many gathered operations as fit.
    async fn propose(&mut self) {
        // A message that got too early a stamp would fall due or expire too soon.
        self.server.context.node.await_time().await;
        let now = self.now();
        let version = self.server.context.codec.version();
        let mut leader_ops = Vec::new();
        match self.server.machine.prerequisites(version, now, self.in_flight.is_empty()) {
            Prerequisites::LeaderOps(first) => leader_ops = first,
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
        let (batches, bodies) = self.builder.take();
        let (requested, waiters): (Vec<_>, _) = self.requests.drain(..).unzip();
        leader_ops.extend(self.server.machine.pending_settings(version).into_iter().chain(requested));
        self.append(Entry { version, stamp: now.stamp, leader_ops, batches }, bodies, waiters).await;
    }

    async fn append(
        &mut self,
        entry: Entry<M::Op, M::LeaderOp>,
        bodies: Vec<Bytes>,
        waiters: Vec<oneshot::Sender<()>>,
    ) {
        let command = codec::encode_entry(&entry).expect("nothing is used before the cluster has its version");
        self.awaiting.push_back((Instant::now(), waiters));
        self.in_flight.push_back(self.proposer.propose(&command, bodies).await);
    }

    /// Tells each session what is new for it, and wakes its delivery task.
    fn report(&mut self) {
        for (&node, session) in &mut self.sessions {
            let origin = Origin { node: to_machine_id(node), boot: session.round.boot };
            let mark = self.server.machine.report_mark(origin);
            if session.last_report.replace(mark) != Some(mark) {
                let report = self.server.machine.report(origin);
                let message =
                    ToSession::Report { round: session.round, report }.encode(&self.server.context.codec, Vec::new());
                self.server.context.send(node, self.server.id, message);
            }
            session.deliveries.wake(self.server, origin);
        }
    }

    fn start_cleanups(&mut self) {
        let cleanups = self.server.machine.cleanups();
        for &cleanup in &cleanups {
            if !self.started_cleanups.contains(&cleanup) {
                self.server.machine.start_cleanup(cleanup);
            }
        }
        self.started_cleanups = cleanups;
    }
}

/// Waits for operations from the background task. Returns false at once if there is no such task.
async fn receive_requests<LeaderOp>(
    task: Option<&mut LeaderTask<LeaderOp>>,
    requests: &mut Vec<LeaderOpRequest<LeaderOp>>,
) -> bool {
    match task {
        Some(task) => task.receive_requests(requests).await,
        None => false,
    }
}

/// Like `sleep`, which would wait for the timer's next millisecond even for a duration of zero.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}
